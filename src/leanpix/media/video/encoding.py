"""Choosing an encoder that keeps what a clip has, and laying out the new file's tracks like the old one's."""

import logging
import os
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np
from av.codec.context import Flags
from av.container import InputContainer, OutputContainer
from av.stream import Stream

from leanpix.errors import LeanpixError
from leanpix.media.arrays import Size
from leanpix.media.video import ENCODERS
from leanpix.media.video.colour import Colour
from leanpix.media.video.decoding import Clip, main_stream

LONGEST_SIDE = 16384
"""The largest frame that x264 and SVT-AV1 take."""
DEFAULT_QUALITY = 80
_FOR_ALPHA = {"mov": "prores", "webm": "vp9", "matroska": "ffv1"}
# Each encoder's rate factors for qualities 1 and 100, and what makes it about as fast as the others.
_RATE_FACTORS = {"h264": (51, 10), "hevc": (51, 12), "vp9": (63, 14), "av1": (63, 14)}
_OPTIONS = {
    "h264": {"preset": "fast"},
    "hevc": {"preset": "fast", "x265-params": "log-level=none"},
    "vp9": {"cpu-used": "4", "row-mt": "1", "b": "0"},
    "av1": {"preset": "8"},
}
# Statistics that describe the old encoding, with or without a language after them.
_STALE_TAGS = ("BPS", "DURATION", "NUMBER_OF_", "_STATISTICS_", "ENCODER", "ALPHA_MODE")


@dataclass(frozen=True)
class Encoding:
    """How a result is stored."""

    container: str
    codec: str
    pixel_format: str
    size: Size
    quality: int

    @property
    def options(self) -> dict[str, str]:
        """The encoder's options."""
        if self.codec not in _RATE_FACTORS:
            return {}
        rate_factor = np.interp(self.quality, (1, 100), _RATE_FACTORS[self.codec])
        return {**_OPTIONS[self.codec], "crf": str(round(rate_factor))}


def choose(clip: Clip, size: Size, container: str, codec: str | None = None, quality: int | None = None) -> Encoding:
    """The encoding of a result of about `size`: sides are rounded up to even where chroma is halved."""
    colour = Colour(clip.first)
    if colour.alpha:
        codec = codec or _FOR_ALPHA.get(container)
    codec = codec or ("vp9" if container == "webm" else "hevc" if colour.deep else "h264")
    pixel_format = _pixel_format(clip.first.format, colour, codec)
    layout = av.VideoFormat(pixel_format)
    width, height = size
    width += width % 2 * (layout.chroma_width(2) == 1)
    height += height % 2 * (layout.chroma_height(2) == 1)
    if max(width, height) > LONGEST_SIDE:
        raise LeanpixError(f"the result, {width}x{height}, is too large for video (at most {LONGEST_SIDE} a side)")
    return Encoding(container, codec, pixel_format, (width, height), quality or DEFAULT_QUALITY)


def _pixel_format(source: av.VideoFormat, colour: Colour, codec: str) -> str:
    """The source's chroma sampling and depth if the encoder has them, or else the nearest."""
    sampling = "420"
    if len(source.components) > 2 and source.chroma_height(2) == 2 and (not colour.rgb or codec not in _RATE_FACTORS):
        sampling = "444" if source.chroma_width(2) == 2 else "422"
    offered = {layout.name for layout in av.Codec(ENCODERS[codec], "w").video_formats or ()}
    for depth in ("10le", "") if colour.deep else ("", "10le"):
        for chroma in (sampling, "420", "422", "444"):
            name = f"yuv{'a' * colour.alpha}{chroma}p{depth}"
            if name in offered:
                return name
    raise LeanpixError(f"{codec} would lose its transparency; write .mov, .webm or .mkv with the default codec")


def add_video(output: OutputContainer, source: av.VideoStream, clip: Clip, encoding: Encoding) -> av.VideoStream:
    """A track for the new frames, with the old track's clock, shape of pixel, rotation and tags."""
    os.environ.setdefault("SVT_LOG", "1")  # the only way to keep SVT-AV1 from printing its settings
    stream = output.add_stream(ENCODERS[encoding.codec], source.average_rate or source.guessed_rate, encoding.options)
    assert isinstance(stream, av.VideoStream)
    context = stream.codec_context
    context.width, context.height = encoding.size
    context.pix_fmt = encoding.pixel_format
    context.thread_type = "AUTO"
    context.flags |= Flags.frame_duration
    context.time_base = stream.time_base = source.time_base
    if not clip.steady:  # MP4 takes durations from the order of decoding, so reordering would change the length
        context.max_b_frames = 0
    Colour(clip.first).tag(context)
    if encoding.codec == "hevc" and encoding.container != "matroska":
        context.codec_tag = "hvc1"  # Apple's players know no other
    if shown := source.display_aspect_ratio:
        shape = Fraction(shown.numerator * clip.size[1], shown.denominator * clip.size[0])
        context.sample_aspect_ratio = shape
    if matrix := clip.first.side_data.get("DISPLAYMATRIX"):
        stream.set_display_matrix(np.frombuffer(bytes(matrix), np.int32).tolist())
    stream.metadata.update(
        {name: value for name, value in source.metadata.items() if not name.upper().startswith(_STALE_TAGS)}
    )
    return stream


def lay_out(output: OutputContainer, source: InputContainer, clip: Clip, encoding: Encoding) -> dict[int, Stream]:
    """Add the tracks in their old order, and return them by their old index."""
    output.metadata.update(source.metadata)
    output.set_chapters(source.chapters())
    if ENCODERS[encoding.codec] not in output.supported_codecs:
        raise LeanpixError(f"{encoding.container} cannot hold {encoding.codec}; write .mkv, or choose another codec")
    main = main_stream(source)
    tracks: dict[int, Stream] = {}
    for stream in source.streams:
        if stream.index == main.index:
            tracks[stream.index] = add_video(output, main, clip, encoding)
        elif stream.type in ("data", "unknown") or (stream.type == "attachment" and encoding.container != "matroska"):
            # The muxer makes its own tracks for the time code and the chapters.
            if "timecode" not in stream.metadata and not (stream.name == "bin_data" and source.chapters()):
                logging.getLogger("leanpix").info("%s: left out track %d (%s)", clip.path, stream.index, stream.type)
            continue
        else:
            tracks[stream.index] = _add_copy(output, stream, encoding)
        tracks[stream.index].disposition = stream.disposition
    return tracks


def _add_copy(output: OutputContainer, stream: Stream, encoding: Encoding) -> Stream:
    try:
        copy = output.add_stream_from_template(stream, opaque=True)
    except ValueError as error:
        raise LeanpixError(
            f"{encoding.container} cannot hold its {stream.type} track {stream.index} untouched ({error}); "
            "write the input's own format, or .mkv"
        ) from error
    copy.metadata.update(stream.metadata)
    return copy
