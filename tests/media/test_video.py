from fractions import Fraction

import av
import numpy as np
import pytest

from leanpix.errors import LeanpixError
from leanpix.media import stamp, testcard
from leanpix.media.video import CONTAINERS, decoding, encoding
from leanpix.media.video.colour import Colour
from leanpix.media.video.transcode import transcode
from tests.media import clips


def doubled(source, suffix=None, **options):
    """Transcode with each pixel repeated, so that no network is involved."""
    result = source.with_name(f"result{suffix or source.suffix}")
    clip = decoding.probe(source)
    chosen = encoding.choose(clip, (clip.size[0] * 2, clip.size[1] * 2), CONTAINERS[result.suffix], **options)
    transcode(clip, result, chosen, lambda pixels: pixels.repeat(2, 0).repeat(2, 1))
    stamp.write(result, stamp.Stamp("0" * 16, "1" * 16))
    return result


@pytest.mark.parametrize(("suffix", "subtitles"), [(".mkv", "subrip"), (".mp4", "mov_text"), (".mov", "mov_text")])
def test_uneven_frames_two_sounds_and_subtitles_are_kept(tmp_path, suffix, subtitles):
    source = clips.write_clip(tmp_path / f"in{suffix}", sounds=("eng", "fra"), subtitles=subtitles)
    result = doubled(source)
    assert len(clips.times(source)) == len(clips.UNEVEN) == decoding.probe(source).frame_count
    assert clips.times(result) == clips.times(source)
    assert [track[0] for track in clips.other_tracks(source).values()] == ["audio", "audio", "subtitle"]
    assert clips.other_tracks(result) == clips.other_tracks(source)
    with av.open(str(result)) as container:
        assert container.metadata["title"] == "A test"
        assert container.duration == pytest.approx(1_133_000, abs=1000)


@pytest.mark.parametrize("seed", range(6))
def test_mp4_loses_no_last_frame_after_a_pause(tmp_path, seed):
    gaps = np.random.default_rng(seed).choice([10, 33, 40, 700], 15)
    source = clips.write_clip(tmp_path / "in.mkv", times=[0, *gaps.cumsum().tolist()], size=(32, 32))
    assert clips.times(doubled(source, ".mp4")) == clips.times(source)


@pytest.mark.parametrize(("degrees", "mirrored"), [(90, False), (-90, False), (180, True)])
def test_rotation_and_pixel_shape_are_kept(tmp_path, degrees, mirrored):
    def prepare(video):
        video.set_display_rotation(degrees, hflip=mirrored)
        video.codec_context.sample_aspect_ratio = Fraction(4, 3)

    source = clips.write_clip(tmp_path / "in.mp4", prepare=prepare)
    result = doubled(source)
    before, after = (bytes(clips.frames(path)[0].side_data["DISPLAYMATRIX"]) for path in (source, result))
    assert after == before
    assert decoding.probe(source).turned == (degrees != 180)
    for path in (result, doubled(source, ".mkv", codec="vp9")):
        with av.open(str(path)) as container:
            assert container.streams.video[0].display_aspect_ratio == Fraction(16, 9)


@pytest.mark.parametrize(
    ("tags", "pixel_format", "codec"),
    [
        ((1, 1, 1, 1), "yuv420p", "h264"),
        ((5, 2, 5, 6), "yuv422p", "h264"),
        ((9, 1, 9, 18), "yuv420p10le", "hevc"),
    ],
)
def test_colours_and_their_tags_are_kept(tmp_path, tags, pixel_format, codec):
    names = ("colorspace", "color_range", "color_primaries", "color_trc")

    def prepare(video):
        for name, value in zip(names, tags, strict=True):
            setattr(video.codec_context, name, value)

    orange = np.full((48, 64, 3), (220, 120, 30), np.uint8)
    source = clips.write_clip(tmp_path / "in.mp4", (0, 40), pixel_format=pixel_format, picture=orange, prepare=prepare)
    result = doubled(source)
    before, after = clips.frames(source)[0], clips.frames(result)[0]
    assert tuple(getattr(after, name) for name in names) == tags
    assert after.format.name == before.format.name
    with av.open(str(result)) as container:
        assert container.streams.video[0].codec_context.name == codec
    dtype = np.uint16 if "10" in pixel_format else np.uint8
    for old, new in zip(before.planes, after.planes, strict=True):
        assert abs(int(np.frombuffer(old, dtype)[8]) - int(np.frombuffer(new, dtype)[8])) <= 1
    seen = Colour(before).to_array(before)[0, 0] / (257 if dtype is np.uint16 else 1)
    assert np.abs(seen - orange[0, 0]).max() < 4


