"""How a matrix product is cut up to fit the registers."""

from typing import NamedTuple

from leanpix.engine.cpu.host import HAS_INT16, LANES, REGISTERS, vectors_for


class Shape(NamedTuple):
    """Sums kept in registers: `rows` pixels or tiles by `vectors` of output channels.

    Inputs come in 32-bit words: one float, or two 16-bit `integers`. A last vector that would be at most half or a
    quarter full is folded: its lanes take 2 or 4 words at once.
    """

    rows: int
    vectors: int
    fold: int = 1
    integers: bool = False


def _both_kinds(*shapes: Shape) -> tuple[Shape, ...]:
    return shapes + tuple(shape._replace(integers=True) for shape in shapes if HAS_INT16)


FOLDS = (1, 2, 4)
if REGISTERS == 32:
    WINOGRAD_SHAPES = _both_kinds(Shape(8, 1), Shape(8, 2), Shape(8, 3), Shape(8, 1, 2), Shape(8, 1, 4))
    WINDOW_SHAPES = Shape(8, 1), Shape(8, 2), Shape(8, 3)
    MERGE_SHAPES = _both_kinds(*WINDOW_SHAPES)
else:
    WINOGRAD_SHAPES = _both_kinds(Shape(6, 1), Shape(6, 2), Shape(6, 1, 2), Shape(6, 1, 4))
    WINDOW_SHAPES = Shape(8, 1), Shape(4, 2), Shape(4, 3)
    MERGE_SHAPES = (*_both_kinds(Shape(8, 1), Shape(4, 2)), Shape(4, 3))  # without VNNI, a product needs a register
WINOGRAD_ROWS = WINOGRAD_SHAPES[0].rows


def cut(known: tuple[Shape, ...], outputs: int, words: int, integers: bool) -> list[Shape]:
    """The shapes that cover `outputs` channels, as evenly as can be."""
    shapes, rest = [shape for shape in known if shape.integers == integers], outputs % LANES
    folded = [
        shape for shape in shapes if shape.fold > 1 and 0 < rest * shape.fold <= LANES and words % shape.fold == 0
    ]
    plain = {shape.vectors: shape for shape in shapes if shape.fold == 1}
    vectors = vectors_for(outputs) - bool(folded)
    count = -(-vectors // max(plain))
    return [plain[(vectors + index) // count] for index in reversed(range(count))] + folded[-1:]
