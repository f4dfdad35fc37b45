"""A rewrite that is legal is kept only if it is worth it."""

import numpy as np

from tests.graph.helpers import floats, ops, weights
from tests.graph.passes.arithmetic.helpers import NEAREST, STATISTICS, count, operators, result_of, statistics

LARGE = "1,16,32,32"


def test_nothing_that_is_avoided_is_added():
    assert operators("y = PRelu(x, w_16_1_1)", LARGE, options={"avoid": ["Mul"]}) == "PRelu"


def test_a_target_gets_only_what_is_plainly_less_work():
    body = f"""a = Conv(x, w_16_16_3_3); n = BatchNormalization(a, {STATISTICS}); p = PRelu(n, w_16_1_1)
        u = {NEAREST}(p, "", twice); y = Conv<pads=[1,1,1,1]>(u, w_4_16_3_3)"""
    constants = {"twice": floats(1, 1, 2, 2), **statistics(16)}
    assert operators(body, LARGE, options={"target": "rk3588"}, **constants) == "Conv PRelu Resize Conv"
    assert not {"PRelu", "Resize"} & set(operators(body, LARGE, **constants).split())


def test_a_target_gets_no_operator_that_it_cannot_run():
    """Dilation 3 would save taps, but the X3 takes only powers of two."""
    weight = np.zeros((16, 16, 7, 7), np.float32)
    weight[:, :, ::3, ::3] = weights(16, 16, 3, 3)
    body = "y = Conv<pads=[3,3,3,3]>(x, sparse)"
    assert "Zero taps dropped from a Conv" in result_of(body, LARGE, sparse=weight).report.did
    did = result_of(body, LARGE, 11, options={"target": "bpu-x3"}, sparse=weight).report.did
    assert "Zero taps dropped from a Conv" not in did


def test_a_quantized_operator_is_not_taken_apart():
    body = """q = QuantizeLinear(x, step); d = DequantizeLinear(q, step); y = Resize<mode="cubic">(d, "", twice)"""
    assert count("Resize", body, LARGE, step=np.float32(0.02), twice=floats(1, 1, 2, 2)) == 1


def test_shared_weights_are_copied_only_so_often():
    layers = [
        f"c{i} = Conv(t{i}, w_256_256_1_1); n{i} = Mul(c{i}, w_256_1_1); t{i + 1} = Tanh(n{i})" for i in range(12)
    ]
    result = result_of(f"t0 = Tanh(x) {' '.join(layers)} y = Neg(t12)", "1,256,1,1")
    assert 0 < ops(result.model)["Mul"] < 12
    assert result.report.after.file_bytes < 2 * result.report.before.file_bytes + 2**20
