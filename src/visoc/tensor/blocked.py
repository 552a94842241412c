"""The layout of feature maps: planes of 16 channels, each plane rows of pixels, each pixel its 16 values.

Whole planes can be shared between tensors, so joining and splitting channels copies nothing. One vector holds
neighbouring pixels of the same channels, which is what a depthwise layer and a packed store both want.
"""

from dataclasses import dataclass

import numpy as np

from visoc.base.arrays import Array, DType, ceil_div
from visoc.simd import Index, Pointer

BLOCK = 16


def count_planes(channels: int) -> int:
    return ceil_div(channels, BLOCK)


@dataclass(frozen=True)
class Grid:
    """How the pixels of one plane lie. `row` and `pixel` are strides, in elements."""

    dtype: DType
    height: int
    width: int
    row: int
    pixel: int = BLOCK

    def at(self, origin: Pointer, y: Index, x: Index) -> Pointer:
        return origin.view(self.dtype) + (y * self.row + x * self.pixel)


def by_plane(values: Array) -> Array:
    """Split the first axis, the channels, into (planes, 16), with zeros for the channels that fill the last."""
    padded = np.zeros((count_planes(len(values)) * BLOCK, *values.shape[1:]), values.dtype)
    padded[: len(values)] = values
    return padded.reshape(-1, BLOCK, *values.shape[1:])
