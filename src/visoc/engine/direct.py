"""Direct convolution of any size, stride, dilation and grouping; pointwise and fully connected layers too.

The kernel walks a table of runs. A run is values that lie together in the input, such as one tap of one plane,
so the kernel needs to know nothing of windows, of groups, or of which tensors the channels come from.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from visoc.base.arrays import Array, DType, ceil_div, round_up
from visoc.engine import costs
from visoc.engine.buffers import Buffers, adds_quads
from visoc.engine.costs import Tile
from visoc.engine.epilogue import Epilogue
from visoc.engine.products import Sums, input_planes, pack_panel, prefetch_share, tile_channels
from visoc.engine.steps import Work, column_tiles, sections, share_of_grid
from visoc.graph.attributes import Window
from visoc.graph.layers import Convolution, Tensor, View
from visoc.simd import Pointer, Target, Vec, i8, i32, loop, target, u8
from visoc.tensor.blocked import BLOCK, Grid, by_plane, count_planes

_FEW_PIXELS = 4  # with no more, reading the weights takes longer than widening them


@dataclass(frozen=True)
class Direct:
    source: Grid  # with the strides from one output's window to the next
    weight_type: DType
    runs: tuple[tuple[int, int], ...]  # (length, how many)
    quads: bool
    grouped: bool  # each tile of planes has a table of its own
    planes: int
    tile: Tile
    weights_outermost: bool
    epilogue: Epilogue

    def emit(self, arena: Pointer, weights: Pointer, scratch: Pointer, part: Vec, parts: Vec) -> None:
        records, tables, panels = sections(weights, 3)
        tile, out, depth = self.tile, self.epilogue.out, costs.dot_depth(target(), self.source.dtype)
        tiles, outputs = ceil_div(self.planes, tile.planes), tile.planes * BLOCK
        all_runs, panel_size = sum(n for _, n in self.runs), sum(length * n for length, n in self.runs) * outputs
        across = ceil_div(out.width, tile.pixels)
        order = (tiles, out.height) if self.weights_outermost else (out.height, tiles)
        for major, minor in share_of_grid(*order, part, parts):
            number, y = (major, minor) if self.weights_outermost else (minor, major)
            first_plane = (number * tile.planes).min(self.planes - tile.planes)
            record = [self.epilogue.record(records, first_plane + k) for k in range(tile.planes)]
            panel = panels.view(self.weight_type) + number * panel_size
            table = tables.view(i32) + number * (all_runs * self.grouped)
            for x, pixels in column_tiles(out.width, tile.pixels):
                sums = Sums(pixels, [self.epilogue.first_sums(each) for each in record])
                corner, done, used = self.source.at(arena, y, x).view(u8), 0, 0
                for length, count in self.runs:
                    for run in loop(count):
                        if self.weights_outermost and out.height * across > 1:
                            turn = (y * across + x // tile.pixels) * all_runs + run + done
                            size = panel_size * self.weight_type.itemsize
                            prefetch_share((panel + panel_size).view(u8), turn, out.height * across * all_runs, size)
                        start = (corner + table[run + done]).view(self.source.dtype)
                        inputs = [start + k * self.source.pixel for k in range(pixels)]
                        factors = panel + (run * (length * outputs) + used)
                        if self.quads:
                            sums.add_quads(inputs, factors, length)
                        else:
                            sums.add_products(inputs, factors, length, depth)
                    done, used = done + count, used + count * length * outputs
                for k, each in enumerate(record):
                    self.epilogue.store(arena, each, y, x, sums.plane(k))


Runs = dict[int, tuple[Array, Array]]  # for each length: the runs' offsets, and their weights (outputs, runs, length)


def _find_runs(
    weights: Array, channels: Sequence[tuple[Tensor, int]], window: Window, buffers: Buffers, depth: int
) -> Runs:
    found: defaultdict[int, list[tuple[Array, Array]]] = defaultdict(list)
    rows, columns = window.taps(0, 1)[0], window.taps(1, 1)[0]
    for plane in input_planes(channels, buffers):
        grid, taps = plane.buffer.grid, plane.spread(weights).transpose(0, 2, 3, 1)
        starts = rows[:, None] * grid.row + columns * grid.pixel
        if grid.pixel == BLOCK:
            first = min(plane.lanes) // depth * depth
            taps = taps[..., first : round_up(max(plane.lanes) + 1, depth)].reshape(len(taps), starts.size, -1)
            starts = starts.ravel() + first
        else:  # with few channels, a whole row of the window is one run
            taps, starts = taps.reshape(len(taps), len(rows), -1), starts[:, 0]
            taps = np.pad(taps, ((0, 0), (0, 0), (0, -taps.shape[2] % depth)))
        found[taps.shape[2]].append((plane.buffer.origin(plane.number) + starts * grid.dtype.itemsize, taps))
    return {
        length: (np.concatenate([starts for starts, _ in runs]), np.concatenate([taps for _, taps in runs], 1))
        for length, runs in found.items()
    }


def _grouped_runs(convolution: Convolution, view: View, outputs: Array, buffers: Buffers, depth: int) -> Runs:
    """The runs of one tile of `outputs`, which reads only the groups that it has outputs of."""
    weights = convolution.weights
    real = outputs[outputs < len(weights)]
    groups, inputs = real // (len(weights) // convolution.groups), weights.shape[1]
    dense = np.zeros((len(outputs), groups[-1] - groups[0] + 1, *weights.shape[1:]), weights.dtype)
    dense[np.arange(len(real)), groups - groups[0]] = weights[real]
    channels = view.channels[groups[0] * inputs : (groups[-1] + 1) * inputs]
    return _find_runs(dense.reshape(len(outputs), -1, *weights.shape[2:]), channels, convolution.window, buffers, depth)


def _choose_tile(convolution: Convolution, source: Grid, out: Grid, target: Target) -> tuple[Tile, float]:
    planes, group_planes = (
        count_planes(len(convolution.weights)),
        count_planes(len(convolution.weights) // convolution.groups),
    )
    return costs.best_tile(target, out.width, planes, min(group_planes, 8), source.dtype == u8 and not target.byte_dot)


def direct_cycles(convolution: Convolution, source: Grid, epilogue: Epilogue, target: Target) -> float:
    out, weights = epilogue.out, convolution.weights
    inputs = weights[0].size * (1 if convolution.groups == 1 else ceil_div(BLOCK, len(weights) // convolution.groups))
    products = (
        _choose_tile(convolution, source, out, target)[1] * out.height * inputs / costs.dot_depth(target, source.dtype)
    )
    if source.dtype == u8 and not target.byte_dot:
        products *= costs.QUADS if convolution.fits_quads else costs.UNPAIRED
    endings = costs.vectors_in(target, count_planes(len(weights)), out.height * out.width) * epilogue.cost * costs.OTHER
    return max(products, weights.size * source.dtype.itemsize / costs.FAR_BYTES_PER_CYCLE) + endings


def plan_direct(
    convolution: Convolution, view: View, epilogue: Epilogue, records: Array, buffers: Buffers, target: Target
) -> Work:
    grid, out, window = buffers[view.tensors[0]].grid, epilogue.out, convolution.window
    planes, depth = count_planes(len(convolution.weights)), costs.dot_depth(target, grid.dtype)
    tile = _choose_tile(convolution, grid, out, target)[0]
    quads = grid.dtype == u8 and adds_quads(convolution, view, target)
    channels = tile_channels(planes, tile.planes)
    if convolution.groups == 1:
        weights = by_plane(convolution.weights).reshape(-1, *convolution.weights.shape[1:])
        runs = _find_runs(weights, view.channels, window, buffers, 8 if quads else depth)
        merged = {length: (starts[None], taps[channels]) for length, (starts, taps) in runs.items()}
    else:
        each = [_grouped_runs(convolution, view, outputs, buffers, depth) for outputs in channels]
        merged = {length: _merge([runs.get(length) for runs in each]) for length in sorted(set().union(*each))}
    narrow = grid.dtype.itemsize == 1 or (convolution.fits_bytes and out.height * out.width <= _FEW_PIXELS)
    weight_type = i8 if narrow else grid.dtype
    panels = np.hstack([pack_panel(taps.reshape(*channels.shape, -1), depth) for _, taps in merged.values()]).astype(
        weight_type
    )
    input_bytes = view.shape[0] * grid.height * grid.width * grid.dtype.itemsize
    kernel = Direct(
        Grid(grid.dtype, out.height, out.width, grid.row * window.stride[0], grid.pixel * window.stride[1]),
        weight_type,
        tuple((length, starts.shape[1]) for length, (starts, _) in merged.items()),
        quads,
        convolution.groups > 1,
        planes,
        tile,
        weights_outermost=panels.nbytes > min(input_bytes, costs.CORE_CACHE_BYTES),
        epilogue=epilogue,
    )
    tables = np.hstack([starts for starts, _ in merged.values()]).astype(np.int32)
    cycles = direct_cycles(convolution, grid, epilogue, target)
    return Work(
        f"direct {tile.pixels}x{tile.planes * BLOCK}" + " quads" * quads,
        kernel,
        [records, tables, panels],
        len(channels) * out.height,
        cycles,
    )


def _merge(tiles: list[tuple[Array, Array] | None]) -> tuple[Array, Array]:
    """The runs of one length for every tile. A tile with fewer than others repeats some run, with no weight."""
    most_starts, most_taps = max((runs for runs in tiles if runs), key=lambda runs: len(runs[0]))
    starts, taps = np.tile(most_starts, (len(tiles), 1)), np.zeros((len(tiles), *most_taps.shape), most_taps.dtype)
    for number, runs in enumerate(tiles):
        if runs:
            starts[number, : len(runs[0])], taps[number, :, : len(runs[0])] = runs
    return starts, taps
