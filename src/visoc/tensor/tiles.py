"""The kernel that moves a tensor between any two sets of strides, and quantises or dequantises on the way.

It works on tiles of a few channels by one vector of pixels. These are only names for the two innermost axes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from visoc.base.arrays import CACHE_LINE, DType
from visoc.simd import (
    Index,
    Pointer,
    Var,
    Vec,
    concat,
    f32,
    i32,
    index,
    index_type,
    interleave,
    loop,
    target,
    transpose,
)
from visoc.tensor.scales import load_scales, to_bytes, to_integers, to_reals

Number = TypeVar("Number", int, Vec)
APART = 0  # as a pitch: too far for one vector to span several pixels
_AHEAD = 2048  # elements


class Dimension(NamedTuple, Generic[Number]):
    """An axis: its length, and its strides in elements."""

    length: Number
    source: Number
    destination: Number
    scale: Number


def overlapping(start: Index, stop: Vec, length: Vec, step: int) -> Iterator[Vec]:
    """Like `loop`, but no step runs past `length`: the last one moves back instead."""
    last = length - step
    for position in loop(start, stop, step):
        yield position.min(last)


def _as_words(rows: list[Vec]) -> list[Vec]:
    """Each four rows of bytes as one of 32-bit words, which leaves a quarter as much to shuffle."""
    fours = (rows[first : first + 4] for first in range(0, len(rows), 4))
    return [a & 0xFF | (b & 0xFF) << 8 | (c & 0xFF) << 16 | d << 24 for a, b, c, d in fours]


def _swap(rows: list[Vec], size: int) -> list[Vec]:
    """The columns of a matrix that fits a square of this size."""
    if rows[0].lanes == 1:
        return [concat(rows)]
    if len(rows) == 1:
        return rows[0].split(1)
    if len(rows) in (2, 4):
        return interleave(rows).split(len(rows))
    square = [row.take(k % row.lanes for k in range(size)) for row in (rows * size)[:size]]
    return [column[: len(rows)] for column in transpose(square)[: rows[0].lanes]]


@dataclass(frozen=True)
class Tiles:
    """A pitch is the stride of a side's pixels. Where it is not 1, that side's channels are neighbours.

    The job is the pixels to finish at a time, the count of outer steps and of outer axes, and then the dimensions:
    pixels, channels and outer axes. The first two are at least as long as a tile.
    """

    source: DType
    destination: DType
    source_pitch: int
    destination_pitch: int
    pixels: int
    channels: int
    scale_per_pixel: bool
    prefetch: bool

    def emit(
        self, job: Pointer, source: Pointer, destination: Pointer, scales: Pointer, zeros: Pointer, padding: Pointer
    ) -> None:
        fields = job.view(index_type())

        def dimension(number: Index) -> Dimension[Vec]:
            return Dimension(*(fields[number * 4 + 3 + k] for k in range(4)))

        band, steps, rank = (fields[k] for k in range(3))
        pixels, channels = dimension(0), dimension(1)
        for step in loop(steps):
            rest, offsets = Var(step), [Var(index(0)) for _ in range(3)]
            for number in loop(2, rank + 2):
                length, *strides = dimension(number)
                for offset, stride in zip(offsets, strides, strict=True):
                    offset.value += rest.value % length * stride
                rest.value //= length
            for start in loop(0, pixels.length, band):
                stop = (start + band).min(pixels.length)
                for channel in overlapping(0, channels.length, channels.length, self.channels):
                    read, write, first = (at.value + channel * by for at, by in zip(offsets, channels[1:], strict=True))
                    firsts = [first + channels.scale * k for k in range(self.channels)]
                    scaled = self.source != self.destination
                    shared = [load_scales(scales, zeros, each, 1) for each in firsts if scaled]
                    reciprocal = 1.0 / shared[0][0] if self._multiplies else None
                    for pixel in overlapping(start, stop, pixels.length, self.pixels):
                        origin = source.view(self.source) + (read + pixel * (self.source_pitch or pixels.source))
                        for line in range(0, self.pixels if self.prefetch else 0, CACHE_LINE // self.source.itemsize):
                            origin.prefetch(_AHEAD + line)
                        rows = self._read(origin, pixels.source, channels.source)
                        if self.scale_per_pixel:
                            shared = [load_scales(scales, zeros, each + pixel, self.pixels) for each in firsts]
                        if reciprocal is not None:
                            rows = [to_bytes(rows[0], shared[0][0], reciprocal, shared[0][1], self.destination)]
                        elif scaled:
                            rows = [self._convert(row, *pair) for row, pair in zip(rows, shared, strict=True)]
                        place = write + pixel * (self.destination_pitch or pixels.destination)
                        origin = destination.view(self.destination) + place
                        self._write(rows, origin, pixels.destination, channels.destination, padding)

    @property
    def _multiplies(self) -> bool:
        """Whether tiles are long rows of floats that become bytes by one scale."""
        long_rows = self.pixels > target().lanes and not self.scale_per_pixel
        return long_rows and self.source == f32 and self.destination.itemsize == 1

    def _convert(self, row: Vec, scale: Vec, zero: Vec) -> Vec:
        if self.source == f32:
            return to_integers(row, scale, zero, self.destination)
        return to_reals(row, scale, zero, self.source)

    def _read(self, origin: Pointer, pixel_stride: Vec, channel_stride: Vec) -> list[Vec]:
        """A vector for each channel. Lanes are widened to 32 bits, which every target shuffles well."""

        def load(offset: Index, lanes: int) -> Vec:
            value = origin.load(offset, lanes)
            return value.to(i32) if value.dtype.itemsize < 4 else value

        pitch = self.source_pitch
        if pitch == 1:
            return [load(channel_stride * k, self.pixels) for k in range(self.channels)]
        if pitch == APART:
            return _swap([load(pixel_stride * k, self.channels) for k in range(self.pixels)], self.pixels)
        # Two loads, since the gap after the last pixel may lie outside the array.
        half = self.pixels * pitch // 2
        missing = pitch - self.channels
        first, second = load(0, half), load(half - missing, half)
        places = [[k * pitch + channel for k in range(self.pixels)] for channel in range(self.channels)]
        return [first.take((at if at < half else at + missing for at in row), second) for row in places]

    def _write(self, rows: list[Vec], origin: Pointer, pixel_stride: Vec, channel_stride: Vec, gap: Pointer) -> None:
        pitch, stride = self.destination_pitch, channel_stride
        rows += [gap.view(self.destination)[0].to(rows[0].dtype).splat(self.pixels) for _ in range(pitch - len(rows))]
        words = pitch != 1 and self.destination.itemsize == 1 and len(rows) % 4 == 0
        if words:
            rows = _as_words(rows)
        if pitch == APART:
            rows, stride = _swap(rows, self.pixels), pixel_stride
        elif pitch > 1:
            rows = [interleave(rows)]
        for k, row in enumerate(rows):
            origin.store(stride * k, row.view(self.destination) if words else row.to(self.destination))
