"""Lidar points gathered into pillars: the input of PointPillars and CenterPoint."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from visoc.base.arrays import Array, DType, address, output_array
from visoc.base.errors import ArgumentError, check_choice
from visoc.simd import Pointer, Target, Var, Vec, concat, const, f32, host_target, i8, i32, index, link, loop, when
from visoc.tensor.scales import check_scales, floats, load_scales, to_integers

_ENCODINGS = ("normalised", "raw", "offsets")
_MAX_CELLS, _MAX_FEATURES, _MAX_CHANNELS, _MAX_POINTS = 1 << 26, 1 << 30, 16, (1 << 31) - 1


@dataclass(frozen=True)
class PillarGrid:
    """The space that a model sees, in metres, each range with its far edge exclusive; and how it wants the points.

    `channels` is the values of a point: x, y, z, intensity and any others. `encoding` is "normalised" (the first four
    run from 0 to 1 over their ranges), "raw", or "offsets" (raw, then x, y, z from the pillar's mean, then x, y from
    its centre). Features are (1, feature, point, pillar), or with `channels_last` (pillar, point, feature).
    """

    x: tuple[float, float]
    y: tuple[float, float]
    z: tuple[float, float]
    cell: tuple[float, float]
    max_pillars: int
    max_points: int
    channels: int = 4
    intensity: tuple[float, float] = (0, 1)
    encoding: str = "normalised"
    channels_last: bool = False

    def __post_init__(self) -> None:
        check_choice("encoding", self.encoding, _ENCODINGS)
        for name in ("x", "y", "z", "intensity", "cell"):
            pair = floats(getattr(self, name), name)
            if pair.shape != (2,) or not np.isfinite(pair).all():
                raise ArgumentError(f"{name} must be two finite numbers, not {getattr(self, name)!r}")
            if not (pair.min() > 0 if name == "cell" else pair[0] < pair[1]):
                raise ArgumentError(f"{name} must {'be positive' if name == 'cell' else 'rise'}, not {pair.tolist()}")
            object.__setattr__(self, name, tuple(map(float, getattr(self, name))))
        counts = self.max_pillars, self.max_points, self.channels
        if not all(isinstance(n, int) and n > 0 for n in counts) or not 3 <= self.channels <= _MAX_CHANNELS:
            raise ArgumentError(f"the caps must be positive whole numbers and channels 3 to {_MAX_CHANNELS}: {counts}")
        if math.prod(self.size) > _MAX_CELLS or math.prod(self.shape) > _MAX_FEATURES:
            raise ArgumentError(f"{self.size} cells or features of shape {self.shape} are past the limit")

    @cached_property
    def size(self) -> tuple[int, int]:
        """Cells along x and y. A range that does not hold a whole number of them ends in a part of one."""
        spans = (high - low for low, high in (self.x, self.y))
        across, down = (max(1, math.ceil(span / cell - 1e-3)) for span, cell in zip(spans, self.cell, strict=True))
        return across, down

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Of the features."""
        shape = self.max_pillars, self.max_points, self.channels + (5 if self.encoding == "offsets" else 0)
        return shape if self.channels_last else (1, *shape[::-1])


PRESETS = {
    "kitti": PillarGrid((0, 69.12), (-39.68, 39.68), (-3, 1), (0.16, 0.16), 12_000, 100),
    "nuscenes": PillarGrid((-51.2, 51.2), (-51.2, 51.2), (-5, 3), (0.2, 0.2), 40_000, 20, 5, (0, 255)),
}


class Pillars(NamedTuple):
    """Pillars in the order of their first points, and their points in the order given."""

    features: Array  # zero where there is no point
    coordinates: Array  # (1, 1, max_pillars, 4) of (0, 0, y, x) in cells; (0, -1, -1, -1) where there is no pillar
    points: Array  # how many each pillar holds
    used: int  # pillars that hold any
    outside: int  # points out of range, or not numbers
    over_pillar_cap: int  # points whose pillar came after `max_pillars`
    over_point_cap: int  # points that came after `max_points` of their pillar


