"""Tensors as accelerators store them: axes in another order, padded, or with channels in blocks."""

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from visoc.base.arrays import Array, DType, address, ceil_div, output_array, round_up
from visoc.base.errors import ArgumentError
from visoc.simd import Target, host_target
from visoc.tensor.scales import Scales, numbers
from visoc.tensor.tiles import Dimension
from visoc.tensor.transfer import Transfer, plan_transfer

_MAX_ELEMENTS = 1 << 34


class _Storage(NamedTuple):
    """Where a tensor's elements lie. Along `blocked`, the stride is from one block to the next."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    blocked: int | None = None
    block: int = 1


def _dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _count(value: int, what: str, least: int = 1) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise ArgumentError(f"{what} must be a whole number of at least {least}, not {value!r}")
    return operator.index(value)


class Layout:
    """How a tensor of `shape`, whose axes the letters of `axes` name, is stored. All counts are in elements.

    `order` is the stored order of the axes. `align` rounds their lengths up, as in {"c": 4} or {"w": 32}.
    `block` cuts the channels into blocks, which become a last axis. `item_stride` pads after each batch item.
    """

    def __init__(
        self,
        shape: Sequence[int],
        order: str | None = None,
        *,
        axes: str = "nchw",
        align: Mapping[str, int] | None = None,
        block: int | None = None,
        item_stride: int | None = None,
    ) -> None:
        order, align = order or axes, align or {}
        self.shape = tuple(_count(length, "each length of shape") for length in shape)
        if not len(set(axes)) == len(axes) == len(self.shape) > 0:
            raise ArgumentError(f"axes must have one letter for each axis of {self.shape}, not {axes!r}")
        if sorted(order) != sorted(axes) or not isinstance(align, Mapping) or not set(align) <= set(axes):
            raise ArgumentError(f"order must rearrange {axes!r}, and align map its letters: not {order!r} and {align}")
        padded = {
            letter: round_up(length, _count(align.get(letter, 1), "an alignment"))
            for letter, length in zip(axes, self.shape, strict=True)
        }
        if block is not None:
            if "c" not in axes:
                raise ArgumentError(f"block needs an axis named c, but the axes are {axes!r}")
            block = _count(block, "block")
            padded["c"] = ceil_div(padded["c"], block)
        stored = [*(padded[letter] for letter in order), *([block] if block else [])]
        strides = dict(zip(order, _dense_strides(stored), strict=False))
        if item_stride is not None:
            strides[order[0]] = _count(item_stride, "item_stride", strides[order[0]])
            stored[1:] = [strides[order[0]]]
        self.stored_shape, self.size = tuple(stored), math.prod(stored)
        if self.size > _MAX_ELEMENTS:
            raise ArgumentError(f"a layout of {self.size} elements is past the limit of {_MAX_ELEMENTS}")
        self.strides = tuple(strides[letter] for letter in axes)
        self._storage = _Storage(self.shape, self.strides, axes.index("c") if block else None, block or 1)

    def pack(self, x: ArrayLike, fill: float = 0, out: Array | None = None) -> Array:
        """`x` in this layout, with `fill` in the padding."""
        plain = numbers(x, "x")
        try:
            padding = np.array(operator.index(fill) if plain.dtype.kind != "f" else fill, plain.dtype)  # type: ignore[arg-type]
        except (TypeError, ValueError, OverflowError):
            raise ArgumentError(f"fill must be a number that {plain.dtype} holds, not {fill!r}") from None
        return store(plain, self, plain.dtype, Scales(), padding, out)

    def unpack(self, stored: ArrayLike, out: Array | None = None) -> Array:
        """The plain tensor. `stored` may have any shape with the right number of elements."""
        values = numbers(stored, "stored")
        return fetch(values, self, values.dtype, Scales(), out)

    def __repr__(self) -> str:
        return f"<Layout of {self.shape} stored as {self.stored_shape}>"


def _pieces(storage: _Storage, plain: Sequence[int], axis: int | None) -> Iterator[list[tuple[int, int, int, int]]]:
    """Each piece's offsets, then its axes: length, and strides in the plain tensor, the stored one and the scales."""
    scaled = [int(each == axis) for each in range(len(plain))]
    axes = list(zip(storage.shape, plain, storage.strides, scaled, strict=True))
    if storage.blocked is None:
        yield [(0, 0, 0, 0), *axes]
        return
    channels, by, stored, scale = axes.pop(storage.blocked)
    block, (blocks, rest) = storage.block, divmod(channels, storage.block)
    if blocks:
        yield [(0, 0, 0, 0), *axes, (blocks, by * block, stored, scale * block), (block, by, 1, scale)]
    if rest:
        yield [(0, blocks * block * by, blocks * stored, blocks * block * scale), *axes, (rest, by, 1, scale)]


