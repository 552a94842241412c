"""A last tensor as a head's kernel sees it: the engine's integers where they lie, or floats in the same layout."""

from dataclasses import dataclass

import numpy as np

from visoc.base.arrays import Array
from visoc.simd import Index, Pointer, Vec, concat, const, f32, i32, i64, index, iota, select
from visoc.tensor.blocked import BLOCK, Grid, by_plane, count_planes

# For each map, at run time: its offset from the kernel's base address, and how its values become real.
BINDING = np.dtype([("offset", np.int64), ("gain", np.float32), ("zero", np.float32)])


@dataclass(frozen=True)
class MapLayout:
    channels: int
    grid: Grid
    plane_stride: int  # elements


def blocked_floats(tensor: Array) -> tuple[Array, MapLayout]:
    """One item of a float tensor, (C, H, W) or (C,), in the blocked layout."""
    channels, height, width = (*tensor.shape, 1, 1)[:3]
    planes = np.ascontiguousarray(by_plane(tensor.reshape(channels, -1)).swapaxes(1, 2), np.float32)
    return planes, MapLayout(channels, Grid(f32, height, width, width * BLOCK), planes[0].size)


class Map:
    def __init__(self, layout: MapLayout, base: Pointer, bindings: Pointer, number: int) -> None:
        binding = bindings + number * BINDING.itemsize
        self.channels, self.grid, self._plane_stride = layout.channels, layout.grid, layout.plane_stride
        self._origin = Pointer.at(base.address + index(binding.view(i64)[0]))
        self._gain, self._zero = binding.view(f32)[2], binding.view(f32)[3]

    def raw(self, channel: Index, y: Index, x: Index, lanes: int = 1) -> Vec:
        pixel = self.grid.at(self._origin, y, x)
        return pixel.load(channel // BLOCK * self._plane_stride + channel % BLOCK, lanes)

    def real(self, channel: Index, y: Index, x: Index, lanes: int = 1) -> Vec:
        return (self.raw(channel, y, x, lanes).to(f32) - self._zero) * self._gain

    def reals(self, first: int, count: int, y: Vec, x: Vec) -> Vec:
        return concat([self.real(first + k, y, x) for k in range(count)])

    def raw_below(self, real: Vec) -> Vec:
        """A stored value that is no more than those of `real` and above."""
        if self.grid.dtype == f32:
            return real
        limits = np.iinfo(self.grid.dtype)
        return (real / self._gain + self._zero - 2.0).clip(limits.min, limits.max).to(i32).to(self.grid.dtype)

    def any_reaches(self, raw: Vec, y: Vec, x: Vec) -> Vec:
        """Whether any channel of a pixel is stored as `raw` or more."""
        best = const(-np.inf if self.grid.dtype == f32 else np.iinfo(self.grid.dtype).min, self.grid.dtype, BLOCK)
        for plane in reversed(range(count_planes(self.channels))):
            values = self.raw(plane * BLOCK, y, x, BLOCK)
            best = select(iota(BLOCK) < self.channels - plane * BLOCK, values, best).max(best)
        return (best >= raw).any()
