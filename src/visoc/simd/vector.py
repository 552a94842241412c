"""Typed values in registers. Integer arithmetic wraps; float arithmetic is never fused or reordered."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir

from visoc.base.arrays import DType
from visoc.simd.context import builder, target

boolean: DType = np.dtype(bool)
u8: DType = np.dtype(np.uint8)
i8: DType = np.dtype(np.int8)
u16: DType = np.dtype(np.uint16)
i16: DType = np.dtype(np.int16)
u32: DType = np.dtype(np.uint32)
i32: DType = np.dtype(np.int32)
i64: DType = np.dtype(np.int64)
f32: DType = np.dtype(np.float32)
f64: DType = np.dtype(np.float64)


def index_type() -> DType:
    """The integer as wide as a pointer: the type of loop counters and integer arguments."""
    return i32 if target().triple.startswith("armv7") else i64


@cache
def ir_type(dtype: DType, lanes: int = 1) -> Any:
    if lanes > 1:
        return ir.VectorType(ir_type(dtype), lanes)
    if dtype.kind == "f":
        return ir.FloatType() if dtype == f32 else ir.DoubleType()
    return ir.IntType(1 if dtype == boolean else dtype.itemsize * 8)


def _binary(signed: str, unsigned: str, floating: str, swap: bool = False) -> Callable[[Vec, Operand], Vec]:
    def emit(self: Vec, other: Operand) -> Vec:
        name = {"i": signed, "f": floating}.get(self.dtype.kind, unsigned)
        if not name:
            raise TypeError(f"{self.dtype} has no such operator")
        left, right = (self.like(other), self) if swap else (self, self.like(other))
        return Vec(getattr(builder(), name)(left.ir, right.ir), self.dtype, self.lanes)

    return emit


def _comparison(relation: str) -> Callable[[Vec, Operand], Vec]:
    def emit(self: Vec, other: Operand) -> Vec:
        name = {"i": "icmp_signed", "f": "fcmp_ordered"}.get(self.dtype.kind, "icmp_unsigned")
        return Vec(getattr(builder(), name)(relation, self.ir, self.like(other).ir), boolean, self.lanes)

    return emit


class Vec:
    """One or more lanes of one type. Python numbers and scalars spread to the other operand's lanes."""

    __slots__ = ("dtype", "ir", "lanes")

    def __init__(self, value: Any, dtype: DType, lanes: int = 1) -> None:
        self.ir, self.dtype, self.lanes = value, dtype, lanes

    __add__ = __radd__ = _binary("add", "add", "fadd")
    __sub__ = _binary("sub", "sub", "fsub")
    __rsub__ = _binary("sub", "sub", "fsub", swap=True)
    __mul__ = __rmul__ = _binary("mul", "mul", "fmul")
    __truediv__ = _binary("", "", "fdiv")
    __rtruediv__ = _binary("", "", "fdiv", swap=True)
    __floordiv__ = _binary("udiv", "udiv", "")  # for values that are not negative
    __mod__ = _binary("urem", "urem", "")
    __lshift__ = _binary("shl", "shl", "")
    __rshift__ = _binary("ashr", "lshr", "")
    __and__ = _binary("and_", "and_", "")
    __or__ = _binary("or_", "or_", "")
    __xor__ = _binary("xor", "xor", "")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    equals = _comparison("==")

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is unknown while it is emitted: use `when` or `select`")

    def __neg__(self) -> Vec:
        return Vec(builder().fneg(self.ir), self.dtype, self.lanes) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Vec:
        return Vec(builder().not_(self.ir), self.dtype, self.lanes)

    def __abs__(self) -> Vec:
        if self.dtype.kind == "f":
            return intrinsic(f"llvm.fabs.{self.suffix}", self.dtype, self.lanes, self)
        return self.max(-self)

    @property
    def suffix(self) -> str:
        """How the name of an overloaded intrinsic spells this type."""
        lane = f"{'f' if self.dtype.kind == 'f' else 'i'}{self.dtype.itemsize * 8}"
        return lane if self.lanes == 1 else f"v{self.lanes}{lane}"

    def like(self, other: Operand) -> Vec:
        """`other` with this value's type and lanes."""
        if not isinstance(other, Vec):
            return const(other, self.dtype, self.lanes)
        if other.dtype != self.dtype or other.lanes not in (1, self.lanes):
            raise TypeError(f"cannot combine {self.lanes} x {self.dtype} with {other.lanes} x {other.dtype}")
        return other if other.lanes == self.lanes else other.splat(self.lanes)

    def min(self, other: Operand) -> Vec:
        """The smaller value; `other` where this one is NaN."""
        bound = self.like(other)
        return select(self < bound, self, bound)

    def max(self, other: Operand) -> Vec:
        """The larger value; `other` where this one is NaN."""
        bound = self.like(other)
        return select(self > bound, self, bound)

    def clip(self, low: Operand, high: Operand) -> Vec:
        return self.max(low).min(high)

    def to(self, dtype: DType) -> Vec:
        """Convert each lane as C does: integers wrap, and floats, which must be in range, are cut towards zero."""
        grows = self.dtype == boolean or dtype.itemsize > self.dtype.itemsize
        if dtype.kind == "f":
            cast = {"f": "fpext" if grows else "fptrunc", "i": "sitofp"}.get(self.dtype.kind, "uitofp")
        elif self.dtype.kind == "f":
            cast = "fptosi"
        else:
            cast = ("sext" if self.dtype.kind == "i" else "zext") if grows else "trunc"
        return Vec(getattr(builder(), cast)(self.ir, ir_type(dtype, self.lanes)), dtype, self.lanes)

    def view(self, dtype: DType) -> Vec:
        """The same bits as another type."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return Vec(builder().bitcast(self.ir, ir_type(dtype, lanes)), dtype, lanes)

    def take(self, lanes: Iterable[int], second: Vec | None = None) -> Vec:
        """The listed lanes, counting on into `second`."""
        picks = tuple(lanes)
        if len(picks) == 1 and second is None:
            return self[picks[0]]
        mask = _literal(i32, picks)
        return Vec(
            builder().shuffle_vector(self.ir, (self if second is None else second).ir, mask), self.dtype, len(picks)
        )

    def __getitem__(self, part: int | slice) -> Vec:
        if isinstance(part, slice):
            lanes = range(self.lanes)[part]
            return self if lanes == range(self.lanes) else self.take(lanes)
        return self if self.lanes == 1 else Vec(builder().extract_element(self.ir, const(part, i32).ir), self.dtype)

    def split(self, lanes: int) -> list[Vec]:
        return [self[start : start + lanes] for start in range(0, self.lanes, lanes)]

    def splat(self, lanes: int) -> Vec:
        if lanes == 1:
            return self
        first = builder().insert_element(ir.Constant(ir_type(self.dtype, lanes), None), self.ir, const(0, i32).ir)
        return Vec(first, self.dtype, lanes).take([0] * lanes)

    def fold(self, combine: Callable[[Vec, Vec], Vec]) -> Vec:
        """Combine all lanes, a power of two of them, by halves."""
        half = self.lanes // 2
        return combine(self[:half], self[half:]).fold(combine) if half else self

    def any(self) -> Vec:
        """Whether any lane of a comparison holds."""
        bits = builder().bitcast(self.ir, ir.IntType(self.lanes))
        return Vec(builder().icmp_unsigned("!=", bits, bits.type(0)), boolean)


Operand = Vec | int | float
Index = Vec | int


@cache
def _literal(dtype: DType, values: tuple[float, ...]) -> Any:
    lanes = [float(value) if dtype.kind == "f" else int(value) for value in values]
    return ir.Constant(ir_type(dtype, len(lanes)), lanes if len(lanes) > 1 else lanes[0])


def const(value: float, dtype: DType, lanes: int = 1) -> Vec:
    if dtype.kind != "f" and value != int(value):
        raise TypeError(f"{value} is not a whole number")
    return Vec(_literal(dtype, (value + 0,) * lanes), dtype, lanes)  # adding makes -0.0 the 0.0 that it equals


def iota(lanes: int) -> Vec:
    """0, 1, 2 and so on, as int32."""
    return Vec(_literal(i32, tuple(range(lanes))), i32, lanes)


def index(value: Index) -> Vec:
    """An integer as the type that addresses and loops use."""
    return value.to(index_type()) if isinstance(value, Vec) else const(value, index_type())


def select(condition: Vec, if_true: Vec, if_false: Operand) -> Vec:
    return Vec(builder().select(condition.ir, if_true.ir, if_true.like(if_false).ir), if_true.dtype, if_true.lanes)


def concat(parts: Sequence[Vec]) -> Vec:
    """The lanes of all parts, in order."""
    if len(parts) == 1:
        return parts[0]
    if all(part.lanes == 1 for part in parts):
        value = const(0, parts[0].dtype, len(parts)).ir
        for lane, part in enumerate(parts):
            value = builder().insert_element(value, part.ir, const(lane, i32).ir)
        return Vec(value, parts[0].dtype, len(parts))
    half = 1 << (len(parts) - 1).bit_length() - 1
    first, second = concat(parts[:half]), concat(parts[half:])
    padded = second if second.lanes == first.lanes else second.take(k % second.lanes for k in range(first.lanes))
    return first.take(range(first.lanes + second.lanes), padded)


def interleave(parts: Sequence[Vec]) -> Vec:
    """Lane 0 of each part, then lane 1 of each, and so on."""
    lanes, whole = parts[0].lanes, concat(parts)
    return (
        whole if len(parts) == 1 else whole.take(k * lanes + lane for lane in range(lanes) for k in range(len(parts)))
    )


def transpose(rows: Sequence[Vec]) -> list[Vec]:
    """The columns of a square of 32-bit lanes."""
    size, result = len(rows), list(rows)
    distance = 1
    while distance < size:  # swap the off-diagonal blocks of each size in turn
        upper = [k - distance + size if k & distance else k for k in range(size)]
        lower = [k + size if k & distance else k + distance for k in range(size)]
        for row in range(size):
            if not row & distance:
                a, b = result[row], result[row + distance]
                result[row], result[row + distance] = a.take(upper, b), a.take(lower, b)
        distance *= 2
    return result


def declare(name: str, result: Any, arguments: Sequence[Any]) -> Any:
    module = builder().module
    return module.globals.get(name) or ir.Function(module, ir.FunctionType(result, arguments), name)


def intrinsic(name: str, dtype: DType, lanes: int, *arguments: Vec) -> Vec:
    function = declare(name, ir_type(dtype, lanes), [argument.ir.type for argument in arguments])
    return Vec(builder().call(function, [argument.ir for argument in arguments]), dtype, lanes)
