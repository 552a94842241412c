"""Sampling with two taps each way: `linear` and `nearest`. Rows are blended across first, and then down."""

from collections.abc import Sequence
from dataclasses import replace

from visoc.image.blocks import Span, blocks
from visoc.image.formats import Component
from visoc.image.job import Job, Planes, Samples, Scratch
from visoc.image.taps import Columns, Rows, Window, best_window
from visoc.simd import (
    Pointer,
    const,
    f32,
    i16,
    i32,
    index,
    loop,
    multiply_high,
    narrow,
    narrow_words,
    rearrange,
    stack_array,
    target,
    when,
)

_KEPT_BITS = 7  # of the fraction, in a line of words


def sample_two_taps(job: Job, components: Sequence[Component], scratch: Scratch, nearest: bool) -> Samples:
    """Every visible output in float, `ONE` times too large."""
    lanes = target().lanes
    geometries = {(part.step, part.across): part for part in components}
    tables = {key: Columns(job, part, scratch, nearest) for key, part in geometries.items()}
    reads = {(part.plane, part.step): (part, tables[part.step, part.across]) for part in components}
    downs = {down: Rows(job.down, down, scratch, nearest) for down in sorted({part.down for part in components})}
    scratch.check()
    for window in best_window(tables.values(), downs.values()):
        for y in loop(job.down.count):
            rows = {
                key: [
                    (columns.readable(job.row(part.plane, taps[y]), window), job.row(part.plane, taps[y + 1]))
                    for taps in (downs[part.down].upper, downs[part.down].lower)
                ]
                for key, (part, columns) in reads.items()
            }
            lower_share = {down: taps.share[y].splat(lanes) for down, taps in downs.items()}
            for x in loop(0, job.across.count, lanes):
                loaded = {
                    key: [columns.load(row, x, window, ahead) for row, ahead in rows[key]]
                    for key, (_, columns) in reads.items()
                }
                values = []
                for part in components:
                    columns = tables[part.step, part.across]
                    upper, lower = (columns.blend(registers, x, part) for registers in loaded[part.plane, part.step])
                    values.append(upper.to(f32) + (lower - upper).to(f32) * lower_share[part.down])
                yield y + job.down.first, x + job.across.first, values


def resize_bytes(job: Job, part: Component, scratch: Scratch, nearest: bool, out: Planes) -> None:
    """Fill the visible part of `out` with a plane's bytes, whatever channels they are.

    No colour is mixed here, so words are exact enough, and a line that was blended across serves every row it touches.
    """
    lanes = target().lanes
    columns, rows = Columns(job, part, scratch, nearest, spread=part.step), Rows(job.down, part.down, scratch, nearest)
    pixels = Columns(job, part, scratch, nearest) if part.step > 1 else columns
    pitch = (columns.count + 12 * lanes) & -4 * lanes
    lines, held = scratch.take(i16, 2 * pitch), stack_array(i32, 2)  # one line for even rows, and one for odd
    scratch.check()
    held[0] = const(-1, i32, 2)
    for window in best_window([columns], [rows]):
        by_pixel = window.outputs == 1 and pixels is not columns  # one load then serves all the bytes of a pixel
        if by_pixel:
            pixels.find_taps()
            pixels.aim(window)
        tables, channels = (pixels, part.step) if by_pixel else (columns, 1)
        for y in loop(job.down.count):
            top, bottom, weight = rows.upper[y], rows.lower[y], rows.share[y]
            for number in loop(top, bottom + 1):
                with when(~held[number & 1].equals(number.to(i32))):
                    held[number & 1] = number.to(i32)
                    row, ahead = job.row(0, number), job.row(0, number + index(rows.upper[y + 1] - top))
                    parts = [replace(part, offset=k) for k in range(channels)]
                    _blend_across(tables, window, parts, row, ahead, lines + (number & 1) * pitch)
            upper, lower = (lines + index(number & 1) * pitch for number in (top, bottom))
            share = (weight * 2.0**15 + 0.5).to(i32).min(2**15 - 1).to(i16).splat(2 * lanes)
            span = Span(out.row(0, y + job.down.first) + job.across.first * part.step, 1)
            for x, _, (place,) in blocks(columns.count, 4 * lanes, [], [span]):
                firsts, seconds = ([line.load(x + k, 2 * lanes) for k in (0, 2 * lanes)] for line in (upper, lower))
                if nearest:
                    place[0] = narrow_words(*firsts)
                    continue
                blends = [a + multiply_high(b - a, share) for a, b in zip(firsts, seconds, strict=True)]
                place[0] = narrow_words(*(multiply_high(blend, 1 << 15 - _KEPT_BITS) for blend in blends))


def _blend_across(
    columns: Columns, window: Window, parts: Sequence[Component], row: Pointer, ahead: Pointer, line: Pointer
) -> None:
    """Fill a line with `parts` in turn: with bytes if they are only picked, and else with a fraction too."""
    lanes, row = target().lanes, columns.readable(row, window)
    for x in loop(0, columns.count, 2 * lanes):
        loaded = [(columns.load(row, x + k, window, ahead), x + k) for k in (0, lanes)]
        channels = []
        for part in parts:
            if columns.nearest:
                values = [columns.taps(*at, part).view(i32) & 0xFF for at in loaded]
            else:
                values = [columns.blend(*at, part, 1 << _KEPT_BITS - 1) >> _KEPT_BITS for at in loaded]
            channels.append(narrow(values, const(0, i32), i16))
        order = [k % len(parts) * 2 * lanes + k // len(parts) for k in range(2 * lanes * len(parts))]
        for k, words in enumerate(rearrange(channels, order)):
            line[x * len(parts) + 2 * lanes * k] = words
