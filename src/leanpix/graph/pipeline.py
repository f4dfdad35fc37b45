"""The order in which passes run."""

from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING

from leanpix.graph.passes import constants, duplicates, no_ops, norms, products, reshapes, slices
from leanpix.graph.passes.arithmetic import pipeline as arithmetic
from leanpix.graph.passes.layout.choose import choose_layouts, choose_layouts_through_sums, explain_transposes
from leanpix.graph.passes.layout.dense import transpose_into_dense
from leanpix.graph.passes.layout.interface import turn_interface
from leanpix.graph.passes.shuffles.fold import fold_channel_shuffles
from leanpix.graph.rules import Pass, Runner

if TYPE_CHECKING:
    from leanpix.graph.targets.target import Target


def _sparing(step: Pass) -> Pass:
    """The same rule, but for nodes that a lowering marked as spelt that way on purpose."""
    return replace(step, apply=lambda context, node: not node.meta.get("keep") and step.apply(context, node))


_SIMPLIFY = [
    _sparing(step)
    for step in (
        constants.fold_constants,
        constants.take_known_branch,
        constants.measure_before_transpose,
        constants.gather_sizes_once,
        constants.make_scales_constant,
        no_ops.remove_copies,
        no_ops.remove_neutral_arithmetic,
        no_ops.take_known_side,
        no_ops.cast_once,
        no_ops.cast_to_known_type,
        no_ops.quantize_once,
        reshapes.merge_transposes,
        reshapes.join_pixel_shuffle,
        products.transpose_inside_gemm,
        products.transpose_inside_matmul,
        products.transpose_gemm_itself,
        transpose_into_dense,
        reshapes.make_shape_constant,
        reshapes.merge_reshapes,
        products.multiply_without_flattening,
        reshapes.reshape_before_split,
        norms.unfold_row_normalization,
        slices.rejoin_slices,
        slices.restack_slices,
        slices.merge_concats,
    )
]
_UNIT_TRANSPOSES = _sparing(reshapes.reshape_instead_of_transpose)
_ROUNDS = 4


def clean(runner: Runner, *more: Pass) -> None:
    """Fold constants, drop what does nothing, and merge what is done twice."""
    shapes = runner.context.shapes
    runner.run([*_SIMPLIFY, *more])
    while runner.run([duplicates.merge_duplicate_nodes]) or shapes.stale:
        if shapes.stale:
            shapes.infer_all()
        runner.run([*_SIMPLIFY, *more])


def rewrite(runner: Runner, target: "str | PathLike[str] | Target | None" = None) -> None:
    """Run every pass on the runner's model."""
    context = runner.context
    if target is not None:
        from leanpix.graph.targets import hooks

        hooks.configure(context, target)
    clean(runner)
    _convert(runner, upwards=True)
    if context.options.io:
        turn_interface(context)
    _improve(runner)
    if target is None:
        runner.run([norms.join_normalization])
    _lower(runner)
    if _convert(runner, upwards=False):
        _lower(runner)
    runner.run([duplicates.merge_duplicate_weights, explain_transposes])
    if target is not None:
        hooks.finish(context)


def _improve(runner: Runner) -> None:
    """Layouts and arithmetic in turn, since each opens the way for the other."""
    stages = arithmetic.passes(runner.context.options)
    _move_less(runner)
    for _ in range(_ROUNDS):
        if computed := sum(map(runner.run, stages)):
            clean(runner)
        if not _move_less(runner) and not computed:
            return


def _move_less(runner: Runner) -> bool:
    """Shuffles come twice: a channels-last one can be folded only once it is channels-first."""
    changed = False
    for step in (
        fold_channel_shuffles,
        choose_layouts,
        choose_layouts_through_sums,
        fold_channel_shuffles,
        _UNIT_TRANSPOSES,
    ):
        if runner.run([step]):
            clean(runner)
            changed = True
    return changed


def _lower(runner: Runner) -> None:
    """Cleaning up can merge two nodes that a target accepts into one that it does not, hence the repeats."""
    if not runner.context.options.avoid and not runner.context.options.target:
        return
    from leanpix.graph.lowering import pipeline as lowering

    for _ in range(_ROUNDS):
        if not runner.run(lowering.passes(runner.context.options)):
            return
        clean(runner)


def _convert(runner: Runner, upwards: bool) -> bool:
    """Go up to the wanted opset before the rewrites and down to it after, so that they have the most to work with."""
    context = runner.context
    wanted = context.options.opset
    if wanted is None or wanted == context.opset or (wanted > context.opset) != upwards:
        return False
    from leanpix.graph.opset.convert import convert

    convert(context, wanted)
    context.shapes.infer_all()
    clean(runner)
    return True
