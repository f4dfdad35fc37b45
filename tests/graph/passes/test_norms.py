import numpy as np
import pytest

from tests.graph.helpers import ints, ops, optimized, parse, weights

ROOT = "c = Sub(x, m) \n s = Mul(c, c) \n v = ReduceMean(s, axes) \n e = Add(v, epsilon) \n root = Sqrt(e)"
TORCH = f"m = ReduceMean(x, axes) \n {ROOT} \n n = Div(c, root) \n g = Mul(n, gain) \n y = Add(g, offset)"
TENSORFLOW = f"""t = ReduceSum(x, axes) \n m = Div(t, count) \n {ROOT} \n r = Reciprocal(root) \n k = Mul(r, gain)
    a = Mul(x, k) \n b = Mul(m, k) \n d = Sub(offset, b) \n y = Add(a, d)"""


def left_of(body, axes, shape, count=None, **options):
    constants = {"axes": ints(*axes), "gain": weights(*shape), "offset": -weights(*shape)[::-1]}
    count = count or np.prod([(2, 4, 4, 4)[axis] for axis in axes])
    text = f"(float[2,4,4,4] x) => (y) {{ {body} }}"
    model = parse(text, 18, epsilon=np.float32(0.01), count=np.float32(count), **constants)
    return ops(optimized(model, **options).model)


@pytest.mark.parametrize("body", [TORCH, TENSORFLOW], ids=["torch", "tensorflow"])
def test_a_spelt_out_norm_becomes_one_node(body):
    assert left_of(body, [2, 3], (4, 1, 1)) == {"InstanceNormalization": 1}
    assert left_of(body, [-1], (4,)) == {"LayerNormalization": 1}


def test_near_misses_stay():
    assert "Sqrt" in left_of(TENSORFLOW, [2, 3], (4, 1, 1), count=15)
    assert "Sqrt" in left_of(TENSORFLOW.replace("Sub(offset, b)", "Add(offset, b)"), [2, 3], (4, 1, 1))
    assert "Sqrt" in left_of(TORCH, [1], (4, 1, 1))
    assert "Sqrt" in left_of(TORCH, [-1], (4,), avoid=["LayerNormalization"])


@pytest.mark.parametrize("shape", ["2,4,4,4", "n,h,w,4"])
def test_before_layer_normalization_rows_become_instances(shape):
    body = f"m = ReduceMean(x, axes) \n {ROOT} \n y = Div(c, root)".replace("Mean(", "Mean<axes=[-1]>(")
    model = parse(f"(float[{shape}] x) => (y) {{ {body.replace(', axes)', ')')} }}", epsilon=np.float32(0.01))
    left = ops(optimized(model).model)
    assert (left["InstanceNormalization"], left["Sqrt"]) == (1, 0)


@pytest.mark.parametrize(("count", "norms_left"), [(4, 0), (3, 1)])
def test_a_batch_normalization_of_rows_is_a_layer_norm(count, norms_left):
    text = """(float[2,3,4] x) => (y) {
        r = Reshape(x, rows) \n m = ReduceMean<axes=[0,2,3]>(r) \n c = Sub(r, m)
        s = ReduceSumSquare<axes=[0,2,3], keepdims=0>(c) \n variance = Div(s, count) \n mean = Squeeze(m)
        n = BatchNormalization(r, ones, zeros, mean, variance) \n y = Reshape(n, back) }"""
    constants = {"ones": np.ones(6, np.float32), "zeros": np.zeros(6, np.float32), "count": np.float32(count)}
    model = parse(text, rows=ints(1, 6, 4, 1), back=ints(2, 3, 4), **constants)
    assert ops(optimized(model).model)["BatchNormalization"] == norms_left
