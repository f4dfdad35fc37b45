"""Small videos made for the tests, and a way to look into the results."""

from fractions import Fraction

import av
import numpy as np

from leanpix.media import testcard

UNEVEN = (0, 33, 67, 200, 217, 234, 400, 900, 933, 1000, 1010, 1100)
"""Timestamps in milliseconds."""
MILLISECOND = Fraction(1, 1000)


def write_clip(
    path, times=UNEVEN, size=(64, 48), codec="libx264", pixel_format="yuv420p", picture=None, prepare=None, **tracks
):
    """`sounds` lists a language for each sound track; `subtitles` names a codec."""
    picture = testcard.draw(*size) if picture is None else picture
    with av.open(str(path), "w") as output:
        output.metadata["title"] = "A test"
        video = output.add_stream(codec, 30, {"x265-params": "log-level=none"} if codec == "libx265" else {})
        context = video.codec_context
        context.height, context.width = picture.shape[:2]
        context.pix_fmt, context.time_base = pixel_format, MILLISECOND
        if prepare:
            prepare(video)
        sounds = [_add_sound(output, language) for language in tracks.get("sounds", ())]
        subtitles = _add_subtitles(output, tracks["subtitles"]) if "subtitles" in tracks else None
        for place, time in enumerate(times):
            pixels = np.roll(picture, 2 * place, axis=1)
            frame = av.VideoFrame.from_ndarray(pixels, "rgba" if pixels.shape[2] == 4 else "rgb24")
            frame = frame.reformat(
                format=pixel_format,
                dst_colorspace=context.colorspace if context.colorspace != 2 else None,
                dst_color_range=context.color_range,
            )
            frame.pts, frame.time_base, frame.duration = time, MILLISECOND, 33
            output.mux(video.encode(frame))
        output.mux(video.encode(None))
        for place, sound in enumerate(sounds):
            tone = np.sin(np.arange(48 * times[-1], dtype=np.float32) * 0.05 * (place + 1))
            frame = av.AudioFrame.from_ndarray(tone[None], "fltp", "mono")
            frame.sample_rate, frame.pts = 48000, 0
            output.mux([*sound.encode(frame), *sound.encode(None)])
        for start, text in ((100, b"Hello"), (600, b"again")) if subtitles else ():
            packet = av.Packet(len(text).to_bytes(2) + text if tracks["subtitles"] == "mov_text" else text)
            packet.stream, packet.time_base = subtitles, MILLISECOND
            packet.pts, packet.dts, packet.duration = start, start, 300
            output.mux(packet)
    return path


def _add_sound(output, language):
    sound = output.add_stream("aac", 48000, layout="mono")
    sound.metadata["language"] = language
    return sound


def _add_subtitles(output, codec):
    subtitles = output.add_mux_stream(codec)
    subtitles.time_base = MILLISECOND
    subtitles.metadata["language"] = "deu"
    return subtitles


def frames(path):
    with av.open(str(path)) as container:
        return list(container.decode(video=0))


def times(path):
    return [round(frame.time, 6) for frame in frames(path)]


def other_tracks(path):
    """Kind, codec, language and every packet of each track but the video."""
    with av.open(str(path)) as container:
        tracks = {
            stream.index: [stream.type, stream.codec_context.name, stream.language]
            for stream in container.streams
            if stream.type != "video"
        }
        for packet in container.demux():
            if packet.size and packet.stream_index in tracks:
                tracks[packet.stream_index].append(
                    (
                        *(round(float(ticks * packet.time_base), 6) for ticks in (packet.pts, packet.duration)),
                        bytes(packet),
                    )
                )
        return tracks
