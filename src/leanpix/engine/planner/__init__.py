"""ONNX to plan: `reader` makes a step of each operator, `sparsity` finds the masked Convs, and `fusion` joins steps."""

import onnx

from leanpix.engine.plan import Plan, Shuffle, Store, Unsupported
from leanpix.engine.planner.algebra import like
from leanpix.engine.planner.fusion import fuse
from leanpix.engine.planner.ordering import phases_of, upstream
from leanpix.engine.planner.reader import Reader
from leanpix.engine.planner.views import resolve

_PROBE = 48
_FAR_PROBE = 1001  # a network that fits some size near both is taken to fit one near any


def make_plan(model: onnx.ModelProto) -> Plan:
    """The plan of an upscaling model with one NCHW input and output. Raises `Unsupported`."""
    reader = Reader(model)
    result = reader.read()
    source, block = (result.source, result.block) if type(result) is Shuffle else (result, 1)
    steps = upstream(fuse(resolve(Store(sources=(source.whole,), block=block, **like(result, name="store")))))
    phases = phases_of(steps)
    ordered = tuple(sorted(steps, key=phases.__getitem__))
    height, _ = Plan(ordered, phases, reader.ties, 1).fit(_PROBE, _PROBE)
    plan = Plan(ordered, phases, reader.ties, result.height(height) // height)
    if not plan.scale or result.channels != reader.picture.channels:
        raise Unsupported("an output that is no enlargement of its input")
    for ties, extent in zip(plan.ties, (result.height, result.width), strict=True):
        ties.append((extent, lambda size: plan.scale * size))
    plan.fit(_FAR_PROBE, _FAR_PROBE)
    return plan
