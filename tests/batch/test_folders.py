"""Where results go, what a second run does, and what survives bad files, a full disk and a kill."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from leanpix import LeanpixError, Upscaler
from leanpix.batch import run
from leanpix.errors import UsageError
from leanpix.media import stamp
from tests.media import clips, networks, samples


def make(*names):
    """A different picture under each name."""
    for place, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.roll(samples.photo(), 5 * place, axis=1)).save(name)


def listing(folder="."):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


def statuses(outcomes):
    return [outcome.status for outcome in outcomes]


def test_a_folder_keeps_its_shape_and_any_names(upscaler):
    names = ["-dash.png", "100% (v1.2) [a].png", "same.jpg", "same.png", "größe 写真/фото 🙂.png", "n" * 251 + ".png"]
    if sys.platform == "linux":
        names.append(os.fsdecode(b"latin\xe9.png"))
    make(*(f"in/{name}" for name in names))
    Path("in/notes.txt").write_text("no picture")
    outcomes = upscaler.files("in")
    assert listing("in_x2") == sorted(names)
    for outcome in outcomes:
        assert samples.difference(samples.shown(outcome.output), samples.shown(outcome.source)) < 3


def test_two_inputs_never_share_an_output_even_across_runs(upscaler):
    make("a/same.png", "b/same.png", "b/same.jpg", "c/Same.png", "d/same.png")
    first = upscaler.files("a/same.png", "b/same.png", "b/same.jpg", "c/Same.png", output="out", format="png")
    second = upscaler.files("d/same.png", "b/same.png", output="out")
    assert statuses(second) == ["done", "skipped"]
    assert len({outcome.output.name.lower() for outcome in first}) == 4
    assert len(listing("out")) == 5
    for outcome in first + second:
        assert samples.difference(samples.shown(outcome.output), samples.shown(outcome.source)) < 3


def test_several_folders_each_get_their_own(upscaler):
    make("a/x.png", "b/x.png", "y.png")
    upscaler.files("a", "b", "y.png", output="out")
    assert listing("out") == ["a/x.png", "b/x.png", "y.png"]


def test_a_second_run_redoes_only_what_changed(upscaler):
    make("in/a.png", "in/b.png", "in/c.png")
    upscaler.files("in", output="out")
    assert statuses(upscaler.files("in", output="out")) == ["skipped"] * 3
    samples.photo().rotate(180).save("in/b.png")
    Path("out/c.png").unlink()
    assert statuses(upscaler.files("in", output="out")) == ["skipped", "done", "done"]
    Path("in").rename("moved")
    assert statuses(upscaler.files("moved", output="out")) == ["skipped"] * 3
    assert listing("out") == ["a.png", "b.png", "c.png"]


def test_other_settings_or_weights_are_other_work(upscaler):
    make("a.jpg")
    other = Upscaler(networks.write_repeater(Path("other.onnx")))
    for using, options in ((upscaler, {}), (upscaler, {"quality": 50}), (upscaler, {"width": 60}), (other, {})):
        assert statuses(using.files("a.jpg", output="b.jpg", **options)) == ["done"]
        assert statuses(using.files("a.jpg", output="b.jpg", **options)) == ["skipped"]


def test_a_strangers_file_or_an_edited_result_is_replaced_only_when_asked(upscaler):
    make("in/a.png", "in/b.png", "out/a.png")
    assert statuses(upscaler.files("in", output="out")) == ["failed", "done"]
    samples.shown("out/b.png").rotate(180).save("out/b.png")
    before = [Path("out", name).read_bytes() for name in listing("out")]
    assert all("--overwrite" in outcome.problem for outcome in upscaler.files("in", output="out"))
    assert [Path("out", name).read_bytes() for name in listing("out")] == before
    assert statuses(upscaler.files("in", output="out", overwrite=True)) == ["done", "done"]
    assert listing("out") == ["a.png", "b.png"]


@pytest.mark.parametrize(("source", "output"), [("in/a.png", "in/a.png"), ("in/a.png", "in"), ("in", "link")])
def test_no_input_is_ever_overwritten(upscaler, source, output):
    make("in/a.png")
    Path("link").symlink_to("in")
    before = Path("in/a.png").read_bytes()
    with pytest.raises(UsageError, match="would replace"):
        upscaler.files(source, output=output, overwrite=True)
    assert Path("in/a.png").read_bytes() == before


def test_results_among_the_inputs_are_not_upscaled_again(upscaler):
    make("in/a.png")
    for _ in range(2):
        upscaler.files(*Path("in").glob("*.png"))
    assert listing("in") == ["a.png", "a_x2.png"]
    for _ in range(2):
        upscaler.files("in", output="in/large")
    assert listing("in") == ["a.png", "a_x2.png", "large/a.png", "large/a_x2.png"]


def test_bad_files_do_not_stop_the_rest(upscaler):
    make("in/a.png", "in/cut.jpg", "in/z.png")
    Path("in/cut.jpg").write_bytes(Path("in/cut.jpg").read_bytes()[:-99])
    Path("in/empty.png").touch()
    Path("in/text.mp4").write_text("no video")
    Path("in/dangling.png").symlink_to("nowhere")
    outcomes = upscaler.files("in", "missing.png", output="out")
    failed = {outcome.source.name for outcome in outcomes if outcome.status == "failed"}
    assert failed == {"cut.jpg", "empty.png", "text.mp4", "dangling.png", "missing.png"}
    assert listing("out") == ["in/a.png", "in/z.png"]


def test_a_place_that_cannot_be_written_is_refused_before_any_work(upscaler, monkeypatch):
    make("a.png")
    monkeypatch.setattr(upscaler, "to_size", None)
    assert "cannot write into" in upscaler.files("a.png", output="a.png/b.png")[0].problem


def test_video_goes_through_with_pictures_and_is_skipped_when_finished(upscaler):
    make("in/a.png")
    clips.write_clip("in/b.mp4", sounds=["eng"], prepare=lambda video: video.set_display_rotation(90))
    outcomes = upscaler.files("in", output="out", width=120, compare=True)
    assert listing("out") == ["a.png", "a_compare.png", "b.mp4", "b_compare.png"]
    assert outcomes[1].sizes == ((48, 64), (120, 160))
    assert clips.times("out/b.mp4") == clips.times("in/b.mp4")
    assert clips.other_tracks("out/b.mp4") == clips.other_tracks("in/b.mp4")
    assert statuses(upscaler.files("in", output="out", width=120, compare=True)) == ["skipped"] * 2


@pytest.mark.parametrize("unnamed_files", [True, False])
@pytest.mark.parametrize("trouble", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_full_disk_or_ctrl_c_ends_the_run_and_loses_nothing(upscaler, monkeypatch, trouble, unnamed_files):
    make("in/a.png", "in/b.png", "in/c.png")
    if not unnamed_files:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    write = run.write_picture

    def write_one(path, *arguments):
        write(path, *arguments)
        if Path("out/a.png").exists():
            raise trouble

    with monkeypatch.context() as patch, pytest.raises((LeanpixError, KeyboardInterrupt)):
        patch.setattr(run, "write_picture", write_one)
        upscaler.files("in", output="out")
    assert listing("out") == ["a.png"]
    assert statuses(upscaler.files("in", output="out")) == ["skipped", "done", "done"]


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp", "a.tif", "a.gif", "a.bmp", "a.avif", "a.mp4", "a.mkv"])
def test_a_write_that_fails_at_its_very_end_leaves_nothing(upscaler, name):
    resource = pytest.importorskip("resource")
    clips.write_clip(name, (0, 40)) if name.startswith("a.m") else make(name)
    (whole,) = upscaler.files(name, output="whole")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (whole.output.stat().st_size - 200, limits[1]))
        (outcome,) = upscaler.files(name, output="out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "cannot write" in outcome.problem
    assert not listing("out")


def test_abandoned_scratch_files_are_swept_and_live_ones_are_not(upscaler):
    make("in/a.png", "out/keep.png")
    for name, age in ((".leanpix-old.part", 7200), (".leanpix-new.part", 0)):
        Path("out", name).touch()
        os.utime(Path("out", name), (time.time() - age,) * 2)
    upscaler.files("in", output="out")
    assert listing("out") == [".leanpix-new.part", "a.png", "keep.png"]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a hidden scratch file may stay")
def test_a_kill_leaves_only_whole_files_and_a_second_run_finishes(upscaler):
    make(*(f"in/{number}.png" for number in range(60)))
    command = [sys.executable, "-m", "leanpix", "upscale", "in", "-o", "out", "--threads", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGKILL)
    present = listing("out")
    assert present
    assert all(stamp.read(Path("out", name)) for name in present)
    assert statuses(upscaler.files("in", output="out")).count("skipped") == len(present)
    assert listing("out") == listing("in")
