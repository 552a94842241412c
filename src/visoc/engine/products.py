"""The inner loop of every dense convolution: a tile of sums in registers, and products added into it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from visoc.base.arrays import CACHE_LINE, Array
from visoc.engine.buffers import Buffer, Buffers
from visoc.graph.layers import Tensor
from visoc.simd import Pointer, Var, Vec, broadcast_groups, concat, dot, dot8, i16, in_order, target
from visoc.tensor.blocked import BLOCK


class Sums:
    """For each of `pixels` outputs, 16 sums for each plane."""

    def __init__(self, pixels: int, firsts: Sequence[Vec]) -> None:
        self._sums = [[Var(part) for first in firsts for part in first.split(target().lanes)] for _ in range(pixels)]

    def add_products(self, inputs: Sequence[Pointer], weights: Pointer, length: int, depth: int) -> None:
        """`length` values at each pixel's input, times weights that `pack_panel` laid out."""
        size, vectors = target().lanes * depth, len(self._sums[0])
        sources = [broadcast_groups(source, length // depth, depth) for source in inputs]
        for group in range(length // depth):
            loaded = [weights.load((group * vectors + k) * size, size) for k in range(vectors)]
            factors = [part.to(i16) if inputs[0].dtype == i16 else part for part in loaded]
            for sums, source in zip(self._sums, sources, strict=True):
                values = next(source)
                for total, factor in zip(sums, factors, strict=True):
                    total.value = in_order(dot(total.value, values, factor))

    def add_quads(self, inputs: Sequence[Pointer], weights: Pointer, length: int) -> None:
        """The same on bytes, eight at a time, for weights that keep within `QUAD_LIMIT`."""
        size, vectors = target().lanes * 4, len(self._sums[0])
        for start in range(0, length, 8):
            factors = [weights.load((start // 4 * vectors + k) * size, size) for k in range(2 * vectors)]
            for sums, source in zip(self._sums, inputs, strict=True):
                values = list(broadcast_groups(source + start, 2, 4))
                for k, total in enumerate(sums):
                    total.value = in_order(dot8(total.value, values, factors[k::vectors]))

    def plane(self, number: int) -> list[Vec]:
        """Each pixel's sums for one plane."""
        count = BLOCK // target().lanes
        return [concat([part.value for part in sums[number * count : (number + 1) * count]]) for sums in self._sums]


def pack_panel(weights: Array, depth: int) -> Array:
    """(..., outputs, inputs) as (..., inputs * outputs), in the order that `Sums.add_products` reads."""
    grouped = weights.reshape(*weights.shape[:-1], -1, depth).swapaxes(-2, -3)
    return grouped.reshape(*weights.shape[:-2], -1)


def tile_channels(planes: int, per_tile: int) -> Array:
    """The output channels of each tile of planes. The last tile overlaps the one before, so all are whole."""
    firsts = np.minimum(np.arange(0, planes, per_tile), planes - per_tile)
    return np.asarray(firsts[:, None] * BLOCK + np.arange(per_tile * BLOCK))


def prefetch_share(following: Pointer, turn: Vec, turns: int, size: int) -> None:
    """Ask for one of `turns` pieces of `size` bytes, so that weights arrive while those before them are in use."""
    piece = -(-size // turns)
    for line in range(0, min(piece, 16 * CACHE_LINE), CACHE_LINE):
        following.prefetch(turn * piece + line)


@dataclass
class InputPlane:
    """A plane that a convolution reads: `inputs` of its weights meet the plane's `lanes`."""

    buffer: Buffer
    number: int
    lanes: list[int]
    inputs: list[int]

    def spread(self, weights: Array) -> Array:
        """(outputs, inputs, ...) as (outputs, lanes of this plane, ...), with zeros for the lanes not read."""
        result = np.zeros((len(weights), self.buffer.grid.pixel, *weights.shape[2:]), weights.dtype)
        result[:, self.lanes] = weights[:, self.inputs]
        return result


def input_planes(channels: Sequence[tuple[Tensor, int]], buffers: Buffers) -> list[InputPlane]:
    """The planes that hold `channels`. A channel that is read twice gets its plane twice."""
    planes: list[InputPlane] = []
    newest: dict[tuple[Tensor, int], InputPlane] = {}
    for position, (tensor, channel) in enumerate(channels):
        number, lane = divmod(channel, BLOCK)
        if (plane := newest.get((tensor, number))) is None or lane in plane.lanes:
            plane = newest[tensor, number] = InputPlane(buffers[tensor], number, [], [])
            planes.append(plane)
        plane.lanes.append(lane)
        plane.inputs.append(position)
    return planes
