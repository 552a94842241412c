"""A model of a core, in cycles, from which each layer's algorithm and tile are chosen.

It only has to rank the choices. No choice changes a result, and none depends on timing, so plans are repeatable.
"""

from dataclasses import dataclass
from functools import cache

from visoc.base.arrays import DType, ceil_div
from visoc.simd import Target
from visoc.tensor.blocked import BLOCK

MULTIPLY = 0.5  # one vector of dot products
LOAD = 0.5
QUADS = 1.5  # as many multiplications as this for the products of one 8-bit dot, where the CPU has none
UNPAIRED = 2.6  # and as many as this where the weights do not allow quads
OTHER = 0.3  # any other vector instruction
_DOT_LATENCY = 4.5  # of an instruction that both multiplies and accumulates
FAR_BYTES_PER_CYCLE = 12  # from beyond the core's own caches
CYCLES_PER_KEPT_BYTE = 0.06  # what memory is worth: a megabyte more of weights must save this many million
CORE_CACHE_BYTES = 512 << 10
CYCLES_PER_SECOND = 3e9


def dot_depth(target: Target, dtype: DType) -> int:
    """Products that one instruction sums into a lane."""
    return 4 if dtype.itemsize == 1 else target.word_depth


@dataclass(frozen=True)
class Tile:
    """The sums that stay in registers: `pixels` outputs of `planes` planes."""

    pixels: int
    planes: int


def _fits(target: Target, tile: Tile, bytes_in_pairs: bool) -> bool:
    vectors = tile.planes * BLOCK // target.lanes
    if bytes_in_pairs:  # two registers for each of weights, inputs and products, and one of ones
        return (tile.pixels + 2) * vectors + 5 <= target.registers
    if target.word_depth == 1:  # NEON keeps a register of inputs for each pixel
        return (tile.pixels + 1) * vectors + tile.pixels <= target.registers
    weights = vectors if tile.pixels > 1 else 1
    return tile.pixels * vectors + weights + (1 if target.byte_dot else 2) <= target.registers


def step_cycles(target: Target, pixels: int, planes: int) -> float:
    """For one dot product into every sum of a tile."""
    vectors = planes * BLOCK // target.lanes
    loads = (pixels + vectors) * LOAD
    latency = _DOT_LATENCY if target.byte_dot or target.word_depth == 1 else 1
    # The small terms break ties: towards fewer loads, and fewer of the weights, which come from further away.
    return max(pixels * vectors * MULTIPLY, loads, latency) + 0.1 * loads + 0.05 * vectors if pixels else 0


@cache
def fitting_tiles(target: Target, most_pixels: int, most_planes: int, bytes_in_pairs: bool = False) -> list[Tile]:
    tiles = (Tile(pixels + 1, planes + 1) for pixels in range(most_pixels) for planes in range(most_planes))
    return [tile for tile in tiles if _fits(target, tile, bytes_in_pairs)]


@cache
def best_tile(target: Target, width: int, planes: int, most_planes: int, bytes_in_pairs: bool) -> tuple[Tile, float]:
    """The tile for rows of `width`, and the cycles of one dot product into every sum of a row."""

    def cycles(tile: Tile) -> float:
        whole, rest = divmod(width, tile.pixels)
        row = whole * step_cycles(target, tile.pixels, tile.planes) + step_cycles(target, rest, tile.planes)
        return row * ceil_div(planes, tile.planes) * (1.02 if rest else 1)  # a rest is more code

    tile = min(fitting_tiles(target, min(width, 20), min(planes, most_planes), bytes_in_pairs), key=cycles)
    return tile, cycles(tile)


def vectors_in(target: Target, planes: int, pixels: int) -> int:
    return planes * pixels * BLOCK // target.lanes
