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
# Instructions for one register, as the cost model counts them.
_STEP_COSTS = {
    "affine": 2,
    "scale": 1,
    "clamp": 2,
    "leaky": 3,
    "silu": 13,
    "sigmoid": 20,
    "hardswish": 5,
    "add": 5,
    "multiply": 5,
}


@dataclass(frozen=True)
class Epilogue:
    """Reads one record for each output plane: offsets and zeros, the sums' first values, and the steps' constants."""

    steps: tuple[tuple[StepKind, int], ...]  # with the number of its constants
    operands: tuple[Grid, ...]
    out: Grid
    centred: bool  # the stored zero is 0
    saturates: bool  # narrowing does the lower half of the last clamp

    @property
    def _header(self) -> int:
        return round_up(_OPERANDS + 2 * len(self.operands), BLOCK)

    @property
    def cost(self) -> int:
        return 3 + sum(_STEP_COSTS[kind] for kind, _ in self.steps)

    def record(self, records: Pointer, plane: Index) -> Pointer:
        return records.view(i32) + plane * (self._header + BLOCK * (1 + sum(count for _, count in self.steps)))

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
            rounded = [round_half_even(part) for part in values.split(lanes)]
            for start in range(0, len(rounded), per_store):
                parts = rounded[start : start + per_store]
                packed = narrow(parts + parts[-1:] * (len(parts) % 2), zero, dtype)[: len(parts) * lanes]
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
            for number in range(1, 1 + sum(constants for _, constants in self.steps)):
                yield concat([record.view(f32).load(self._header + number * BLOCK, BLOCK)] * count)

        def all_operands() -> Iterator[Vec]:
            for number, grid in enumerate(self.operands):
                origin, zero = (record[_OPERANDS + 2 * number + k] for k in (0, 1))
                start = grid.at(arena + origin, y, x)
                yield (concat([start.load(k * grid.pixel, BLOCK).to(i32) for k in range(count)]) - zero).to(f32)

        constants, operands = all_constants(), all_operands()
        for position, (kind, _) in enumerate(self.steps, 1):
            match kind:
                case "affine":
                    value = value * next(constants) + next(constants)
                case "scale":
                    value *= next(constants)
                case "clamp":
                    low, high = next(constants), next(constants)
                    value = (value if self.saturates and position == len(self.steps) else value.max(low)).min(high)
                case "leaky":
                    value = select(value < 0.0, value * next(constants), value)
                case "silu":
                    value = silu(value)
                case "sigmoid":
                    value = concat([sigmoid(part) for part in value.split(target().lanes)])
                case "hardswish":
                    value *= (value * (1 / 6) + 0.5).clip(0.0, 1.0)
                case "add":
                    value += next(operands) * next(constants)
                case "multiply":
                    value *= next(operands) * next(constants)
        return value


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
    at_floor = bool((layer.steps[-1].constants[0] == layer.output.low - layer.output.zero).all())
    epilogue = Epilogue(
        tuple((step.kind, len(step.constants)) for step in layer.steps),
        tuple(planes.grid for planes in operands),
        out.grid,
        centred=layer.output.bits < 8 * buffer.grid.dtype.itemsize,
        saturates=at_floor and buffer.grid.dtype.itemsize == 1,
    )
    header = np.stack([column for planes in (out, *operands) for column in (planes.origins, planes.zeros)])
    constants = [by_plane(constant).view(np.int32) for step in layer.steps for constant in step.constants]
    wrapped = first_sums.astype(np.int64).astype(np.int32)  # sums wrap, and end in range
    return epilogue, np.hstack([by_plane(header).reshape(-1, buffer.planes).T, by_plane(wrapped), *constants])
