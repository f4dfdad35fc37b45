"""How a matrix product is cut up to fit the registers."""

from typing import NamedTuple

from leanpix.engine.cpu.host import LANES, REGISTERS, vectors_for


class Shape(NamedTuple):
    """Sums kept in registers: `rows` pixels or tiles by `vectors` of output channels.

    A last vector that would be at most half or a quarter full is folded: its lanes take 2 or 4 inputs at once.
    """

    rows: int
    vectors: int
    fold: int = 1


FOLDS = (1, 2, 4)
if REGISTERS == 32:
    WINOGRAD_ROWS = 8
    WINOGRAD_SHAPES = (Shape(8, 1), Shape(8, 2), Shape(8, 3), Shape(8, 1, 2), Shape(8, 1, 4))
    DIRECT_SHAPES = (Shape(16, 1), Shape(8, 2), Shape(8, 3))
else:
    WINOGRAD_ROWS = 6
    WINOGRAD_SHAPES = (Shape(6, 1), Shape(6, 2), Shape(6, 1, 2), Shape(6, 1, 4))  # type: ignore[assignment]
    DIRECT_SHAPES = (Shape(8, 1), Shape(4, 2), Shape(4, 3))


def cut(shapes: tuple[Shape, ...], outputs: int, inputs: int) -> list[Shape]:
    """The shapes that cover `outputs` channels, as evenly as can be."""
    vectors, rest = vectors_for(outputs), outputs % LANES
    folded = [
        shape for shape in shapes if shape.fold > 1 and 0 < rest * shape.fold <= LANES and inputs % shape.fold == 0
    ]
    vectors -= bool(folded)
    plain = {shape.vectors: shape for shape in shapes if shape.fold == 1}
    count = -(-vectors // max(plain))
    return [plain[(vectors + index) // count] for index in reversed(range(count))] + folded[-1:]
