"""Vector instructions for Numba, which has no vector type of its own.

A function under `@unrolled` is plain Python that runs once, while Numba compiles its caller. Its arguments are `Int`s
(addresses and counts), and its arithmetic on `Int` and `Vector` emits instructions. So `range` unrolls, and only
`loop` and `switch` remain at run time. LLVM maps the instructions to AVX2, AVX-512 or NEON.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from leanpix.engine.cpu.host import IS_X86, LANES

Case = TypeVar("Case")

ROUNDER = 1.5 * 2**23
"""Adding this leaves the nearest whole number in a float's lowest bits."""

_FLOAT, _I32, _I64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_FLOATS, _INTEGERS = ir.VectorType(_FLOAT, LANES), ir.VectorType(_I32, LANES)
_builder: ContextVar[ir.IRBuilder] = ContextVar("builder")

_OPTIONS: dict[str, Any] = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_INNER: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that only other kernels call."""
    return numba.njit(**_INNER)(function)


def inlined(function: Callable[..., Any]) -> Any:
    return numba.njit(forceinline=True, **_INNER)(function)


def entry(function: Callable[..., Any], cache: bool) -> Any:
    """Compile a function that Python calls."""
    return numba.njit(cache=cache, **_OPTIONS)(function)


def unrolled(function: Callable[..., Int | None]) -> Any:
    """Make `function` callable from a kernel, with integers and tuples of integers. It may return an `Int`."""
    signature = inspect.signature(function)
    returns = numba.void if signature.return_annotation in (None, "None") else numba.int64

    def emit(_: Any, builder: ir.IRBuilder, typed: Any, values: list[ir.Value]) -> ir.Value | None:
        token = _builder.set(builder)
        result = function(
            *(
                [Int(part) for part in cgutils.unpack_tuple(builder, value)]
                if isinstance(kind, numba.types.UniTuple)
                else Int(value)
                for kind, value in zip(typed.args, values, strict=True)
            )
        )
        _builder.reset(token)
        return result and result.value

    def typing(_: Any, *kinds: Any) -> tuple[Any, Any]:
        return returns(*(kind if isinstance(kind, numba.types.UniTuple) else numba.int64 for kind in kinds)), emit

    context = inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    typing.__signature__ = signature.replace(parameters=[context, *signature.parameters.values()])  # type: ignore[attr-defined]
    return intrinsic(typing)


def _operator(instruction: str, reflected: bool = False, **options: Any) -> Callable[[Any, Any], Any]:
    def apply(self: Any, other: Any) -> Any:
        values = self.value, self.of(other).value
        return type(self)(getattr(_builder.get(), instruction)(*values[:: -1 if reflected else 1], **options))

    return apply


class Int:
    """A 64-bit integer, most often an address."""

    def __init__(self, value: ir.Value) -> None:
        self.value = value

    @staticmethod
    def of(value: Int | int) -> Int:
        return value if isinstance(value, Int) else Int(_I64(value))

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__ = _operator("sub")
    __and__ = _operator("and_")
    __rshift__ = _operator("ashr")

    def at_most(self, other: Int) -> Int:
        return Int(_call("llvm.smin.i64", _I64, self.value, other.value))


class Vector:
    """`LANES` floats. A product that is added to something becomes a fused multiply-add."""

    def __init__(self, value: ir.Value) -> None:
        self.value = value

    @staticmethod
    def of(value: Vector | float) -> Vector:
        return value if isinstance(value, Vector) else Vector(_FLOATS([float(value)] * LANES))

    __add__ = __radd__ = _operator("fadd", flags=["contract"])
    __mul__ = __rmul__ = _operator("fmul", flags=["contract"])
    __sub__ = _operator("fsub", flags=["contract"])
    __rsub__ = _operator("fsub", reflected=True, flags=["contract"])
    __truediv__ = _operator("fdiv")
    __rtruediv__ = _operator("fdiv", reflected=True)


class Variable:
    """A value that changes from one turn of a `loop` to the next. It lives in a register."""

    def __init__(self, first: Any) -> None:
        self._kind, self._slot = type(first), cgutils.alloca_once_value(_builder.get(), first.value)

    def get(self) -> Any:
        return self._kind(_builder.get().load(self._slot))

    def set(self, new: Any) -> None:
        _builder.get().store(new.value, self._slot)


def loop(count: Int | int) -> Iterator[Int]:
    """`for index in loop(count)` emits its body once, to be run `count` times. The count is at least 1."""
    builder = _builder.get()
    index, body, after = Variable(Int.of(0)), builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    yield index.get()
    index.set(index.get() + 1)
    again = builder.cbranch(builder.icmp_signed("<", index.get().value, Int.of(count).value), body, after)
    # What should be unrolled already is; more only costs compile time.
    hint = builder.module.add_metadata(["llvm.loop.unroll.disable"])
    loop_id = ir.MDValue(builder.module, [hint], name=str(len(builder.module.metadata)))
    loop_id.operands = (loop_id, hint)
    again.set_metadata("llvm.loop", loop_id)
    builder.position_at_end(after)


def switch(index: Int, cases: Sequence[Case]) -> Iterator[Case]:
    """`for case in switch(index, cases)` emits its body for every case, and runs that of `cases[index]`."""
    builder = _builder.get()
    after = builder.append_basic_block()
    jump = builder.switch(index.value, after)
    for number, case in enumerate(cases):
        jump.add_case(_I64(number), block := builder.append_basic_block())
        builder.position_at_end(block)
        yield case
        builder.branch(after)
    builder.position_at_end(after)


def _pointer(address: Int, kind: ir.Type) -> ir.Value:
    return _builder.get().inttoptr(address.value, kind.as_pointer())


def _read(address: Int, kind: ir.Type) -> ir.Value:
    return _builder.get().load(_pointer(address, kind), align=1)


def _write(address: Int, value: ir.Value) -> None:
    _builder.get().store(value, _pointer(address, value.type), align=1)


def _call(name: str, result: ir.Type, *values: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [value.type for value in values])
    return _builder.get().call(cgutils.get_or_insert_function(_builder.get().module, kind, name), values)


def _lanes(a: ir.Value, b: ir.Value, order: Sequence[int]) -> Vector:
    return Vector(_builder.get().shuffle_vector(a, b, _INTEGERS(list(order))))


def _bits(x: Vector | float) -> ir.Value:
    return _builder.get().bitcast(Vector.of(x).value, _INTEGERS)


def _from_bits(bits: ir.Value) -> Vector:
    return Vector(_builder.get().bitcast(bits, _FLOATS))


def load(address: Int) -> Vector:
    return Vector(_read(address, _FLOATS))


def store(address: Int, value: Vector | float) -> None:
    _write(address, Vector.of(value).value)


def load_int(address: Int) -> Int:
    return Int(_read(address, _I64))


def store_int(address: Int, value: Int) -> None:
    _write(address, value.value)


def broadcast(address: Int, count: int = 1) -> Vector:
    """`count` neighbouring floats, repeated across the vector."""
    floats = _read(address, ir.VectorType(_FLOAT, count))
    return _lanes(floats, floats, [lane % count for lane in range(LANES)])


def first_lane(x: Vector) -> Vector:
    """Lane 0, repeated across the vector."""
    return _lanes(x.value, x.value, [0] * LANES)


def sum_groups(x: Vector, count: int) -> Vector:
    """The sum of each `count` neighbouring lanes, moved to the front. The other lanes are zero."""
    total, *rest = (
        _lanes(x.value, Vector.of(0).value, [min(lane * count + member, LANES) for lane in range(LANES)])
        for member in range(count)
    )
    return sum(rest, total)


def store_rounded(address: Int, x: Vector, bits: int) -> None:
    """Store the lanes as unsigned integers of `bits` bits, rounded half up and clipped."""
    builder, clipped = _builder.get(), minimum(maximum(x + 0.5, 0), 2**bits - 1)
    _write(address, builder.trunc(builder.fptosi(clipped.value, _INTEGERS), ir.VectorType(ir.IntType(bits), LANES)))


def store_low_halves(address: Int, x: Vector) -> None:
    """Store the lowest 16 bits of each lane."""
    _write(address, _builder.get().trunc(_bits(x), ir.VectorType(ir.IntType(16), LANES)))


def add_pairs(total: Vector, a: Vector, b: Vector) -> Vector:
    """Each lane of `a` and `b` holds two 16-bit integers. Add their dot product to the 32-bit integer in `total`."""
    builder, halves = _builder.get(), ir.VectorType(ir.IntType(16), 2 * LANES)
    name = {16: "llvm.x86.avx512.pmaddw.d.512", 8: "llvm.x86.avx2.pmadd.wd"}[LANES]  # LLVM joins the add on, with VNNI
    product = _call(name, _INTEGERS, builder.bitcast(a.value, halves), builder.bitcast(b.value, halves))
    return _from_bits(builder.add(_bits(total), product))


def from_integers(x: Vector) -> Vector:
    return Vector(_builder.get().sitofp(_bits(x), _FLOATS))


def largest_lane(x: Vector) -> Vector:
    """The largest lane, repeated across the vector."""
    for level in range(LANES.bit_length() - 1):
        x = maximum(x, _lanes(x.value, x.value, [lane ^ (1 << level) for lane in range(LANES)]))
    return x


def prefetch(address: Int) -> None:
    """Ask for a cache line, and for the right to write it: even a row that is only read now is this core's to reuse."""
    _call("llvm.prefetch.p0", ir.VoidType(), _pointer(address, ir.IntType(8)), _I32(1), _I32(2), _I32(1))


