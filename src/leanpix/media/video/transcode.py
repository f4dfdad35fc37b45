"""A clip with new frames: each keeps its timestamp, and the packets of every other track are copied untouched."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.subtitles.stream import SubtitleStream

from leanpix.errors import LeanpixError
from leanpix.media.overlap import overlap
from leanpix.media.video.colour import Colour
from leanpix.media.video.decoding import Clip, Decoder, open_input
from leanpix.media.video.encoding import Encoding, lay_out

_BACKLOG = 4  # frames: encoders take them in bursts
_MOST_PACKETS = 256  # held at once, where sound goes on without pictures
_LOGGER = logging.getLogger("leanpix")


@dataclass(frozen=True)
class _Step:
    """A frame, and the other tracks' packets that came before it."""

    packets: list[av.Packet]
    frame: av.VideoFrame | None = None
    pixels: np.ndarray | None = None


def transcode(
    clip: Clip, path: Path, encoding: Encoding, change: Callable[[np.ndarray], np.ndarray], workers: int = 1
) -> None:
    """Write straight to `path`, whatever its name. `change` brings each frame, HWC RGB(A), to the encoding's size."""
    options = {"movflags": "+faststart"} if encoding.container in ("mp4", "mov") else {}
    try:
        with (
            open_input(clip.path) as source,
            av.open(str(path.absolute()), "w", encoding.container, container_options=options) as output,
        ):
            decoder, colour = Decoder(source), Colour(clip.first)
            tracks = lay_out(output, source, clip, encoding)
            video = tracks[decoder.stream.index]
            assert isinstance(video, av.VideoStream)
            output.start_encoding()

            def work(step: _Step) -> _Step:
                return step if step.pixels is None else replace(step, pixels=change(step.pixels))

            def finish(step: _Step) -> None:
                for packet in step.packets:
                    if packet.stream_index in tracks:
                        packet.stream = tracks[packet.stream_index]
                        output.mux(packet)
                if step.frame is not None and step.pixels is not None:
                    frame = colour.to_frame(step.pixels, encoding.pixel_format)
                    frame.pts, frame.duration = step.frame.pts, step.frame.duration
                    frame.time_base = step.frame.time_base
                    output.mux(video.encode(frame))

            overlap(_steps(source, decoder, colour), work, finish, backlog=_BACKLOG, workers=workers)
            output.mux(video.encode(None))
    except av.FFmpegError as error:
        if isinstance(error, OSError):
            raise OSError(error.errno, error.strerror) from error
        raise LeanpixError(
            f"cannot be converted to {encoding.codec} in {encoding.container}: {error.strerror}"
        ) from error
    if decoder.interlaced:
        _LOGGER.info("%s is interlaced; each pair of fields became one whole frame", clip.path)
    if decoder.damaged:
        _LOGGER.warning("%s: %d frames are damaged in the input, and look so in the result", clip.path, decoder.damaged)


def _steps(source: InputContainer, decoder: Decoder, colour: Colour) -> Iterator[_Step]:
    others: list[av.Packet] = []
    for packet in source.demux():
        if packet.stream is decoder.stream:
            for frame in decoder.frames(packet):
                yield _Step(others, frame, colour.to_array(frame))
                others = []
        elif packet.size and not _is_subtitle_gap(packet):
            others.append(packet)
            if len(others) >= _MOST_PACKETS:
                yield _Step(others)
                others = []
    yield _Step(others)


def _is_subtitle_gap(packet: av.Packet) -> bool:
    """MP4 marks the time between subtitles with empty ones. The muxer writes its own, so copies would be doubled."""
    return packet.size == 2 and isinstance(packet.stream, SubtitleStream) and bytes(packet) == b"\0\0"
