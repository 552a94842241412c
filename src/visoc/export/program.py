"""A model's plan laid out for C: one table of steps, a list of tensors, and the places in the caller's arena."""

import math
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from visoc.base.arrays import CACHE_LINE, Array, round_up
from visoc.base.errors import ModelError
from visoc.engine.buffers import Buffer
from visoc.engine.plan import Stage
from visoc.graph.ir import Node
from visoc.graph.points import find_points
from visoc.runtime.model import Model
from visoc.simd import Pointer, Vec, call, i32, i64, index_type, stack_array, when
from visoc.simd.driver import Column, State
from visoc.simd.workers import Row, table_of

MAX_THREADS = 8
WORD = 8  # bytes kept for each address or pointer-sized integer, on any target


class Status(IntEnum):
    OK = 0
    BAD_ARGUMENT = -1
    ARENA_TOO_SMALL = -2
    BAD_WEIGHTS = -3
    OUT_OF_ORDER = -4
    NO_SUCH_NAME = -5
    LAYER_FAILED = -6


class Control(IntEnum):
    """The words at the start of the arena."""

    SEAL = 0  # set by init, from the model and the arena's address
    WEIGHTS = 1
    THREADS = 2
    SCRATCH_BYTES = 3
    HOOK = 4
    HOOK_DATA = 5
    FIRST_ROW = 6  # 1 where a frame was written straight into the engine's input
    END_ROW = 7
    GIVEN = 8  # a bit for each input that is set and not yet used
    PLACEMENT = 9  # offset, scaled size and the region of the frame


CONTROL_WORDS = Control.PLACEMENT + 8


def word(memory: Pointer, number: Vec | int) -> Pointer:
    return (memory.view(i64) + number).view(index_type())


@dataclass(frozen=True)
class CallLayer:
    """A step that calls the user's function. Offsets are back from the engine's part of the arena."""

    callback: int
    inputs: tuple[tuple[bool, int], ...]  # in the weights or not; the offset there, or that of the tensor's address
    outputs: tuple[int, ...]
    state: int

    def emit(self, arena: Pointer, weights: Pointer, scratch: Pointer, part: Vec, parts: Vec) -> None:
        addresses = stack_array(index_type(), len(self.inputs) + len(self.outputs))
        for k, (constant, offset) in enumerate([*self.inputs, *((False, offset) for offset in self.outputs)]):
            addresses[k] = (weights + offset).address if constant else word(arena + offset, 0)[0]
        function, data = (Pointer.at(word(arena + self.callback, k)[0]) for k in (0, 1))
        with when(~call(function, data, addresses, addresses + len(self.inputs)).to(i32).equals(0)):
            (arena + self.state).view(i32).atomic_add(State.STOP, 1)


@dataclass
class Entry:
    """A tensor that the caller can name. It can be read once `ready` rows have run, until more than `lost` have."""

    name: str
    shape: tuple[int, ...]
    ready: int
    lost: int
    buffer: Buffer | None = None
    scales: Array | None = None
    floats: int | None = None  # its number among the float tensors


