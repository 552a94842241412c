"""Walking along rows in whole vectors, without touching a byte past their ends."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from visoc.base.arrays import CACHE_LINE
from visoc.simd import Pointer, Vec, concat, loop, select_pointer, stack_array, target, u8, when


class Span(NamedTuple):
    """A row that has `step` bytes for every `across` pixels."""

    start: Pointer
    step: int
    across: int = 1
    ahead: Vec | None = None  # bytes to a row to prefetch: hardware is slow to follow two rows at once

    def length(self, pixels: int) -> int:
        return pixels // self.across * self.step

    def offset(self, pixels: Vec) -> Vec:
        """The bytes that hold this many pixels."""
        return (pixels + (self.across - 1)) // self.across * self.step


def blocks(
    width: Vec, size: int, reads: Sequence[Span], writes: Sequence[Span]
) -> Iterator[tuple[Vec, list[Pointer], list[Pointer]]]:
    """For each block of `size` pixels: its first column, and where to read and write it.

    A short last block goes through copies, in which the last pixel is repeated once.
    """
    copies = [[stack_array(u8, span.length(size) + span.step) for span in spans] for spans in (reads, writes)]
    for x in loop(0, width, size):
        rest, short = width - x, width - x < size
        places = [[span.start + x // span.across * span.step for span in spans] for spans in (reads, writes)]
        for span, place in zip(reads, places[0], strict=True):
            if span.ahead is not None:
                for line in range(0, span.length(size), CACHE_LINE):
                    (place + line).prefetch(span.ahead)
        with when(short):
            for span, place, copy in zip(reads, places[0], copies[0], strict=True):
                length = span.offset(rest)
                copy.copy_from(place, length)
                copy[length] = place.load(length - span.step, span.step)
        sources, destinations = (
            [select_pointer(short, copy, place) for copy, place in zip(*pair, strict=True)]
            for pair in zip(copies, places, strict=True)
        )
        yield x, sources, destinations
        with when(short):
            for span, place, copy in zip(writes, places[1], copies[1], strict=True):
                place.copy_from(copy, span.offset(rest))


def store_pixels(places: Sequence[Pointer], vectors: Sequence[Vec], room: Vec) -> None:
    """Store each vector, which holds a pixel for each lane of the target, but no more than `room` pixels."""
    lanes = target().lanes
    last_pixels = stack_array(vectors[0].dtype, vectors[0].lanes)
    with when(room >= lanes):
        for place, vector in zip(places, vectors, strict=True):
            place[0] = vector
    with when(room < lanes):
        for place, vector in zip(places, vectors, strict=True):
            last_pixels[0] = vector
            place.copy_from(last_pixels, room * (vector.lanes // lanes))


def fill_row(span: Span, count: Vec, sample: Pointer) -> None:
    """Repeat a sample `count` times."""
    size = 4 * target().lanes
    pattern = concat([sample[k] for k in range(span.step)] * 2).take(k % span.step for k in range(size * span.step))
    for _, _, (place,) in blocks(count, size, [], [span]):
        place[0] = pattern
