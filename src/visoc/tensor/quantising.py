"""ONNX's QuantizeLinear and DequantizeLinear, fused with a change of layout."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from visoc.base.arrays import Array
from visoc.base.errors import ArgumentError
from visoc.simd import f32, i32
from visoc.tensor.layout import Layout, fetch, store
from visoc.tensor.scales import check_scales, floats, integer_type, numbers, scale_or_shift


def _check_layout(layout: object) -> None:
    if not isinstance(layout, Layout):
        raise ArgumentError(f'layout must be a visoc.Layout, such as Layout(x.shape, "nhwc"), not {layout!r}')


def quantize(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    zero_point: ArrayLike = 0,
    axis: int | None = None,
    dtype: DTypeLike = "int8",
    out: Array | None = None,
    *,
    shift: ArrayLike | None = None,
    layout: Layout | None = None,
) -> Array:
    """`saturate(round_half_even(x / scale) + zero_point)` in float32. NaN gives the zero point.

    `scale` and `zero_point` are one number, or one for each step along `axis`. `shift` stands for the scale
    `2**-shift`. The result is stored in `layout`, padded with the zero point, or with 0 if there are several.
    """
    real, whole = floats(x, "x"), integer_type(dtype)
    scales = check_scales(scale_or_shift(scale, shift), zero_point, whole, real.shape, axis)
    if layout is None:
        return store(real, None, whole, scales, None, out)
    _check_layout(layout)
    shared = scales.zeros == scales.zeros[:4] * (len(scales.zeros) // 4)
    padding = np.ndarray((), i32, scales.zeros if shared and real.size else bytes(4)).astype(whole)
    return store(real, layout, whole, scales, padding, out)


def dequantize(
    q: ArrayLike,
    scale: ArrayLike | None = None,
    zero_point: ArrayLike = 0,
    axis: int | None = None,
    out: Array | None = None,
    *,
    shift: ArrayLike | None = None,
    layout: Layout | None = None,
) -> Array:
    """`(q - zero_point) * scale` in float32. If `q` is stored in a `layout`, `axis` is one of the plain tensor's."""
    whole = numbers(q, "q")
    dtype, step = integer_type(whole.dtype, "q"), scale_or_shift(scale, shift)
    if layout is None:
        return store(whole, None, f32, check_scales(step, zero_point, dtype, whole.shape, axis), None, out)
    _check_layout(layout)
    return fetch(whole, layout, f32, check_scales(step, zero_point, dtype, layout.shape, axis), out)
