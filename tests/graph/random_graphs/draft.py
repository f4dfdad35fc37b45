"""A graph under construction, and the sizes of its tensors in each of two runs."""

import math
from dataclasses import dataclass, replace

import numpy as np
from onnx import helper, numpy_helper

OPSETS = (9, 10, 11, 11, 12, 13, 13, 13, 14, 15, 17, 18, 18, 19, 20, 21)
LARGEST = 30_000
END = 2**62
MOVES = []


class Unfit(Exception):
    """The move does not apply to this tensor."""


def need(condition):
    if not condition:
        raise Unfit


@dataclass(frozen=True)
class Size:
    """A size in each of two runs. A free one has a `formula`, and equals only one that has the same."""

    runs: tuple
    formula: str = ""

    def map(self, function, step):
        runs = tuple(int(function(size)) for size in self.runs)
        need(min(runs) > 0)
        unchanged = all(function(size) == size for size in (*self.runs, 101, 102))
        return self if unchanged else Size(runs, self.formula and f"{self.formula} {step}")

    def __int__(self):
        need(not self.formula)
        return self.runs[0]


def fixed(size):
    return Size((int(size), int(size)))


@dataclass(frozen=True)
class Tensor:
    """`axes` has a letter for each axis: n, c, and d, h, w as far as there are spatial axes."""

    name: str
    axes: str
    sizes: tuple

    @property
    def rank(self):
        return len(self.axes)

    def size(self, letter):
        return self.sizes[self.axes.index(letter)]

    def resized(self, name, changes):
        return Tensor(name, self.axes, tuple(changes.get(axis, size) for axis, size in enumerate(self.sizes)))


class Draft:
    """The graph so far."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.opset = self.pick(OPSETS)
        self.nodes, self.constants, self.tensors = [], [], []
        self.step = 0.0
        """The coarsest quantization step, by which rounding may tip a result."""

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, share):
        return self.rng.random() < share

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def normal(self, *shape, spread=1.0):
        return np.asarray(self.rng.normal(0, spread, shape), np.float32)

    def gains(self, *shape):
        signs = self.rng.choice([-1, 1], shape) if self.chance(0.4) else 1
        return np.asarray(self.rng.uniform(0.5, 1.5, shape) * signs, np.float32)

    def axis(self, tensor, axis):
        """An axis as exporters number it: since opset 11, sometimes from the end."""
        return int(axis) - tensor.rank * (self.opset >= 11 and self.chance(0.3))

    def name(self, item):
        if item is None or isinstance(item, str | Tensor):
            return getattr(item, "name", item or "")
        array = np.array(item, np.int64) if isinstance(item, list) else np.asarray(item)
        self.constants.append(numpy_helper.from_array(array, f"k{len(self.constants)}"))
        return self.constants[-1].name

    def op(self, op_type, *inputs, outputs=None, **attributes):
        """Add a node. Lists become int64 constants."""
        names = [f"t{len(self.nodes)}_{index}" for index in range(outputs or 1)]
        given = list(map(self.name, inputs))
        while not given[-1]:
            given.pop()
        self.nodes.append(helper.make_node(op_type, given, names, **attributes))
        return names if outputs else names[0]

    def same(self, op_type, x, *inputs, **attributes):
        return replace(x, name=self.op(op_type, x, *inputs, **attributes))

    def with_list(self, op_type, x, name, numbers, since, **attributes):
        """A node whose list `name` is an attribute before opset `since`, and an input from then on."""
        if self.opset >= since:
            return self.op(op_type, x, list(numbers), **attributes)
        return self.op(op_type, x, **{name: list(numbers)}, **attributes)

    def arranged(self, x, axes):
        perm = [x.axes.index(letter) for letter in axes]
        if axes == x.axes:
            return x
        return Tensor(self.op("Transpose", x, perm=perm), axes, tuple(x.sizes[axis] for axis in perm))

    def along(self, x, axis, draw):
        """A constant along one axis, with or without leading 1s."""
        shape = [int(x.sizes[axis]), *[1] * (x.rank - axis - 1)]
        return draw(*[1] * (axis * self.chance(0.5)), *shape)


def move(weight):
    def register(function):
        MOVES.extend([function] * weight)
        return function

    return register


def channels_first(function):
    """Wrap a move in Transposes, as converters do."""

    def wrapped(draft, x):
        y = function(draft, draft.arranged(x, "".join(sorted(x.axes, key="ncdhw".index))))
        return draft.arranged(y, x.axes) if draft.chance(0.8) else y

    return wrapped


def attempt(draft, x, function=None):
    """The result of a move, or None if it does not fit."""
    try:
        y = (function or draft.pick(MOVES))(draft, x)
        need(max(math.prod(size.runs[run] for size in y.sizes) for run in (0, 1)) <= LARGEST)
    except Unfit:
        return None
    draft.tensors.append(y)
    return y


def channel_count(draft):
    return draft.pick((1, 2, 3, 4, 4, 6, 8, 8, 16, 19))


def per_axis(draft, x, choices):
    return [draft.pick(choices)] * (x.rank - 2) if draft.chance(0.8) else [draft.pick(choices) for _ in x.axes[2:]]


def spatial(x):
    return [axis for axis, letter in enumerate(x.axes) if letter in "dhw"]
