import pytest

from tests.graph.helpers import TO_NCHW, TO_NHWC, ints, ops, optimized, parse, weights

SPELLINGS = {
    "chunk": """g{i} = Reshape(x{i}, grouped)
        t{i} = Transpose<perm=[0,2,1,3,4]>(g{i})
        s{i} = Reshape(t{i}, whole)
        kept{i}, used{i} = Split<axis=1>(s{i})""",
    "even and odd": """g{i} = Reshape(x{i}, pairs)
        t{i} = Transpose<perm=[1,0,2]>(g{i})
        s{i} = Reshape(t{i}, halves)
        kept{i} = Gather(s{i}, zero)
        used{i} = Gather(s{i}, one)""",
    "channels-last": f"""l{{i}} = {TO_NHWC}(x{{i}})
        g{{i}} = Reshape(l{{i}}, last_grouped)
        t{{i}} = Transpose<perm=[0,1,2,4,3]>(g{{i}})
        s{{i}} = Reshape(t{{i}}, last_whole)
        k{{i}}, u{{i}} = Split<axis=3>(s{{i}})
        kept{{i}} = {TO_NCHW}(k{{i}})
        used{{i}} = {TO_NCHW}(u{{i}})""",
}
BLOCK = """
        c{i} = Conv(used{i}, narrow)
        p{i} = PRelu(c{i}, slopes)
        x{j} = Concat<axis=1>(kept{i}, p{i})"""
CONSTANTS = {
    "grouped": ints(0, 2, 6, 3, 5),
    "whole": ints(0, 12, 3, 5),
    "last_grouped": ints(0, 3, 5, 2, 6),
    "last_whole": ints(0, 3, 5, 12),
    "pairs": ints(-1, 2, 15),
    "halves": ints(2, -1, 6, 3, 5),
    "zero": ints(0)[0],
    "one": ints(1)[0],
    "narrow": weights(6, 6, 1, 1),
    "slopes": weights(6, 1, 1),
    "square": weights(12, 12, 1, 1),
    "depthwise": weights(12, 1, 3, 3),
    "groups": weights(12, 6, 1, 1),
    "dense": weights(12, 4),
}


def build(body, batch="2"):
    text = f"(float[{batch},12,3,5] x) => (y) {{ {body} }}"
    return parse(text, **{name: array for name, array in CONSTANTS.items() if name in text})


def stage(spelling, end, batch="2"):
    blocks = "\n".join((SPELLINGS[spelling] + BLOCK).format(i=i, j=i + 1) for i in range(3))
    return build(f"stem = Conv(x, square) \n x0 = Relu(stem) \n {blocks} \n {end}", batch)


@pytest.mark.parametrize("batch", ["1", "2", "n"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_stage_of_shuffles_becomes_splits_and_concats(spelling, batch):
    left = ops(optimized(stage(spelling, "y = Conv(x3, square)", batch)).model)
    assert not {"Transpose", "Gather", "Reshape"} & set(left)


@pytest.mark.parametrize(
    "end",
    [
        "d = Conv<group=12, pads=[1,1,1,1]>(x3, depthwise) \n e = Sigmoid(d) \n f = Mul(d, e) \n y = Conv(f, square)",
        "d = GlobalAveragePool(x3) \n e = Flatten(d) \n y = MatMul(e, dense)",
    ],
)
def test_the_order_travels_on_to_weights_that_can_take_it(end):
    assert not {"Transpose", "Gather"} & set(ops(optimized(stage("chunk", end)).model))


@pytest.mark.parametrize("end", ["y = Relu(x3)", "d = Add(x3, x) \n y = Conv(d, square)", "y = Softmax<axis=1>(x3)"])
def test_a_reader_that_needs_the_true_order_gets_it(end):
    left = ops(optimized(stage("chunk", end)).model)
    assert left["Transpose"] + left["Gather"] <= 1


SHUFFLE = "g = Reshape(a, grouped) \n t = Transpose<perm=[0,2,1,3,4]>(g)"


def test_a_shuffle_at_the_output_goes_into_the_conv_before_it():
    result = optimized(build(f"c = Conv(x, square) \n a = Relu(c) \n {SHUFFLE} \n y = Reshape(t, whole)"))
    assert ops(result.model) == {"Conv": 1, "Relu": 1}


def test_a_shuffle_between_grouped_convs_stays_and_says_why():
    body = f"a = Conv<group=2>(x, groups) \n {SHUFFLE} \n s = Reshape(t, whole) \n y = Conv<group=2>(s, groups)"
    result = optimized(build(body))
    assert ops(result.model)["Transpose"] == 1
    assert "shuffles channels" in result.report.left[0].why
