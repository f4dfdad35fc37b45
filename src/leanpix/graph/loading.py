"""From a file as converters write it to the tidy model that passes expect."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir
from onnx_ir.passes import common

from leanpix.errors import UsageError, unknown_name
from leanpix.graph.context import Context
from leanpix.graph.options import Options
from leanpix.graph.source import ModelLike, Source
from leanpix.graph.values import all_graphs, all_nodes, label


def open_context(model: ModelLike | Source, options: Options | None = None) -> Context:
    """The model ready for passes: tidy, with `options.shapes` applied and shapes inferred, but not yet rewritten."""
    source = model if isinstance(model, Source) else Source.of(model)
    options = options or Options()
    parsed = source.parse()
    with source.blamed():
        notes = _tidy(parsed)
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
    for graph in all_graphs(model.graph):
        for value in graph.initializers.values():
            if (tensor := value.const_value) is not None and not value.is_graph_input():
                value.shape, value.type = ir.Shape(tensor.shape.numpy()), ir.TensorType(tensor.dtype)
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
    _rename_repeats(list(values))
    _rename_repeats(all_nodes(model.graph))


def _rename_repeats(things: Sequence[ir.Value | ir.Node]) -> None:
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