def if_greater(a: Vector | float, b: Vector | float, then: Vector | float, otherwise: Vector | float) -> Vector:
    left, right, yes, no = (Vector.of(each).value for each in (a, b, then, otherwise))
    return Vector(_builder.get().select(_builder.get().fcmp_ordered(">", left, right), yes, no))


def if_odd(number: Int, then: Vector, otherwise: Vector | float) -> Vector:
    """A choice that takes no branch, for conditions that cannot be predicted."""
    builder = _builder.get()
    ones = builder.neg(builder.trunc((number & 1).value, _I32))
    first = builder.insert_element(_INTEGERS(None), ones, _I32(0))
    chosen = builder.shuffle_vector(first, first, _INTEGERS(None))
    yes, no = _bits(then), _bits(otherwise)
    return _from_bits(builder.xor(no, builder.and_(chosen, builder.xor(yes, no))))


def maximum(a: Vector, b: Vector | float) -> Vector:
    return if_greater(a, b, a, b)


def minimum(a: Vector, b: Vector | float) -> Vector:
    return if_greater(b, a, a, b)


def unary(name: str, x: Vector) -> Vector:
    """One of LLVM's functions, such as sqrt or fabs."""
    return Vector(_call(f"llvm.{name}.v{LANES}f32", _FLOATS, x.value))


