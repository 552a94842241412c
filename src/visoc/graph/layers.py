"""Quantised layers: what the engine computes, with no word of how or on which CPU.

A layer is an operation on integers, then steps in float32 on each value, then rounding to its output tensor.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from visoc.base.arrays import Array
from visoc.graph.attributes import Pair, Window
from visoc.graph.quads import QUAD_LIMIT, largest_quads

Shape = tuple[int, int, int]  # channels, height, width


@dataclass(frozen=True, eq=False)
class Tensor:
    """Integers from `low` to `high` that stand for `(integer - zero) * scale`."""

    name: str
    shape: Shape
    scale: float
    zero: int
    low: int
    high: int

    @property
    def bits(self) -> int:
        return (self.high - self.low).bit_length()

    def view(self) -> View:
        return View(tuple((self, channel) for channel in range(self.shape[0])), np.full(self.shape[0], self.scale))


@dataclass(frozen=True, eq=False)
class View:
    """Channels of tensors, in any order: each stands for `(integer - zero) * gain`. Concat and Split are these."""

    channels: tuple[tuple[Tensor, int], ...]
    gain: Array

    @classmethod
    def join(cls, views: Sequence[View]) -> View:
        return cls(sum((view.channels for view in views), ()), np.concatenate([view.gain for view in views]))

    @property
    def shape(self) -> Shape:
        return len(self.channels), *self.channels[0][0].shape[1:]

    @property
    def tensors(self) -> list[Tensor]:
        return list(dict.fromkeys(tensor for tensor, _ in self.channels))

    @property
    def range(self) -> tuple[int, int]:
        """The least and the greatest of any integer less its zero."""
        return min(t.low - t.zero for t in self.tensors), max(t.high - t.zero for t in self.tensors)

    def select(self, channels: Iterable[int]) -> View:
        picks = list(channels)
        return View(tuple(self.channels[k] for k in picks), self.gain[picks])

    def scaled(self, gain: Array) -> View:
        return replace(self, gain=self.gain * gain)


@dataclass(frozen=True, eq=False)
class Convolution:
    """The exact sum of products. `weights` are integers: outputs, inputs of the group, rows, columns."""

    weights: Array
    window: Window
    groups: int = 1

    @property
    def depthwise(self) -> bool:
        return self.groups == len(self.weights) > 1 and self.weights.shape[1] == 1

    @cached_property
    def fits_quads(self) -> bool:
        return self.groups == 1 and self.fits_bytes and bool(largest_quads(self.weights).max() <= QUAD_LIMIT)

    @property
    def fits_bytes(self) -> bool:
        return self.weights.dtype == np.int8 or bool(-128 <= self.weights.min() <= self.weights.max() < 128)

    @property
    def parts(self) -> list[Convolution]:
        return [self]

    @cached_property
    def _signed_sums(self) -> tuple[Array, Array]:
        flat = self.weights.reshape(len(self.weights), -1)
        positive = np.maximum(flat, 0).sum(1, dtype=np.int64)
        return positive, flat.sum(1, dtype=np.int64) - positive

    def largest_sum(self, low: int, high: int) -> int:
        """The largest size that any sum can reach on inputs from `low` to `high`."""
        positive, negative = self._signed_sums
        return int(max((positive * high + negative * low).max(), -(positive * low + negative * high).min()))


@dataclass(frozen=True, eq=False)
class Phases:
    """A transposed convolution: the outputs at each offset within the stride are one ordinary convolution."""

    stride: Pair
    phases: dict[Pair, Convolution]

    @property
    def parts(self) -> list[Convolution]:
        return list(self.phases.values())


@dataclass(frozen=True, eq=False)
class Maximum:
    """The largest input at the listed rows and columns of each output. With one of each, it is a plain pick."""

    rows: Array
    columns: Array


@dataclass(frozen=True, eq=False)
class Average:
    """`float32(sum) * (row share * column share)`. Each axis lists, for each output, its first and end input."""

    rows: Array
    columns: Array
    row_shares: Array
    column_shares: Array


@dataclass(frozen=True, eq=False)
class Blend:
    """Linear interpolation at real positions, across and then down, each as `a + (b - a) * fraction`."""

    rows: Array
    columns: Array


Operation = Convolution | Phases | Maximum | Average | Blend | None  # None takes each value as it is

StepKind = Literal["affine", "scale", "clamp", "leaky", "silu", "sigmoid", "hardswish", "add", "multiply"]


@dataclass(frozen=True, eq=False)
class Step:
    """One step on each value `x`. Each constant has a number for each channel.

    affine: x * a + b. scale: x * a. clamp: from a to b. leaky: x * a where x is negative.
    silu: x / (c + ((min(x, a) - a)**2 + b)**32).
    add, multiply: with `float32(operand's integer - its zero) * a`; an operand of one pixel is broadcast.
    """

    kind: StepKind
    constants: tuple[Array, ...] = ()
    operand: View | None = None


@dataclass(frozen=True, eq=False)
class Layer:
    """The last step is always a clamp to the output's range less its zero; then comes rounding, then the zero."""

    name: str
    operation: Operation
    input: View
    steps: tuple[Step, ...]
    output: Tensor

    @property
    def views(self) -> list[View]:
        return [self.input, *(step.operand for step in self.steps if step.operand)]

    @property
    def convolutions(self) -> list[Convolution]:
        return self.operation.parts if isinstance(self.operation, Convolution | Phases) else []

    @property
    def multiply_adds(self) -> int:
        convolutions = self.convolutions
        return (
            sum(part.weights.size for part in convolutions)
            * math.prod(self.output.shape[1:])
            // (len(convolutions) or 1)
        )


@dataclass(frozen=True, eq=False)
class Import:
    """Quantise the float tensor `name` into the engine, each channel times its `gain` first."""

    name: str
    output: Tensor
    gain: Array | None = None


@dataclass(frozen=True, eq=False)
class Export:
    """Give a view to the outside as the float tensor `name`."""

    name: str
    input: View


@dataclass(frozen=True, eq=False)
class Instruction:
    """Makes new rows of a `Decode`, one for each line of `operands`, or for a softmax one for each operand.

    Operands are the numbers of earlier rows. A "constant" has `values` in their place: one for each new row, or one
    for each new row and pixel. A "linear" sums its operands times its `values`, in order.
    """

    kind: Literal["constant", "Add", "Sub", "Mul", "Div", "Sigmoid", "Exp", "Sqrt", "Softmax", "linear"]
    operands: Array
    values: Array = field(default_factory=lambda: np.zeros(0, np.float32))

    @property
    def rows(self) -> int:
        return self.operands.size if self.kind == "Softmax" else len(self.operands)


@dataclass(frozen=True, eq=False)
class Scatter:
    """Pixel `p` of each of `rows` goes to element `offset + p * stride` of the float tensor `name`."""

    name: str
    rows: Array
    offsets: Array
    stride: int


@dataclass(frozen=True, eq=False)
class Decode:
    """Float arithmetic within each pixel of maps of one size. A row is one value for each pixel.

    The first rows are the channels of `inputs`, each view filled up to a multiple of `ROW_BLOCK`.
    """

    name: str
    inputs: tuple[View, ...]
    instructions: tuple[Instruction, ...]
    outputs: tuple[Scatter, ...]


ROW_BLOCK = 16

Task = Layer | Import | Export | Decode


def views_of(task: Task) -> list[View]:
    if isinstance(task, Decode):
        return list(task.inputs)
    return task.views if isinstance(task, Layer) else [task.input] if isinstance(task, Export) else []
