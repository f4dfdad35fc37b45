"""Every lowering, by operator. The first of an operator's is the most general: its reason to decline is reported."""

from functools import cache

from leanpix.graph.lowering import (
    blocks,
    convolutions,
    elementwise,
    movement,
    neighbours,
    norms,
    reductions,
    resize_filters,
    resize_native,
    resize_tables,
)
from leanpix.graph.lowering.forms import Lowering
from leanpix.graph.opset import spellings

_MODULES = (
    resize_tables,
    resize_filters,
    resize_native,
    movement,
    blocks,
    elementwise,
    convolutions,
    reductions,
    norms,
    neighbours,
)
# Operators that are too new for an opset are too new for some chips.
_SPELLINGS = (
    spellings.hard_swish,
    spellings.swish,
    spellings.mish,
    spellings.celu,
    spellings.gelu,
    spellings.layer_normalization,
    spellings.group_normalization,
    spellings.softmax_on_last_axis,
)

LOWERINGS = {
    form.name: form
    for form in (*(item for module in _MODULES for item in vars(module).values()), *_SPELLINGS)
    if isinstance(form, Lowering)
}
CPU_PREFERENCES = ("expand", "conv_depth_to_space", "conv_transpose", "matmul", "gather")
"""With no target, the first of these that applies to a Resize is taken."""


@cache
def lowerings_of(op_type: str) -> list[Lowering]:
    """The lowerings that may apply to a standard operator, or with `ANY`, those that give any node a neighbour."""
    return [form for form in LOWERINGS.values() if op_type in form.op_types]
