"""Seeded random graphs of the operators that image models and their converters use.

`generate(seed)` gives a model, inputs for it, and options to optimize it with. Every graph is valid and well
conditioned, so a difference in the result is the optimizer's fault.
"""

from dataclasses import dataclass

import onnx
from onnx import helper

import tests.graph.random_graphs.shaping  # noqa: F401 (it registers its moves)
from tests.graph.random_graphs.draft import Draft, Size, Tensor, attempt, channel_count, fixed
from tests.graph.random_graphs.layers import quantized


def first_tensor(draft):
    axes = draft.pick(("nchw", "nchw", "nchw", "nhwc", "nhwc", "nhwc", "nhwc", "ncw", "nwc", "ncdhw", "ndhwc"))
    free = draft.pick(("", "", "", "n", "dhw", "ndhw", "w"))
    free = free.replace("dh", "") if len(axes) == 5 else free  # the verifier's own sizes would make a volume slow
    side = {3: (3, 24), 4: (3, 14), 5: (2, 5)}[len(axes)]
    sizes = {letter: fixed(1 if draft.chance(0.05) else draft.number(*side)) for letter in "dhw"}
    sizes |= {"n": fixed(draft.pick((1, 1, 2))), "c": fixed(channel_count(draft))}
    sizes |= {
        letter: Size((1, 2) if letter == "n" else (draft.number(*side), draft.number(*side)), letter) for letter in free
    }
    return Tensor("x", axes, tuple(sizes[letter] for letter in axes))


def options_for(draft, x):
    options = {}
    if draft.chance(0.4):
        options["avoid"] = draft.pick((["Resize"], ["Resize"], ["Transpose"], ["Resize", "Transpose"]))
    if draft.chance(0.25):
        options["opset"] = draft.pick((11, 11, 13, 17, 18, 21) if draft.opset > 11 else (10, 11, 13, 18, 21))
    if draft.chance(0.15):
        options["target"] = draft.pick(("bpu-x3", "bpu-x5", "rk3588", "qnn", "tidl", "coreml", "nnapi"))
        options.pop("opset", None)
    if "target" in options or draft.chance(0.1):
        options["shapes"] = {"x": tuple(size.runs[0] for size in x.sizes)}
    if x.axes == "nhwc" and draft.chance(0.1):
        options["io"] = "nchw"
    return options


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    feeds: list
    options: dict
    step: float


def generate(seed):
    draft = Draft(seed)
    x = y = first_tensor(draft)
    draft.tensors.append(x)
    length, quantizes = draft.number(2, 12), draft.chance(0.1)
    while length or y is x:
        source = y if draft.chance(0.9) else draft.pick(draft.tensors)
        if result := attempt(draft, source, quantized if quantizes and draft.chance(0.3) else None):
            y, length = result, max(length - 1, 0)
    extra = [draft.pick(draft.tensors) for _ in range(draft.pick((0, 0, 1, 2)))]
    outputs = {tensor.name: tensor for tensor in (y, *extra) if tensor is not x}
    declared = [size.formula or int(size) for size in x.sizes]
    nodes = needed_for([node for node in draft.nodes if node], set(outputs))
    read = {name for node in nodes for name in names_read(node)}
    graph = helper.make_graph(
        nodes,
        f"seed {seed}",
        [helper.make_tensor_value_info("x", 1, declared)],
        [
            helper.make_tensor_value_info(name, 1, [None if size.formula else int(size) for size in tensor.sizes])
            for name, tensor in outputs.items()
        ],
        [constant for constant in draft.constants if constant.name in read],
    )
    opsets = [helper.make_opsetid("", draft.opset)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=helper.find_min_ir_version_for(opsets))
    options = options_for(draft, x)
    runs = (0, 0) if "shapes" in options else (0, 1)
    return Case(
        model, [{"x": draft.normal(*(size.runs[run] for size in x.sizes))} for run in runs], options, draft.step
    )


def names_read(node):
    inner = (part for setting in node.attribute for part in setting.g.node)
    return [*node.input, *(name for part in inner for name in names_read(part))]


def needed_for(nodes, wanted):
    kept = []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            kept.append(node)
            wanted.update(names_read(node))
    return kept[::-1]
