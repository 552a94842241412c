"""One pass from any pixel format to any other: unpack, move chroma to its new sites, change colour, pack.

Rows are worked in blocks of one register of bytes. A channel of a block is two registers of words, the even and the
odd pixels, so subsampled chroma, which is one register, lines up with both. Bytes that only change their place are
shuffled straight from the source.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from visoc.base.arrays import Array
from visoc.image import fields
from visoc.image.blocks import Span, blocks
from visoc.image.channels import Block, Channel, merge
from visoc.image.formats import FORMATS, Component
from visoc.image.job import Planes, Scratch
from visoc.simd import (
    Pointer,
    Var,
    Vec,
    concat,
    const,
    i16,
    index,
    loop,
    multiply_high,
    narrow_words,
    select,
    target,
    u8,
    u16,
)

# Inputs of the matrix fill 15 bits and its sums 13, which leaves room for gains below 4 and for colours out of gamut.
_INPUT_BITS, _SUM_BITS = 15, 13
MATRIX_DEPTH = 10  # more bits than this come of widening
_ALPHA = 3


def pack_matrix(matrix: Array, neutral: Array, depth: int, new_depth: int) -> bytes:
    """Three int16 gains and an offset for each row of `matrix`, which maps integers to integers.

    The offset is exact at the colour `neutral`, so that grey stays grey.
    """
    unit, shift = 2 ** (_SUM_BITS - new_depth), 2.0 ** (_INPUT_BITS - depth)
    gains = np.zeros((len(matrix), 3))
    gains[:, : len(neutral)] = np.rint(matrix[:, :-1] * unit / shift * 2**15)
    at_neutral = np.floor(gains[:, : len(neutral)] * neutral * shift / 2**15 + 0.5).sum(1)
    offsets = np.rint((matrix @ (*neutral, 1) + 0.5) * unit) - at_neutral
    return np.column_stack([gains, offsets]).astype(np.int16).tobytes()


class _Sums(NamedTuple):
    """A channel of a block, as uint16 that are `2**extra` times too large."""

    halves: list[Vec]
    extra: int = 0


@dataclass(frozen=True)
class Convert:
    """`terms` lists what each colour channel is made of. One that is `kept` is its only term, perhaps rescaled."""

    source: str
    destination: str
    terms: tuple[tuple[int, ...], ...]
    kept: tuple[bool, ...]
    centered: bool

    def emit(
        self, planes: Pointer, new_planes: Pointer, matrix: Pointer, width: Vec, height: Vec, memory: Pointer, room: Vec
    ) -> None:
        joined = self._rows_to_join(Planes(planes), Planes(new_planes), width, height)
        width, height, scratch = width * joined, height // joined, Scratch(memory, room)
        rows = _Rows(self, Planes(planes, joined), Planes(new_planes, joined), matrix.view(i16), width, height, scratch)
        for top in loop(0, height, rows.group):
            rows.convert(top)

    def _rows_to_join(self, planes: Planes, new_planes: Planes, width: Vec, height: Vec) -> Vec:
        """Where no sample needs its neighbours, rows without padding are as good as one long row."""
        old, new = FORMATS[self.source], FORMATS[self.destination]
        across, down = old.subsampling
        if new.subsampling != old.subsampling or not (across == down == 1 or all(self.kept)):
            return index(1)
        tight = (width % across).equals(0) & (height % down).equals(0)
        for layout, rows in ((old, planes), (new, new_planes)):
            for part in layout.planes:
                tight &= rows.stride(part.plane).equals(width // part.across * part.step)
        return select(tight, height // down, 1)


class _Rows:
    """Converts the one or two rows that share the new format's chroma."""

    def __init__(
        self, kernel: Convert, planes: Planes, new: Planes, matrix: Pointer, width: Vec, height: Vec, scratch: Scratch
    ) -> None:
        self._old, self._new = FORMATS[kernel.source], FORMATS[kernel.destination]
        self._planes, self._new_planes, self._width, self._height = planes, new, width, height
        self._lanes, self._centered, self.group = 2 * target().lanes, kernel.centered, self._new.subsampling[1]
        self._terms, self._kept = list(kernel.terms), list(kernel.kept)
        if len(self._new.components) == len(self._old.components) == 4:
            self._terms, self._kept = [*self._terms, (_ALPHA,)], [*self._kept, True]
        # Words split more cheaply into a low and a high half, which serves as well where no chroma is shared.
        self._paired = self._old.dtype == u8 or 2 in (self._old.subsampling[0], self._new.subsampling[0])
        self._matrix = [[matrix[4 * row + k].splat(self._lanes) for k in range(4)] for row in range(len(kernel.terms))]
        wanted = {
            (term, row, part.down)
            for part, terms in zip(self._new.components, self._terms, strict=False)
            for term in terms
            for row in range(self.group // part.down)
            if self._old.components[term].across > part.across
        }
        # Chroma that must be widened is first blended down into a line with a spare sample at each end.
        self._lines = {key: scratch.take(u16, width // 2 + 4 * self._lanes) + self._lanes for key in sorted(wanted)}
        scratch.check()

    def _rows_to_blend(self, part: Component, row: int, down: int) -> list[tuple[int, str, int]]:
        """The rows that make `part` at a `row` of the group which is `down` pixels high, and their weights."""
        if part.down == down:
            return [(row, "own", 1)]
        return [(0, "own", 1), (1, "own", 1)] if down == 2 else [(row, "own", 3), (row, "far", 1)]

    def _span(self, planes: Planes, part: Component, row: int, which: str = "own") -> Span:
        y = (self._top + row).min(self._height - 1)
        if which == "far":
            y = select((y & 1).equals(1), y + 1, y - 1).clip(0, self._height - 1)
        ahead = planes.stride(part.plane) * 2 if self.group > self._old.subsampling[1] else None
        return Span(planes.row(part.plane, y // part.down), part.step, part.across, ahead)

    def _spans(self, needs: list[tuple[int, int, int]]) -> dict[tuple[int, int, str], Span]:
        parts = [(self._old.components[term], row, down) for term, row, down in needs]
        keys = {(part.plane, *blend[:2]) for part, row, down in parts for blend in self._rows_to_blend(part, row, down)}
        return {key: self._span(self._planes, self._old.planes[key[0]], *key[1:]) for key in sorted(keys)}

    def _stored(self, part: Component, row: int, which: str = "own") -> Channel:
        block, item = self._loaded[part.plane, row, which], part.dtype.itemsize
        return Channel(block, range(block.whole.lanes)[part.offset // item :: part.step // item])

    def _unpack(self, part: Component, row: int, which: str) -> list[Vec]:
        block, lanes = self._stored(part, row, which)
        if part.bits == 8 and part.across == 1:
            pairs = Channel(block, lanes).vector().view(u16)
            return [pairs & 0xFF, pairs >> 8]
        if part.bits == 8 and part.step > 1:  # Cb and Cr as the two bytes of a word
            row_of_pairs = block.whole
            if part.step == 4:
                row_of_pairs = narrow_words(
                    *((word.view(u16) >> 8 * (part.offset % 2) & 0xFF).view(i16) for word in block.registers)
                )
            return [row_of_pairs.view(u16) >> 8 * (part.offset * 2 // part.step) & 0xFF]
        halves = [lanes[0::2], lanes[1::2]] if self._paired else [lanes[: self._lanes], lanes[self._lanes :]]
        words = [Channel(block, half).vector().to(u16) for half in (halves if part.across == 1 else [lanes])]
        return words if part.bits == 8 else [fields.unpack(word, part) for word in words]

    def _blend_down(self, term: int, row: int, down: int) -> _Sums:
        part = self._old.components[term]
        blends = self._rows_to_blend(part, row, down)
        terms = [[half * weight for half in self._unpack(part, row, which)] for row, which, weight in blends]
        total = sum(weight for *_, weight in blends)
        return _Sums([reduce(Vec.__add__, half) for half in zip(*terms, strict=True)], total.bit_length() - 1)

    def _sample(self, term: int, row: int, new: Component, x: Vec) -> _Sums:
        """A channel of the source, at the sites of the component `new`."""
        part, key = self._old.components[term], (term, row, new.down)
        if key in self._lines:
            line, extra = self._lines[key] + x // 2, self._line_extra[key]
            before, own, after = (line.load(k, self._lanes) for k in (-1, 0, 1))
            if self._centered:
                return _Sums([own * 3 + before, own * 3 + after], extra + 2)
            return _Sums([own + own, own + after], extra + 1)
        halves, extra = sums = self._blend_down(*key)
        if part.across == new.across:
            return sums
        even, odd = halves
        if self._centered:
            return _Sums([even + odd], extra + 1)
        earlier = self._earlier[key]
        last = select(x.equals(0), even[0].splat(self._lanes), earlier.value)
        earlier.value = odd
        return _Sums([last.take(range(self._lanes - 1, 2 * self._lanes - 1), odd) + even + even + odd], extra + 2)

    def _channel(self, number: int, row: int, x: Vec, sampled: dict[object, _Sums]) -> list[Vec]:
        """The new component's words. Bytes are left for `narrow_words` to clip."""
        new = self._new.components[number]
        if number >= len(self._terms):
            return [const(2**new.depth - 1, u16, self._lanes)] * 2
        for term in self._terms[number]:
            if (key := (term, row, new.across, new.down)) not in sampled:
                sampled[key] = self._sample(term, row, new, x)
        inputs = {term: sampled[term, row, new.across, new.down] for term in self._terms[number]}
        depth = self._old.components[0].depth
        if self._kept[number]:
            ((halves, extra),) = inputs.values()
            rounded = [(half + (1 << extra >> 1)) >> extra for half in halves]
            return [fields.change_depth(half, depth, new.depth) for half in rounded]
        *gains, offset = self._matrix[number]
        totals, bits = [offset] * (2 // new.across), min(new.depth, MATRIX_DEPTH)
        for term, (halves, extra) in inputs.items():
            shift = _INPUT_BITS - depth - extra
            scaled = [(half << shift if shift >= 0 else half >> -shift).view(i16) for half in halves]
            totals = [total + multiply_high(half, gains[term]) for total, half in zip(totals, scaled, strict=True)]
        totals = [total >> _SUM_BITS - bits for total in totals]
        if new.bits == 8:
            return [total.view(u16) for total in totals]
        return [fields.change_depth(total.clip(0, 2**bits - 1).view(u16), bits, new.depth) for total in totals]

    def _original(self, number: int) -> Component | None:
        return self._old.components[self._terms[number][0]] if number < len(self._kept) and self._kept[number] else None

    def _moved(self, number: int, row: int) -> Channel | None:
        """The source's own bytes, if they are the new component."""
        old, new = self._original(number), self._new.components[number]
        if not old:
            return None
        same = (old.across, old.down, old.bits, old.shift) == (new.across, new.down, new.bits, new.shift)
        return self._stored(old, row) if same and new.bits >= 8 else None

    def _same_plane(self, plane: Component) -> Component | None:
        """The source's plane, if the new one is a copy of it."""
        old = None
        for number, new in self._new.members(plane.plane).items():
            if not (old := self._original(number)) or replace(old, plane=new.plane) != new:
                return None
        return old

    def _in_order(self, halves: list[Vec], dtype: object) -> Channel:
        lanes = range(self._lanes * len(halves))
        order = [k // 2 + k % 2 * self._lanes for k in lanes] if self._paired and len(halves) == 2 else lanes
        whole = narrow_words(halves[0].view(i16), halves[-1].view(i16)) if dtype == u8 else concat(halves)
        return Channel(Block(whole), order)

    def _field(self, number: int, row: int, x: Vec, sampled: dict[object, _Sums]) -> list[Vec]:
        """A component of a few bits, at its place in the word."""
        old, new = self._original(number), self._new.components[number]
        if old and old.bits == new.bits:
            words = self._stored(old, row).block.registers
            return [(word >> old.shift & 2**old.bits - 1) << new.shift for word in words]
        return [fields.pack(half, new) for half in self._channel(number, row, x, sampled)]

    def _pack(self, plane: int, row: int, x: Vec, sampled: dict[object, _Sums]) -> list[Vec]:
        members, whole = self._new.members(plane), self._new.planes[plane]
        if self._new.packs_bits:
            packed = [self._field(number, row, x, sampled) for number in members]
            return [self._in_order([reduce(or_, half) for half in zip(*packed, strict=True)], u16).vector()]
        channels = {}
        for number, part in members.items():
            if number >= len(self._terms):
                continue  # a missing alpha is filled like a spare byte
            channels[part] = self._moved(number, row) or self._in_order(
                [half << part.shift for half in self._channel(number, row, x, sampled)], part.dtype
            )
        return merge(channels, 2 * self._lanes // whole.across * whole.step)

    def _blocks(
        self, reads: dict[tuple[int, int, str], Span], writes: list[Span]
    ) -> Iterator[tuple[Vec, list[Pointer]]]:
        for x, sources, places in blocks(self._width, 2 * self._lanes, list(reads.values()), writes):
            self._loaded = {}
            for (key, span), source in zip(reads.items(), sources, strict=True):
                elements, count = source.view(self._old.dtype), span.length(2 * self._lanes) // self._old.dtype.itemsize
                self._loaded[key] = Block(elements.load(0, count), elements)
            yield x, places

    def _fill_lines(self) -> None:
        self._line_extra = {}
        for x, _ in self._blocks(self._spans(list(self._lines)), []):
            for key, line in self._lines.items():
                (line[x // 2],), self._line_extra[key] = self._blend_down(*key)
        last = (self._width - 1) // 2
        for line in self._lines.values():
            line[-1], line[last + 1] = line[0], line[last]

    def convert(self, top: Vec) -> None:
        self._top = top
        if self._lines:
            self._fill_lines()
        needs = [
            (term, row, part.down)
            for part, terms in zip(self._new.components, self._terms, strict=False)
            for term in terms
            for row in range(self.group // part.down)
            if self._old.components[term].across <= part.across
        ]
        self._earlier = {key: Var(const(0, u16, self._lanes)) for key in needs}
        outputs = []
        for part, row in [(plane, k) for plane in self._new.planes for k in range(self.group // plane.down)]:
            if original := self._same_plane(part):
                source, copy = self._span(self._planes, original, row), self._span(self._new_planes, part, row)
                copy.start.copy_from(source.start, source.offset(self._width))
            else:
                outputs.append((part, row))
        for x, places in self._blocks(self._spans(needs), [self._span(self._new_planes, *key) for key in outputs]):
            sampled: dict[object, _Sums] = {}
            for (part, row), place in zip(outputs, places, strict=True):
                for k, vector in enumerate(self._pack(part.plane, row, x, sampled)):
                    place.view(self._new.dtype)[k * vector.lanes] = vector
