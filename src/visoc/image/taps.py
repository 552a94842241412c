"""Tables for sampling with two taps across.

A byte shuffle picks both taps of each output from a window of the row, and an integer dot product blends them. The
narrowest window that reaches all its taps is chosen for each call; the last choice loads each output's taps on their
own. All choices give the same bytes.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import and_

from visoc.image import fields
from visoc.image.formats import Component
from visoc.image.job import Axis, Job, Scratch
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
class Window:
    """`outputs` neighbours find their taps in one load of `size` bytes."""

    size: int
    outputs: int


def _two_taps(axis: Axis, shown: Vec, subsampling: int, nearest: bool) -> tuple[Vec, Vec, Vec]:
    """Both taps of each output, and the weight of the second."""
    low, high = axis.sample_range(subsampling)
    if nearest:
        under = (axis.centre(shown).to(i32) // subsampling).clip(low, high)
        return under, under, const(0, f64, shown.lanes)
    position = axis.position(shown, subsampling).clip(low.to(f64), high.to(f64))
    first = position.to(i32)
    weight = position - first.to(f64)
    return first, select(weight > 0.0, first + 1, first), weight  # a row without weight is not read


class Rows:
    """The two rows of each visible output and of one more, and the lower one's weight."""

    def __init__(self, axis: Axis, subsampling: int, scratch: Scratch, nearest: bool) -> None:
        self._axis, self._subsampling, self._nearest = axis, subsampling, nearest
        self.upper, self.lower, self.share = (
            scratch.take(kind, axis.count + target().lanes) for kind in (i32, i32, f32)
        )

    def find_taps(self) -> None:
        for y in loop(0, self._axis.count + 1, target().lanes):
            upper, lower, weight = _two_taps(
                self._axis, iota(target().lanes) + y.to(i32), self._subsampling, self._nearest
            )
            self.upper[y], self.lower[y], self.share[y] = upper, lower, weight.to(f32)


class Columns:
    """The tables for the planes of one geometry: an int32 in each for every visible output.

    With a `spread`, that many outputs in turn are the bytes of one pixel.
    """

    def __init__(self, job: Job, component: Component, scratch: Scratch, nearest: bool, spread: int = 1) -> None:
        self._axis, self._component, self._row_bytes = job.across, component, job.row_bytes(component)
        self.nearest, self._spread, self.count = nearest, spread, job.across.count * spread
        self._length = self.count + target().lanes  # a caller may take two vectors at a time
        self._starts, self._picks, self._weights = (scratch.take(i32, self._length + target().lanes) for _ in range(3))

    def _outputs(self) -> Iterator[tuple[Vec, Vec]]:
        for x in loop(0, self._length, target().lanes):
            yield x, iota(target().lanes) + x.to(i32)

    def find_taps(self) -> None:
        """Fill the weights. Until `aim` is called, starts and picks hold the first and second tap's byte."""
        for x, outputs in self._outputs():
            first, second, weight = _two_taps(self._axis, outputs // self._spread, self._component.across, self.nearest)
            share = (weight * ONE + 0.5).to(i32)
            self._weights[x] = (ONE - share) | (share << 16)
            self._starts[x], self._picks[x] = first * self._component.step, second * self._component.step

    def _window_starts(self, x: Vec, window: Window) -> Vec:
        lanes = target().lanes
        return self._starts.load(x, lanes).take(lane - lane % window.outputs for lane in range(lanes))

    def fits(self, window: Window) -> Vec:
        reach = Var(const(0, i32, target().lanes))
        for x, _ in self._outputs():
            reach.value = reach.value.max(self._picks.load(x, target().lanes) - self._window_starts(x, window))
        return (reach.value.fold(Vec.max) + self._component.step <= window.size) & (self._row_bytes >= window.size)

    def aim(self, window: Window) -> None:
        """Turn the taps into where each window starts, and picks within it."""
        lanes, per_run = target().lanes, target().window // 4
        place = iota(lanes) % per_run // window.outputs * window.size
        for x, outputs in self._outputs():
            start = self._window_starts(x, window).min((self._row_bytes - window.size).max(0).to(i32))
            offset = place + outputs % self._spread - start
            first, second = (table.load(x, lanes) + offset for table in (self._starts, self._picks))
            self._starts[x], self._picks[x] = start, first | (second << 16) | _HIGH_BYTES

    def readable(self, row: Pointer, window: Window) -> Pointer:
        """The row, or a copy of it if it is shorter than one load."""
        if window.size > _TAP_BYTES:
            return row
        copy, short = stack_array(u8, _TAP_BYTES), self._row_bytes < _TAP_BYTES
        with when(short):
            copy.copy_from(row, self._row_bytes)
        return select_pointer(short, copy, row)

    def load(self, row: Pointer, x: Vec, window: Window, ahead: Pointer) -> list[Vec]:
        """The one or two registers that `blend` picks from. `ahead` is a row that will be read later."""
        starts = [self._starts[x + lane] for lane in range(0, target().lanes, window.outputs)]
        run = target().window
        if window.size > _TAP_BYTES:
            return [concat([(row + start).load(at, run) for start in starts]) for at in range(0, window.size, run)]
        for start in starts[::2]:  # loads that far apart leave the hardware behind
            ahead.prefetch(start)
        words, per_run = [(row + start).view(i64)[0] for start in starts], run // _TAP_BYTES
        return [concat([word for k, word in enumerate(words) if k // per_run % 2 == t]).view(u8) for t in range(2)]

    def taps(self, registers: list[Vec], x: Vec, part: Component) -> Vec:
        """Both taps of the outputs from `x` on, as uint16."""
        picks = self._picks.load(x, target().lanes).view(u16) + part.offset
        low = lookup(registers, picks)
        return low if part.bits == 8 else fields.unpack(low | lookup(registers, picks + 1) << 8, part)

    def blend(self, registers: list[Vec], x: Vec, part: Component, bias: int = 0) -> Vec:
        """Those outputs, as int32 that are `ONE` times too large, plus `bias`."""
        lanes, taps = target().lanes, self.taps(registers, x, part)
        if part.bits == 16:  # the dot product is of signed words
            taps, bias = taps ^ 0x8000, bias + 0x8000 * ONE
        return dot2(const(bias, i32, lanes), taps.view(i16), self._weights.load(x, lanes).view(i16))


def best_window(tables: Collection[Columns], rows: Collection[Rows]) -> Iterator[Window]:
    """Build the tables. The loop's body is emitted for each window, and runs for the one that they are aimed at."""
    for columns in tables:
        columns.find_taps()
    for taps in rows:
        taps.find_taps()
    run = target().window
    windows = [Window(run, run // 4), Window(2 * run, run // 4), Window(_TAP_BYTES, 1)]
    choice = index(len(windows) - 1)
    for number, window in reversed(list(enumerate(windows[:-1]))):
        choice = select(reduce(and_, (columns.fits(window) for columns in tables)), index(number), choice)
    for number, window in enumerate(windows):
        with when(choice.equals(number)):
            for columns in tables:
                columns.aim(window)
            yield window
