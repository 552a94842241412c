"""Separable sampling that averages over all that an output pixel covers: `area`, `linear-aa` and `cubic-aa`.

A band of output rows, one for each lane, is filtered down the source, whatever its bytes mean. The band is then
transposed, so that filtering across is also whole vectors times one weight, and transposed back. Sums run in the
order of their taps, so the vector width does not change them.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from visoc.image import fields
from visoc.image.formats import Component
from visoc.image.job import Axis, Job, Samples, Scratch
from visoc.simd import (
    Pointer,
    Var,
    Vec,
    const,
    f32,
    f64,
    i32,
    index,
    iota,
    loop,
    select,
    stack_array,
    target,
    transpose,
    when,
)

_VECTORS = 4  # filtered down at once, to hide the latency of their sums


def _cubic(distance: Vec, width: Vec) -> Vec:
    """Keys' filter with a = -0.5, as in Pillow."""
    x = (distance / width).min(2.0)
    return select(x < 1.0, (x * 1.5 - 2.5) * x * x + 1.0, (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5)


# For each filter: its reach, and its weight at a distance. Both take the width of an output pixel, at least 1.
FILTERS: dict[str, tuple[Callable[[Vec], Vec], Callable[[Vec, Vec], Vec]]] = {
    "area": (lambda width: width * 0.5 + 0.5, lambda distance, width: (-distance + (width * 0.5 + 0.5)).clip(0.0, 1.0)),
    "linear-aa": (lambda width: width, lambda distance, width: (1.0 - distance / width).max(0.0)),
    "cubic-aa": (lambda width: width * 2.0, _cubic),
}


class _Taps:
    """For each visible output along an axis: its first tap, and `count` weights that sum to one."""

    def __init__(self, axis: Axis, subsampling: int, filter: str, scratch: Scratch) -> None:
        self._axis, self._subsampling = axis, subsampling
        reach, self._weigh = FILTERS[filter]
        self._width = axis.ratio(subsampling).max(1.0)
        self._reach = reach(self._width)
        self._low, self._high = axis.sample_range(subsampling)
        self.count = index(((self._reach * 2.0).to(i32) + 1).min(self._high - self._low + 1))
        self._pitch = (axis.count + (target().lanes - 1)) & -target().lanes
        self.firsts, self._weights = scratch.take(i32, self._pitch), scratch.take(f32, self._pitch * self.count)

    def build(self) -> None:
        lanes = target().lanes
        for x in loop(0, self._pitch, lanes):
            position = self._axis.position(iota(lanes) + x.to(i32), self._subsampling)
            first = (position - self._reach + 1.0).to(i32).clip(self._low, self._high + 1 - self.count.to(i32))
            self.firsts[x] = first
            start, total = (first.to(f64) - position).to(f32), Var(const(0, f32, lanes))
            for tap in loop(self.count):
                weight = self._weigh(abs(start + tap.to(f32)), self._width.to(f32))
                self._weights[tap * self._pitch + x] = weight
                total.value += weight
            for tap in loop(self.count):
                self._weights[tap * self._pitch + x] = self._weights.load(tap * self._pitch + x, lanes) / total.value

    def weighted_sums(self, output: Vec, count: int, read: Callable[[Vec], list[Vec]]) -> list[Vec]:
        """`count` sums over the taps of `output`; `read` gives their terms at a sample."""
        totals, first = [Var(const(0, f32, target().lanes)) for _ in range(count)], index(self.firsts[output])
        for tap in loop(self.count):
            weight = self._weights[tap * self._pitch + output]
            for total, value in zip(totals, read(first + tap), strict=True):
                total.value += value * weight
        return [total.value for total in totals]


def _transpose_squares(squares: Pointer, count: Vec) -> None:
    lanes = target().lanes
    for number in loop(count):
        square = squares + number * (lanes * lanes)
        for k, column in enumerate(transpose([square.load(k * lanes, lanes) for k in range(lanes)])):
            square[k * lanes] = column


def _filter_down(job: Job, part: Component, taps: _Taps, top: Vec, start: Vec, length: Vec, band: Pointer) -> None:
    """Fill `band` with `length` elements from `start` of the rows from `top`: one vector of rows for each element."""
    lanes = target().lanes
    chunk = _VECTORS * lanes
    whole, last = length & -chunk, stack_array(part.dtype, chunk)
    last[0] = const(0, part.dtype, chunk)

    def filter_chunk(row: Vec, x: Vec, cut_short: bool) -> None:
        def read(number: Vec) -> list[Vec]:
            source = job.row(part.plane, number).view(part.dtype) + (start + x)
            if cut_short:
                last.copy_from(source, length - whole)
                source = last
            loaded = [source.load(k * lanes, lanes) for k in range(_VECTORS)]
            return [(value if part.bits == 8 else fields.unpack(value, part)).to(i32).to(f32) for value in loaded]

        for k, total in enumerate(taps.weighted_sums(top + row, _VECTORS, read)):
            band[(x + row + k * lanes) * lanes] = total

    for row in loop(lanes):
        for x in loop(0, whole, chunk):
            filter_chunk(row, x, cut_short=False)
        with when(whole < length):
            filter_chunk(row, whole, cut_short=True)
    _transpose_squares(band, (length + (lanes - 1)) // lanes)


def sample_averaged(job: Job, components: Sequence[Component], scratch: Scratch, filter: str) -> Samples:
    """Every visible output."""
    lanes = target().lanes
    across = {k: _Taps(job.across, k, filter, scratch) for k in sorted({part.across for part in components})}
    down = {k: _Taps(job.down, k, filter, scratch) for k in sorted({part.down for part in components})}
    item = components[0].dtype.itemsize
    planes = dict.fromkeys(replace(part, offset=0) for part in components)  # channels that are filtered down as one
    widest = (job.across.stop - job.across.start + 2) * max(part.step for part in components)
    band = scratch.take(f32, (widest + _VECTORS * lanes) * lanes)
    columns = (job.across.count + (lanes - 1)) & -lanes
    sampled = scratch.take(f32, columns * (lanes * len(components)))
    scratch.check()
    for taps in (*across.values(), *down.values()):
        taps.build()

    def filter_plane(top: Vec, plane: Component) -> None:
        taps = across[plane.across]
        members = {k: part for k, part in enumerate(components) if replace(part, offset=0) == plane}
        first = index(taps.firsts[0])
        length = (index(taps.firsts[columns - 1]) + taps.count - first) * (plane.step // item)
        _filter_down(job, plane, down[plane.down], top, first * (plane.step // item), length, band)

        def read(sample: Vec) -> list[Vec]:
            start = (sample - first) * (plane.step // item)
            return [band.load((start + part.offset // item) * lanes, lanes) for part in members.values()]

        for x in loop(columns):
            for k, total in zip(members, taps.weighted_sums(x, len(members), read), strict=True):
                sampled[(columns * k + x) * lanes] = total

    for top in loop(0, job.down.count, lanes):
        for plane in planes:
            filter_plane(top, plane)
        _transpose_squares(sampled, columns // lanes * len(components))
        for row in loop((job.down.count - top).min(lanes)):
            for x in loop(0, columns, lanes):
                values = [sampled.load((columns * k + x + row) * lanes, lanes) for k in range(len(components))]
                yield top + row + job.down.first, x + job.across.first, values
