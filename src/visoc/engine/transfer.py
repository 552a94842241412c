"""Float NCHW tensors into and out of the arena, and the borders of its buffers.

The arena starts with a slot for each outside tensor, where the caller puts its address before a run.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from visoc.base.arrays import Array
from visoc.engine import costs
from visoc.engine.buffers import Buffer, Planes
from visoc.engine.steps import Work, column_tiles, row_items, sections, share_of_rows
from visoc.graph.layers import Import, View
from visoc.simd import (
    Pointer,
    Target,
    Vec,
    concat,
    f32,
    i32,
    index,
    index_type,
    interleave,
    loop,
    quantize_lanes,
    target,
    transpose,
)
from visoc.tensor.blocked import BLOCK, Grid, by_plane, count_planes

SLOT_BYTES = 8


def outside(arena: Pointer, slot: Vec) -> Pointer:
    return Pointer.at((arena + slot * SLOT_BYTES).view(index_type())[0], f32)


def column_runs(width: int) -> Iterator[tuple[Vec, int]]:
    """Runs of one vector. The last overlaps the one before, so none leaves the caller's array."""
    count = min(width, target().lanes)
    for x in loop(0, width, count):
        yield x.min(width - count), count


def transposed(vectors: list[Vec], lanes: int) -> list[Vec]:
    """Lane k of all `vectors`, for each k."""
    if len(vectors) == 1 or lanes == 1:
        return [concat([vector[k] for vector in vectors]) for k in range(lanes)]
    size = target().lanes
    rows = [vector if lanes == size else vector.take(k % lanes for k in range(size)) for vector in vectors]
    return [column[: len(vectors)] for column in transpose(rows + rows[-1:] * (size - len(rows)))[:lanes]]


def real_channels(start: Pointer, count: int, zero: Vec, gains: Pointer) -> list[Vec]:
    """`count` pixels of each of a vector's worth of channels, dequantised."""
    gain = gains.load(0, target().lanes)
    pixels = [(start.load(k * BLOCK, gain.lanes).to(i32) - zero).to(f32) * gain for k in range(count)]
    return transposed(pixels, gain.lanes)


@dataclass(frozen=True)
class Quantise:
    channels: int
    out: Grid
    has_gains: bool

    def emit(self, arena: Pointer, weights: Pointer, scratch: Pointer, part: Vec, parts: Vec) -> None:
        numbers, origins, gains = (section.view(i32) for section in sections(weights, 3))
        source, out, lanes = outside(arena, numbers[0]), self.out, target().lanes
        scale, zero, low, high = numbers.view(f32)[1], numbers[2], numbers[3], numbers[4]

        def read(channel: Vec, y: Vec, x: Vec, count: int) -> Vec:
            real = source.load((channel.min(self.channels - 1) * out.height + y) * out.width + x, count)
            return quantize_lanes(real * gains.view(f32)[channel] if self.has_gains else real, scale, zero, low, high)

        for plane, y in share_of_rows(count_planes(self.channels), out.height, part, parts):
            for x, count in column_runs(out.width):
                pixel = out.at(arena + origins[plane], y, x)
                if out.pixel < BLOCK:
                    pixel[0] = interleave([read(index(k), y, x, count).to(out.dtype) for k in range(out.pixel)])
                    continue
                for first in loop(0, BLOCK, lanes):
                    channels = [read(plane * BLOCK + first + k, y, x, count) for k in range(lanes)]
                    for k, values in enumerate(transposed(channels, count)):
                        pixel[first + k * BLOCK] = values.to(out.dtype)


@dataclass(frozen=True)
class Dequantise:
    channels: int
    source: Grid

    def emit(self, arena: Pointer, weights: Pointer, scratch: Pointer, part: Vec, parts: Vec) -> None:
        slot, origins, zeros, gains = (section.view(i32) for section in sections(weights, 4))
        out, grid, lanes = outside(arena, slot[0]), self.source, target().lanes
        for plane, y in share_of_rows(count_planes(self.channels), grid.height, part, parts):
            for first in loop(0, (self.channels - plane * BLOCK).min(BLOCK), lanes):
                for x, count in column_runs(grid.width):
                    start = grid.at(arena + origins[plane], y, x) + first
                    channels = real_channels(start, count, zeros[plane], gains.view(f32) + (plane * BLOCK + first))
                    # Lanes past the last channel land on it, and it is written after them.
                    for k, values in reversed(list(enumerate(channels))):
                        channel = (plane * BLOCK + first + k).min(self.channels - 1)
                        out[(channel * grid.height + y) * grid.width + x] = values


@dataclass(frozen=True)
class Border:
    """Fills the border with the zero. Other tensors have used this memory since the last run."""

    grid: Grid
    rows: int

    def emit(self, arena: Pointer, weights: Pointer, scratch: Pointer, part: Vec, parts: Vec) -> None:
        numbers, origins = (section.view(i32) for section in sections(weights, 2))
        grid, zero = self.grid, numbers[0].to(self.grid.dtype)
        pitch = grid.row // grid.pixel
        for plane in loop(index(numbers[1])):
            origin = arena + origins[plane]
            for top in (-self.rows, grid.height):
                for x in loop(0, self.rows * pitch, 4):
                    grid.at(origin, top, x)[0] = zero.splat(4 * grid.pixel)
            for y in loop(-self.rows - 1, grid.height):
                for x, count in column_tiles(pitch - grid.width, 4):
                    grid.at(origin, y, x + grid.width)[0] = zero.splat(count * grid.pixel)


def _transfer_work(
    name: str, kernel: Quantise | Dequantise, grid: Grid, constants: list[Array], target: Target
) -> Work:
    cycles = kernel.channels * grid.height * grid.width / target.lanes * 15 * costs.OTHER
    return Work(name, kernel, constants, row_items(count_planes(kernel.channels), grid.height), cycles)


def plan_import(task: Import, buffer: Buffer, planes: Planes, slot: int, target: Target) -> Work:
    scale = np.float32(buffer.tensor.scale).view(np.int32)
    numbers = np.array([slot, scale, buffer.zero, *buffer.range], np.int32)
    gains = by_plane((np.zeros(0) if task.gain is None else task.gain).astype(np.float32))
    kernel = Quantise(buffer.tensor.shape[0], buffer.grid, task.gain is not None)
    return _transfer_work("quantise", kernel, buffer.grid, [numbers, planes.origins, gains], target)


def plan_export(view: View, planes: Planes, slot: int, target: Target) -> Work:
    constants = [np.array([slot], np.int32), planes.origins, planes.zeros, by_plane(view.gain.astype(np.float32))]
    return _transfer_work("dequantise", Dequantise(view.shape[0], planes.grid), planes.grid, constants, target)


def plan_border(buffer: Buffer, planes: Planes) -> Work:
    constants = [np.array([buffer.zero, buffer.planes], np.int32), planes.origins]
    return Work("border", Border(buffer.grid, buffer.border[0]), constants, 1, 0, beside_previous=True)
