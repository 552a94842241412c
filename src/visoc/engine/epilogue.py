"""How every layer ends: its float steps, a clamp, rounding, and the store. The arithmetic is written only here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from visoc.base.arrays import Array, round_up
from visoc.engine.buffers import Buffers
from visoc.graph.attributes import Pair
from visoc.graph.layers import Layer, StepKind
from visoc.simd import Index, Pointer, Vec, concat, const, f32, i32, narrow, round_half_even, select, target
from visoc.simd.functions import sigmoid, silu
from visoc.tensor.blocked import BLOCK, Grid, by_plane

_REGISTERS_AT_ONCE = 4  # independent chains, to hide the latency of the steps
_ORIGIN, _ZERO, _OPERANDS = range(3)
_VECTORS_BEFORE_STEPS = 3  # the first sums, and the bounds
_ROUNDABLE = 2.0**21
# Instructions for one register, as the cost model counts them.
_STEP_COSTS = {
    "affine": 2,
    "scale": 1,
    "clamp": 2,
    "leaky": 3,
    "silu": 12,
    "sigmoid": 20,
    "hardswish": 5,
    "add": 5,
    "multiply": 5,
}


@dataclass(frozen=True)
class Epilogue:
    """Reads one record for each output plane: offsets and zeros, first sums, bounds, and the steps' constants."""

    steps: tuple[tuple[StepKind, int], ...]  # with the number of its constants
    operands: tuple[Grid, ...]
    out: Grid
    centred: bool  # the stored zero is 0
    bounded: bool  # no value can be too large to round
    clamps: bool  # the layer's last clamp, which is done on the stored integers, is tighter than their type

    @property
    def _header(self) -> int:
        return round_up(_OPERANDS + 2 * len(self.operands), BLOCK)

    @property
    def _constants(self) -> int:
        return sum(count for _, count in self.steps)

    @property
    def cost(self) -> int:
        return 4 + sum(_STEP_COSTS[kind] for kind, _ in self.steps)

    def record(self, records: Pointer, plane: Index) -> Pointer:
        return records.view(i32) + plane * (self._header + BLOCK * (_VECTORS_BEFORE_STEPS + self._constants))

    def first_sums(self, record: Pointer) -> Vec:
        """What a pixel's sums start from: it cancels the zeros that the inputs are stored with."""
        return record.load(self._header, BLOCK)

    def destination(self, arena: Pointer, record: Pointer, y: Vec, x: Vec) -> Pointer:
        return self.out.at(arena + record[_ORIGIN], y, x)

    def store(self, arena: Pointer, record: Pointer, y: Vec, x: Vec, pixels: Sequence[Vec]) -> None:
        """Finish neighbouring pixels of one plane, each 16 sums or floats."""
        lanes, dtype = target().lanes, self.out.dtype
        out = self.destination(arena, record, y, x)
        zero = const(0, i32) if self.centred else record[_ZERO]
        together, per_store = _REGISTERS_AT_ONCE * lanes // BLOCK, 4 // dtype.itemsize
        for first in range(0, len(pixels), together):
            values = self._apply(arena, record, y, x + first, concat(pixels[first : first + together]).to(f32))
            values = values if self.bounded else values.clip(-_ROUNDABLE, _ROUNDABLE)
            rounded = [round_half_even(part) for part in values.split(lanes)]
            for start in range(0, len(rounded), per_store):
                parts = rounded[start : start + per_store]
                packed = narrow(parts + parts[-1:] * (len(parts) % 2), zero, dtype)[: len(parts) * lanes]
                if self.clamps:
                    bounds = ((record + (self._header + k * BLOCK)).view(dtype).load(0, BLOCK) for k in (1, 2))
                    packed = packed.clip(
                        *(bound.take((start * lanes + k) % BLOCK for k in range(packed.lanes)) for bound in bounds)
                    )
                self.store_values(out + first * self.out.pixel, start * lanes, packed)

    def store_values(self, out: Pointer, skipped: int, values: Vec) -> None:
        """Store what is ready, `skipped` values on from the pixel at `out`."""
        run = values.lanes if self.out.pixel == BLOCK else min(BLOCK, values.lanes)
        for number, part in enumerate(values.split(run)):
            pixel, lane = divmod(skipped + number * run, BLOCK)
            out[pixel * self.out.pixel + lane] = part

    def _apply(self, arena: Pointer, record: Pointer, y: Vec, x: Vec, value: Vec) -> Vec:
        count = value.lanes // BLOCK

        def all_constants() -> Iterator[Vec]:
            for number in range(_VECTORS_BEFORE_STEPS, _VECTORS_BEFORE_STEPS + self._constants):
                yield concat([record.view(f32).load(self._header + number * BLOCK, BLOCK)] * count)

        def all_operands() -> Iterator[Vec]:
            for number, grid in enumerate(self.operands):
                origin, zero = (record[_OPERANDS + 2 * number + k] for k in (0, 1))
                start = grid.at(arena + origin, y, x)
                yield (concat([start.load(k * grid.pixel, BLOCK).to(i32) for k in range(count)]) - zero).to(f32)

        constants, operands = all_constants(), all_operands()
        for kind, _ in self.steps:
            match kind:
                case "affine":
                    value = value * next(constants) + next(constants)
                case "scale":
                    value *= next(constants)
                case "clamp":
                    value = value.clip(next(constants), next(constants))
                case "leaky":
                    value = select(value < 0.0, value * next(constants), value)
                case "silu":
                    value = silu(value, next(constants), next(constants), next(constants))
                case "sigmoid":
                    value = concat([sigmoid(part) for part in value.split(target().lanes)])
                case "hardswish":
                    value *= (value * (1 / 6) + 0.5).clip(0.0, 1.0)
                case "add":
                    value += next(operands) * next(constants)
                case "multiply":
                    value *= next(operands) * next(constants)
        return value


