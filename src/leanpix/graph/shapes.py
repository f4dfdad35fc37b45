"""Types and shapes, inferred one node at a time so that they stay current while the graph is edited.

ONNX's own inference does each node. Added to it are symbols for unknown sizes (`symbolic.py`) and the contents of
small tensors, which is how a shape computed by Shape, Gather and Concat reaches the Reshape that uses it.
What a file says of its inner values is often stale, and is believed only where nothing can be inferred.
"""

import functools
from collections.abc import Hashable, Sequence
from itertools import count

import numpy as np
import onnx
import onnx_ir as ir

from leanpix.graph import contrib, symbolic
from leanpix.graph.evaluate import bare_proto, elements, evaluate, is_deterministic
from leanpix.graph.symbols import FOUND, Derived
from leanpix.graph.values import Dim, attribute, constant, dims, fixed_dims, is_op, operand, subgraphs

SMALL = 64
"""Tensors up to this many elements may describe a shape, and their contents are followed."""

_Inferred = tuple[ir.TypeProtocol | None, Sequence[Dim | None] | None]
_READS_FLOATS = frozenset({"OneHot", "Range", "Resize", "Upsample"})
_POOLS_DROP_EMPTY_WINDOWS = 22


class Shapes:
    """Keeps `type` and `shape` right on the values of one model."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._contents: dict[ir.Value, np.ndarray] = {}
        self._results: dict[tuple, list[_Inferred] | None] = {}
        self._numbers = count()
        self._derived = Derived()
        self.disputed = False
        """Whether ONNX's own inference, and so its checker, gets some size in this model wrong."""
        self.stale = False
        """Set by an edit that may let more be known further down."""

    def infer_all(self) -> None:
        """Infer everything afresh from the graph's inputs."""
        self._contents.clear()
        self.stale = False
        taken: set[Dim | None] = set()
        for value in self._model.graph.inputs:
            if (sizes := dims(value)) is not None:
                value.shape = ir.Shape([self._input_size(size, taken) for size in sizes])
        for node in self._model.graph:
            self.infer(node)

    def infer(self, node: ir.Node) -> None:
        """Set the types and shapes of the outputs of `node` from its inputs."""
        if node.domain and contrib.is_quantized(node):
            self.infer(twin := contrib.in_floats(node))
            first = node.inputs[contrib.operand_places(node)[0]]
            node.outputs[0].type, node.outputs[0].shape = None if first is None else first.type, twin.outputs[0].shape
            return
        bodies = subgraphs(node)
        results = self._through_subgraphs(node, bodies) if bodies else self._standard(node)
        for index, value in enumerate(node.outputs):
            kind, sizes = results[index] if results else (None, None)
            value.type = kind or value.type
            if index == 0 and not node.domain and (sizes is None or None in sizes):
                sizes = symbolic.refine(node, sizes, self._partly_known, self._derived)
            if sizes is None and (bodies or node.domain):
                sizes = _only_numbers(dims(value))
            self._set_shape(value, sizes)
        self._follow_contents(node)

    def contents(self, value: ir.Value | None) -> np.ndarray | None:
        """What a small tensor holds. Where sizes are free, it is an object array of numbers and symbols."""
        array = self._partly_known(value)
        return None if array is not None and array.dtype == object and None in array.flat else array

    def _partly_known(self, value: ir.Value | None) -> np.ndarray | None:
        """The same, with None for each element that is not known."""
        if value is None:
            return None
        if value.const_value is not None:
            return constant(value) if value.const_value.size <= SMALL else None
        return self._contents.get(value)

    def share(self, old: ir.Value, new: ir.Value) -> None:
        """Carry what is known of `old` over to `new`, which is about to stand in for it."""
        if new.producer() is None or new.graph is not old.graph:
            return
        new.type = new.type or old.type
        known, found = dims(old), dims(new)
        if found is None:
            new.shape = old.shape
        elif known is not None and known != found and len(known) == len(found):
            new.shape = ir.Shape([min(pair, key=_vagueness) for pair in zip(known, found, strict=True)])
        if old in self._contents:
            self._contents.setdefault(new, self._contents[old])

    def _input_size(self, size: Dim, taken: set[Dim | None]) -> Dim:
        """A symbol of its own for each free size: exporters give one name, such as "?", to sizes that differ."""
        if isinstance(size, int) and size > 0:
            return size
        if isinstance(size, int) or not size.isidentifier() or size in taken:
            size = f"free.{next(self._numbers)}"
        taken.add(size)
        return size

    def _set_shape(self, value: ir.Value, sizes: Sequence[Dim | None] | None) -> None:
        if sizes is None:
            value.shape = None
        else:
            value.shape = ir.Shape([f"{FOUND}{next(self._numbers)}" if size is None else size for size in sizes])

    def _through_subgraphs(self, node: ir.Node, bodies: list[ir.Graph]) -> list[_Inferred] | None:
        for body in bodies:
            for value in body.inputs:
                # What a loop carries may change its size from one turn to the next, whatever is declared.
                self._set_shape(value, None if value.shape is None else [None] * len(value.shape))
            for inner in body:
                self.infer(inner)
        if not is_op(node, "If"):
            return None
        return [(a.type, _common(dims(a), dims(b))) for a, b in zip(*(body.outputs for body in bodies), strict=True)]

    def _standard(self, node: ir.Node) -> list[_Inferred] | None:
        if _keeps_type_and_shape(node):
            return [(node.inputs[0].type, dims(node.inputs[0]))]  # type: ignore[union-attr]
        version = self._model.opset_imports.get(node.domain)
        if version is None:
            return None
        if node.op_type == "Slice" and version == 10:
            version = 11  # the same operator, but ONNX's inference for 10 takes a free size to stay as it is
        data = [self._data(node, value) for value in node.inputs]
        key = (
            node.op_type,
            node.domain,
            version,
            len(node.outputs),
            tuple(_hashable(setting) for setting in node.attributes.values()),
            tuple(None if value is None else (value.type, dims(value)) for value in node.inputs),
            tuple(None if array is None else array.tobytes() for array in data),
        )
        if key not in self._results:
            results = _ask_onnx(node, version, data)
            if results and attribute(node, "ceil_mode") and version < _POOLS_DROP_EMPTY_WINDOWS:
                # Runtimes and the older specification disagree on a last window that starts in the padding.
                newer = _ask_onnx(node, _POOLS_DROP_EMPTY_WINDOWS, data) or results
                results = [(a[0], _common(a[1], b[1])) for a, b in zip(results, newer, strict=True)]
            if results and _is_dilated_and_same(node):
                results = [(kind, sizes and [*sizes[:2], *[None] * len(sizes[2:])]) for kind, sizes in results]
            if results and is_op(node, "Resize", "Upsample"):
                sizes = symbolic.resized_as_run(node, results[0][1], self.contents)
                self.disputed |= sizes != results[0][1]
                results = [(results[0][0], sizes)]
            self._results[key] = results
        return self._results[key]

    def _data(self, node: ir.Node, value: ir.Value | None) -> np.ndarray | None:
        if value is None or not value.dtype or not (value.dtype.is_integer() or node.op_type in _READS_FLOATS):
            return None
        array = self.contents(value)
        return None if array is None or array.dtype == object else array

    def _follow_contents(self, node: ir.Node) -> None:
        for value in node.outputs:
            self._contents.pop(value, None)
        if any(elements(value.shape) > SMALL for value in node.outputs) or not is_deterministic(node):
            return
        arrays = [self._partly_known(value) for value in node.inputs]
        if node.op_type == "Concat":
            pairs = zip(arrays, map(fixed_dims, node.inputs), strict=True)
            arrays = [np.full(sizes, None) if array is None and sizes else array for array, sizes in pairs]
        given = [array for array, value in zip(arrays, node.inputs, strict=True) if value is not None]
        results: Sequence[np.ndarray | None] | None = None
        if node.op_type in ("Shape", "Size"):
            results = [symbolic.measure(node)]
        elif any(array is None for array in given) or node.op_type.endswith("uantizeLinear"):
            return
        elif any(array is not None and array.dtype == object for array in given):
            results = [symbolic.compute(node, arrays, self._derived)]
        else:
            results = evaluate(node, arrays, self._model.opset_imports[""])
        for value, array in zip(node.outputs, results or (), strict=False):
            if array is not None:
                self._contents[value] = array


