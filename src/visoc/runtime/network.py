"""A graph that runs: the engine's segments, ONNX Runtime's and custom layers, in turn."""

import weakref
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from visoc.base.arrays import Array, aligned_empty
from visoc.engine.plan import Plan, Stage, Workspace
from visoc.graph.ir import Graph
from visoc.graph.passes import fuse_activations
from visoc.graph.segments import EngineSegment, split_graph
from visoc.runtime import arenas
from visoc.runtime.cores import checkpoint
from visoc.runtime.session import Session
from visoc.runtime.tasks import this_thread
from visoc.simd import Target, f32, host_target
from visoc.simd.workers import Run


class Network:
    """Safe to run from many threads. The first `body_length` segments make `cuts`; the rest are the float tail."""

    def __init__(
        self, graph: Graph, cuts: Collection[str] = (), threads: int = 1, target: Target | None = None
    ) -> None:
        self.outputs = graph.outputs
        graph = fuse_activations(replace(graph, outputs=[*graph.outputs, *cuts]))
        parts = split_graph(graph, cuts)
        engine = [part.tasks for part in parts if isinstance(part, EngineSegment)]
        self.plan = Plan(engine, cuts, target or host_target(), threads) if engine else None
        stages = iter(self.plan.stages if self.plan else ())
        self.segments = [
            next(stages) if isinstance(part, EngineSegment) else Session(part.graph, threads) for part in parts
        ]
        self.body_length = max(
            (k + 1 for k, part in enumerate(self.segments) if set(_made(part)) & set(cuts)), default=0
        )
        self._constants = {name: graph.constants[name] for name in graph.outputs if name in graph.constants}
        self._shapes = {name: graph.shape(name) for part in self.segments for name in _made(part)}
        self._batch = graph.shape(graph.inputs[0])[0] if self.plan else 0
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
        reads = [(number, read) for number, part in enumerate(self.segments) for read in _read(part)]
        return (
            self._batch == 1
            and reads[:1] == [(0, name)]
            and isinstance(self.segments[0], Stage)
            and all(read != name for _, read in reads[1:])
        )

    @contextmanager
    def workspaces(self) -> Iterator[list[Workspace]]:
        """Memory for one run: an arena for each item of the batch."""
        spaces = [arenas.borrow(self.plan, self.threads) for _ in range(self._batch)] if self.plan else []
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
                needed.update(_read(segment))
            self._schedules[key] = segments
        return self._schedules[key]

    def run_in(
        self, spaces: list[Workspace], feeds: Mapping[str, Array], schedule: list[Stage | Session]
    ) -> dict[str, Array]:
        """Every tensor that crossed between the segments."""
        tensors = {**self._constants, **feeds}
        for segment in schedule:
            if isinstance(segment, Session):
                checkpoint()
                tensors |= segment.run(tensors)
                continue
            assert self.plan
            bound = {name: np.ascontiguousarray(tensors[name], f32) for name in segment.imports}
            bound |= {name: aligned_empty(self._shapes[name], f32) for name in segment.exports}
            tensors |= bound
            for item, space in enumerate(spaces):
                for name, array in bound.items():
                    space.bind(self.plan.slots[name], array, item)
                self.run_rows(space, segment.rows)
        return tensors

    def run_rows(self, space: Workspace, rows: range) -> None:
        assert self.plan
        threads = self.threads
        run = Run(self.plan.table(threads), rows, space.arena, space.scratch[:threads])
        if core := this_thread.core:
            core.finish(run)
        else:
            run.proceed()


def _made(segment: Stage | Session) -> list[str]:
    return segment.graph.outputs if isinstance(segment, Session) else segment.exports


def _read(segment: Stage | Session) -> list[str]:
    return segment.graph.inputs if isinstance(segment, Session) else segment.imports
