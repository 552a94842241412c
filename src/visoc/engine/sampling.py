"""Layers without weights: pooling, resizing and arithmetic on each value. Tables say where each output reads."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from visoc.base.arrays import Array
from visoc.engine import costs
from visoc.engine.buffers import Buffers
from visoc.engine.epilogue import Epilogue, plan_epilogue
from visoc.engine.steps import Work, column_tiles, row_items, sections, share_of_rows
from visoc.graph.layers import Average, Blend, Layer, Maximum
from visoc.simd import Pointer, Target, Var, Vec, concat, const, f32, i32, index, loop
from visoc.tensor.blocked import BLOCK, Grid

_PIXELS = 4


@dataclass(frozen=True)
class _Sampling:
    """Subclasses give the values of a few outputs. `rows` and `columns` point at those outputs' table entries."""

    source: Grid
    planes: int
    entries: tuple[int, int]  # for each output row, and for each output column
    copies: bool  # the epilogue would change nothing
    epilogue: Epilogue

    def values(self, origin: Pointer, zero: Vec, y: Vec, x: Vec, rows: Pointer, columns: list[Pointer]) -> list[Vec]:
        return [self.source.at(origin, y, x).load(k * BLOCK, BLOCK) for k in range(len(columns))]

    def emit(self, arena: Pointer, weights: Pointer, scratch: Pointer, part: Vec, parts: Vec) -> None:
        records, origins, rows, columns = (section.view(i32) for section in sections(weights, 4))
        out = self.epilogue.out
        for plane, y in share_of_rows(self.planes, out.height, part, parts):
            record, origin = self.epilogue.record(records, plane), (arena + origins[plane]).view(self.source.dtype)
            zero = -self.epilogue.first_sums(record)
            for x, pixels in column_tiles(out.width, _PIXELS):
                entries = [columns + (x + k) * self.entries[1] for k in range(pixels)]
                values = self.values(origin, zero, y, x, rows + y * self.entries[0], entries)
                if self.copies:
                    self.epilogue.store_values(self.epilogue.destination(arena, record, y, x), 0, concat(values))
                else:
                    centred = [value if value.dtype == f32 else value.to(i32) - zero for value in values]
                    self.epilogue.store(arena, record, y, x, centred)


@dataclass(frozen=True)
class Elementwise(_Sampling):
    pass


@dataclass(frozen=True)
class Largest(_Sampling):
    """Entries are the offsets of the taps."""

    def values(self, origin: Pointer, zero: Vec, y: Vec, x: Vec, rows: Pointer, columns: list[Pointer]) -> list[Vec]:
        best = [Var(const(int(np.iinfo(self.source.dtype).min), self.source.dtype, BLOCK)) for _ in columns]
        offsets = [[column[tap] for tap in range(self.entries[1])] for column in columns]
        for tap in loop(self.entries[0]):
            line = origin + rows[tap]
            for largest, taps in zip(best, offsets, strict=True):
                for offset in taps:
                    largest.value = largest.value.max(line.load(offset, BLOCK))
        return [largest.value for largest in best]


@dataclass(frozen=True)
class Mean(_Sampling):
    """Entries are the first input, the end, and the share."""

    def values(self, origin: Pointer, zero: Vec, y: Vec, x: Vec, rows: Pointer, columns: list[Pointer]) -> list[Vec]:
        def mean(column: Pointer) -> Vec:
            total = Var(-zero * ((rows[1] - rows[0]) * (column[1] - column[0])))
            for row in loop(index(rows[0]), index(rows[1])):
                for across in loop(index(column[0]), index(column[1])):
                    total.value += self.source.at(origin, row, across).load(0, BLOCK).to(i32)
            return total.value.to(f32) * (rows.view(f32)[2] * column.view(f32)[2])

        return [mean(column) for column in columns]


@dataclass(frozen=True)
class Linear(_Sampling):
    """Entries are the offsets of both taps, and the fraction."""

    def values(self, origin: Pointer, zero: Vec, y: Vec, x: Vec, rows: Pointer, columns: list[Pointer]) -> list[Vec]:
        def across(column: Pointer) -> Iterator[Vec]:
            for row in (0, 1):
                left, right = ((origin + rows[row]).load(column[k], BLOCK).to(i32) for k in (0, 1))
                yield (left - zero).to(f32) + (right - left).to(f32) * column.view(f32)[2]

        return [upper + (lower - upper) * rows.view(f32)[2] for upper, lower in map(across, columns)]


def _with_floats(integers: Array, floats: Array) -> Array:
    return np.column_stack([integers, floats.astype(np.float32).view(np.int32)])


def _two_taps(positions: Array, length: int, stride: int) -> Array:
    first = positions.astype(int)
    return _with_floats(np.stack([first, np.minimum(first + 1, length - 1)], 1) * stride, positions - first)


def _only_copies(layer: Layer, buffers: Buffers) -> bool:
    """Whether the steps give back each stored value. A gain within 1e-6 of one cannot move a 16-bit integer."""
    out, first, last = buffers[layer.output], layer.steps[0], layer.steps[-1]
    stored = {
        (buffers[tensor].grid.dtype, buffers[tensor].zero, buffers[tensor].range) for tensor in layer.input.tensors
    }
    if len(layer.steps) > 2 or stored != {(out.grid.dtype, out.zero, out.range)}:
        return False
    unclamped = all((bound == end - out.zero).all() for bound, end in zip(last.constants, out.range, strict=True))
    return unclamped and bool((abs(first.constants[0] - 1) < 1e-6).all()) and not first.constants[1].any()


def plan_sampling(layer: Layer, buffers: Buffers, target: Target) -> Work:
    source, operation = buffers.planes(layer.input), layer.operation
    grid, planes = source.grid, len(source.origins)
    epilogue, records = plan_epilogue(layer, buffers, -source.zeros.repeat(BLOCK))
    kind: type[_Sampling] = Elementwise
    tables, taps = [np.zeros((0, 0))] * 2, 1
    if isinstance(operation, Maximum):
        kind, tables = Largest, [operation.rows * grid.row, operation.columns * grid.pixel]
        taps = operation.rows.shape[1] * operation.columns.shape[1]
    elif isinstance(operation, Average):
        kind = Mean
        tables = [
            _with_floats(operation.rows, operation.row_shares),
            _with_floats(operation.columns, operation.column_shares),
        ]
        taps = int(np.diff(operation.rows).max() * np.diff(operation.columns).max())
    elif isinstance(operation, Blend):
        kind, taps = Linear, 8
        tables = [
            _two_taps(operation.rows, grid.height, grid.row),
            _two_taps(operation.columns, grid.width, grid.pixel),
        ]
    copies = kind in (Elementwise, Largest) and _only_copies(layer, buffers)
    kernel = kind(grid, planes, (tables[0].shape[1], tables[1].shape[1]), copies, epilogue)
    out = epilogue.out
    cycles = costs.vectors_in(target, planes, out.height * out.width) * (
        taps + (0 if copies else epilogue.cost * costs.OTHER)
    )
    constants = [records, source.origins, *(table.astype(np.int32) for table in tables)]
    return Work(
        "pick" if kind is Largest and taps == 1 else kind.__name__.lower(),
        kernel,
        constants,
        row_items(planes, out.height),
        cycles,
    )
