"""A fully connected layer as plain data, whether it is written as Gemm or as MatMul and Add."""

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from leanpix.graph.passes.arithmetic.affine import Affine, is_float, read_affine
from leanpix.graph.passes.arithmetic.trial import Trial
from leanpix.graph.values import attribute, constant, is_op, operand, rank, sole_consumer


@dataclass(frozen=True)
class Dense:
    """`x @ weight + bias` along the last axis of `x`, which is `axis`."""

    weight: np.ndarray
    bias: np.ndarray
    axis: int
    stored_transposed: bool = False

    def scaled(self, affine: Affine) -> "Dense":
        """This and then `affine`."""
        weight = self.weight * affine.scale if affine.scales else self.weight
        return replace(self, weight=weight, bias=self.bias * affine.scale + affine.shift)

    def after(self, affine: Affine) -> "Dense":
        """`affine` and then this."""
        bias = self.bias + np.broadcast_to(affine.shift, len(self.weight)) @ self.weight
        return replace(self, weight=self.weight * affine.scale[:, None] if affine.scales else self.weight, bias=bias)

    def then(self, second: "Dense") -> "Dense":
        """One layer for both."""
        weight = second.weight.astype(np.float64)
        return replace(second, weight=self.weight @ weight, bias=self.bias @ weight + second.bias)

    def write(self, trial: Trial, x: ir.Value) -> ir.Value:
        """Apply it to `x`."""
        if self.axis == 1 and (self.bias.any() or self.stored_transposed):
            weight = trial.weights(self.weight.T if self.stored_transposed else self.weight, x)
            return trial.op("Gemm", x, weight, trial.weights(self.bias, x), transB=int(self.stored_transposed))
        product = trial.op("MatMul", x, trial.weights(self.weight, x))
        return trial.op("Add", product, trial.weights(self.bias, x)) if self.bias.any() else product


def read_dense(node: ir.Node | None) -> tuple[ir.Value, Dense] | None:
    """The tensor that a Gemm or MatMul reads and what it does to it, if the other operands are constants."""
    if node is None or not is_op(node, "Gemm", "MatMul") or attribute(node, "transA"):
        return None
    x, weight = node.inputs[0], constant(node.inputs[1])
    bias = np.zeros(1) if operand(node, 2) is None else constant(node.inputs[2])
    if x is None or not is_float(x) or weight is None or weight.ndim != 2 or not weight.size:
        return None
    if bias is None or bias.shape[:-1] not in ((), (1,)):
        return None
    transposed, alpha = bool(attribute(node, "transB")), attribute(node, "alpha", 1.0)
    weight = weight.T if transposed else weight
    weight = weight if alpha == 1 else weight.astype(np.float64) * alpha
    bias = np.broadcast_to(bias.ravel().astype(np.float64) * attribute(node, "beta", 1.0), weight.shape[1])
    return x, Dense(weight, bias, (rank(x) or 0) - 1, transposed)


def with_bias(dense: Dense, result: ir.Value) -> tuple[Dense, ir.Value]:
    """`dense` together with the Add of a bias that follows its `result`, if one does, and where that ends."""
    reader = sole_consumer(result, "Add")
    if reader is None or (found := read_affine(reader)) is None or not found[1].along(dense.axis):
        return dense, result
    return dense.scaled(found[1]), reader.outputs[0]
