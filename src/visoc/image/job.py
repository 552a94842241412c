"""The run-time arguments of an image kernel. Sizes and crops are all here, so a new one never compiles."""

from __future__ import annotations

import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from visoc.base.arrays import CACHE_LINE, DType, address, aligned_empty
from visoc.image.formats import Component
from visoc.image.placement import Placement
from visoc.simd import Index, Pointer, Vec, const, f64, i32, index, index_type, leave, loop, select, u8, when

_MAX_PLANES = 3
_GEOMETRY_FIELDS = 13
_PLANES = [struct.Struct(f"{count}n") for count in range(2 * _MAX_PLANES + 1)]
_JOB = struct.Struct(f"{_GEOMETRY_FIELDS + 2 * _MAX_PLANES}n")


def job_fields(size: Sequence[Any], centered_chroma: Any, placement: Placement, rows: Sequence[Any]) -> list[Any]:
    """The integers of a job, in Python or in a kernel. `rows` holds each plane's address and stride."""
    region, scaled, offset, out = placement
    return [*size, *region, *scaled, *offset, *out, centered_chroma, *rows, *[0] * (2 * _MAX_PLANES - len(rows))]


def pack_job(size: tuple[int, int], centered_chroma: bool, placement: Placement, rows: Sequence[int]) -> bytes:
    return _JOB.pack(*job_fields(size, centered_chroma, placement, rows))


def pack_planes(rows: Sequence[int]) -> bytes:
    return _PLANES[len(rows)].pack(*rows)


class Planes:
    """What `pack_planes` wrote: each plane's address and stride. A row may stand for several `joined` ones."""

    def __init__(self, packed: Pointer, joined: Index = 1) -> None:
        self._fields, self._joined = packed.view(index_type()), joined

    def row(self, plane: int, number: Index) -> Pointer:
        return Pointer.at(self._fields[2 * plane]) + index(number) * self.stride(plane)

    def stride(self, plane: int) -> Vec:
        return self._fields[2 * plane + 1] * self._joined


@dataclass(frozen=True)
class Axis:
    """One direction of a placement, as values in a kernel."""

    length: Vec  # of the source
    start: Vec  # of the region
    stop: Vec
    scaled: Vec
    offset: Vec
    size: Vec  # of the output
    centered_chroma: Vec
    covers: int = 1  # output pixels in one output sample; positions in the output count samples

    @property
    def first(self) -> Vec:
        """The first output position that shows the picture."""
        return self.offset.max(0) // self.covers

    @property
    def end(self) -> Vec:
        return ((self.offset + self.scaled).min(self.size) + (self.covers - 1)) // self.covers

    @property
    def outputs(self) -> Vec:
        return (self.size + (self.covers - 1)) // self.covers

    @property
    def count(self) -> Vec:
        return self.end - self.first

    def samples(self, subsampling: int) -> Vec:
        return (self.length + (subsampling - 1)) // subsampling

    def sample_range(self, subsampling: int) -> tuple[Vec, Vec]:
        """The first and last sample that the region covers, as int32. Taps never leave them."""
        return (self.start // subsampling).to(i32), ((self.stop - 1) // subsampling).to(i32)

    def ratio(self, subsampling: int) -> Vec:
        """Samples of the source for each of the output."""
        return (self.stop - self.start).to(f64) / self.scaled.to(f64) / (subsampling / self.covers)

    def centre(self, shown: Vec) -> Vec:
        """Where the centre of the `shown`-th visible output (int32) lies, in pixels from the source's edge."""
        first = (self.first * self.covers - self.offset).to(f64) + self._site(self.covers)
        position = shown.min((self.count - 1).to(i32)).to(f64) * self.covers + first
        return position * (self.stop - self.start).to(f64) / self.scaled.to(f64) + self.start.to(f64)

    def position(self, shown: Vec, subsampling: int) -> Vec:
        """The same, counted in samples from the first one's site."""
        return (self.centre(shown) - self._site(subsampling)) * (1 / subsampling)

    def _site(self, subsampling: int) -> Vec:
        return self.centered_chroma.to(f64) * ((subsampling - 1) / 2) + 0.5 if subsampling > 1 else const(0.5, f64)


class Job:
    """What `pack_job` wrote. A job for one plane is given that plane, and the pixels that its samples cover."""

    def __init__(self, packed: Pointer, planes: Pointer | None = None, covers: tuple[int, int] = (1, 1)) -> None:
        fields = packed.view(index_type())
        width, height, x1, y1, x2, y2, *rest, centered = (fields[k] for k in range(_GEOMETRY_FIELDS))
        self.across = Axis(width, x1, x2, rest[0], rest[2], rest[4], centered, covers[0])
        self.down = Axis(height, y1, y2, rest[1], rest[3], rest[5], index(1), covers[1])
        source = Planes(planes or self.planes_of(packed))
        self.row, self.stride = source.row, source.stride

    @staticmethod
    def planes_of(packed: Pointer) -> Pointer:
        return packed.view(index_type()) + _GEOMETRY_FIELDS

    def margins(self) -> Iterator[tuple[Vec, Vec, Vec]]:
        """The runs of the output that do not show the picture: a row, and where each starts and ends."""
        for y in loop(self.down.outputs):
            shown = (y >= self.down.first) & (y < self.down.end)
            yield y, index(0), select(shown, self.across.first, 0)
            yield y, select(shown, self.across.end, 0), self.across.outputs

    def row_bytes(self, component: Component) -> Vec:
        return self.across.samples(component.across) * component.step


class Scratch:
    """Hands out a kernel's scratch memory. A kernel that is given too little returns how much it needs."""

    def __init__(self, memory: Pointer, capacity: Vec) -> None:
        self._memory, self._capacity, self._used = memory, capacity, index(0)

    def take(self, dtype: DType, count: Index) -> Pointer:
        block = (self._memory + self._used).view(dtype)
        self._used += (index(count) * dtype.itemsize + (CACHE_LINE - 1)) & -CACHE_LINE
        return block

    def check(self) -> None:
        with when(self._used > self._capacity):
            leave(self._used)


class _ThreadScratch(threading.local):
    memory = aligned_empty((0,), u8)
    arguments = (0, 0)


_scratch = _ThreadScratch()


def call_with_scratch(kernel: Callable[..., int], *arguments: object) -> None:
    """Call a kernel whose last two arguments are scratch and its size, with this thread's scratch."""
    while needed := kernel(*arguments, *_scratch.arguments):
        _scratch.memory = aligned_empty((needed,), u8)
        _scratch.arguments = address(_scratch.memory), needed


# A sampler yields a row, a column (both in the output) and one vector of floats for each component.
Samples = Iterator[tuple[Vec, Vec, list[Vec]]]
