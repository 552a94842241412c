"""Exact 3x3 convolution by Winograd's forms. A block of tiles goes through all three stages while it is in cache."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from visoc.base.arrays import CACHE_LINE, Array, ceil_div, round_up
from visoc.engine import costs
from visoc.engine.buffers import Buffers
from visoc.engine.costs import Tile
from visoc.engine.epilogue import Epilogue
from visoc.engine.products import Sums, input_planes, pack_panel, prefetch_share, tile_channels
from visoc.engine.steps import Work, sections, share
from visoc.engine.winograd_forms import FORMS, Form
from visoc.graph.layers import Convolution, View
from visoc.simd import Pointer, Target, Vec, concat, const, i16, i32, loop, stack_array, target, u8, when
from visoc.tensor.blocked import BLOCK, Grid, by_plane, count_planes

_INT16_MAX = (1 << 15) - 1


@dataclass(frozen=True)
class Winograd:
    form_name: str
    source: Grid
    input_planes: int
    block_values: int  # for a stem: the values of two pixels; else 0
    planes: int
    tile: Tile  # its pixels are Winograd tiles
    block: int  # tiles that are transformed together
    epilogue: Epilogue

    @property
    def form(self) -> Form:
        return FORMS[self.form_name]

    @property
    def tiles_across(self) -> int:
        return ceil_div(self.epilogue.out.width, self.form.size)

    @property
    def tiles(self) -> int:
        return self.tiles_across * ceil_div(self.epilogue.out.height, self.form.size)

    @property
    def items(self) -> int:
        return ceil_div(self.tiles, self.block) * ceil_div(self.planes, self.tile.planes)

    @property
    def _point_strides(self) -> tuple[int, int]:
        """Elements from one point to the next, in the inputs and in the sums: an odd number of cache lines."""
        sizes = self.block * self.input_planes * BLOCK * 2, self.block * self.tile.planes * BLOCK * 4
        inputs, sums = (round_up(size, 2 * CACHE_LINE) + CACHE_LINE for size in sizes)
        return inputs // 2, sums // 4

    @property
    def scratch_bytes(self) -> int:
        return self.form.points**2 * (self._point_strides[0] * 2 + self._point_strides[1] * 4)

    def emit(self, arena: Pointer, weights: Pointer, scratch: Pointer, part: Vec, parts: Vec) -> None:
        records, origins, panels = sections(weights, 3)
        inputs = scratch.view(i16)
        sums = (inputs + self.form.points**2 * self._point_strides[0]).view(i32)
        groups = ceil_div(self.planes, self.tile.planes)
        first, end = share(self.items, part, parts)
        for item in loop(first, end):
            start, group = item // groups * self.block, item % groups
            with when(group.equals(0) | item.equals(first)):
                self._transform_inputs(arena, origins.view(i32), start, inputs)
            self._multiply(inputs, panels.view(i16), group, sums)
            for k in loop(self.tile.planes):
                record = self.epilogue.record(
                    records, (group * self.tile.planes).min(self.planes - self.tile.planes) + k
                )
                for slot, y, x in self._corners(start):
                    self._transform_outputs(arena, record, sums + (k * self.block + slot) * BLOCK, y, x)

    def _corners(self, start: Vec) -> Iterator[tuple[Vec, Vec, Vec]]:
        """Each tile of a block, and its first output. Tiles at the far edges overlap their neighbours."""
        out, size = self.epilogue.out, self.form.size
        for slot in loop((self.tiles - start).min(self.block)):
            down, across = (start + slot) // self.tiles_across, (start + slot) % self.tiles_across
            yield slot, (down * size).min(out.height - size), (across * size).min(out.width - size)

    def _pixel(self, start: Pointer) -> Vec:
        """A stem's pixel is a block of 2x2 in the picture. Its values end one half of the lanes and start the other."""
        if not self.block_values:
            return start.load(0, BLOCK)
        return concat(
            [start.load(offset, BLOCK // 2) for offset in (self.block_values - BLOCK // 2, self.source.row // 2)]
        )

    @property
    def _used_lanes(self) -> int:
        return 2 * self.block_values or BLOCK

    def _transform_inputs(self, arena: Pointer, origins: Pointer, start: Vec, inputs: Pointer) -> None:
        form, grid = self.form, self.source
        together = 2 if target().lanes == BLOCK and self.input_planes > 1 else 1  # planes that fill a register
        width = together * BLOCK
        half = stack_array(i16, form.points * form.span * width)
        for wanted in loop(0, self.input_planes, together):
            plane = wanted.min(self.input_planes - together)
            for slot, y, x in self._corners(start):
                corners = [
                    grid.at(arena + origins[plane + k], y * form.stride, x * form.stride) for k in range(together)
                ]
                for column in loop(form.span):
                    pixels = [
                        concat([self._pixel(grid.at(corner, row, column)) for corner in corners]).to(i16)
                        for row in range(form.span)
                    ]
                    for row, value in enumerate(form.inputs(pixels)):
                        (half + column * width).store(row * form.span * width, value)
                for point_row in loop(form.points):
                    line = half + point_row * (form.span * width)
                    out = inputs + (
                        point_row * (form.points * self._point_strides[0]) + (slot * self.input_planes + plane) * BLOCK
                    )
                    for k, value in enumerate(form.inputs([line.load(k * width, width) for k in range(form.span)])):
                        out[k * self._point_strides[0]] = value

    def _multiply(self, inputs: Pointer, panels: Pointer, group: Vec, results: Pointer) -> None:
        tile, channels, points = self.tile, self.input_planes * BLOCK, self.form.points**2
        panel_size, passes = self.input_planes * self._used_lanes * tile.planes * BLOCK, self.block // tile.pixels
        for point in loop(points):
            panel = panels + (group * points + point) * panel_size
            for number in loop(passes):
                sums = Sums(tile.pixels, [const(0, i32, BLOCK)] * tile.planes)
                first = inputs + (point * self._point_strides[0] + number * (tile.pixels * channels))
                for plane in loop(self.input_planes):
                    turn, turns = number * self.input_planes + plane, passes * self.input_planes
                    prefetch_share((panel + panel_size).view(u8), turn, turns, 2 * panel_size)
                    rows = [
                        first + plane * BLOCK + (k * channels + (BLOCK - self._used_lanes) // 2)
                        for k in range(tile.pixels)
                    ]
                    sums.add_products(
                        rows, panel + plane * (BLOCK * tile.planes * BLOCK), self._used_lanes, target().word_depth
                    )
                out = results + (point * self._point_strides[1] + number * (tile.pixels * BLOCK))
                for k in range(tile.planes):
                    for slot, value in enumerate(sums.plane(k)):
                        out[(k * self.block + slot) * BLOCK] = value

    def _transform_outputs(self, arena: Pointer, record: Pointer, sums: Pointer, y: Vec, x: Vec) -> None:
        form, stride = self.form, self._point_strides[1]
        half = stack_array(i32, form.size * form.points * BLOCK)
        for column in loop(form.points):
            values = [(sums + column * stride).load(row * form.points * stride, BLOCK) for row in range(form.points)]
            for row, value in enumerate(form.outputs(values)):
                (half + column * BLOCK).store(row * form.points * BLOCK, value)
        for output_row in loop(form.size):
            line = half + output_row * (form.points * BLOCK)
            scaled = form.outputs([line.load(k * BLOCK, BLOCK) for k in range(form.points)])
            exact = [(value * form.odd_inverse >> form.shift) + self.epilogue.first_sums(record) for value in scaled]
            self.epilogue.store(arena, record, y + output_row, x, exact)

    def cycles(self, target: Target) -> float:
        form, slots = self.form, ceil_div(self.tiles, self.block) * self.block
        groups, channels = ceil_div(self.planes, self.tile.planes), self.input_planes * self._used_lanes
        steps = form.points**2 * groups * slots / self.tile.pixels * (channels / target.word_depth + 2)
        products = steps * costs.step_cycles(target, self.tile.pixels, self.tile.planes)
        weight_bytes = form.points**2 * channels * groups * self.tile.planes * BLOCK * 2
        rereads = slots / self.block if weight_bytes + self.scratch_bytes > costs.CORE_CACHE_BYTES else 1
        fetching = weight_bytes * rereads / costs.FAR_BYTES_PER_CYCLE
        before = (
            (form.span + form.points)
            * (form.input_cost + 2 * form.points)
            * max(self.input_planes / 2, target.lanes / 16)
        )
        after = (form.points + form.size) * (form.output_cost + form.points) + form.size**2 * (3 + self.epilogue.cost)
        transforms = (
            costs.vectors_in(target, 1, self.tiles) * (before + after * groups * self.tile.planes) * costs.OTHER
        )
        spilling = 1 + 0.1 * self.scratch_bytes / costs.CORE_CACHE_BYTES
        return (
            max(products, fetching) + 0.2 * min(products, fetching) + transforms
        ) * spilling + weight_bytes * costs.CYCLES_PER_KEPT_BYTE


def _is_exact(form: Form, convolution: Convolution, view: View, buffers: Buffers) -> bool:
    """Whether the transformed values fit int16, and every true sum survives the shift."""
    ends = [end for tensor in view.tensors for end in buffers[tensor].range]
    largest_weight = max(int(convolution.weights.max()), -int(convolution.weights.min()))
    if max(map(abs, ends)) * form.input_gain > _INT16_MAX or largest_weight * form.filter_gain > _INT16_MAX:
        return False
    return convolution.largest_sum(min(ends), max(ends)) < 1 << (31 - form.shift)


def _as_three_by_three(convolution: Convolution, grid: Grid) -> tuple[Array, Grid, int] | None:
    """The weights, input and stride of the layer as a 3x3 convolution.

    A 6x6 stem of stride 2, as in YOLOv5 and YOLOX, is one on blocks of 2x2 pixels.
    """
    window, weights = convolution.window, convolution.weights
    if window.dilation != (1, 1) or convolution.groups > 1 or window.stride[0] != window.stride[1]:
        return None
    if grid.pixel == BLOCK:
        return (weights, grid, window.stride[0]) if window.size == (3, 3) else None
    if (window.size, window.stride) != ((6, 6), (2, 2)):
        return None
    blocks = weights.reshape(len(weights), -1, 3, 2, 3, 2).transpose(0, 3, 5, 1, 2, 4).reshape(len(weights), -1, 3, 3)
    return blocks, replace(grid, row=2 * grid.row, pixel=2 * grid.pixel), 1


@cache
def _fastest(shape: Winograd, target: Target) -> Winograd:
    tiles = costs.fitting_tiles(target, 14, min(shape.planes, 4))
    roomy = [tile for tile in tiles if tile.pixels > 3] or tiles
    blocks = ((tile, tile.pixels * passes) for tile in roomy for passes in (1, 2, 3, 4, 5, 7, 10))
    kernels = (replace(shape, tile=tile, block=block) for tile, block in blocks if block <= min(shape.tiles + 14, 56))
    return min(kernels, key=lambda kernel: kernel.cycles(target))


def winograd_choices(
    convolution: Convolution, view: View, epilogue: Epilogue, buffers: Buffers, target: Target
) -> Iterator[Winograd]:
    """For each form that computes this layer exactly, its best kernel."""
    out, planes = epilogue.out, count_planes(len(convolution.weights))
    if found := _as_three_by_three(convolution, buffers[view.tensors[0]].grid):
        _, grid, stride = found
        inputs, block_values = len(input_planes(view.channels, buffers)), grid.pixel % BLOCK
        for name, form in FORMS.items():
            if (
                stride == form.stride
                and min(out.height, out.width) >= form.size
                and _is_exact(form, convolution, view, buffers)
            ):
                yield _fastest(Winograd(name, grid, inputs, block_values, planes, Tile(1, 1), 1, epilogue), target)


def plan_winograd(
    kernel: Winograd, convolution: Convolution, view: View, records: Array, buffers: Buffers, target: Target
) -> Work:
    planes, grid, pads = input_planes(view.channels, buffers), buffers[view.tensors[0]].grid, convolution.window.pads
    found = _as_three_by_three(convolution, grid)
    assert found
    weights = found[0]
    taps = by_plane(weights).reshape(-1, *weights.shape[1:])
    if not kernel.block_values:
        taps = np.concatenate([plane.spread(taps) for plane in planes], 1)
    # Floats hold these small integers exactly, and multiply far faster in NumPy.
    both_ways = np.kron(kernel.form.filter, kernel.form.filter).astype(np.float32)
    tiles = tile_channels(kernel.planes, kernel.tile.planes)
    panels = np.empty((len(tiles), len(both_ways), tiles.shape[1] * taps.shape[1]), i16)
    for panel, outputs in zip(panels, tiles, strict=True):
        packed = pack_panel(np.moveaxis(taps[outputs].reshape(len(outputs), -1, 9), -1, 0), target.word_depth)
        panel[...] = np.einsum("pt,tk->pk", both_ways, packed.astype(np.float32))
    corner = (pads[0] * grid.row + pads[1] * grid.pixel) * grid.dtype.itemsize
    origins = np.array([plane.buffer.origin(plane.number) - corner for plane in planes], np.int32)
    name = f"winograd {kernel.form_name} {kernel.tile.pixels}x{kernel.tile.planes * BLOCK}/{kernel.block}"
    return Work(name, kernel, [records, origins, panels], kernel.items, kernel.cycles(target), kernel.scratch_bytes)
