"""A graph that runs: the engine's segments, ONNX Runtime's and custom layers, in turn."""

import weakref
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace

import numpy as np

from visoc.base.arrays import Array, aligned_empty
from visoc.base.errors import ModelError
from visoc.base.limits import MAX_ARENA_BYTES
from visoc.engine.plan import Forms, Plan, Stage, Workspace
from visoc.graph.ir import Graph
from visoc.graph.layers import Import
from visoc.graph.passes import fuse_activations
from visoc.graph.segments import EngineSegment, split_graph
from visoc.runtime import arenas
from visoc.runtime.cores import checkpoint
from visoc.runtime.session import Session
from visoc.runtime.sharing import share
from visoc.runtime.tasks import this_thread
from visoc.runtime.tracing import span, traces
from visoc.simd import Target, f32, host_target
from visoc.simd.workers import Run

_UNTRACED = nullcontext()


class Network:
    """Safe to run from many threads. The first `body_length` segments make `cuts`; the rest are the float tail."""

    def __init__(
        self,
        graph: Graph,
        cuts: Collection[str] = (),
        threads: int = 1,
        target: Target | None = None,
        *,
        shared: bool = False,
    ) -> None:
        self.outputs = graph.outputs
        graph = fuse_activations(replace(graph, outputs=[*graph.outputs, *cuts]))
        parts = split_graph(graph, cuts)
        engine = [part.tasks for part in parts if isinstance(part, EngineSegment)]
        self.plan = Plan(engine, cuts, target or host_target(), threads) if engine else None
        if self.plan and shared:
            self.plan.weights = share(self.plan.weights)
        stages = iter(self.plan.stages if self.plan else ())
        self.segments = [
            next(stages) if isinstance(part, EngineSegment) else Session(part.graph, threads) for part in parts
        ]
        self.body_length = max(
            (k + 1 for k, part in enumerate(self.segments) if set(made_by(part)) & set(cuts)), default=0
        )
        self._constants = {name: graph.constants[name] for name in graph.outputs if name in graph.constants}
        self._shapes = {name: graph.shape(name) for part in self.segments for name in (*read_by(part), *made_by(part))}
        self.batch = graph.shape(graph.inputs[0])[0] if self.plan else 0
        if self.plan and self.batch * (self.plan.buffers.arena_bytes + self.plan.scratch_bytes) > MAX_ARENA_BYTES:
            raise ModelError(f"a fixed batch of {self.batch} needs more than the limit of 2 GiB of working memory")
        self._schedules: dict[object, list[Stage | Session]] = {}
        self._threads = threads
        weakref.finalize(self, arenas.free_idle)
        if target is None:  # else it may be planned for another CPU, and never run here
            self._prepare()

    def _prepare(self) -> None:
        """Build kernels and sessions now, so that a model which cannot run fails to load."""
        if self.plan:
            self.plan.table(self._threads)
        for segment in self.segments[: self.body_length if self.plan else None]:
            if isinstance(segment, Session):
                segment.open()

    def takes_prefilled(self, name: str) -> bool:
        """Whether the input `name` is used only as the plan's first buffer, so that a caller can write that itself."""
        reads = [(number, read) for number, part in enumerate(self.segments) for read in read_by(part)]
        return (
            self.batch == 1
            and reads[:1] == [(0, name)]
            and isinstance(self.segments[0], Stage)
            and all(read != name for _, read in reads[1:])
        )

    def only_engine_moves(self, name: str, shape: tuple[int, ...]) -> bool:
        """Whether one kernel, which knows each item as `shape`, is all that touches this input or output."""
        if not self.plan or name not in self.plan.transfers:
            return False
        task = self.plan.transfers[name][1]
        if isinstance(task, Import):
            readers, own = sum(name in read_by(part) for part in self.segments), task.output.shape
            alone = readers == 1 and name not in self.outputs
        else:
            own = task.input.shape
            alone = self.outputs.count(name) == 1 and not any(name in read_by(part) for part in self.segments)
        return alone and (*shape, 1, 1)[:3] == own

    def own_workspaces(self) -> list[Workspace]:
        return [self.plan.workspace(self.threads) for _ in range(self.batch)] if self.plan else []

    @contextmanager
    def workspaces(self) -> Iterator[list[Workspace]]:
        """Memory for one run: an arena for each item of the batch."""
        spaces = [arenas.borrow(self.plan, self.threads) for _ in range(self.batch)] if self.plan else []
        try:
            yield spaces
        finally:
            arenas.give_back(spaces)

    @property
    def threads(self) -> int:
        """How many share a run that this thread starts: on a device, the cores of its task."""
        return this_thread.core.threads if this_thread.core else self._threads

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        with self.workspaces() as spaces:
            return self.run_in(spaces, feeds, self.schedule(self.outputs))

    def schedule(
        self, wanted: Collection[str], *, body_only: bool = False, prefilled: bool = False
    ) -> list[Stage | Session]:
        """The segments to run, without the exports that nothing reads, nor the first import if it is `prefilled`."""
        key = tuple(wanted), body_only, prefilled
        if key not in self._schedules:
            needed, segments = set(wanted), self.segments[: self.body_length if body_only else None]
            for number, segment in reversed(list(enumerate(segments))):
                if isinstance(segment, Stage):
                    if needed.isdisjoint(segment.exports):
                        segment = replace(segment, rows=range(segment.rows.start, segment.layers_end), exports=[])
                    if prefilled and number == 0:
                        segment = replace(segment, rows=segment.rows[1:], imports=segment.imports[1:])
                    segments[number] = segment
                needed.update(read_by(segment))
            self._schedules[key] = segments
        return self._schedules[key]

    def run_in(
        self,
        spaces: list[Workspace],
        feeds: Mapping[str, Array],
        schedule: list[Stage | Session],
        out: Mapping[str, Array] | None = None,
        forms: Forms = (),
    ) -> dict[str, Array]:
        """Every tensor that crossed between the segments.

        The engine writes into the arrays `out`, which are plain float NCHW unless `forms` name them. The caller vouches
        for those, and for the feeds that `forms` name.
        """
        tensors = {**self._constants, **feeds}
        for segment in schedule:
            with self._span(segment) if traces else _UNTRACED:
                if isinstance(segment, Session):
                    checkpoint()
                    tensors |= segment.run(tensors)
                else:
                    tensors |= self._run_stage(segment, spaces, tensors, out or {}, forms)
        return tensors

    def _run_stage(
        self, stage: Stage, spaces: list[Workspace], tensors: dict[str, Array], out: Mapping[str, Array], forms: Forms
    ) -> dict[str, Array]:
        assert self.plan
        formed = dict(forms)
        arrays = {name: tensors[name] if name in formed else self._checked(name, tensors) for name in stage.imports}
        for name in stage.exports:
            arrays[name] = out[name] if name in out else aligned_empty(self._shapes[name], f32)
        for item, space in enumerate(spaces):
            for name, array in arrays.items():
                space.bind(self.plan.slots[name], array, item)
            if traces and any(trace.layers for trace in traces):
                for row in stage.rows:
                    info = self.plan.info[row]
                    with span("layer", info.name, runs_on="engine", algorithm=info.algorithm, shape=info.output_shape):
                        self.run_rows(space, range(row, row + 1), forms)
            else:
                for rows in self.plan.stretches(stage.rows):
                    self.run_rows(space, rows, forms)
        return arrays

    def _checked(self, name: str, tensors: dict[str, Array]) -> Array:
        """Kernels check nothing, and ONNX Runtime does not always make the shape that ONNX infers."""
        if tensors[name].shape != self._shapes[name]:
            raise ModelError(f"the tensor {name!r} should have the shape {self._shapes[name]}: {tensors[name].shape}")
        return np.ascontiguousarray(tensors[name], f32)

    def run_rows(self, space: Workspace, rows: range, forms: Forms = ()) -> None:
        assert self.plan
        threads = self.threads
        run = Run(self.plan.table(threads, forms), rows, space.arena, space.scratch[:threads])
        if core := this_thread.core:
            core.finish(run)
        else:
            run.proceed()

    def layers(self, segment: Stage | Session) -> list[str]:
        if isinstance(segment, Session):
            return [node.label for node in segment.graph.nodes]
        assert self.plan
        return list(dict.fromkeys(self.plan.info[row].name for row in segment.rows))

    def _span(self, segment: Stage | Session) -> AbstractContextManager[None]:
        names = self.layers(segment)
        return span("segment", " to ".join(dict.fromkeys(names[:1] + names[-1:])), runs_on=segment.runs_on)


def made_by(segment: Stage | Session) -> list[str]:
    return segment.graph.outputs if isinstance(segment, Session) else segment.exports


def read_by(segment: Stage | Session) -> list[str]:
    return segment.graph.inputs if isinstance(segment, Session) else segment.imports