def _is_bounded(layer: Layer) -> bool:
    """Whether every value stays small enough to round, whatever the input."""
    sums = [part.largest_sum(*layer.input.range) for part in layer.convolutions]
    size = np.full(1, max(sums or map(abs, layer.input.range)), float)
    for step in layer.steps[:-1]:
        constants = [abs(constant.astype(float)) for constant in step.constants]
        operand = max(map(abs, step.operand.range)) if step.operand else 1
        match step.kind:
            case "affine" | "scale" | "multiply":
                size = size * constants[0] * operand + sum(constants[1:])
            case "add":
                size = size + constants[0] * operand
            case "leaky":
                size = size * np.maximum(constants[0], 1)
            case "silu":
                size = size / np.maximum(constants[2], 1e-30)
            case "clamp":
                size = np.maximum(*(abs(np.clip(end, step.constants[0], step.constants[1])) for end in (-size, size)))
            case "sigmoid":
                size = np.ones(1)
    return bool((size < _ROUNDABLE).all())


def plan_epilogue(
    layer: Layer, buffers: Buffers, first_sums: Array, stride: Pair = (1, 1), phase: Pair = (0, 0)
) -> tuple[Epilogue, Array]:
    """The layer's epilogue and its records, for the outputs at `phase` within each `stride`."""
    buffer, out = buffers[layer.output], buffers.planes(layer.output.view()).phase(stride, phase)
    operands = []
    for view in layer.views[1:]:
        planes = buffers.planes(view)
        broadcast = view.shape != layer.output.shape
        operands.append(
            replace(planes, grid=replace(planes.grid, row=0, pixel=0)) if broadcast else planes.phase(stride, phase)
        )
    *steps, last = layer.steps
    dtype, limits = buffer.grid.dtype, np.iinfo(buffer.grid.dtype)
    low, high = ((np.rint(bound) + buffer.zero).astype(dtype) for bound in last.constants)  # rounding keeps order
    epilogue = Epilogue(
        tuple((step.kind, len(step.constants)) for step in steps),
        tuple(planes.grid for planes in operands),
        out.grid,
        centred=layer.output.bits < 8 * dtype.itemsize,
        bounded=_is_bounded(layer),
        clamps=bool(low.max() > limits.min or high.min() < limits.max),
    )
    bounds = [np.tile(by_plane(bound), 4 // dtype.itemsize).view(np.int32) for bound in (low, high)]
    header = np.stack([column for planes in (out, *operands) for column in (planes.origins, planes.zeros)])
    constants = [by_plane(constant).view(np.int32) for step in steps for constant in step.constants]
    wrapped = first_sums.astype(np.int64).astype(np.int32)  # sums wrap, and end in range
    return epilogue, np.hstack([by_plane(header).reshape(-1, buffer.planes).T, by_plane(wrapped), *bounds, *constants])
