"""The arithmetic rules, in the order in which each node is offered to them."""

from collections.abc import Sequence

from leanpix.graph.options import Options
from leanpix.graph.passes.arithmetic import activations, channels, merging, packing, scaling, slow_resizes, upscales
from leanpix.graph.rules import Pass

_LESS_WORK = (
    activations.join_hard_sigmoid,
    activations.join_hard_swish,
    activations.join_prelu,
    scaling.fold_scales,
    scaling.merge_scales,
    merging.pad_into_convolution,
    merging.pad_into_average,
    merging.drop_zero_taps,
    channels.fold_channel_picks,
    packing.fold_pixel_packing,
    merging.merge_added_branches,
    merging.merge_joined_branches,
    merging.merge_convolutions,
    merging.merge_dense_layers,
)
# These take Convs apart, so they wait until all that can fold into one has.
_FEWER_PIXELS = (
    upscales.convolve_before_upscale,
    upscales.convolve_after_downscale,
    upscales.activate_before_upscale,
    upscales.convolve_before_concat,
    merging.merge_convolutions,
)
_FOR_A_CPU = (slow_resizes.lower_slow_resizes, activations.respell_prelu, activations.mean_as_pooling)


def passes(options: Options) -> Sequence[Sequence[Pass]]:
    """The rules for these options, in stages: each comes to rest before the next begins."""
    return [_LESS_WORK, _FEWER_PIXELS, *([] if options.target else [_FOR_A_CPU])]
