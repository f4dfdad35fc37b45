"""Reading a clip: what it is, found before any work is spent on it, and then its frames and other packets."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import cast

import av
import av.filter
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from leanpix.errors import LeanpixError
from leanpix.media.arrays import Size
from leanpix.media.structure import stated_length

# Only real containers: FFmpeg would also follow a playlist that is named like one to other files and addresses.
_OPEN_OPTIONS = {"format_whitelist": "mov,matroska,avi,flv,mpeg,mpegts,ogg,asf", "protocol_whitelist": "file"}
_HEADER_BYTES = 256
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own ignore WebM's alpha plane


@dataclass(frozen=True)
class Clip:
    """A video file, described by its first frame."""

    path: Path
    first: av.VideoFrame
    frame_count: int
    steady: bool
    """Whether its frame rate is constant, but for jitter."""

    @property
    def size(self) -> Size:
        """The width and height as stored."""
        return self.first.width, self.first.height

    @property
    def turned(self) -> bool:
        """Whether a player shows it with its sides swapped."""
        return self.first.rotation % 180 == 90


def open_input(path: Path) -> InputContainer:
    """Open a file; the absolute path keeps a name like `a:b.mp4` from being read as a protocol."""
    return av.open(str(path.absolute()), container_options=_OPEN_OPTIONS)


def main_stream(container: InputContainer) -> av.VideoStream:
    """The first video track that is no cover picture."""
    for stream in container.streams.video:
        if not stream.disposition & Disposition.attached_pic:
            if stream.codec_context is None:
                raise LeanpixError("its video is in a codec that cannot be decoded")
            return stream
    raise LeanpixError("it has no video track")


def probe(path: Path) -> Clip:
    """Check that a file is a whole video, by reading its packets and decoding only the first frame."""
    if not path.stat().st_size:
        raise LeanpixError("the file is empty")
    try:
        with open_input(path) as container:
            _check_length(path, container)
            packets = (packet for packet in container.demux(main_stream(container)) if packet.size)
            times = np.sort(np.fromiter((packet.pts or 0 for packet in packets if not packet.is_discard), np.int64))
        with open_input(path) as container:
            decoder = Decoder(container)
            first = next(
                (frame for packet in container.demux(decoder.stream) for frame in decoder.frames(packet)), None
            )
    except av.FFmpegError as error:
        raise LeanpixError(f"not a video, or damaged or cut short ({error.strerror})") from error
    if first is None:
        raise LeanpixError("none of its frames can be decoded")
    steps = np.diff(times)
    return Clip(path, first, max(1, len(times)), steady=not steps.size or bool(steps.max() <= 1.25 * steps.min() + 1))


def _check_length(path: Path, container: InputContainer) -> None:
    """FFmpeg reads a file that is cut short as a shorter clip. Its header or its index knows better."""
    with path.open("rb") as file:
        stated = stated_length(file.read(_HEADER_BYTES))
    listed = (entry.pos + entry.size for stream in container.streams for entry in stream.index_entries)
    needed, length = max(stated, max(listed, default=0)), path.stat().st_size
    if length < needed:
        raise LeanpixError(f"the video is cut short: it has {length:,} of at least {needed:,} bytes")


class Decoder:
    """Turns the main track's packets into whole frames with rising timestamps."""

    def __init__(self, container: InputContainer) -> None:
        self.stream = stream = main_stream(container)
        self.damaged = 0
        """How many frames the decoder had to patch."""
        self._context = stream.codec_context
        tags = {name.lower(): value for name, value in stream.metadata.items()}
        if tags.get("alpha_mode") == "1" and self._context.name in _ALPHA_DECODERS:
            self._context = cast(av.VideoCodecContext, av.CodecContext.create(_ALPHA_DECODERS[self._context.name], "r"))
        self._context.thread_type = "AUTO"
        self._time_base = Fraction(stream.time_base.numerator, stream.time_base.denominator)
        self._step = max(1, round(1 / (float(stream.guessed_rate or 25) * self._time_base)))
        self._by_decoding_order = container.format.name == "avi"  # which stores no presentation times
        self._last: int | None = None
        self._deinterlacer: av.filter.Graph | None = None

    @property
    def interlaced(self) -> bool:
        """Whether any frame so far was made of two fields."""
        return self._deinterlacer is not None

    def frames(self, packet: av.Packet) -> list[av.VideoFrame]:
        """The frames that this packet completes. An empty packet ends the stream."""
        try:
            frames = self._context.decode(packet if packet.size else None)
        except av.InvalidDataError:
            if self._last is not None:
                raise
            return []  # a recording may begin between two key frames
        for frame in frames:
            self.damaged += frame.is_corrupt
            frame.pts = self._last = self._timestamp(frame)
            frame.time_base = self._time_base
        return list(self._deinterlaced(frames, last=not packet.size))

    def _timestamp(self, frame: av.VideoFrame) -> int:
        stated = frame.dts if self._by_decoding_order else frame.best_effort_timestamp
        if self._last is None:
            return stated or 0
        return self._last + self._step if stated is None else max(stated, self._last + 1)

    def _deinterlaced(self, frames: list[av.VideoFrame], last: bool) -> Iterator[av.VideoFrame]:
        """One frame for each pair of fields: a network would sharpen the comb between them for good."""
        if self._deinterlacer is None:
            if not any(frame.interlaced_frame for frame in frames):
                yield from frames
                return
            self._deinterlacer = graph = av.filter.Graph()
            source = graph.add_buffer(frames[0], time_base=self._time_base)
            graph.link_nodes(source, graph.add("bwdif", "mode=send_frame:deint=interlaced"), graph.add("buffersink"))
        for frame in [*frames, *[None] * last]:
            self._deinterlacer.vpush(frame)
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                frame = self._deinterlacer.vpull()
                finer = round(self._time_base / frame.time_base)  # the filter counts time in fields
                frame.pts, frame.duration = (frame.pts or 0) // finer, frame.duration // finer
                frame.time_base = self._time_base
                yield frame
