"""From a file as converters write it to the tidy model that passes expect."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, EncodeError
from onnx_ir.passes import common

from leanpix.errors import LeanpixError, UsageError, unknown_name
from leanpix.graph.context import Context
from leanpix.graph.options import Options
from leanpix.graph.values import all_graphs, all_nodes, label

ModelLike = onnx.ModelProto | bytes | str | PathLike[str]
PROTOBUF_LIMIT = 2**31 - 1

_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer: fetch the model with `git lfs pull`",
    b"PK\x03\x04": "a zip archive, such as a PyTorch or Keras checkpoint: export it to ONNX first",
    b"\x89HDF": "a Keras HDF5 file: convert it to ONNX first",
    b"TFL3": "a TensorFlow Lite model: convert it to ONNX first",
    b"ORTM": "an onnxruntime .ort file: use the .onnx file that it was made from",
    b"<!DOCTYPE": "a web page: download the model itself",
}


@dataclass(frozen=True)
class Source:
    """A model exactly as it was given."""

    name: str
    data: bytes
    path: Path | None = None

    @classmethod
    def of(cls, model: ModelLike) -> "Source":
        """Read a file, or take a copy of a model in memory."""
        if isinstance(model, bytes):
            return cls("model", model)
        if isinstance(model, onnx.ModelProto):
            try:
                return cls("model", model.SerializeToString())
            except (EncodeError, ValueError) as error:
                raise LeanpixError("a model over 2 GB must be saved with external data, and given by path") from error
        if not isinstance(model, str | PathLike):
            raise UsageError(f"expected a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
        path = Path(model)
        if path.stat().st_size > PROTOBUF_LIMIT:
            raise LeanpixError(
                f"{path}: not an ONNX model: those hold at most 2 GB, and keep the rest as external data"
            )
        return cls(str(path), path.read_bytes(), path)

    @property
    def runnable(self) -> Path | bytes:
        """What to hand to onnxruntime, which looks for external data beside a file and refuses repeated node names."""
        proto = onnx.ModelProto.FromString(self.data)
        names = [node.name for node in proto.graph.node if node.name]
        if len(set(names)) == len(names):
            return self.path if self.path is not None and self.path.is_file() else self.data
        for node in proto.graph.node:
            node.ClearField("name")
        if self.path is not None:
            onnx.load_external_data_for_model(proto, str(self.path.parent))
        return proto.SerializeToString()

    def parse(self) -> ir.Model:
        """A fresh copy to edit. External weights are mapped from their files when first read."""
        try:
            proto = onnx.ModelProto.FromString(self.data)
        except DecodeError:
            proto = onnx.ModelProto()
        if not proto.graph.output or not proto.ir_version or not (proto.opset_import or proto.ir_version < 3):
            raise LeanpixError(f"{self.name}: {self._what_it_is()}")
        try:
            _densify(proto.graph)
            model = ir.serde.deserialize_model(proto)
        except (ir.serde.SerdeError, ValueError, IndexError) as error:
            raise LeanpixError(f"{self.name}: not a valid ONNX model: {root_cause(error)}") from error
        self._find_external_data(model)
        return model

    def _what_it_is(self) -> str:
        if not self.data:
            return "the file is empty"
        for magic, kind in _OTHER_FORMATS.items():
            if self.data.startswith(magic) or self.data.startswith(magic, 4):
                return f"not an ONNX model but {kind}"
        return "not an ONNX model, or one that is cut short or has no outputs"

    def _find_external_data(self, model: ir.Model) -> None:
        for tensor in external_tensors(model):
            if self.path is None:
                raise LeanpixError(f"the weights are in {tensor.location}, which was not loaded: give the model's path")
            tensor.base_dir = self.path.absolute().parent
            file = Path(tensor.path)
            if Path(tensor.location).is_absolute() or ".." in Path(tensor.location).parts:
                raise LeanpixError(f"{self.name}: its weights are said to be outside its folder, in {tensor.location}")
            if not file.is_file():
                raise LeanpixError(f"{self.name}: its weights are in {tensor.location}, which is not beside it")
            if file.stat().st_size < (tensor.offset or 0) + tensor.nbytes:
                raise LeanpixError(f"{self.name}: its weights file {tensor.location} is cut short")


def root_cause(error: BaseException) -> str:
    """The innermost message of a chain of errors, on one line."""
    while error.__cause__ is not None:
        error = error.__cause__
    return " ".join(str(error).split())


def external_tensors(model: ir.Model) -> Iterator[ir.ExternalTensor]:
    """The tensors whose data lies in other files."""
    tensors = [value.const_value for graph in all_graphs(model.graph) for value in graph.initializers.values()]
    for body in (model.graph, *model.functions.values()):
        tensors += [setting.value for node in all_nodes(body) for setting in node.attributes.values()]
    return (tensor for tensor in tensors if type(tensor) is ir.ExternalTensor)


def _densify(graph: onnx.GraphProto) -> None:
    for sparse in graph.sparse_initializer:
        values, indices = (onnx.numpy_helper.to_array(part) for part in (sparse.values, sparse.indices))
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
        graph.initializer.append(onnx.numpy_helper.from_array(dense, sparse.values.name))
    graph.ClearField("sparse_initializer")


def open_context(model: ModelLike | Source, options: Options | None = None) -> Context:
    """The model ready for passes: tidy, with `options.shapes` applied and shapes inferred, but not yet rewritten."""
    source = model if isinstance(model, Source) else Source.of(model)
    options = options or Options()
    parsed = source.parse()
    try:
        notes = _tidy(parsed)
    except (ValueError, ir.passes.PassError, ir.passes.InvariantError) as error:
        raise LeanpixError(f"{source.name}: not a valid ONNX model: {root_cause(error)}") from error
    fix_shapes(parsed.graph, options.shapes)
    context = Context(parsed, options)
    context.notes += notes
    context.prune([value for node in context.nodes() for value in node.outputs if not value.uses()])
    context.shapes.infer_all()
    return context


def _tidy(model: ir.Model) -> list[str]:
    notes = []
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    model.opset_imports.setdefault("", 1 if model.ir_version < 3 else 13)
    if count := delist_weights(model):
        notes.append(f"{count} weights were listed as inputs, as old exporters do; they are constants now.")
    if model.ir_version < 4:
        notes.append(
            f"The IR version went from {model.ir_version} to 4, the first in which weights need not be inputs."
        )
        model.ir_version = 4
    if model.functions:
        notes.append(f"Local functions were inlined: {len(model.functions)}.")
        common.InlinePass()(model)
    model.graph.name = model.graph.name or "main"
    _check_connections(model)
    _make_names_unique(model)
    model.graph.sort()
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    return notes


def delist_weights(model: ir.Model) -> int:
    """Drop initializers from the inputs where listing them cannot have meant "the caller may override this"."""
    graph = model.graph
    listed = [value for value in graph.inputs if value.is_initializer()]
    if not listed or (model.ir_version >= 4 and len(listed) < len(graph.initializers)):
        return 0
    fed = [value for value in graph.inputs if not value.is_initializer()]
    graph.inputs.clear()
    graph.inputs.extend(fed)
    for value in listed:
        assert value.const_value is not None
        value.shape, value.type = ir.Shape(value.const_value.shape), ir.TensorType(value.const_value.dtype)
    return len(listed)


def _check_connections(model: ir.Model) -> None:
    def is_loose(value: ir.Value) -> bool:
        return value.producer() is None and not value.is_graph_input() and not value.is_initializer()

    for node in all_nodes(model.graph):
        for value in node.inputs:
            if value is not None and is_loose(value):
                raise ValueError(f"{label(node)} reads {value.name!r}, which nothing makes")
    for value in filter(is_loose, model.graph.outputs):
        raise ValueError(f"nothing makes the output {value.name!r}")


def _make_names_unique(model: ir.Model) -> None:
    """Across subgraphs too, so that a node can move from one to another."""
    values = dict.fromkeys((*model.graph.inputs, *model.graph.outputs))
    for graph in all_graphs(model.graph):
        values |= dict.fromkeys((*graph.inputs, *graph.initializers.values()))
        values |= dict.fromkeys(value for node in graph for value in node.outputs)
    for things in (list(values), all_nodes(model.graph)):
        taken, seen = {thing.name for thing in things}, set()
        for place, thing in enumerate(things):
            name = thing.name
            if name and name in seen:
                while name in taken:
                    name = f"{name}_{place}"
                thing.name = name
                taken.add(name)
            seen.add(name)


def fix_shapes(graph: ir.Graph, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Give free input sizes the values in `shapes`. The name "" stands for the only input."""
    inputs = {value.name or "": value for value in graph.inputs if not value.is_initializer()}
    for name, sizes in shapes.items():
        if not name and len(inputs) != 1:
            raise UsageError(f"say which input the shape is for, as NAME=SIZES. Choose from: {', '.join(inputs)}")
        value = inputs.get(name) if name else next(iter(inputs.values()))
        if value is None:
            raise unknown_name("input", name, inputs)
        declared = sizes if value.shape is None else value.shape.dims
        fixed = [(old, new) for old, new in zip(declared, sizes, strict=False) if isinstance(old, int) and old > 0]
        if min(sizes, default=1) < 1 or len(declared) != len(sizes) or any(old != new for old, new in fixed):
            raise UsageError(
                f"the shape {list(sizes)} does not fit the input {value.name!r}, which is {value.shape}: "
                "only free sizes can be set, each to 1 or more"
            )
        value.shape = ir.Shape(sizes)
