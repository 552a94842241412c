"""Scales and zero points: checked in Python, and applied in kernels."""

import struct
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from visoc.base.arrays import Array, DType
from visoc.base.errors import ArgumentError
from visoc.simd import (
    Index,
    Pointer,
    Var,
    Vec,
    f32,
    f64,
    i8,
    i16,
    i32,
    narrow,
    quantize_lanes,
    round_half_even,
    select,
    target,
    u8,
    u16,
    when,
)

LIMITS = {dtype: (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)) for dtype in (i8, u8, i16, u16, i32)}
_SMALLEST, _LARGEST = float(np.finfo(f32).tiny), float(np.finfo(f32).max)
_MAX_SHIFT = 126
_REALS, _WHOLES = (float, np.floating), (int, np.integer)
_ONE_SCALE, _ONE_ZERO = struct.Struct("f"), struct.Struct("i")
_ROUNDING_OFFSET = 1.5 * 2**52  # leaves a float64 no fractional bits
# A product with the reciprocal is within 3 * 2**-24 of the quotient, relatively, and bytes saturate past 2**8.
_CLEAR_OF_A_TIE = int(np.float32(0.5 - 2**-14).view(i32))


class Scales(NamedTuple):
    """Float32 scales and int32 zero points, for a kernel: one of each, or one for each step along `axis`."""

    scales: bytes = b""
    zeros: bytes = b""
    axis: int | None = None


def integer_type(dtype: DTypeLike, what: str = "dtype") -> DType:
    try:
        known = np.dtype(dtype)
    except TypeError:
        known = None
    if known is None or known not in LIMITS:
        raise ArgumentError(f"{what} must be {', '.join(map(str, LIMITS))}, not {dtype}")
    return known


def numbers(values: ArrayLike, what: str) -> Array:
    """An array of real numbers that a kernel can address. It is a copy only if it has to be."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{what} must be an array of numbers: {error}") from None
    if array.dtype.kind not in "fiu":
        raise ArgumentError(f"{what} must hold real numbers, not {array.dtype}")
    return array if array.flags.aligned and array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def floats(values: ArrayLike, what: str) -> Array:
    array = numbers(values, what)
    if array.dtype == f32:
        return array
    with np.errstate(over="ignore"):  # infinity stands for what float32 cannot hold
        return array.astype(f32)


def check_axis(axis: int, rank: int) -> int:
    if not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        raise ArgumentError(f"axis must be a whole number from {-rank} to {rank - 1}, not {axis!r}")
    return int(axis) % rank


def scale_or_shift(scale: ArrayLike | None, shift: ArrayLike | None) -> ArrayLike:
    if scale is not None and shift is None:
        return scale
    if scale is not None or shift is None:
        raise ArgumentError("give either scale or shift")
    bits = numbers(shift, "shift")
    if bits.dtype.kind == "f" or not all(abs(each) <= _MAX_SHIFT for each in bits.ravel().tolist()):
        raise ArgumentError(f"shift must be whole numbers from {-_MAX_SHIFT} to {_MAX_SHIFT}, not {shift!r}")
    return np.asarray(np.ldexp(1.0, -bits.astype(i32)))


def check_scales(
    scale: ArrayLike, zero_point: ArrayLike, dtype: DType, shape: tuple[int, ...] = (), axis: int | None = None
) -> Scales:
    """The scales of a tensor of this shape, whose integers are `dtype`."""
    low, high = LIMITS[dtype]
    if axis is not None:
        axis = check_axis(axis, len(shape))
    if isinstance(scale, _REALS) and isinstance(zero_point, _WHOLES):
        step, zero = float(scale), int(zero_point)
        if _SMALLEST <= step <= _LARGEST and low <= zero <= high:
            return Scales(_ONE_SCALE.pack(step), _ONE_ZERO.pack(zero))

    steps, zeros = numbers(scale, "scale"), numbers(zero_point, "zero_point")
    # For the few values that tensors have, Python compares faster than NumPy.
    if not all(_SMALLEST <= step <= _LARGEST for step in steps.ravel().tolist()):
        raise ArgumentError(f"scale must be positive, finite and within float32's range, not {scale!r}")
    if not all(low <= zero <= high and zero == int(zero) for zero in zeros.ravel().tolist()):
        raise ArgumentError(f"zero_point must be whole and fit {dtype}, not {zero_point!r}")
    count = 1 if axis is None else shape[axis]
    for name, values in (("scale", steps), ("zero_point", zeros)):
        if values.size not in (1, count):
            wanted = "give the axis that they lie along" if axis is None else f"axis {axis} has {count} steps"
            raise ArgumentError(f"{name} has {values.size} values, but should have one; {wanted}")
    if steps.size == zeros.size == 1:
        count, axis = 1, None
    return Scales(
        steps.astype(f32).tobytes() * (count if steps.size == 1 else 1),
        zeros.astype(i32).tobytes() * (count if zeros.size == 1 else 1),
        axis,
    )


def load_scales(scales: Pointer, zeros: Pointer, first: Index, lanes: int) -> tuple[Vec, Vec]:
    return scales.view(f32).load(first, lanes), zeros.view(i32).load(first, lanes)


def to_integers(real: Vec, scale: Vec, zero: Vec, dtype: DType) -> Vec:
    """Quantised lanes, as int32 within the range of `dtype`."""
    low, high = LIMITS[dtype]
    if dtype != i32:
        return quantize_lanes(real, scale, zero, zero.like(low), zero.like(high))
    steps = real / scale
    rounded = (select(steps.equals(steps), steps, 0.0).to(f64) + _ROUNDING_OFFSET) - _ROUNDING_OFFSET
    return (rounded + zero.to(f64)).clip(low, high).to(i32)


def to_bytes(real: Vec, scale: Vec, reciprocal: Vec, zero: Vec, dtype: DType) -> Vec:
    """The values of `to_integers`, as bytes. Division is slow, so it only settles near ties, NaN and overflow."""
    parts = real.split(target().lanes)
    products = [part * reciprocal for part in parts]
    nearest = [round_half_even(product) for product in products]
    result = Var(narrow(nearest, zero, dtype))
    # As integers, magnitudes keep their order, and NaN is the greatest.
    misses = (abs(product - whole.to(f32)).view(i32) for product, whole in zip(products, nearest, strict=True))
    with when((reduce(Vec.max, misses) > _CLEAR_OF_A_TIE).any()):
        result.value = narrow([to_integers(part, scale, zero, dtype) for part in parts], zero.like(0), dtype)
    return result.value


def to_reals(whole: Vec, scale: Vec, zero: Vec, dtype: DType) -> Vec:
    """Dequantised lanes, from int32 within the range of `dtype`."""
    centred = whole.to(f64) - zero.to(f64) if dtype == i32 else whole - zero  # the difference may need 33 bits
    return centred.to(f32) * scale
