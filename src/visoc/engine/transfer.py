"""Callers' tensors into and out of the arena, and the borders of its buffers.

The arena starts with a slot for each outside tensor, where the caller puts its address before a run.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from visoc.base.arrays import Array, DType
from visoc.engine import costs
from visoc.engine.buffers import Buffer, Planes
from visoc.engine.steps import Work, column_tiles, row_items, sections, share_of_rows
from visoc.graph.layers import Import, View
from visoc.simd import (
    Index,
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
    when,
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
class Form:
    """How one item of a caller's tensor lies, in elements. Either pixels or channels are neighbours.

    With a `zero`, it holds the engine's own integers about that zero point; without, it holds real values.
    """

    dtype: DType
    channel: int
    row: int
    pixel: int
    zero: int | None = None

    @classmethod
    def plain(cls, grid: Grid) -> "Form":
        return cls(f32, grid.height * grid.width, grid.width, 1)

    def at(self, start: Pointer, channel: Vec, y: Vec, x: Vec) -> Pointer:
        return start.view(self.dtype) + (channel * self.channel + y * self.row + x * self.pixel)


def _picked(start: Pointer, offsets: list[int]) -> Vec:
    """The elements at `offsets`, by one load that touches nothing before the first or after the last."""
    low = min(offsets)
    span = start.load(low, max(offsets) - low + 1)
    return span.take(offset - low for offset in offsets) if span.lanes > 1 else span.splat(len(offsets))


def _plane_channels(channels: int, plane: Vec) -> Iterator[int]:
    """Branches on how many channels a plane has."""
    for count, condition in ((BLOCK, plane < channels // BLOCK), (channels % BLOCK, plane.equals(channels // BLOCK))):
        if 0 < count <= channels:
            with when(condition):
                yield count


@dataclass(frozen=True)
class Quantise:
    channels: int
    out: Grid
    has_gains: bool
    form: Form

    def emit(self, arena: Pointer, weights: Pointer, scratch: Pointer, part: Vec, parts: Vec) -> None:
        numbers, origins, gains = (section.view(i32) for section in sections(weights, 3))
        source, form, out, lanes = outside(arena, numbers[0]), self.form, self.out, target().lanes
        scale, zero, low, high = numbers.view(f32)[1], numbers[2], numbers[3], numbers[4]

        def stored(given: Vec, gain: Vec) -> Vec:
            if form.zero is not None:
                return (given.to(i32) + (zero - form.zero)).to(out.dtype)
            real = given if given.dtype == f32 else given.to(f32)
            real = real * gain if self.has_gains else real
            return concat([quantize_lanes(each, scale, zero, low, high).to(out.dtype) for each in real.split(lanes)])

        def from_planes(plane: Vec, y: Vec, origin: Pointer) -> None:
            def read(channel: Vec, x: Vec, count: int) -> Vec:
                given = form.at(source, channel.min(self.channels - 1), y, x).load(0, count)
                return stored(given, gains.view(f32)[channel])

            for x, count in column_runs(out.width):
                pixel = out.at(origin, y, x)
                if out.pixel < BLOCK:
                    pixel[0] = interleave([read(index(k), x, count) for k in range(out.pixel)])
                    continue
                for first in loop(0, BLOCK, lanes):
                    channels = [read(plane * BLOCK + first + k, x, count).to(i32) for k in range(lanes)]
                    for k, values in enumerate(transposed(channels, count)):
                        pixel[first + k * BLOCK] = values.to(out.dtype)

        def from_pixels(plane: Vec, y: Vec, origin: Pointer) -> None:
            for channels in _plane_channels(self.channels, plane):
                picks = [min(k, channels - 1) for k in range(out.pixel)]
                close = out.pixel < BLOCK and abs(form.pixel) <= 4
                for x, count in column_runs(out.width) if close else ((x, 1) for x in loop(out.width)):
                    offsets = [k * form.pixel + pick * form.channel for k in range(count) for pick in picks]
                    given = _picked(form.at(source, plane * BLOCK, y, x), offsets)
                    out.at(origin, y, x)[0] = stored(given, _picked(gains.view(f32) + plane * BLOCK, picks * count))

        for plane, y in share_of_rows(count_planes(self.channels), out.height, part, parts):
            (from_planes if form.pixel == 1 else from_pixels)(plane, y, arena + origins[plane])


@dataclass(frozen=True)
class Dequantise:
    channels: int
    source: Grid
    form: Form

    def emit(self, arena: Pointer, weights: Pointer, scratch: Pointer, part: Vec, parts: Vec) -> None:
        slot, origins, zeros, gains = (section.view(i32) for section in sections(weights, 4))
        out, form, grid, lanes = outside(arena, slot[0]), self.form, self.source, target().lanes

        def read(start: Pointer, plane: Vec, first: Index, count: int) -> Vec:
            """Some channels of one pixel, in 32 bits."""
            integers = start.load(first, count).to(i32) - zeros[plane]
            if form.zero is not None:
                return integers + form.zero
            return integers.to(f32) * gains.view(f32).load(plane * BLOCK + first, count)

        def write(place: Pointer, values: Vec) -> None:
            place[0] = values if values.dtype == form.dtype else values.to(form.dtype)

        def to_planes(plane: Vec, y: Vec, origin: Pointer) -> None:
            for first in loop(0, (self.channels - plane * BLOCK).min(BLOCK), lanes):
                for x, count in column_runs(grid.width):
                    start = grid.at(origin, y, x)
                    pixels = [read(start + k * BLOCK, plane, first, lanes) for k in range(count)]
                    # Lanes past the last channel land on it, and it is written after them.
                    for k, values in reversed(list(enumerate(transposed(pixels, lanes)))):
                        write(form.at(out, (plane * BLOCK + first + k).min(self.channels - 1), y, x), values)

        def to_pixels(plane: Vec, y: Vec, origin: Pointer) -> None:
            for channels in _plane_channels(self.channels, plane):
                for x in loop(grid.width):
                    write(form.at(out, plane * BLOCK, y, x), read(grid.at(origin, y, x), plane, 0, channels))

        for plane, y in share_of_rows(count_planes(self.channels), grid.height, part, parts):
            (to_planes if form.pixel == 1 else to_pixels)(plane, y, arena + origins[plane])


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
    kernel = Quantise(buffer.tensor.shape[0], buffer.grid, task.gain is not None, Form.plain(buffer.grid))
    return _transfer_work("quantise", kernel, buffer.grid, [numbers, planes.origins, gains], target)


def plan_export(view: View, planes: Planes, slot: int, target: Target) -> Work:
    constants = [np.array([slot], np.int32), planes.origins, planes.zeros, by_plane(view.gain.astype(np.float32))]
    kernel = Dequantise(view.shape[0], planes.grid, Form.plain(planes.grid))
    return _transfer_work("dequantise", kernel, planes.grid, constants, target)


def plan_border(buffer: Buffer, planes: Planes) -> Work:
    constants = [np.array([buffer.zero, buffer.planes], np.int32), planes.origins]
    return Work("border", Border(buffer.grid, buffer.border[0]), constants, 1, 0, beside_previous=True)
