"""What a model's inputs and outputs say of themselves."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from visoc.base.arrays import Array, DType, round_up
from visoc.base.errors import ArgumentError
from visoc.engine.plan import Plan
from visoc.graph.custom import Dimensions, fits
from visoc.graph.ir import Graph
from visoc.graph.layers import Export, Import
from visoc.graph.loading import picture_layout
from visoc.tensor.blocked import BLOCK

_RGB0 = 4


@dataclass(frozen=True, eq=False)
class Port:
    """An input or output. A length that is free is None, and so is whatever is unknown or does not apply.

    Where the engine holds it as integers of `integer_dtype`, each stands for `(integer - zero_point) * scale`.
    `scale` is one number, or an array that broadcasts against `shape`.
    """

    name: str
    shape: Dimensions | None
    dtype: DType | None
    layout: str | None = None  # "nchw" or "nhwc", for four axes
    integer_dtype: DType | None = None
    scale: float | Array | None = None
    zero_point: int | None = None

    @classmethod
    def of(cls, graph: Graph, name: str, plan: Plan | None = None) -> Port:
        shape, layout = graph.dimensions(name), None
        if shape and len(shape) == 4:
            layout = "nhwc" if name in graph.inputs and picture_layout(graph) == "nhwc" else "nchw"
        integers = _integers(plan.transfers[name][1], graph.shape(name)) if plan and name in plan.transfers else None
        return cls(name, shape, graph.dtype(name), layout, *integers or ())

    @property
    def padded_shape(self) -> Dimensions | None:
        """The shape in the layout "padded": NHWC, with 2 to 4 channels filled up to 4, and more to a multiple of 16."""
        if not self.shape or not self.layout:
            return self.shape
        *others, channels = (self.shape[axis] for axis in ((0, 2, 3, 1) if self.layout == "nchw" else range(4)))
        return *others, channels and padded_channels(channels)

    def accepts(self, shape: tuple[int, ...]) -> bool:
        return fits(self.shape, shape)

    def convert(self, value: object) -> Array:
        """`value` as an array of this port's type."""
        try:
            array = np.asarray(value)
            return array.astype(self.dtype or array.dtype, casting="same_kind", copy=False)
        except (TypeError, ValueError):
            raise ArgumentError(f"the input {self.name!r} must be an array of {self.dtype}") from None

    def dequantise(self, integers: Array) -> Array:
        assert self.scale is not None and self.zero_point is not None
        return np.asarray((integers.astype(np.float32) - self.zero_point) * self.scale)

    def quantise(self, steps: Array) -> Array:
        """The way back from `dequantise`, which needs no clipping."""
        assert self.scale is not None and self.zero_point is not None
        return np.asarray(np.rint(steps / self.scale) + self.zero_point, self.integer_dtype)

    def __str__(self) -> str:
        lengths = "x".join("?" if length is None else str(length) for length in self.shape or (None,))
        text = f"{self.name}: {self.dtype or '?'} {lengths}"
        if self.integer_dtype is None:
            return text
        scale = f"scale {self.scale:.6g}" if isinstance(self.scale, float) else "a scale for each channel"
        return f"{text}; as {self.integer_dtype}, {scale} and zero point {self.zero_point}"


def padded_channels(channels: int) -> int:
    return channels if channels == 1 else round_up(channels, _RGB0 if channels <= _RGB0 else BLOCK)


def _integers(task: Import | Export, shape: tuple[int, ...]) -> tuple[DType, float | Array, int] | None:
    view = task.output.view() if isinstance(task, Import) else task.input
    scales = view.gain
    if isinstance(task, Import) and task.gain is not None:
        scales = np.divide(scales, task.gain, out=np.zeros(len(scales)), where=task.gain > 0)
    if not (scales > 0).all() or math.prod(shape[1:]) != math.prod(view.shape):
        return None
    # Tensors that are joined may have different zero points, and then a wider type holds them all about zero.
    grids = {(tensor.low, tensor.high, tensor.zero) for tensor in view.tensors}
    low, high, zero = grids.pop() if len(grids) == 1 else (*view.range, 0)
    dtype = next(np.dtype(kind) for kind in "bBhHi" if np.iinfo(kind).min <= low and high <= np.iinfo(kind).max)
    scales = scales.astype(np.float32)
    if not np.ptp(scales):
        return dtype, float(scales[0]), zero
    if shape[1] == len(scales):
        return dtype, scales.reshape(-1, *[1] * (len(shape) - 2)), zero
    return dtype, scales.repeat(math.prod(view.shape[1:])).reshape(shape[1:]), zero
