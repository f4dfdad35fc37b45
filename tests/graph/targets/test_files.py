import json
import re
from pathlib import Path

import onnx
import pytest

import leanpix
from leanpix.errors import UsageError
from leanpix.graph.loading import open_context
from leanpix.graph.lowering.catalog import LOWERINGS
from leanpix.graph.targets.files import shipped_names
from leanpix.graph.targets.loading import load
from leanpix.graph.targets.properties import NAMES, Properties
from tests.graph.helpers import ops, optimized
from tests.graph.lowering.test_operators import CASES, model_of
from tests.graph.targets.test_cures import CORNERS, resizing

START = 'format = 1\nextends = "rk3588"\n'
LIMIT = START + '[limits.mine]\noperators = ["Conv"]\nwhy = "so"\n'


@pytest.fixture
def written(tmp_path):
    def write(text, name="chip.toml", encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding=encoding)
        return tmp_path / name

    return write


def test_every_shipped_fact_has_a_source():
    assert shipped_names() == ["bpu-x3", "bpu-x5", "coreml", "nnapi", "qnn", "rk3588", "tidl"]
    for target in map(load, shipped_names()):
        sources = [limit.objection.source for limits in target.limits.values() for limit in limits]
        assert all(" " in source for source in (*sources, target.operators_source))


def test_a_new_target_needs_no_code(written):
    path = written('format = 1\n[operators]\nruns = ["Conv", "Relu", "Slice", "Concat", "DepthToSpace"]\n')
    result = optimized(resizing('mode="linear"'), target=path)
    assert set(ops(result.model)) == {"Conv", "Relu", "Slice", "Concat", "DepthToSpace"}
    assert result.report.target == "chip"


def test_extending_adds_changes_and_drops_limits(written):
    model = resizing(CORNERS)
    lifted = written(START + "[limits.resize-linear]\nenabled = false\n", "base.toml", "utf-8-sig")
    assert leanpix.check(model, lifted).wholly_placed
    narrow = written('format = 1\nextends = "base.toml"\n[limits.conv]\nrequire = { kernel = { max = 2 } }\n')
    assert {finding.operator for finding in leanpix.check(model, narrow).findings} == {"Conv"}
    assert optimized(model, target=narrow).report.left == []
    assert "Relu" not in load(written(START + '[operators]\nrefuses = ["Relu"]\n')).operators


def test_preferences_choose_among_lowerings(written):
    for name in ("repeat_and_blend", "transposed_convs"):
        did = optimized(resizing(CORNERS), target=written(START + f'[lowerings]\nprefer = ["{name}"]\n')).report.did
        assert f"Resize lowered to {LOWERINGS[name].description}" in did


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "format: a target file must begin with format = 1"),
        ("format = 2", "needs a newer leanpix"),
        ("format = = 1", "not valid TOML"),
        ("format = 1", "operators.runs: list the operators"),
        ('format = 1\nextends = "rk3599"', "extends: unknown target 'rk3599'. Did you mean 'rk3588'?"),
        ('format = 1\nextends = "chip.toml"', "extends: chip.toml extends this file"),
        (START + "[modle]", "modle: unknown key. Did you mean 'model'? Allowed here: format,"),
        (START + '[model]\nmax_opset = "11"', "model.max_opset: must be a whole number"),
        (START + "[model]\nmin_opset = 20", "model.max_opset: must be"),
        (START + '[operators]\nruns = ["Convv"]', "operators.runs: unknown name 'Convv'. Did you mean 'Conv'?"),
        (START + '[lowerings]\nprefer = ["magic"]', "lowerings.prefer: unknown name 'magic'. Allowed here: "),
        (START + "[limits.resize-liner]\nenabled = false", "To change the inherited limit 'resize-linear'"),
        (START + "[limits]\nmine = 3", "limits.mine: must be a table"),
        (
            LIMIT + 'otherwise = "gpu"',
            "Allowed here: cpu, fails, slow, wrong",
        ),
        (LIMIT + "require = { kernal = 3 }", "limits.mine.require: unknown name 'kernal'. Did you mean 'kernel'?"),
        (LIMIT + "require = [3]", "limits.mine.require: must be a table"),
        (LIMIT + "require.kernel.most = 3", "require.kernel.most: unknown key. Allowed here: min, max,"),
        (LIMIT + "require.kernel.multiple_of = 0", "multiple_of: must be 1 or more"),
        (LIMIT + 'when.kernel = "3"', "limits.mine.when.kernel: takes numbers"),
        (LIMIT + "when.auto_pad.max = 3", "Allowed here: not, includes"),
        (LIMIT + 'when.grouping = "deep"', "Allowed here: dense, depthwise, grouped, multiplier"),
    ],
)
def test_a_mistake_names_the_key_and_what_is_allowed(written, text, message):
    with pytest.raises(UsageError, match=f"chip.toml: .*{re.escape(message)}"):
        load(written(text))


@pytest.mark.parametrize("shape", ["2,4,8,12", "N,C,H,W"])
def test_any_property_of_any_node_is_plain_data(shape):
    for nodes, _ in CASES:
        context = open_context(model_of(nodes, shape=shape if "Reshape" not in nodes else "2,4,8,12"))
        properties = Properties(context, context.nodes()[-1])
        values = {name: properties[name] for name in NAMES}
        assert json.loads(json.dumps(values)) == values


def test_the_manual_names_every_property_and_lowering():
    manual = (Path(__file__).parents[3] / "docs" / "targets.md").read_text()
    assert [name for name in (*NAMES, *LOWERINGS) if f"`{name}`" not in manual] == []


def test_targets_lists_what_each_was_checked_against(leanpix_cli, written):
    listing = leanpix_cli("targets").out
    assert re.search("rk3588 +the vendor's compiler", listing)
    assert re.search("tidl +documents only", listing)
    assert [row["name"] for row in json.loads(leanpix_cli("targets", "--json").out)] == shipped_names()
    assert load(written(leanpix_cli("targets", "bpu-x3").out)).operators == load("bpu-x3").operators


def test_check_command(leanpix_cli, tmp_path):
    path = tmp_path / "my model.onnx"
    onnx.save(resizing(CORNERS), path)
    told = leanpix_cli("check", path, "--target", "rk3588")
    assert told.status == 1
    assert all(part in told.out for part in ("Resize falls back to the CPU", "  up\n", f"optimize '{path}' --target"))
    answer = json.loads(leanpix_cli("check", path, "--target", "rk3588", "--json").out)
    assert (answer["wholly_placed"], answer["findings"][0]["curable"], answer["after_optimize"]) == (False, True, [])
    assert leanpix_cli("check", path, "--target", "bpu-x5").status == 0
    wrong = leanpix_cli("check", path, "--target", "rk358")
    assert (wrong.status, wrong.out, "Did you mean 'rk3588'?" in wrong.err) == (2, "", True)
    path.write_bytes(b"not a model")
    assert leanpix_cli("check", path, "--target", "rk3588").err.count("\n") == 1