class Program:
    def __init__(self, model: Model) -> None:
        plan, graph = model.network.plan, model.graph
        assert plan
        self.model, self.plan = model, plan
        self.outputs = model.recipe.head.tensors if model.decoder else graph.outputs
        if model.decoder and not model.direct_head:
            raise ModelError("the head's tensors do not come from the engine; cut the graph before its float layers")
        schedule = model.network.schedule([] if model.decoder else graph.outputs, body_only=bool(model.decoder))
        self.layers = [node for part in schedule if not isinstance(part, Stage) for node in part.graph.nodes]
        made = [name for part in schedule if isinstance(part, Stage) for name in part.exports]
        self.floats = list(
            dict.fromkeys([*graph.inputs, *made, *(name for node in self.layers for name in node.outputs if name)])
        )
        for name in [*self.floats, *self.outputs]:
            if not graph.is_float(name) or not graph.shape(name) or name in graph.constants:
                raise ModelError(f"the tensor {name!r} is not float32 of a known shape; cut the graph before it")

        self.fixed_bytes = 0
        self._reserve(CONTROL_WORDS * WORD)
        self.addresses = self._reserve(len(self.floats) * WORD)
        self.callbacks = self._reserve(len(self.layers) * 2 * WORD)
        rows = len(plan.rows) + len(self.layers)
        self.table = self._reserve((rows + 1) * len(Column) * WORD)
        steps = max(sum(row.parts for row in plan.rows_for(count + 1)) for count in range(MAX_THREADS))
        self.state_bytes = (State.CLAIMS + steps + len(self.layers)) * i32.itemsize
        self.state = self._reserve(self.state_bytes)
        head = model.direct_head[0] if model.direct_head else None
        self.records = self._reserve(head.most * head.record_length * 4 if head else 0)
        # The caller's own inputs need no room, unless a frame must become a float tensor first.
        owned = self.floats[0 if model.preprocess and not model.direct_input else len(graph.inputs) :]
        self.places = {name: self._reserve(math.prod(graph.shape(name)) * 4) for name in owned}
        self.engine = self._reserve(plan.buffers.arena_bytes)
        self.shared_scratch_bytes = head.scratch_bytes if head else 0

        self.weights = bytearray(plan.weights.data)
        self.names: list[str] = []
        self._rows: list[int | Row] = []
        self._made_at = dict.fromkeys(graph.inputs, 0)
        for part in schedule:
            if isinstance(part, Stage):
                self._rows += part.rows
                self.names += [f"{plan.info[row].name} ({plan.info[row].algorithm})" for row in part.rows]
                self._made_at |= dict.fromkeys(part.exports, len(self._rows))
            else:
                for node in part.graph.nodes:
                    self._add_layer(node)
        self.entries = self._find_entries()

    def _reserve(self, size: int) -> int:
        start, self.fixed_bytes = self.fixed_bytes, round_up(self.fixed_bytes + size, CACHE_LINE)
        return start

    def _add_layer(self, node: Node) -> None:
        def address_of(name: str) -> int:
            return self.addresses + self.floats.index(name) * WORD - self.engine

        def operand(name: str) -> tuple[bool, int]:
            if name not in self.model.graph.constants:
                return False, address_of(name)
            self.weights += bytes(-len(self.weights) % CACHE_LINE)
            start = len(self.weights)
            self.weights += self.model.graph.constants[name].tobytes()
            return True, start

        callback = self.callbacks + self.layers.index(node) * 2 * WORD - self.engine
        outputs = tuple(address_of(name) for name in node.outputs if name)
        self._rows.append(
            Row(CallLayer(callback, tuple(map(operand, node.reads())), outputs, self.state - self.engine), 0, 1)
        )
        self.names.append(f"{node.label} (callback)")
        self._made_at |= dict.fromkeys(node.outputs, len(self._rows))

    def rows(self, threads: int = 1) -> list[Row]:
        cut = self.plan.rows_for(threads)
        return [cut[row] if isinstance(row, int) else row for row in self._rows]

    def tables(self) -> Array:
        """The driver's table for each number of threads."""
        return np.array([table_of(self.rows(count + 1)) for count in range(MAX_THREADS)], np.int32)

    def _rows_until(self, task: int) -> int:
        """How many rows have run once a task of the plan is done."""
        end = self.plan.task_ends[task]
        return 1 + max(k for k, row in enumerate(self._rows) if isinstance(row, int) and row < end)

    def _find_entries(self) -> list[Entry]:
        """The outputs first, then every other tensor."""
        graph, last = self.model.graph, len(self._rows)
        buffers = {buffer.tensor.name: buffer for buffer in self.plan.buffers}
        entries: dict[str, Entry] = {}
        for point in find_points(graph):
            if (buffer := buffers.get(point.quantised)) and point.original not in graph.inputs:
                # As the loader folds it, so that reading gives the floats that Python does.
                inverse = np.ravel(1 / np.asarray(point.factors, np.float64)).astype(np.float32)
                scales = np.broadcast_to(buffer.tensor.scale * inverse.astype(float), buffer.tensor.shape[0])
                entry = Entry(
                    point.original,
                    buffer.tensor.shape,
                    self._rows_until(buffer.born),
                    self._rows_until(buffer.dies),
                    buffer,
                    scales,
                )
                entries |= {point.original: entry}
        for name in self.model.recipe.head.tensors if self.model.decoder else ():
            buffer, gain = self.plan.kept_buffer(name) or (None, 0)
            assert buffer
            entries[name] = Entry(
                name,
                buffer.tensor.shape,
                self._rows_until(buffer.born),
                last,
                buffer,
                np.full(buffer.tensor.shape[0], gain),
            )
        for number, name in enumerate(self.floats[len(graph.inputs) :], len(graph.inputs)):
            entry = entries.get(name) or Entry(name, graph.shape(name)[1:], 0, 0)
            entries[name] = replace(entry, floats=number, ready=self._made_at[name])
        return [
            *(entries[name] for name in self.outputs),
            *(entry for name, entry in entries.items() if name not in self.outputs),
        ]