def times_power_of_two(x: Vector, exponent: Vector) -> Vector:
    """x * 2**n, where n is the whole number in the lowest bits of `exponent`."""
    builder = _builder.get()
    return _from_bits(builder.add(_bits(x), builder.shl(_bits(exponent), _INTEGERS([23] * LANES))))


@unrolled
def acquire(address: Int) -> Int:
    """Read a counter, and see all that its writer stored before `release`."""
    return Int(_builder.get().load_atomic(_pointer(address, _I64), "acquire", 8))


@unrolled
def release(address: Int, value: Int) -> None:
    _builder.get().store_atomic(value.value, _pointer(address, _I64), "release", 8)


@unrolled
def swap_float_mode(keep: Int, add: Int) -> Int:
    """Keep some bits of x86's floating-point mode and add others. Returns the old mode. Other CPUs are left alone."""
    if not IS_X86:
        return Int.of(0)
    builder = _builder.get()
    slot = cgutils.alloca_once(builder, _I32)
    _call("llvm.x86.sse.stmxcsr", ir.VoidType(), slot)
    old = Int(builder.zext(builder.load(slot), _I64))
    builder.store(builder.trunc(builder.or_((old & keep).value, add.value), _I32), slot)
    _call("llvm.x86.sse.ldmxcsr", ir.VoidType(), slot)
    return old
