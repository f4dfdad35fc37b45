"""Movers: nodes that can do their work on tensors in another layout.

A layout is a permutation: axis i of the new tensor is axis perm[i] of the old one. A mover's ports are the inputs
and outputs whose layouts change with it, and its state says what they all change to.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import onnx_ir as ir

from leanpix.graph.builder import Builder

Perm = tuple[int, ...]


def identity(count: int) -> Perm:
    """The layout that a tensor of this rank has now."""
    return tuple(range(count))


def compose(first: Sequence[int], then: Sequence[int]) -> Perm:
    """T(then)(T(first)(x)) = T(compose(first, then))(x)."""
    return tuple([first[axis] for axis in then])


def invert(perm: Sequence[int]) -> Perm:
    """The permutation that undoes `perm`."""
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


class Port(NamedTuple):
    """An input or an output of a node."""

    is_output: bool
    place: int


class Mover(ABC):
    """The layouts that one node can work in, and how to write it in each."""

    node: ir.Node
    ports: Sequence[Port]
    unchanged: Hashable

    def value(self, port: Port) -> ir.Value:
        """The tensor at `port`."""
        value = (self.node.outputs if port.is_output else self.node.inputs)[port.place]
        assert value is not None
        return value

    @abstractmethod
    def follow(self, port: Port, perm: Perm) -> Hashable | None:
        """A state in which `port` has the layout `perm`, or None if the node cannot work so."""

    @abstractmethod
    def perm(self, port: Port, state: Hashable) -> Perm:
        """The layout of `port` in `state`."""

    @abstractmethod
    def build(self, builder: Builder, inputs: list, state: Hashable) -> Sequence[ir.Value]:
        """Write the node in `state`, on `inputs` that are in their new layouts already."""

    def slowdown(self, state: Hashable) -> float:
        """The time that the node loses in `state`, as bytes that could be transposed in that time."""
        return 0


@dataclass(eq=False)
class Framed(Mover):
    """A node whose ports share axes, like the letters of an Einsum. Its state is a new order of those axes."""

    node: ir.Node
    count: int
    axes: dict[Port, Perm]
    """Which of the node's `count` axes each port has, in rising order."""
    write: Callable[[Builder, list, Perm], Sequence[ir.Value]]
    allows: Callable[[Perm], bool] = lambda order: True
    slowness: Callable[[Perm], float] = lambda order: 0

    def __post_init__(self) -> None:
        self.ports = list(self.axes)
        self.unchanged = identity(self.count)

    def follow(self, port: Port, perm: Perm) -> Perm | None:
        """Axes that the port lacks stay where they are."""
        axes, order = self.axes[port], list(range(self.count))
        for slot, axis in zip(axes, perm, strict=True):
            order[slot] = axes[axis]
        state = tuple(order)
        return state if state == self.unchanged or self.allows(state) else None

    def perm(self, port: Port, state: Hashable) -> Perm:
        assert isinstance(state, tuple)
        axes = self.axes[port]
        return state if len(axes) == self.count else tuple(axes.index(axis) for axis in state if axis in axes)

    def build(self, builder: Builder, inputs: list, state: Hashable) -> Sequence[ir.Value]:
        assert isinstance(state, tuple)
        return self.write(builder, inputs, state)

    def slowdown(self, state: Hashable) -> float:
        assert isinstance(state, tuple)
        return self.slowness(state)
