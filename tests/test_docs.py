"""The examples in the README and the manual work.

Each page runs from top to bottom in a fresh folder that holds photo.png, photo.jpg, photos/, clip.mp4 and model.onnx.

- In a `console` block, each `$ leanpix ...` line runs and must exit 0, or N if it ends with `# exits N`.
- A `python` block is executed; a page's blocks share their names.
- Any other block is only shown, but its `leanpix ...` lines must name commands and options that exist.
- A block straight after `<!-- file: NAME -->` is saved as NAME.
"""

import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

from leanpix.media import testcard
from leanpix.media.images import write_rgb
from tests.media import clips

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- file: (\S+) -->\s*)?^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
MODEL = """
    <ir_version: 8, opset_import: ["": 13]>
    example (float[1, 32, 32, 3] input) => (float[1, 64, 64, 8] output) <float[4] scales = {1, 1, 2, 2}> {
        planes = Transpose<perm = [0, 3, 1, 2]>(input)
        features = Conv<pads = [1, 1, 1, 1]>(planes, weight)
        normal = BatchNormalization(features, gain, shift, mean, variance)
        pixels = Transpose<perm = [0, 2, 3, 1]>(normal)
        active = Relu(pixels)
        again = Transpose<perm = [0, 3, 1, 2]>(active)
        large = Resize<mode = "linear">(again, "", scales)
        output = Transpose<perm = [0, 2, 3, 1]>(large)
    }"""

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture
def examples_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    card = testcard.draw(96, 64)
    for place, name in enumerate(("photo.png", "photo.jpg", "photos/a.png", "photos/b.jpg", "photos/c.png")):
        write_rgb(Path(name), np.roll(card, 7 * place, axis=1))
    clips.write_clip("clip.mp4", sounds=["eng"])
    model, random = onnx.parser.parse_model(MODEL), np.random.default_rng(0)
    weights = {name: random.uniform(0.5, 1, 8) for name in ("gain", "shift", "mean", "variance")}
    for name, array in {"weight": random.normal(size=(8, 3, 3, 3)), **weights}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype(np.float32), name))
    onnx.save(model, "model.onnx")


def command_lines(block, prompt):
    for line in block.replace("\\\n", " ").splitlines():
        if line.strip().startswith(f"{prompt}leanpix "):
            words = shlex.split(line.strip().removeprefix(prompt), comments=True)[1:]
            yield (
                line,
                [str(found) for word in words for found in (sorted(Path().glob(word)) if "*" in word else [word])],
            )


@each_page
def test_examples_work(page, examples_folder, leanpix_cli):
    names = {}
    for name, language, block in BLOCK.findall(page.read_text()):
        if name:
            Path(name).write_text(block)
        elif language == "python":
            exec(compile(block, page.name, "exec"), names)
        elif language == "console":
            for line, words in command_lines(block, "$ "):
                outcome, stated = leanpix_cli(*words), re.search(r"# exits (\d+)$", line)
                assert outcome.status == (int(stated[1]) if stated else 0), f"{line}\n{outcome.err}"
        else:
            for line, words in command_lines(block, ""):
                usage = leanpix_cli(*words[: not words[0].startswith("-")], "--help")
                assert usage.status == 0 and (words[0].startswith("-") or f"leanpix {words[0]}" in usage.out), line
                options = {word.partition("=")[0] for word in words if word.startswith("--")} - {"--help", "--shell"}
                assert options <= set(re.findall(r"--[\w-]+", usage.out)), line


@each_page
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!\w+:|#)([^)#\s]+)", BLOCK.sub("", page.read_text())):
        assert (page.parent / target).exists(), target
