"""From the rewritten model back to a file, with the interface that it came with."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
import onnx_ir as ir

from leanpix.files import atomic_write
from leanpix.graph.context import Context
from leanpix.graph.source import PROTOBUF_LIMIT
from leanpix.graph.values import all_graphs, dims, is_used

# Room for the nodes, beside the weights, in a file of protobuf's greatest size.
SINGLE_FILE_LIMIT = PROTOBUF_LIMIT - 2**27


def finish(context: Context) -> None:
    """Drop unused weights and our own symbols, and declare inputs and outputs as they were. No pass may follow."""
    interface = context.interface
    disputed = context.shapes.disputed and bool(context.nodes("Resize", "Upsample"))
    named = {size for value in context.graph.inputs for size in dims(value) or () if str(size).isidentifier()}
    for graph in all_graphs(context.graph):
        for name, value in list(graph.initializers.items()):
            if not is_used(value) and not value.is_graph_input():
                del graph.initializers[name]
            elif not (value.is_graph_input() or value.is_graph_output() or value.metadata_props or value.doc_string):
                value.shape = value.type = None  # the tensor says both already
        for value in (*graph.inputs, *(value for node in graph for value in node.outputs)):
            if value.type is None or (disputed and not value.is_graph_input() and value not in context.graph.outputs):
                value.shape = None
            elif (sizes := dims(value)) is not None and not value.shape.is_static():  # type: ignore[union-attr]
                value.shape = ir.Shape([size if isinstance(size, int) or size in named else None for size in sizes])
    for value in context.graph.inputs:
        value.type, value.shape = interface[value.name]
    for value in context.graph.outputs:
        kind, declared = interface[value.name]
        value.type = kind or value.type
        if disputed and value.shape is not None:
            value.shape = ir.Shape([None] * len(value.shape))
        else:
            value.shape = _declared_shape(declared, value.shape, fix=bool(context.options.shapes))


def _declared_shape(declared: ir.Shape | None, inferred: ir.Shape | None, fix: bool) -> ir.Shape | None:
    """What the file declared, unless that was wrong or missing, or the user fixed the sizes."""
    if declared is None or inferred is None or len(declared) != len(inferred):
        return declared if inferred is None else inferred
    return ir.Shape(
        [
            new if isinstance(new, int) and (fix or isinstance(old, int)) else old
            for old, new in zip(declared.dims, inferred.dims, strict=True)
        ]
    )


def weight_bytes(model: ir.Model) -> int:
    """The size of all initializers."""
    return sum(tensor.nbytes for graph in all_graphs(model.graph) for tensor in graph.initializers.tensors())


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """The model with all its weights inside."""
    for graph in all_graphs(model.graph):
        for value in graph.initializers.values():
            if type(value.const_value) is ir.ExternalTensor:
                value.const_value = ir.external_data.convert_tensors_from_external([value.const_value])[0]
    return ir.serde.serialize_model(model)


def data_file(path: Path) -> Path:
    """Where the weights of a model too large for one file go."""
    return path.with_name(f"{path.name}.data")


def save_large(model: ir.Model, path: Path) -> None:
    """Write the model with its weights beside it."""
    with atomic_write(path) as scratch:
        ir.save(model, scratch, format="protobuf", external_data=data_file(path).name, size_threshold_bytes=1024)


@contextmanager
def runnable(model: ir.Model) -> Iterator[bytes | Path]:
    """The model as onnxruntime and the checker take it: bytes, or a temporary file if it is too large for that."""
    if weight_bytes(model) <= SINGLE_FILE_LIMIT:
        yield to_proto(model).SerializeToString()
        return
    with tempfile.TemporaryDirectory(prefix="leanpix-") as folder:
        path = Path(folder) / "model.onnx"
        save_large(model, path)
        yield path
