"""Shrinking a plane of bytes to exactly half each way, which needs no tables."""

from visoc.image.blocks import Span, blocks
from visoc.image.formats import Component
from visoc.image.job import Axis, Job, Planes
from visoc.simd import (
    Vec,
    const,
    dot_pairs,
    i8,
    index,
    interleave,
    loop,
    multiply_high,
    narrow_words,
    rearrange,
    select,
    target,
)


def _halves(axis: Axis) -> Vec:
    whole = (axis.count * axis.covers).equals(axis.scaled) & (axis.first * axis.covers).equals(axis.offset)
    return whole & (axis.stop - axis.start).equals(axis.scaled * 2) & (axis.start % axis.covers).equals(0)


def _leans_left(job: Job) -> Vec:
    """Chroma that is sited left lies a quarter of the way from its first tap to its second."""
    return job.across.centered_chroma.equals(0) & (index(job.across.covers) > 1)


def can_halve(job: Job, interpolation: str) -> Vec:
    exact = _halves(job.across) & _halves(job.down)
    return exact if interpolation == "linear" else exact & ~_leans_left(job)


def halve(job: Job, part: Component, out: Planes) -> None:
    """The bytes that `linear` gives, and `area` too but for the rounding of ties."""
    size, step = 4 * target().lanes, part.step
    first = select(_leans_left(job), const(3, i8), 2)
    weights = interleave([first.splat(size // 2), (4 - first).splat(size // 2)])
    pairs = [(2 * pixel + tap) * step + k for pixel in range(size) for k in range(step) for tap in (0, 1)]
    for y in loop(job.down.count):
        top, left = job.down.start // part.down + 2 * y, job.across.start // part.across * step
        reads = [Span(job.row(0, top + k) + left, 2 * step, ahead=job.stride(0) * 2) for k in (0, 1)]
        write = Span(out.row(0, y + job.down.first) + job.across.first * step, step)
        for _, rows, (place,) in blocks(job.across.count, size, reads, [write]):
            upper, lower = (rearrange(row.load(0, 2 * size * step).split(size), pairs) for row in rows)
            sums = [dot_pairs(a, weights) + dot_pairs(b, weights) for a, b in zip(upper, lower, strict=True)]
            means = [multiply_high(total, 2**15 // 8) for total in sums]
            for k in range(step):
                place[k * size] = narrow_words(*means[2 * k : 2 * k + 2])
