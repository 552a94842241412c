"""Sampling with two taps each way: `linear` and `nearest`.

Across, a byte shuffle picks both taps of each output from a window of the row, and an integer dot product blends
them. Down, two such rows are blended in float. The narrowest window that reaches all its taps is chosen for each
call; the last choice loads each output's taps on their own. All choices give the same bytes.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from visoc.image.formats import Component
from visoc.image.job import Axis, Job, Samples, Scratch
from visoc.simd import (
    Pointer,
    Var,
    Vec,
    concat,
    const,
    dot2,
    f32,
    f64,
    i16,
    i32,
    i64,
    index,
    iota,
    lookup,
    loop,
    select,
    select_pointer,
    stack_array,
    target,
    u8,
    u16,
    when,
)

ONE = 1 << 14  # the sum of two weights, and so the factor by which samples come out too large
_TAP_BYTES = 8  # holds two neighbouring pixels of any format
_HIGH_BYTES = 0x80008000 - (1 << 32)  # what `lookup` wants above each of two picks


@dataclass(frozen=True)
class _Window:
    """`outputs` neighbours find their taps in one load of `size` bytes."""

    size: int
    outputs: int


def _taps(axis: Axis, shown: Vec, subsampling: int, nearest: bool) -> tuple[Vec, Vec, Vec]:
    """Both taps of each output, and the weight of the second."""
    low, high = axis.sample_range(subsampling)
    if nearest:
        under = (axis.centre(shown).to(i32) // subsampling).clip(low, high)
        return under, under, const(0, f64, shown.lanes)
    position = axis.position(shown, subsampling).clip(low.to(f64), high.to(f64))
    first = position.to(i32)
    weight = position - first.to(f64)
    return first, select(weight > 0.0, first + 1, first), weight  # a row without weight is not read


class _Columns:
    """The tables for the planes of one geometry: an int32 in each for every visible output."""

    def __init__(self, job: Job, component: Component, scratch: Scratch) -> None:
        self._axis, self._component, self.row_bytes = job.across, component, job.row_bytes(component)
        self.starts, self.picks, self.weights = (scratch.take(i32, job.across.count + target().lanes) for _ in range(3))

    def find_taps(self, nearest: bool) -> None:
        """Fill the weights. Until `aim` is called, `starts` and `picks` hold the first and second tap's byte."""
        lanes = target().lanes
        for x in loop(0, self._axis.count, lanes):
            first, second, weight = _taps(self._axis, iota(lanes) + x.to(i32), self._component.across, nearest)
            share = (weight * ONE + 0.5).to(i32)
            self.weights[x] = (ONE - share) | (share << 16)
            self.starts[x], self.picks[x] = first * self._component.step, second * self._component.step

    def _window_starts(self, x: Vec, window: _Window) -> Vec:
        lanes = target().lanes
        return self.starts.load(x, lanes).take(lane - lane % window.outputs for lane in range(lanes))

    def fits(self, window: _Window) -> Vec:
        reach = Var(const(0, i32, target().lanes))
        for x in loop(0, self._axis.count, target().lanes):
            reach.value = reach.value.max(self.picks.load(x, target().lanes) - self._window_starts(x, window))
        return (reach.value.fold(Vec.max) + self._component.step <= window.size) & (self.row_bytes >= window.size)

    def aim(self, window: _Window) -> None:
        """Turn the taps into where each window starts, and picks within it."""
        lanes, per_run = target().lanes, target().window // 4
        place = iota(lanes) % per_run // window.outputs * window.size
        for x in loop(0, self._axis.count, lanes):
            start = self._window_starts(x, window).min((self.row_bytes - window.size).max(0).to(i32))
            first, second = (table.load(x, lanes) - start + place for table in (self.starts, self.picks))
            self.starts[x], self.picks[x] = start, first | (second << 16) | _HIGH_BYTES

    def load(self, row: Pointer, x: Vec, window: _Window) -> list[Vec]:
        """The one or two registers that `lookup` picks from."""
        starts = [self.starts[x + lane] for lane in range(0, target().lanes, window.outputs)]
        run = target().window
        if window.size == _TAP_BYTES:
            words, per_run = [(row + start).view(i64)[0] for start in starts], run // _TAP_BYTES
            return [concat([word for k, word in enumerate(words) if k // per_run % 2 == t]).view(u8) for t in range(2)]
        return [concat([(row + start).load(offset, run) for start in starts]) for offset in range(0, window.size, run)]


def _padded(row: Pointer, row_bytes: Vec) -> Pointer:
    """The row, or a copy of it if it is shorter than one load."""
    copy, short = stack_array(u8, _TAP_BYTES), row_bytes < _TAP_BYTES
    with when(short):
        copy.copy_from(row, row_bytes)
    return select_pointer(short, copy, row)


def _sample(
    job: Job, components: Sequence[Component], tables: dict[tuple[int, int], _Columns], window: _Window, nearest: bool
) -> Samples:
    lanes = target().lanes
    planes = {component.plane: component for component in components}
    for y in loop(job.down.count):
        taps = {down: _taps(job.down, y.to(i32), down, nearest) for down in {part.down for part in components}}
        rows = {plane: [job.row(plane, number) for number in taps[part.down][:2]] for plane, part in planes.items()}
        if window.size == _TAP_BYTES:
            rows = {plane: [_padded(row, job.row_bytes(planes[plane])) for row in rows[plane]] for plane in rows}
        # Loads that far apart leave the hardware behind, so the rows of the next output are asked for.
        following = {down: _taps(job.down, y.to(i32) + 1, down, nearest)[:2] for down in taps}
        ahead = {plane: [job.row(plane, number) for number in following[part.down]] for plane, part in planes.items()}
        lower_share = {down: weight.to(f32).splat(lanes) for down, (_, _, weight) in taps.items()}
        for x in loop(0, job.across.count, lanes):
            loaded = {
                plane: [tables[part.step, part.across].load(row, x, window) for row in rows[plane]]
                for plane, part in planes.items()
            }
            for plane, part in planes.items() if window.size == _TAP_BYTES else ():
                for row, line in itertools.product(ahead[plane], range(0, lanes, 2)):
                    row.prefetch(tables[part.step, part.across].starts[x + line])
            values = []
            for part in components:
                columns = tables[part.step, part.across]
                picks, weights = columns.picks.load(x, lanes).view(u16) + part.offset, columns.weights.load(x, lanes)
                upper, lower = (
                    dot2(const(0, i32, lanes), lookup(registers, picks).view(i16), weights.view(i16))
                    for registers in loaded[part.plane]
                )
                values.append(upper.to(f32) + (lower - upper).to(f32) * lower_share[part.down])
            yield y + job.down.first, x + job.across.first, values


def sample_two_taps(job: Job, components: Sequence[Component], scratch: Scratch, nearest: bool) -> Samples:
    """Every visible output, `ONE` times too large."""
    geometries = {(part.step, part.across): part for part in components}
    tables = {key: _Columns(job, part, scratch) for key, part in geometries.items()}
    scratch.check()
    for columns in tables.values():
        columns.find_taps(nearest)
    run = target().window
    windows = [_Window(run, run // 4), _Window(2 * run, run // 4), _Window(_TAP_BYTES, 1)]
    choice = index(len(windows) - 1)
    for number, window in reversed(list(enumerate(windows[:-1]))):
        first, *others = (columns.fits(window) for columns in tables.values())
        for fits in others:
            first &= fits
        choice = select(first, index(number), choice)
    for number, window in enumerate(windows):
        with when(choice.equals(number)):
            for columns in tables.values():
                columns.aim(window)
            yield from _sample(job, components, tables, window, nearest)
