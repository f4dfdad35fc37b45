import numpy as np

from tests.graph.helpers import ints, ops, optimized, parse, weights

NEAREST = 'Resize<mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor">'
LINEAR = 'Resize<mode="linear">'
STATISTICS = "gain, bias, mean, variance"


def statistics(channels, gain=None):
    gains = np.linspace(0.5, 2, channels) if gain is None else gain
    vectors = gains, np.linspace(-1, 2, channels), np.linspace(1, 0.2, channels), np.linspace(0.3, 3, channels)
    return dict(zip(STATISTICS.split(", "), np.float32(vectors), strict=True))


def model(body, shape="1,4,6,6", opset=13, outputs="y", **constants):
    """`w_8_4_3_3` in `body` is a weight of that shape, and `i_0_m1` the integers 0 and -1."""
    for word in set(body.replace(",", " ").replace(")", " ").replace("(", " ").split()):
        kind, *numbers = word.split("_")
        if kind in ("w", "v") and numbers:
            constants[word] = weights(*map(int, numbers)) * (1 if kind == "w" else np.float32(-0.7))
        elif kind == "i" and numbers:
            constants[word] = ints(*(int(number.replace("m", "-")) for number in numbers))
    return parse(f"(float[{shape}] x) => ({outputs}) {{ {body.replace(';', ' ')} }}", opset=opset, **constants)


def result_of(body, shape="1,4,6,6", opset=13, outputs="y", options=None, **constants):
    return optimized(model(body, shape, opset, outputs, **constants), **options or {})


def operators(*arguments, **constants):
    """The operators that are left, in order."""
    return " ".join(node.op_type for node in result_of(*arguments, **constants).model.graph.node)


def count(op_type, *arguments, **constants):
    return ops(result_of(*arguments, **constants).model)[op_type]
