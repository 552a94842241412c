"""Depthwise convolution of any size, stride and dilation.

A dot product instruction sums neighbours within a lane, so a few pixels of a row are shuffled to lie together for
each channel. One such group then serves several outputs, with the weights shifted to suit each.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from visoc.base.arrays import Array, ceil_div
from visoc.engine import costs
from visoc.engine.buffers import Planes
from visoc.engine.epilogue import Epilogue
from visoc.engine.steps import Work, column_tiles, row_items, sections, share_of_rows
from visoc.graph.attributes import Window
from visoc.graph.layers import Convolution
from visoc.simd import Pointer, Target, Vec, concat, dot, i8, i16, i32, target
from visoc.tensor.blocked import BLOCK, Grid, by_plane

Taps = tuple[int | None, ...]  # which tap of a row meets each pixel of a group


def _depth(target: Target, source: Grid) -> int:
    return costs.dot_depth(target, source.dtype if target.byte_dot else i16)


def _channel_order(target: Target, depth: int) -> list[int]:
    """The order of the channels in the sums; it is its own inverse. Eight lanes interleave within halves for less."""
    return (
        [*range(4), *range(8, 12), *range(4, 8), *range(12, 16)] if (target.lanes, depth) == (8, 2) else [*range(BLOCK)]
    )


@cache
def _groups(window: Window, depth: int, output: int) -> list[tuple[int, Taps]]:
    """The groups that one output of a tile reads from a row: the first pixel of each, and its taps."""
    span, stride = window.span(1), window.stride[1]
    # Groups start as far apart as they can without any output needing one more of them.
    spacing = next(
        step
        for step in (4, 2, 1)
        if step <= depth and max(k * stride % step for k in range(step)) + span <= ceil_div(span, depth) * depth
    )
    tap_at = {output * stride + tap * window.dilation[1]: tap for tap in range(window.size[1])}
    starts = range(output * stride // spacing * spacing, output * stride + span, depth)
    groups = [(start, tuple(tap_at.get(start + k) for k in range(depth))) for start in starts]
    return [(start, taps) for start, taps in groups if any(tap is not None for tap in taps)]


def _tap_patterns(window: Window, depth: int) -> list[Taps]:
    return list(dict.fromkeys(taps for output in range(depth) for _, taps in _groups(window, depth, output)))


@dataclass(frozen=True)
class Depthwise:
    source: Grid
    window: Window
    planes: int
    rows: int
    pixels: int
    epilogue: Epilogue

    def emit(self, arena: Pointer, weights: Pointer, scratch: Pointer, part: Vec, parts: Vec) -> None:
        records, origins, all_filters = sections(weights, 3)
        window, out, lanes = self.window, self.epilogue.out, target().lanes
        depth = _depth(target(), self.source)
        patterns, size = _tap_patterns(window, depth), BLOCK * depth
        order = _channel_order(target(), depth)
        by_channel = [pixel * BLOCK + channel for channel in order for pixel in range(depth)]
        for plane, band in share_of_rows(self.planes, ceil_div(out.height, self.rows), part, parts):
            y, record = (band * self.rows).min(out.height - self.rows), self.epilogue.record(records, plane)
            filters = all_filters.view(i8 if depth == 4 else i16) + plane * (window.size[0] * len(patterns) * size)
            origin = arena + origins.view(i32)[plane]
            for x, pixels in column_tiles(out.width, self.pixels):
                corner = self.source.at(origin, y * window.stride[0], x * window.stride[1])
                sums = [
                    [self.epilogue.first_sums(record).take(order).split(lanes) for _ in range(pixels)]
                    for _ in range(self.rows)
                ]
                # Each group is loaded once, and used at once by every output that needs it.
                uses: dict[tuple[int, int], list[tuple[list[Vec], int]]] = {}
                for row, tap, pixel in np.ndindex(self.rows, window.size[0], pixels):
                    for start, taps in _groups(window, depth, pixel):
                        place = row * window.stride[0] + tap * window.dilation[0], start
                        uses.setdefault(place, []).append(
                            (sums[row][pixel], tap * len(patterns) + patterns.index(taps))
                        )
                for (row, start), users in sorted(uses.items(), key=lambda use: use[0]):
                    loaded = corner.load(row * self.source.row + start * BLOCK, size)
                    group = (loaded if depth == 4 else loaded.to(i16)).take(by_channel).split(lanes * depth)
                    for totals, number in users:
                        for k, values in enumerate(group):
                            totals[k] = dot(
                                totals[k], values, filters.load(number * size + k * values.lanes, values.lanes)
                            )
                for row, line in enumerate(sums):
                    self.epilogue.store(arena, record, y + row, x, [concat(totals).take(order) for totals in line])


def plan_depthwise(
    convolution: Convolution, source: Planes, epilogue: Epilogue, records: Array, target: Target
) -> Work:
    grid, out, window = source.grid, epilogue.out, convolution.window
    depth, planes = _depth(target, grid), len(source.origins)
    sums = target.registers // 2 * target.lanes // BLOCK  # pixels whose sums take half the registers
    rows = 2 if out.height > 1 and sums > 2 and window.size[0] > window.stride[0] else 1
    pixels = min(out.width, max(1, sums // rows))
    padded = np.pad(
        by_plane(convolution.weights[:, 0])[:, _channel_order(target, depth)], ((0, 0), (0, 0), (0, 0), (0, 1))
    )
    picks = [[-1 if tap is None else tap for tap in taps] for taps in _tap_patterns(window, depth)]
    filters = padded[..., picks].transpose(0, 2, 3, 1, 4).astype(i8 if depth == 4 else i16)
    origins = source.origins - (window.pads[0] * grid.row + window.pads[1] * grid.pixel) * grid.dtype.itemsize
    kernel = Depthwise(grid, replace(window, pads=(0, 0, 0, 0)), planes, rows, pixels, epilogue)
    each = 2 * window.size[0] * ceil_div(window.span(1), depth) + epilogue.cost
    cycles = costs.vectors_in(target, planes, out.height * out.width) * each * costs.OTHER
    return Work("depthwise", kernel, [records, origins, filters], row_items(planes, ceil_div(out.height, rows)), cycles)
