"""Every lowering, by operator. The first of an operator's is the most general: its reason to decline is reported."""

from functools import cache

from leanpix.graph.lowering import resize_filters, resize_native, resize_tables
from leanpix.graph.lowering.forms import Lowering

_MODULES = (resize_tables, resize_filters, resize_native)

LOWERINGS = {form.name: form for module in _MODULES for form in vars(module).values() if isinstance(form, Lowering)}
CPU_PREFERENCES = ("expand", "conv_depth_to_space", "conv_transpose", "matmul", "gather")
"""With no target, the first of these that applies is taken."""


@cache
def lowerings_of(op_type: str) -> list[Lowering]:
    """The lowerings that may apply to a standard operator."""
    return [form for form in LOWERINGS.values() if op_type in form.op_types]