def test_an_untagged_small_clip_gets_the_matrix_that_players_assumed(tmp_path):
    source = clips.write_clip(tmp_path / "in.mp4", (0, 40))
    assert (clips.frames(source)[0].colorspace, clips.frames(doubled(source))[0].colorspace) == (2, 6)


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [("in.webm", "libvpx-vp9", "yuva420p"), ("in.mov", "qtrle", "argb"), ("in.mkv", "ffv1", "bgra")],
)
def test_transparency_is_kept(tmp_path, name, codec, pixel_format):
    picture = np.dstack([testcard.draw(32, 32), np.repeat(np.uint8([0, 255]), 512).reshape(32, 32)])
    source = clips.write_clip(tmp_path / name, (0, 40), codec=codec, pixel_format=pixel_format, picture=picture)
    first = decoding.probe(doubled(source)).first
    opacity = Colour(first).to_array(first)[..., 3]
    assert opacity[:24].max() < 3
    assert opacity[40:].min() > 0.99 * np.iinfo(opacity.dtype).max
    with pytest.raises(LeanpixError, match="transparency"):
        doubled(source, ".mp4")


@pytest.mark.parametrize(("name", "codec"), [("in.avi", "mpeg4"), ("in.avi", "libx264"), ("in.ts", "libx264")])
def test_older_containers_become_matroska_with_even_steps(tmp_path, name, codec):
    source = clips.write_clip(tmp_path / name, range(0, 480, 40), codec=codec)
    assert np.diff(clips.times(doubled(source, ".mkv"))) == pytest.approx([0.04] * 11, abs=0.0011)


@pytest.mark.parametrize("codec", ["hevc", "vp9", "av1", "prores", "ffv1"])
def test_each_codec_can_be_chosen_and_prints_nothing(tmp_path, capfd, codec):
    source = clips.write_clip(tmp_path / "in.mkv", (0, 40, 100))
    assert clips.times(doubled(source, codec=codec)) == [0, 0.04, 0.1]
    assert capfd.readouterr() == ("", "")


def test_interlaced_frames_lose_their_comb_and_keep_their_times(tmp_path):
    comb = np.tile(np.uint8([40, 200]).repeat(64 * 3).reshape(2, 64, 3), (24, 1, 1))
    with av.open(str(tmp_path / "in.mkv"), "w") as output:
        video = output.add_stream("libx264", 25, {"x264-params": "tff=1"}, width=64, height=48)
        for place in range(5):
            frame = av.VideoFrame.from_ndarray(comb + np.uint8(50 * (place % 2)) if place % 2 else comb[::-1].copy())
            frame.pts = place
            output.mux(video.encode(frame))
        output.mux(video.encode(None))
    result = doubled(tmp_path / "in.mkv")
    assert clips.times(result) == [0, 0.04, 0.08, 0.12, 0.16]
    assert clips.frames(result)[2].to_ndarray(format="gray")[16:-16].std() < 25


def test_sides_are_made_even_only_where_chroma_is_halved(tmp_path):
    for pixel_format, expected in (("yuv420p", (98, 74)), ("yuv422p", (98, 73)), ("yuv444p", (97, 73))):
        clip = decoding.probe(clips.write_clip(tmp_path / "in.mp4", (0,), pixel_format=pixel_format))
        assert encoding.choose(clip, (97, 73), "mp4").size == expected
    with pytest.raises(LeanpixError, match="too large for video"):
        encoding.choose(clip, (20000, 16), "mp4")


def test_a_track_that_the_container_cannot_hold_is_refused(tmp_path):
    source = clips.write_clip(tmp_path / "in.mkv", subtitles="subrip")
    with pytest.raises(LeanpixError, match="subtitle track 1"):
        doubled(source, ".mp4")
    with pytest.raises(LeanpixError, match="webm cannot hold h264"):
        doubled(source, ".webm", codec="h264")


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("share", [0, 0.1, 0.6, 0.9])
def test_a_clip_cut_short_is_refused_before_any_work(tmp_path, suffix, share):
    whole = doubled(clips.write_clip(tmp_path / f"in{suffix}"), quality=100)
    data = whole.read_bytes()
    whole.write_bytes(data[: int(len(data) * share)])
    with pytest.raises(LeanpixError, match=r"cut short|empty"):
        decoding.probe(whole)


def test_a_playlist_named_as_a_video_is_not_followed(tmp_path):
    clips.write_clip(tmp_path / "other.mp4", (0,))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(LeanpixError, match="not a video"):
        decoding.probe(tmp_path / "list.mp4")
