"""ONNX to plan: `reader` makes a step of each operator, `sparsity` finds the masked Convs, and `fusion` joins steps."""

import onnx

from leanpix.engine.plan import Plan, Shuffle, Store, Unsupported
from leanpix.engine.planner.fusion import fuse
from leanpix.engine.planner.ordering import phases_of, upstream
from leanpix.engine.planner.reader import Reader
from leanpix.engine.planner.views import resolve

_PROBE = 48


def make_plan(model: onnx.ModelProto) -> Plan:
    """The plan of an upscaling model with one NCHW input and output. Raises `Unsupported`."""
    reader = Reader(model)
    result = reader.read()
    source, block = (result.source, result.block) if type(result) is Shuffle else (result, 1)
    sizes = {"channels": result.channels, "height": result.height, "width": result.width}
    steps = upstream(fuse(resolve(Store(name="store", sources=(source.whole,), block=block, **sizes))))
    phases = phases_of(steps)
    ordered = tuple(sorted(steps, key=phases.__getitem__))
    height, _ = Plan(ordered, phases, reader.ties, 1).fit(_PROBE, _PROBE)
    plan = Plan(ordered, phases, reader.ties, result.height(height) // height)
    for height, width in (plan.fit(_PROBE, _PROBE), plan.fit(2 * _PROBE + 1, 2 * _PROBE + 1)):
        wanted = (plan.scale * height, plan.scale * width, reader.picture.channels)
        if (result.height(height), result.width(width), result.channels) != wanted:
            raise Unsupported("an output that is no whole multiple of its input")
    return plan
