"""Fits the tile kernel to a tensor's strides."""

import math
import struct
from collections.abc import Callable, Iterable
from typing import NamedTuple

from visoc.base.arrays import DType
from visoc.simd import Target, link
from visoc.tensor.tiles import APART, Dimension, Tiles

_MAX_PITCH = 4  # RGBA; past it, transposing takes fewer shuffles than interleaving
_BAND = 512  # pixels whose every channel is finished together, so that their cache lines are visited once
_CACHED_BYTES = 16 << 20  # prefetching gains a fifth on larger sources, and loses as much on smaller ones
_NONE = Dimension(1, 1, 1, 0)


class Transfer(NamedTuple):
    """A kernel, its job, and the elements that it writes."""

    call: Callable[..., int]
    job: bytes
    written: int


def widest(length: int, most: int) -> int:
    """The largest power of two that exceeds neither."""
    return min(most, 1 << length.bit_length() - 1)


def _merge(dimensions: Iterable[Dimension[int]]) -> list[Dimension[int]]:
    """As few axes as give the same walk, the destination's innermost first."""
    merged: list[Dimension[int]] = []
    for outer in sorted((each for each in dimensions if each.length > 1), key=lambda each: each.destination):
        if merged and outer[1:] == tuple(stride * merged[-1].length for stride in merged[-1][1:]):
            merged[-1] = merged[-1]._replace(length=merged[-1].length * outer.length)
        else:
            merged.append(outer)
    return merged


def _tile_axes(axes: list[Dimension[int]]) -> tuple[Dimension[int], Dimension[int]]:
    """The axes to take as pixels and as channels."""
    inner, following = [*axes, _NONE, _NONE][:2]
    if inner.destination == 1:
        if inner.source == 1:
            short = inner.length <= min(following[1:3]) and max(following[1:3]) <= _MAX_PITCH < following.length
            return (following, inner) if short else (inner, following)
        if across := next((axis for axis in axes if axis.source == 1), None):
            return (across, inner) if across.length >= inner.length else (inner, across)
    return inner, following


def plan_transfer(
    dimensions: Iterable[Dimension[int]], source: DType, destination: DType, fill_gaps: bool, target: Target
) -> Transfer:
    """`fill_gaps` allows the kernel to pad between the destination's pixels, and after the last."""
    axes = _merge(dimensions)
    pixels, channels = _tile_axes(axes)
    outer = [axis for axis in axes if axis is not pixels and axis is not channels]
    sides = [(pixels.source, channels.source), (pixels.destination, channels.destination)]
    rows = pixels.source == pixels.destination == 1
    width = widest(pixels.length, target.lanes * (4 if rows else 1))
    height = min(channels.length, width) if not rows and all(1 in side for side in sides) else 1
    close = [width >= _MAX_PITCH and height <= pitch <= _MAX_PITCH for pitch, _ in sides]
    others = outer if height == channels.length else [channels, *outer]
    alone = fill_gaps and all(axis.destination > pixels.destination for axis in others)
    close[1] &= alone or height == pixels.destination
    pitches = [pitch if pitch == 1 or near else APART for (pitch, _), near in zip(sides, close, strict=True)]
    prefetch = rows and math.prod(axis.length for axis in axes) * source.itemsize > _CACHED_BYTES
    kernel = Tiles(source, destination, pitches[0], pitches[1], width, height, bool(pixels.scale), prefetch)
    steps = math.prod(axis.length for axis in outer)
    fields = [pixels.length if rows else _BAND, steps, len(outer)]
    fields += [field for axis in (pixels, channels, *outer) for field in axis]
    written = steps * pixels.length * channels.length * max(height, pitches[1]) // height
    return Transfer(link(kernel, target).call, struct.pack(f"{len(fields)}n", *fields), written)
