"""An epilogue as instructions. Each works on a whole tile, and the last one writes the result in place."""

from collections.abc import Callable

import numpy as np

from leanpix.engine import plan
from leanpix.engine.cpu.epilogue import OPERATIONS
from leanpix.engine.cpu.host import BLOCK, LANES, VECTOR, vectors_for
from leanpix.engine.cpu.memory import Keeper
from leanpix.engine.cpu.records import Instruction, Operand, Place
from leanpix.engine.plan import RESULT, Formula, Step, walk

_CODES = {name: code for code, name in enumerate(OPERATIONS)}
_RESULT = Operand(Place.RESULT, 0, 0, BLOCK, VECTOR)


def assemble(step: Step, operand_of: Callable[[Step], Operand], keeper: Keeper) -> list[Instruction]:
    """The instructions of a step's epilogue. Instruction n may use temporary n, of one tile of the step."""
    instructions: list[Instruction] = []
    vectors = vectors_for(step.channels)

    def emit(operation: str, part: plan.Operand, *arguments: Operand) -> Operand:
        temporary = Operand(Place.TEMPORARY, len(instructions) * vectors * BLOCK, 0, BLOCK, VECTOR)
        target = _RESULT if part is step.epilogue else temporary
        instructions.append(Instruction(_CODES[operation], keeper.records([target, arguments[0], arguments[-1]])))
        return target

    where: dict[int, Operand] = {id(RESULT): _RESULT}
    for part in walk(step.epilogue):
        if isinstance(part, Formula):
            where[id(part)] = emit(part.operation, part, *(where[id(inner)] for inner in part.operands))
        elif isinstance(part, np.ndarray):
            where[id(part)] = Operand(Place.FIXED, keeper.floats(part, vectors * LANES), 0, VECTOR, 0)
        elif isinstance(part, Step):
            found = operand_of(part)
            where[id(part)] = (
                emit("spread", part, found._replace(vector_step=0)) if part.channels < step.channels else found
            )
    return instructions
