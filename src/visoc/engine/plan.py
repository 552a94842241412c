"""All of a model's engine work: one table of steps, one block of weights, and the layout of one arena."""

import math
import struct
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from visoc.base.arrays import CACHE_LINE, Array, address, aligned_empty, round_up
from visoc.engine import costs
from visoc.engine.buffers import Buffer, Buffers, fills_planes
from visoc.engine.decode import plan_decode
from visoc.engine.lowering import plan_layer, with_gathers
from visoc.engine.steps import Work, pack_sections
from visoc.engine.transfer import SLOT_BYTES, Dequantise, Form, Quantise, plan_border, plan_export, plan_import
from visoc.graph.layers import Decode, Export, Import, Layer, Task, View, views_of
from visoc.simd import Target, u8
from visoc.simd.workers import Row, StepTable

_STEP_CYCLES = costs.CYCLES_PER_SECOND / 1000  # a stop is noticed within about a millisecond
_STRETCH_CYCLES = costs.CYCLES_PER_SECOND / 20
_SMALLEST_SHARE_CYCLES = 6000  # less is not worth moving to another core
_BALANCING_CYCLES = 150_000  # a share is cut into pieces of this size, which a faster thread can take over

Forms = tuple[tuple[str, Form], ...]  # of the outside tensors that are not plain float NCHW


@dataclass(frozen=True)
class RowInfo:
    """What a row of the table is for."""

    name: str
    tensor: str  # that it fills
    algorithm: str
    output_shape: tuple[int, int, int]
    multiply_adds: int
    bits: int  # of its inputs
    weight_bytes: int
    cycles: float


@dataclass(frozen=True)
class Stage:
    """The rows of one segment, and the float tensors that it takes and gives."""

    rows: range
    layers_end: int  # the rows from here on only export
    imports: list[str]
    exports: list[str]
    runs_on = "engine"


@dataclass(frozen=True, eq=False)
class Workspace:
    """The memory of one run at a time. A run counts on nothing that was in it before."""

    arena: Array
    scratch: Array  # a line for each thread

    def fits(self, plan: "Plan", threads: int) -> bool:
        lines, length = self.scratch.shape
        return bool(self.arena.size >= plan.buffers.arena_bytes and lines >= threads and length >= plan.scratch_bytes)

    def bind(self, slot: int, batch: Array, item: int) -> None:
        struct.pack_into("P", self.arena.data, slot * SLOT_BYTES, address(batch) + item * batch.strides[0])


