"""What every kernel of a plan shares: its constants, and its share of the work."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from visoc.base.arrays import CACHE_LINE, Array, round_up
from visoc.simd import Kernel, Pointer, Vec, i32, index, loop


@dataclass
class Work:
    """A kernel with its constants. It has `items` pieces that can run in any order and on any thread."""

    algorithm: str
    kernel: Kernel
    sections: Sequence[Array]
    items: int
    cycles: float  # an estimate
    scratch_bytes: int = 0
    beside_previous: bool = False


def pack_sections(sections: Sequence[Array]) -> Array:
    """One block of bytes: a directory of offsets, and each section on a cache line of its own."""
    starts = np.cumsum([CACHE_LINE, *(round_up(part.nbytes, CACHE_LINE) for part in sections)])
    block = np.zeros(starts[-1], np.uint8)
    block[: 4 * len(sections)].view(np.int32)[:] = starts[:-1]
    for start, part in zip(starts, sections, strict=False):
        np.ndarray(part.shape, part.dtype, block, start)[...] = part
    return block


def sections(weights: Pointer, count: int) -> list[Pointer]:
    """In a kernel: what `pack_sections` packed."""
    return [weights + weights.view(i32)[number] for number in range(count)]


def share(items: int, part: Vec, parts: Vec) -> tuple[Vec, Vec]:
    """The first and the end of the items that are this part's."""
    return part * items // parts, (part + 1) * items // parts


def share_of_grid(outer: int, inner: int, part: Vec, parts: Vec) -> Iterator[tuple[Vec, Vec]]:
    """This part's share of `outer` times `inner` items, without a division for each."""
    first, end = share(outer * inner, part, parts)
    for major in loop(first // inner, (end + (inner - 1)) // inner):
        for minor in loop((first - major * inner).max(0), (end - major * inner).min(inner)):
            yield major, minor


def share_of_rows(planes: int, rows: int, part: Vec, parts: Vec) -> Iterator[tuple[Vec, Vec]]:
    """This part's (plane, row) pairs: a band of rows in every plane, so that it meets the rows that it wrote last."""
    if rows < planes and rows < 8:
        yield from share_of_grid(planes, rows, part, parts)
        return
    first, end = share(rows, part, parts)
    for plane in loop(planes):
        for row in loop(first, end):
            yield plane, row


def row_items(planes: int, rows: int) -> int:
    return planes * rows if rows < planes and rows < 8 else rows


def column_tiles(width: int, pixels: int) -> Iterator[tuple[Vec, int]]:
    """The first column and the length of each tile of a row: whole tiles in a loop, and then the rest."""
    rest = width % pixels
    for x in loop(0, width - rest, pixels):
        yield x, pixels
    if rest:
        yield index(width - rest), rest
