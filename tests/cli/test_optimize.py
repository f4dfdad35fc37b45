import json

import onnx
import pytest

from tests.graph.helpers import TO_NCHW, TO_NHWC, assert_same, ops, parse, weights


@pytest.fixture
def model(tmp_path):
    text = f"""(float[n,6,6,4] x) => (y) {{
        t = {TO_NCHW}(x) \n a = Conv(t, w) \n u = {TO_NHWC}(a) \n r = Relu(u)
        v = {TO_NCHW}(r) \n y = Conv(v, w) }}"""
    onnx.save(parse(text, w=weights(4, 4, 3, 3)), tmp_path / "net [v2].onnx")
    return tmp_path / "net [v2].onnx"


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_the_result_goes_beside_the_model_with_a_table(leanpix_cli, model):
    outcome = leanpix_cli("optimize", model)
    result = model.with_name("net [v2].optimized.onnx")
    assert (outcome.status, outcome.err) == (0, "")
    assert_same(onnx.load(model), onnx.load(result))
    assert ["Transposes", "3", "1"] in [line.split() for line in outcome.out.splitlines()]
    assert all(words in outcome.out for words in ("net [v2].onnx", "an input and Conv", "Verified on noise"))
    assert leanpix_cli("verify", model, result).status == 0


def test_json_is_all_that_is_printed(leanpix_cli, model, tmp_path):
    arguments = ["--shape", "x=2,6,6,4", "--io", "nchw", "--opset", 17, "--report", tmp_path / "page.html"]
    outcome = leanpix_cli("optimize", model, "-o", tmp_path / "out.onnx", "--json", *arguments)
    report = json.loads(outcome.out)
    assert (report["before"]["transposes"], report["after"]["transposes"], report["after"]["opset"]) == (3, 0, 17)
    assert report["verification"]["agrees"] and report["output"] == str(tmp_path / "out.onnx")
    assert ops(onnx.load(tmp_path / "out.onnx")) == report["after"]["operators"]
    assert "<html" in (tmp_path / "page.html").read_text()


def test_one_bad_model_does_not_stop_the_others(leanpix_cli, model, tmp_path):
    (tmp_path / "bad.onnx").write_text("words")
    outcome = leanpix_cli("optimize", tmp_path, "-o", tmp_path / "results", "--json")
    assert outcome.status == 1 and "bad.onnx" in outcome.err
    assert ["error" in entry for entry in json.loads(outcome.out)] == [True, False]
    assert names(tmp_path / "results") == [model.name]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (lambda data: b"", "empty"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not an ONNX model"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_bad_file_gets_one_line_and_no_output(leanpix_cli, model, tmp_path, content, message):
    bad = tmp_path / "bad.onnx"
    if content:
        bad.write_bytes(content(model.read_bytes()))
    before = names(tmp_path)
    for arguments in (["optimize", bad], ["verify", model, bad], ["verify", bad, model]):
        outcome = leanpix_cli(*arguments)
        assert (outcome.status, outcome.out, outcome.err.count("\n")) == (1, "", 1)
        assert "bad.onnx" in outcome.err and message in outcome.err
    assert names(tmp_path) == before


def test_no_input_is_ever_replaced(leanpix_cli, model, tmp_path):
    before = model.read_bytes()
    (tmp_path / "link.onnx").symlink_to(model)
    for arguments in (["-o", model], ["-o", tmp_path], ["-o", tmp_path / "link.onnx"], ["--report", model]):
        assert leanpix_cli("optimize", model, *arguments).status == 2
    assert model.read_bytes() == before


def test_two_results_never_share_a_file(leanpix_cli, model, tmp_path):
    twin = tmp_path / "other" / model.name
    twin.parent.mkdir()
    twin.write_bytes(model.read_bytes())
    assert leanpix_cli("optimize", model, twin, "-o", tmp_path / "results").status == 2
    assert leanpix_cli("optimize", model, twin.rename(model.with_suffix(".pb"))).status == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--avoid", "Resise"], "Did you mean 'Resize'"),
        (["--shape", "x=one"], "NAME=SIZES"),
        (["--shape", "image=1,6,6,4"], "Choose from: x"),
        (["--opset", "99"], "from 7 to"),
        (["--io", "nhwc"], "nchw"),
    ],
)
def test_a_wrong_call_exits_2(leanpix_cli, model, arguments, message):
    outcome = leanpix_cli("optimize", model, *arguments)
    assert outcome.status == 2 and message in outcome.err


def test_an_unverified_result_says_so(leanpix_cli, model):
    assert "NOT VERIFIED" in leanpix_cli("optimize", model, "--no-verify").out


def test_verify_exits_1_when_models_disagree(leanpix_cli, model, tmp_path):
    other = onnx.load(model)
    other.graph.node[3].op_type = "Tanh"
    onnx.save(other, tmp_path / "other.onnx")
    outcome = leanpix_cli("verify", model, tmp_path / "other.onnx", "--json")
    assert outcome.status == 1 and "disagrees" in outcome.err
    assert json.loads(outcome.out)["agrees"] is False