@dataclass(frozen=True)
class _Gather:
    """`cells` holds each cell's pillar plus one, `sums` each pillar's x, y, z; these and `counts` start at zero."""

    grid: PillarGrid
    dtype: DType

    def emit(
        self,
        cloud: Pointer,
        length: Vec,
        scale: Pointer,
        zero: Pointer,
        features: Pointer,
        coordinates: Pointer,
        counts: Pointer,
        cells: Pointer,
        sums: Pointer,
        tallies: Pointer,
    ) -> None:
        grid = self.grid
        cloud, features, sums = cloud.view(f32), features.view(self.dtype), sums.view(f32)
        coordinates, counts, cells, tallies = (each.view(i32) for each in (coordinates, counts, cells, tallies))
        used = Var(const(0, i32))
        for pillar in loop(grid.max_pillars):
            coordinates.store(pillar * 4, _vector([0, -1, -1, -1], i32))

        def kept() -> Iterator[tuple[Vec, Vec, Vec, Vec]]:
            """Each point that finds room, its cell, its pillar and its place there. A second walk finds the same."""
            low, high = (_vector([grid.x[k], grid.y[k], grid.z[k]], f32) for k in (0, 1))
            inside, housed, stored = (Var(const(0, i32)) for _ in range(3))
            for number in loop(length):
                point = cloud.load(number * grid.channels, grid.channels)
                with when(~(~((point[:3] >= low) & (point[:3] < high))).any()):
                    inside.value += 1
                    steps = (point[:2] - low[:2]) / _vector(grid.cell, f32)
                    cell = steps.to(i32).min(_vector(grid.size, i32) - 1)
                    entry = cells + (cell[1] * grid.size[0] + cell[0])
                    with when(entry[0].equals(0) & (used.value < grid.max_pillars)):
                        coordinates.store(index(used.value) * 4, concat([const(0, i32, 2), cell[::-1]]))
                        used.value += 1
                        entry[0] = used.value
                    with when(entry[0] > 0):
                        housed.value += 1
                        pillar = index(entry[0]) - 1
                        place = counts[pillar]
                        with when(place < grid.max_points):
                            stored.value += 1
                            counts[pillar] = place + 1
                            yield point, cell, pillar, index(place)
            reached = concat([length.to(i32), inside.value, housed.value, stored.value])
            tallies.store(0, concat([used.value, reached[0], reached[1], reached[2]]))
            tallies.store(1, tallies.load(1, 3) - reached[1:])

        if grid.encoding == "offsets":
            for point, _, pillar, _ in kept():
                sums.store(pillar * 3, sums.load(pillar * 3, 3) + point[:3])
            for pillar in loop(used.value):
                sums.store(pillar * 3, sums.load(pillar * 3, 3) / counts[pillar].to(f32))
                counts[pillar] = 0

        for point, cell, pillar, place in kept():
            values = self._encode(point, cell, sums + pillar * 3)
            if self.dtype != f32:
                values = to_integers(values, *load_scales(scale, zero, 0, 1), self.dtype).to(self.dtype)
            if grid.channels_last:
                features.store((pillar * grid.max_points + place) * values.lanes, values)
            else:
                for feature, value in enumerate(values.split(1)):
                    features[(place + feature * grid.max_points) * grid.max_pillars + pillar] = value

    def _encode(self, point: Vec, cell: Vec, mean: Pointer) -> Vec:
        grid = self.grid
        ranges = [grid.x, grid.y, grid.z, grid.intensity, *[(0, 1)] * grid.channels][: grid.channels]
        lows = _vector([low for low, _ in ranges], f32)
        if grid.encoding == "normalised":
            return (point - lows) / _vector([high - low for low, high in ranges], f32)
        if grid.encoding == "raw":
            return point
        centre = (cell.to(f32) + 0.5) * _vector(grid.cell, f32) + lows[:2]
        parts = point, point[:3] - mean.load(0, 3), point[:2] - centre
        return concat([lane for part in parts for lane in part.split(1)])


def _vector(values: list[float] | tuple[float, ...], dtype: DType) -> Vec:
    return concat([const(value, dtype) for value in values])


@lru_cache(maxsize=64)
def _kernel(grid: PillarGrid, dtype: DType, target: Target) -> Callable[..., int]:
    return link(_Gather(grid, dtype), target).call


def pillars(
    points: ArrayLike, grid: str | PillarGrid, out: Array | None = None, *, scale: float | None = None
) -> Pillars:
    """Gather (N, channels) points on a grid: "kitti", "nuscenes" or a `PillarGrid`.

    Features are float32, or with `scale` int8 whose zero point is 0. `out` receives them.
    """
    if not isinstance(grid, PillarGrid):
        check_choice("pillar grid", grid, PRESETS)
        grid = PRESETS[grid]
    cloud = floats(points, "points")
    if cloud.shape[1:] != (grid.channels,) or len(cloud) > _MAX_POINTS:
        raise ArgumentError(f"this grid takes points of shape (N, {grid.channels}), not {cloud.shape}")
    dtype = f32 if scale is None else i8
    scales = check_scales(1.0 if scale is None else scale, 0, i8)
    features = output_array(out, grid.shape, dtype, cloud)
    features.view(i8).fill(0)
    coordinates, counts = np.empty((1, 1, grid.max_pillars, 4), i32), np.zeros(grid.max_pillars, i32)
    cells = np.zeros(math.prod(grid.size), i32)
    sums = np.zeros(3 * grid.max_pillars if grid.encoding == "offsets" else 1, f32)
    cloud, tallies = np.ascontiguousarray(cloud), np.empty(4, i32)
    written = map(address, (features, coordinates, counts, cells, sums, tallies))
    _kernel(grid, dtype, host_target())(address(cloud), len(cloud), scales.scales, scales.zeros, *written)
    return Pillars(features, coordinates, counts, *tallies.tolist())
