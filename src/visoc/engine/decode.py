"""A model's float tail, one vector of pixels at a time, with all of its rows in scratch."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from visoc.base.arrays import Array
from visoc.engine import costs
from visoc.engine.buffers import Planes
from visoc.engine.steps import Work, sections, share
from visoc.engine.transfer import column_runs, outside, real_channels, transposed
from visoc.graph.layers import Decode, Scatter
from visoc.simd import Index, Pointer, Target, Var, Vec, const, f32, i32, index, loop, target
from visoc.simd.functions import exp, sigmoid, sqrt
from visoc.tensor.blocked import BLOCK, Grid, by_plane

_FUNCTIONS: dict[str, Callable[..., Vec]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Sigmoid": sigmoid,
    "Exp": exp,
    "Sqrt": sqrt,
}


class _Rows:
    """The rows of the pixels in hand. Instructions append to them."""

    def __init__(self, scratch: Pointer) -> None:
        self._memory, self._lanes, self.count = scratch.view(f32), target().lanes, 0

    def __getitem__(self, row: Index) -> Vec:
        return self._memory.load(index(row) * self._lanes, self._lanes)

    def __setitem__(self, row: Index, value: Vec) -> None:
        self._memory[index(row) * self._lanes] = value


def _widened(value: Vec) -> Vec:
    lanes = target().lanes
    return value.splat(lanes) if value.lanes == 1 else value.take(k % value.lanes for k in range(lanes))


def _load_plane(rows: _Rows, row: Vec, start: Pointer, count: int, zero: Vec, gains: Pointer) -> None:
    for first in loop(0, BLOCK, target().lanes):
        for k, values in enumerate(real_channels(start + first, count, zero, gains + first)):
            rows[row + first + k] = _widened(values)


def _softmax(rows: _Rows, members: Pointer, length: int, first: Vec) -> None:
    peak, total = Var(rows[members[0]]), Var(const(0, f32, target().lanes))
    for k in loop(1, length):
        peak.value = peak.value.max(rows[members[k]])
    for k in loop(length):
        rows[first + k] = weight = exp((rows[members[k]] - peak.value).max(-60.0))
        total.value += weight
    share = 1.0 / total.value
    for k in loop(length):
        rows[first + k] *= share


@dataclass(frozen=True)
class DecodeKernel:
    """Each instruction and each store is a loop over its lines of one table of integers."""

    inputs: tuple[tuple[Grid, int], ...]  # with the number of planes
    instructions: tuple[tuple[str, int, int], ...]  # kind, lines, and operands or values in a line
    stores: tuple[tuple[int, int, int], ...]  # stride, lines, and rows in a line

    def emit(self, arena: Pointer, weights: Pointer, scratch: Pointer, part: Vec, parts: Vec) -> None:
        all_integers, all_floats = sections(weights, 2)
        size = self.inputs[0][0]
        for y in loop(*share(size.height, part, parts)):
            for x, count in column_runs(size.width):
                rows, integers, floats = _Rows(scratch), all_integers.view(i32), all_floats.view(f32)
                for grid, planes in self.inputs:
                    for plane in loop(planes):
                        start, zero = grid.at(arena + integers[2 * plane], y, x), integers[2 * plane + 1]
                        _load_plane(rows, plane * BLOCK + rows.count, start, count, zero, floats + plane * BLOCK)
                    integers, floats = integers + 2 * planes, floats + planes * BLOCK
                    rows.count += planes * BLOCK
                pixel = y * size.width + x
                for kind, lines, length in self.instructions:
                    for line in loop(lines):
                        operands, values = integers + line * length, floats + line * length
                        self._compute(kind, rows, line, operands, values, length, pixel, count)
                    integers += lines * length * (kind != "constant")
                    floats += lines * length * (kind in ("constant", "linear"))
                    rows.count += lines * (length if kind == "Softmax" else 1)
                for stride, lines, length in self.stores:
                    for line in loop(lines):
                        entry = integers + line * (length + 2)
                        out = outside(arena, entry[0]) + (index(entry[1]) + pixel * stride)
                        stored = [rows[entry[2 + k]][:count] for k in range(length)]
                        for k, ready in enumerate(stored if stride == 1 else transposed(stored, count)):
                            out[k * stride] = ready
                    integers += lines * (length + 2)

    @staticmethod
    def _compute(
        kind: str, rows: _Rows, line: Vec, operands: Pointer, values: Pointer, length: int, pixel: Vec, count: int
    ) -> None:
        if kind == "Softmax":
            _softmax(rows, operands, length, line * length + rows.count)
        elif kind == "constant":
            rows[line + rows.count] = _widened(values.load(pixel, count) if length > 1 else values[0])
        elif kind == "linear":
            total = Var(const(0, f32, target().lanes))
            for k in loop(length):
                total.value += rows[operands[k]] * values[k]
            rows[line + rows.count] = total.value
        else:
            rows[line + rows.count] = _FUNCTIONS[kind](*(rows[operands[k]] for k in range(length)))


def _store_lines(scatter: Scatter, slot: int, lanes: int) -> Iterator[tuple[int, list[int]]]:
    """Rows that lie side by side within a pixel are stored together, up to a vector of them at a time."""
    breaks = (
        np.flatnonzero(np.diff(scatter.offsets) != 1) + 1 if scatter.stride > 1 else np.arange(1, len(scatter.rows))
    )
    for rows, offsets in zip(np.split(scatter.rows, breaks), np.split(scatter.offsets, breaks), strict=True):
        length = min(len(rows), lanes)
        for first in np.minimum(np.arange(0, len(rows), length), len(rows) - length):
            yield length, [slot, offsets[first], *rows[first : first + length]]


def plan_decode(decode: Decode, inputs: Sequence[Planes], slots: Mapping[str, int], target: Target) -> Work:
    stores: dict[tuple[int, int], list[list[int]]] = {}
    for scatter in decode.outputs:
        for length, line in _store_lines(scatter, slots[scatter.name], target.lanes):
            stores.setdefault((scatter.stride, length), []).append(line)
    integers: list[Array] = [np.stack([planes.origins, planes.zeros], 1) for planes in inputs]
    integers += [*(each.operands for each in decode.instructions), *map(np.array, stores.values())]
    floats = [*(by_plane(view.gain) for view in decode.inputs), *(each.values for each in decode.instructions)]
    kernel = DecodeKernel(
        tuple((planes.grid, len(planes.origins)) for planes in inputs),
        tuple(
            (each.kind, len(each.operands), max(each.operands.shape[1], each.values.shape[-1]))
            for each in decode.instructions
        ),
        tuple((stride, len(lines), length) for (stride, length), lines in stores.items()),
    )
    grid = inputs[0].grid
    rows = sum(len(planes.origins) * BLOCK for planes in inputs) + sum(each.rows for each in decode.instructions)
    tables = [
        np.concatenate([part.ravel() for part in parts]).astype(dtype)
        for parts, dtype in ((integers, i32), (floats, f32))
    ]
    cycles = rows * grid.height * grid.width / target.lanes * 20 * costs.OTHER
    return Work("decode", kernel, tables, grid.height, cycles, rows * target.lanes * f32.itemsize)
