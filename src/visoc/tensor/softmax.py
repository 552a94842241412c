"""Softmax along any axis, of floats or of quantised values."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from visoc.base.arrays import Array, DType, address, output_array
from visoc.base.errors import ArgumentError
from visoc.simd import Pointer, Target, Var, Vec, const, f32, host_target, i32, index, iota, link, loop, select
from visoc.simd.functions import exp
from visoc.tensor.scales import Scales, check_axis, check_scales, floats, integer_type, load_scales, numbers, to_reals
from visoc.tensor.tiles import overlapping
from visoc.tensor.transfer import widest

_PARTIAL_SUMS = 16  # along the last axis, on every target: the order of a float sum shows in its bits
_LEAST_POWER = -80.0  # where `exp` ends


@dataclass(frozen=True)
class _Softmax:
    """Of (outer, length, inner) along the middle. Vectors lie along that axis if `last`, or else along the inner."""

    source: DType
    lanes: int
    last: bool
    scale_per_step: bool

    def emit(
        self, source: Pointer, out: Pointer, scales: Pointer, zeros: Pointer, outer: Vec, length: Vec, inner: Vec
    ) -> None:
        for item in loop(outer):
            values, results = (start + item * length * inner for start in (source.view(self.source), out.view(f32)))
            if self.last:
                self._line(values, results, scales, zeros, length, index(1))
            else:
                for column in overlapping(0, inner, inner, self.lanes):
                    self._line(values + column, results + column, scales, zeros, length, inner)

    def _line(self, source: Pointer, out: Pointer, scales: Pointer, zeros: Pointer, length: Vec, stride: Vec) -> None:
        step = self.lanes if self.last else 1
        final = length - step

        def load(at: Vec) -> Vec:
            value = source.load(at * stride, self.lanes)
            if self.source == f32:
                return value
            pair = load_scales(scales, zeros, at, step) if self.scale_per_step else load_scales(scales, zeros, 0, 1)
            return to_reals(value.to(i32), *pair, self.source)

        def weigh(at: Vec) -> tuple[Vec, Vec]:
            """The weights, and the same for summing, where infinity marks a line with no answer."""
            power = load(at) - peak
            weight = select(power >= _LEAST_POWER, exp(power), 0.0)
            return weight, select(power.equals(power), weight, math.inf)

        highest = Var(load(final))
        for at in loop(0, final, step):
            highest.value = load(at).max(highest.value)
        peak = highest.value.fold(Vec.max) if self.last else highest.value

        partial = Var(const(0, f32, self.lanes))
        for at in loop(0, final, step):
            weight, term = weigh(at)
            out.store(at * stride, weight)
            partial.value += term
        final_weight, term = weigh(final)
        if self.last:  # the final vector overlaps the one before it
            term = select(iota(step) >= (-length & step - 1).to(i32), term, 0.0)
        total = (partial.value + term).fold(Vec.__add__) if self.last else partial.value + term

        share = select(total < math.inf, 1.0 / total, math.nan)
        for at in loop(0, final, step):
            out.store(at * stride, out.load(at * stride, self.lanes) * share)
        out.store(final * stride, final_weight * share)


@lru_cache(maxsize=256)
def _plan(
    shape: tuple[int, ...], axis: int, dtype: DType, scale_per_step: bool, target: Target
) -> tuple[Callable[..., int], tuple[int, int, int]]:
    outer, length, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    lanes = widest(length, _PARTIAL_SUMS) if inner == 1 else widest(inner, 4 * target.lanes)
    return link(_Softmax(dtype, lanes, inner == 1, scale_per_step), target).call, (outer, length, inner)


def softmax(
    x: ArrayLike, axis: int = -1, out: Array | None = None, *, scale: ArrayLike | None = None, zero_point: ArrayLike = 0
) -> Array:
    """Probabilities in float32. Minus infinity gives 0; a line with NaN, infinity or nothing finite gives NaN.

    With `scale`, `x` is quantised. That and `zero_point` are one number, or one for each step along `axis`.
    """
    if scale is None:
        values, scales = floats(x, "x"), Scales()
        if isinstance(x, np.ndarray) and x.dtype.itemsize <= 2 and x.dtype.kind != "f":
            raise ArgumentError(f"x is {x.dtype}, so it needs its scale")
    else:
        values = numbers(x, "x")
        scales = check_scales(scale, zero_point, integer_type(values.dtype, "x with a scale"), values.shape, axis)
    axis = check_axis(axis, values.ndim)
    out = output_array(out, values.shape, f32, values)
    if out.size:
        values = np.ascontiguousarray(values)
        call, lengths = _plan(values.shape, axis, values.dtype, scales.axis is not None, host_target())
        call(address(values), address(out), scales.scales, scales.zeros, *lengths)
    return out
