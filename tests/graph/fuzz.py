"""Optimize random graphs and compare them in onnxruntime. The tests run a few seeds; this is the long mode:

python -m tests.graph.fuzz 10000             # seeds 0 to 9999
python -m tests.graph.fuzz 1 --first 77 -v   # one seed, with its graph and the traceback
"""

import argparse
import itertools
import sys
import traceback
from collections import Counter
from contextlib import nullcontext
from unittest import mock

import numpy as np
import onnx
import onnx_ir as ir

import leanpix
from leanpix.graph.options import TURNED_KEY
from leanpix.runtime import open_session
from tests.graph.random_graphs.cases import generate

TOLERANCE = 1e-4
TO_NCHW = (0, 3, 1, 2)


def eagerly():
    """Keep the first rewrites that are legal, worth it or not, since few pay off on tensors this small."""
    from leanpix.graph.passes.arithmetic import trial

    calls, judge = itertools.count(), trial.objection
    return mock.patch.object(trial, "objection", lambda *given: judge(*given) if next(calls) > 12 else None)


def check(seed):
    """Raise unless the graph of `seed` is optimized rightly at the first try. Returns what was done to it."""
    case = generate(seed)
    try:
        with eagerly() if seed % 3 == 0 else nullcontext():
            result = leanpix.optimize(case.model, rescue=False, samples=case.feeds[:1], **case.options)
    except leanpix.LeanpixError as error:
        if rightly_refused(case, str(error)):
            return {"(refused: the opset cannot express it)": 1}
        raise
    onnx.checker.check_model(result.model, full_check=True)
    assert_same_interface(case, result.model)
    turned = next((entry.value for entry in result.model.graph.metadata_props if entry.key == TURNED_KEY), "").split(
        "\n"
    )
    before, after = (open_session(model.SerializeToString()) for model in (case.model, result.model))
    for feed in case.feeds:
        answers = after.run(
            None, {name: x.transpose(TO_NCHW).copy() if name in turned else x for name, x in feed.items()}
        )
        for output, want, got in zip(case.model.graph.output, before.run(None, feed), answers, strict=True):
            assert_close(output.name, want.transpose(TO_NCHW) if output.name in turned else want, got, case.step)
    return result.report.did


def rightly_refused(case, message):
    """Whether the opset that was asked for cannot express the graph. Any Resize of fixed sizes can be lowered."""
    _, refused, reasons = message.partition("cannot convert to opset")
    free = "shapes" not in case.options and any(
        size.dim_param for size in case.model.graph.input[0].type.tensor_type.shape.dim
    )
    allowed = ["a scale per channel needs opset 13", *["Resize '", "Split '", "Range '"] * free]
    return refused and all(any(phrase in reason for phrase in allowed) for reason in reasons.split("; "))


def assert_same_interface(case, result):
    def declared(values):
        return [(value.name, [size.dim_value for size in value.type.tensor_type.shape.dim]) for value in values]

    assert [value.name for value in result.graph.output] == [value.name for value in case.model.graph.output]
    if not case.options.keys() & {"shapes", "io"}:
        assert declared(result.graph.input) == declared(case.model.graph.input)
    if "target" not in case.options:
        assert result.opset_import[0].version == case.options.get("opset", case.model.opset_import[0].version)


def assert_close(name, want, got, step):
    assert (got.shape, got.dtype) == (want.shape, want.dtype), f"{name} is {got.shape}, not {want.shape}"
    gaps = np.abs(want - got) / max(np.abs(want).max(), 1)
    # Rounding may tip a quantized number by one step, which then spreads.
    tipped = gaps.max() < 4 * step and gaps.mean() < step / 8
    assert gaps.max() <= TOLERANCE or tipped, f"{name} is off by {gaps.max():.2g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("count", type=int, help="how many graphs")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("-v", "--verbose", action="store_true", help="show failing graphs, and count each rewrite")
    arguments, failures, done = parser.parse_args(), 0, Counter()
    for seed in range(arguments.first, arguments.first + arguments.count):
        try:
            done.update(check(seed).keys())
        except Exception as error:
            failures, case = failures + 1, generate(seed)
            print(f"seed {seed} {case.options}: {error!r:.400}", flush=True)
            if arguments.verbose:
                print(ir.from_proto(case.model).graph, traceback.format_exc(), sep="\n")
    for what, graphs in done.most_common():
        if arguments.verbose or what.startswith("("):
            print(f"{graphs:6} {what}")
    print(f"{arguments.count} graphs, {failures} failed")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