def _keeps_type_and_shape(node: ir.Node) -> bool:
    """The commonest nodes, for which ONNX need not be asked."""
    if node.domain or len(node.outputs) != 1 or (first := operand(node, 0)) is None:
        return False
    if node.op_type in ("Add", "Div", "Mul", "Sub"):
        return dims(operand(node, 1)) in ((), dims(first))
    return node.op_type in ("BatchNormalization", "Clip", "Identity", "LeakyRelu", "PRelu", "Relu", "Sigmoid")


def _is_dilated_and_same(node: ir.Node) -> bool:
    """onnxruntime pads such a pool as if it were not dilated, and so makes it smaller than ONNX says."""
    dilated = node.op_type.endswith("Pool") and max(attribute(node, "dilations", [1])) > 1
    return dilated and attribute(node, "auto_pad", "").startswith("SAME")


def _vagueness(size: Dim) -> int:
    return 0 if isinstance(size, int) else 2 if FOUND in size else 1


def _only_numbers(sizes: Sequence[Dim] | None) -> list[Dim | None] | None:
    return None if sizes is None else [size if isinstance(size, int) and size > 0 else None for size in sizes]


def _common(a: Sequence[Dim | None] | None, b: Sequence[Dim | None] | None) -> list[Dim | None] | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return [first if first == second else None for first, second in zip(a, b, strict=True)]


