import subprocess
import sys
from pathlib import Path

import pytest

from tests.media import samples


@pytest.fixture(autouse=True)
def _folder_with_a_photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    samples.photo().save("photo.png")


def listing():
    return sorted(path.as_posix() for path in Path().rglob("*"))


@pytest.mark.parametrize(
    ("options", "name", "size"),
    [
        ("", "photo_x2.png", (96, 64)),
        ("--scale 1.5", "photo_x1.5.png", (72, 48)),
        ("--scale 8 -o big.jpg", "big.jpg", (384, 256)),
        ("--width 100 --format webp", "photo_w100.webp", (100, 67)),
        ("--height 96 -o out", "out/photo.png", (144, 96)),
        ("-o out.d/", "out.d/photo.png", (96, 64)),
    ],
)
def test_names_and_sizes(leanpix_cli, options, name, size):
    outcome = leanpix_cli("upscale", "photo.png", *options.split())
    assert (outcome.status, outcome.out) == (0, f"photo.png (48x32) -> {name} ({size[0]}x{size[1]})\n")
    assert samples.shown(name).size == size


def test_a_comparison_can_be_added_to_a_finished_result(leanpix_cli):
    leanpix_cli("upscale", "photo.png", "-s", 4)
    assert "already finished" in leanpix_cli("upscale", "photo.png", "-s", 4).out
    assert "photo_x4_compare.png" in leanpix_cli("upscale", "photo.png", "-s", 4, "--compare").out
    assert samples.shown("photo_x4_compare.png").width > 2 * 192


def test_a_name_may_begin_with_a_dash(leanpix_cli):
    Path("photo.png").rename("-q.png")
    assert leanpix_cli("upscale", "--", "-q.png").out.startswith("-q.png (48x32)")


@pytest.mark.parametrize("content", [None, b"", b"words", "cut"])
def test_a_bad_file_gets_one_line_and_leaves_nothing(leanpix_cli, content):
    if content is not None:
        Path("bad.png").write_bytes(Path("photo.png").read_bytes()[:-200] if content == "cut" else content)
    before = listing()
    outcome = leanpix_cli("upscale", "bad.png", "-o", "new/out.png")
    assert (outcome.status, outcome.out, listing()) == (1, "", before)
    assert outcome.err.startswith("leanpix: bad.png: ")
    assert outcome.err.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "name a picture"),
        ("photo.png --scale 0", "from 1 to 64"),
        ("photo.png --scale big", "big"),
        ("photo.png --scale 2 --width 9", "either"),
        ("photo.png --scael 2", "Did you mean --scale?"),
        ("photo.png --model lit", "Did you mean 'lite'?"),
        ("photo.png --format wepb", "Did you mean 'webp'?"),
        ("photo.png -o out.pgn", "Did you mean '.png'?"),
        ("photo.png -o out.png --format jpg", "disagrees"),
        ("photo.png --format mkv", "no format for pictures"),
        ("photo.png --quality 0", "from 1 to 100"),
        ("photo.png --threads 0", "threads"),
        ("photo.png -o photo.png", "would replace the input"),
        (". -o out.png", "need a folder"),
    ],
)
def test_a_wrong_call_exits_2_with_one_line(leanpix_cli, arguments, message):
    outcome = leanpix_cli("upscale", *arguments.split())
    assert (outcome.status, outcome.err.count("\n"), listing()) == (2, 1, ["photo.png"])
    assert message in outcome.err


def test_a_mixed_run_is_summed_up_and_exits_1(leanpix_cli):
    Path("bad.jpg").touch()
    Path("notes.txt").touch()
    outcome = leanpix_cli("upscale", ".", "-o", "out")
    assert outcome.status == 1
    assert outcome.out.splitlines()[-1].startswith("1 done, 1 failed, 1 ignored")


def test_video_without_the_extra_says_what_to_install(leanpix_cli, monkeypatch):
    Path("clip.mp4").touch()
    monkeypatch.setitem(sys.modules, "av", None)
    assert "'video' extra" in leanpix_cli("upscale", "clip.mp4").err


def test_a_plain_picture_loads_no_needless_package():
    script = "import sys; from leanpix import cli; cli.run(['upscale', 'photo.png', '-q']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert Path("photo_x2.png").exists()
    assert not {"PIL", "av", "rich", "torch", "onnxruntime", "onnx_ir"} & set(loaded)


def test_demo(leanpix_cli):
    outcome = leanpix_cli("demo")
    assert outcome.status == 0
    assert 10 < int(outcome.out.split("skipped ")[1].split("%")[0]) < 90
    card, result, both = (samples.shown(f"leanpix-demo/{name}.png") for name in ("card", "upscaled", "side-by-side"))
    assert result.size == (3 * card.width, 3 * card.height)
    assert both.width > 2 * result.width
    assert samples.difference(result, card) < 4


def test_every_odd_picture_gives_what_its_manifest_expects(shared):
    from benchmarks.media_kinds import judge

    script, photo = shared / "tools/make_images.py", shared / "sr/photos/van.jpg"
    subprocess.run([sys.executable, script, photo, "kinds"], check=True, capture_output=True)
    assert judge(Path("kinds"), Path("results"), skip="memory") == {}