def _parts(work: Work, threads: int) -> int:
    sharers = max(1, min(threads, int(work.cycles // _SMALLEST_SHARE_CYCLES)))
    pieces = math.ceil(work.cycles / sharers / _STEP_CYCLES)
    if sharers > 1 and not work.scratch_bytes:  # what a kernel keeps in scratch, each piece would have to make again
        pieces = max(pieces, min(4, int(work.cycles / sharers // _BALANCING_CYCLES)))
    return max(1, min(work.items, sharers * pieces))


def _outside_names(task: Task) -> list[str]:
    if isinstance(task, Decode):
        return [scatter.name for scatter in task.outputs]
    return [] if isinstance(task, Layer) else [task.name]


class Plan:
    """`segments` run in turn on one arena. The exports named in `kept` stay readable in it after the last."""

    def __init__(self, segments: Sequence[Sequence[Task]], kept: Collection[str], target: Target, threads: int) -> None:
        self.target, self.threads = target, threads
        staged = [[each for task in tasks for each in with_gathers(task)] for tasks in segments]
        tasks = [task for stage in staged for task in stage]
        names = dict.fromkeys(name for task in tasks for name in _outside_names(task))
        self.slots = {name: slot for slot, name in enumerate(names)}
        self._kept = {task.name: task.input for task in tasks if isinstance(task, Export) and task.name in kept}
        lasting = {tensor for view in self._kept.values() for tensor in view.tensors}
        self.buffers = Buffers(tasks, lasting, target, start=len(self.slots) * SLOT_BYTES)
        self.first_input = (
            self.buffers[tasks[0].output] if isinstance(tasks[0], Import) and tasks[0].gain is None else None
        )
        self.info: list[RowInfo] = []
        self.rows: list[Row] = []
        self.task_ends: list[int] = []  # for each task, the row after its last
        self._sizes: list[Work] = []
        self.scratch_bytes = CACHE_LINE
        self._blocks: list[Array] = []
        self._tables: dict[tuple[int, Forms], StepTable] = {}
        self._crossings = Counter(name for task in tasks for name in _outside_names(task))
        self.transfers: dict[str, tuple[int, Import | Export]] = {}  # for the tensors that one row alone moves
        self.stages = [self._add_stage(stage) for stage in staged]
        elapsed = np.cumsum([row.cycles for row in self.info]) // _STRETCH_CYCLES
        self._marks: list[int] = (np.flatnonzero(np.diff(elapsed)) + 1).tolist()
        weights = self.weights = aligned_empty((sum(row.weight_bytes for row in self.info),), u8)
        for row in reversed(self.rows):  # each block is freed as it is moved
            block = self._blocks.pop()
            weights[row.weights_offset :][: len(block)] = block

    def table(self, threads: int, forms: Forms = ()) -> StepTable:
        """The rows, linked into this process. A plan for another CPU never has one."""
        if (threads, forms) not in self._tables:
            rows = self.rows_for(threads)
            for name, form in forms:
                row, _ = self.transfers[name]
                kernel = rows[row].kernel
                assert isinstance(kernel, Quantise | Dequantise)
                rows[row] = replace(rows[row], kernel=replace(kernel, form=form))
            self._tables[threads, forms] = StepTable(rows, self.weights, self.target)
        return self._tables[threads, forms]

    def _add_stage(self, tasks: Sequence[Task]) -> Stage:
        first = layers_end = len(self.rows)
        for task in tasks:
            works = list(self._works(task))
            if isinstance(task, Import | Export) and self._crossings[task.name] == 1:
                self.transfers[task.name] = len(self.rows), task
            for work in works:
                offset = self.rows[-1].weights_offset + len(self._blocks[-1]) if self.rows else 0
                self._blocks.append(pack_sections(work.sections))
                self.rows.append(Row(work.kernel, offset, _parts(work, self.threads), work.beside_previous))
                self._sizes.append(replace(work, sections=()))
                self.info.append(
                    _describe(task, work, len(self._blocks[-1]), sum(not w.beside_previous for w in works))
                )
                self.scratch_bytes = max(self.scratch_bytes, round_up(work.scratch_bytes, CACHE_LINE))
            self.task_ends.append(len(self.rows))
            layers_end = layers_end if isinstance(task, Export | Decode) else len(self.rows)
        imports = [task.name for task in tasks if isinstance(task, Import)]
        exports = [name for task in tasks if not isinstance(task, Import) for name in _outside_names(task)]
        return Stage(range(first, len(self.rows)), layers_end, imports, list(dict.fromkeys(exports)))

    def _works(self, task: Task) -> Iterator[Work]:
        buffers = self.buffers
        if isinstance(task, Decode):
            yield plan_decode(task, [buffers.planes(view) for view in task.inputs], self.slots, self.target)
            return
        if isinstance(task, Export):
            yield plan_export(task.input, buffers.planes(task.input), self.slots[task.name], self.target)
            return
        buffer, planes = buffers[task.output], buffers.planes(task.output.view())
        if isinstance(task, Import):
            yield plan_import(task, buffer, planes, self.slots[task.name], self.target)
        else:
            yield from plan_layer(task, buffers, self.target)
        if buffer.read_past_edges:
            yield plan_border(buffer, planes)

    def stretches(self, rows: range) -> list[range]:
        """`rows` in runs that are short enough for Ctrl-C, which Python notices only between them."""
        marks = self._marks[bisect_right(self._marks, rows.start) : bisect_left(self._marks, rows.stop)]
        return [range(*ends) for ends in pairwise([rows.start, *marks, rows.stop])] if marks else [rows]

    def rows_for(self, threads: int) -> list[Row]:
        """The same rows, cut for another number of threads."""
        return [replace(row, parts=_parts(work, threads)) for row, work in zip(self.rows, self._sizes, strict=True)]

    def kept_buffer(self, name: str) -> tuple[Buffer, float] | None:
        """The buffer and gain of a kept export, if it is one whole tensor with one gain."""
        view: View | None = self._kept.get(name)
        if (
            view is None
            or not fills_planes(view)
            or view.channels != view.tensors[0].view().channels
            or np.ptp(view.gain)
        ):
            return None
        return self.buffers[view.tensors[0]], float(view.gain[0])

    def workspace(self, threads: int, other: Workspace | None = None) -> Workspace:
        """New memory for a run, which also has room for whatever fits `other`."""
        size, shape = self.buffers.arena_bytes, (threads, self.scratch_bytes)
        if other:
            size, shape = max(size, other.arena.size), tuple(np.maximum(shape, other.scratch.shape).tolist())
        return Workspace(aligned_empty((size,), u8), aligned_empty(shape, u8))


def _describe(task: Task, work: Work, weight_bytes: int, works: int) -> RowInfo:
    if isinstance(task, Export | Decode):
        tensor, shape = task.name, View.join(views_of(task)).shape
    else:
        tensor, shape = task.output.name, task.output.shape
    if not isinstance(task, Layer) or work.beside_previous:
        bits = task.output.bits if isinstance(task, Import) and not work.beside_previous else 0
        return RowInfo(task.name, tensor, work.algorithm, shape, 0, bits, weight_bytes, work.cycles)
    wide_weights = not all(part.fits_bytes for part in task.convolutions)
    bits = 16 if wide_weights else max(tensor.bits for tensor in task.input.tensors)
    return RowInfo(
        task.name, tensor, work.algorithm, shape, task.multiply_adds // works, bits, weight_bytes, work.cycles
    )