def _hashable(setting: ir.Attr) -> Hashable:
    value = setting.value
    if setting.type == ir.AttributeType.TENSOR:
        return setting.name, value.dtype, value.shape.numpy()
    if isinstance(value, list | tuple):
        return setting.name, tuple(value)
    return setting.name, value if isinstance(value, int | float | str | bytes) else repr(value)


@functools.cache
def _schema(op_type: str, version: int, domain: str) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, version, domain)
    except onnx.defs.SchemaError:
        return None


def _ask_onnx(node: ir.Node, version: int, data: Sequence[np.ndarray | None]) -> list[_Inferred] | None:
    schema = _schema(node.op_type, version, node.domain)
    if schema is None:
        return None
    proto = bare_proto(node)
    given = [(name, value, array) for name, value, array in zip(proto.input, node.inputs, data, strict=True) if value]
    types = {name: _type_proto(value) for name, value, _ in given}
    tensors = {name: onnx.numpy_helper.from_array(array) for name, _, array in given if array is not None}
    opsets = [onnx.helper.make_opsetid(node.domain, version)]
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, proto, types, tensors, opset_imports=opsets)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError):
        return None
    typed = all(value.type is not None for _, value, _ in given) or node.op_type in ("Cast", "Shape")
    return [_read_type(found.get(name), typed) for name in proto.output]


def _type_proto(value: ir.Value) -> onnx.TypeProto:
    """After a custom operator the type may be unknown. Float stands in for it, so that shapes still flow."""
    if value.type is None or type(value.type) is ir.TensorType:
        return onnx.helper.make_tensor_type_proto(value.dtype or onnx.TensorProto.FLOAT, dims(value))
    return ir.serde.serialize_type(value.type)


def _read_type(proto: onnx.TypeProto | None, typed: bool) -> _Inferred:
    if proto is None:
        return None, None
    kind = ir.serde.deserialize_type_proto_for_type(proto) if typed else None
    if not proto.tensor_type.HasField("shape"):
        return kind, None
    sizes = proto.tensor_type.shape.dim
    return kind, [size.dim_value if size.HasField("dim_value") else size.dim_param or None for size in sizes]
