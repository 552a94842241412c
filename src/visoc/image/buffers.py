"""How a frame's planes lie in one buffer."""

import operator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from visoc.base.arrays import Array, ceil_div, round_up
from visoc.base.errors import ArgumentError
from visoc.base.limits import Size
from visoc.image.formats import PixelFormat

MAX_ALIGNMENT = 4096


class BufferLayout(NamedTuple):
    planes: tuple[tuple[tuple[int, ...], int, tuple[int, ...]], ...]  # the shape, first byte and strides of each
    end: int  # of the last sample
    length: int  # with the padding after it

    def views(self, layout: PixelFormat, memory: Array, start: int = 0) -> tuple[Array, ...]:
        dtype = layout.dtype
        return tuple([np.ndarray(shape, dtype, memory, start + at, strides) for shape, at, strides in self.planes])


@lru_cache(maxsize=256)
def buffer_layout(layout: PixelFormat, size: Size, stride: int | None = None, rows: int | None = None) -> BufferLayout:
    """`stride` and `rows` are the first plane's, padding included. The other planes' follow from them."""
    first, item = layout.planes[0], layout.dtype.itemsize
    least = ceil_div(size[0], first.across) * first.step
    if (stride is not None and stride < least) or (rows is not None and rows < size[1]):
        raise ArgumentError(f"stride {stride} or rows {rows} is too small for {size[0]}x{size[1]} {layout.name}")
    places, start, end = [], 0, 0
    for plane, shape in zip(layout.planes, layout.plane_shapes(size), strict=True):
        row_bytes = ceil_div(size[0], plane.across) * plane.step
        pitch = max(row_bytes, ceil_div((stride or 0) * plane.step * first.across, plane.across * first.step))
        places.append((shape, start, (pitch, row_bytes // shape[1], item)[: len(shape)]))
        end = start + (shape[0] - 1) * pitch + row_bytes
        start += pitch * ceil_div(rows or size[1], plane.down)
    return BufferLayout(tuple(places), end, start)


def aligned_layout(layout: PixelFormat, size: Size, align: int | tuple[int, int]) -> BufferLayout:
    """The stride is a multiple of `align` bytes; a pair also gives a multiple for the rows."""
    try:
        stride, rows = map(operator.index, align if isinstance(align, tuple | list) else (align, 1))
    except (TypeError, ValueError):
        stride = rows = 0
    if not (1 <= stride <= MAX_ALIGNMENT and 1 <= rows <= MAX_ALIGNMENT):
        raise ArgumentError(f"align is bytes or (bytes, rows), each from 1 to {MAX_ALIGNMENT}, not {align!r}")
    tight = buffer_layout(layout, size).planes[0][2][0]
    return buffer_layout(layout, size, round_up(tight, stride), round_up(size[1], rows))


def stacked_shape(layout: PixelFormat, size: Size) -> tuple[int, ...] | None:
    """The shape of all planes as one array: OpenCV's, for YUV. None where the rows do not come out whole."""
    shapes, (across, down) = layout.plane_shapes(size), layout.subsampling
    if len(shapes) == 1:
        return shapes[0]
    if size[0] % across or size[1] % down:
        return None
    return size[1] + 2 * size[1] // (across * down), size[0]