@lru_cache(maxsize=512)
def _plan(
    storage: _Storage | tuple[int, ...],
    strides: tuple[int, ...] | None,
    source: DType,
    destination: DType,
    axis: int | None,
    target: Target,
) -> list[tuple[Transfer, int, int, int]]:
    """Transfers and their offsets in bytes: into `storage` from a tensor with `strides`, or without them out of it.

    A mere shape stands for dense storage.
    """
    if not isinstance(storage, _Storage):
        storage = _Storage(storage, _dense_strides(storage))
    if source == destination:
        if source.itemsize > 8:
            raise ArgumentError(f"elements of {source} are too wide")
        source = destination = np.dtype(f"i{source.itemsize}")
    plain = _dense_strides(storage.shape) if strides is None else [stride // source.itemsize for stride in strides]
    plan, pieces = [], list(_pieces(storage, plain, axis))
    for piece in pieces:
        start, *axes = (Dimension(n, *((b, a) if strides is None else (a, b)), scale) for n, a, b, scale in piece)
        offsets = start.source * source.itemsize, start.destination * destination.itemsize, start.scale * 4
        plan.append((plan_transfer(axes, source, destination, len(pieces) == 1, target), *offsets))
    return plan


def _run(plan: list[tuple[Transfer, int, int, int]], source: Array, out: Array, scales: Scales, gap: bytes) -> Array:
    read, write = address(source), address(out)
    for (call, job, _), source_offset, out_offset, first in plan:
        call(job, read + source_offset, write + out_offset, scales.scales[first:], scales.zeros[first:], gap)
    return out


def store(
    x: Array, layout: Layout | None, dtype: DType, scales: Scales, padding: Array | None, out: Array | None
) -> Array:
    """`x` as `dtype`: in a layout with its `padding`, or else dense."""
    if layout and x.shape != layout.shape:
        raise ArgumentError(f"the layout is for a tensor of shape {layout.shape}, not {x.shape}")
    out = output_array(out, layout.stored_shape if layout else x.shape, dtype, x)
    if not out.size:
        return out
    plan = _plan(layout._storage if layout else x.shape, x.strides, x.dtype, dtype, scales.axis, host_target())
    if padding is None:
        return _run(plan, x, out, scales, b"")
    if sum(transfer.written for transfer, *_ in plan) < out.size:
        out.fill(padding)
    return _run(plan, x, out, scales, padding.tobytes())


def fetch(stored: Array, layout: Layout, dtype: DType, scales: Scales, out: Array | None) -> Array:
    """The plain tensor that is stored in a layout, as `dtype`."""
    if stored.size != layout.size:
        raise ArgumentError(
            f"the layout takes {layout.size} elements as {layout.stored_shape}, but the array has {stored.size}"
        )
    out = output_array(out, layout.shape, dtype, stored)
    plan = _plan(layout._storage, None, stored.dtype, dtype, scales.axis, host_target())
    return _run(plan, np.ascontiguousarray(stored), out, scales, b"")
