"""The nodes that do work. A leg is a run of steps that need the same kind of thread."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from visoc.base.errors import Error, FileError, MediaError
from visoc.pipeline.flow import Queue
from visoc.pipeline.item import Item
from visoc.pipeline.meter import Meter
from visoc.runtime.device import Device

T = TypeVar("T")

# parallel: on the device, many frames at once. serial: on the device, a frame at a time and in order.
# thread: in order on the channel's own thread, where waiting holds up no core.
# brief: in order, and so short that it stays on whichever thread has the frame, since a change of thread costs more.
Mode = Literal["parallel", "serial", "thread", "brief"]

_DEPTH = 6


class PipelineError(Error, RuntimeError):
    """A stage or sink failed, or the pipeline is in no state for what was asked."""


@dataclass(frozen=True)
class Step:
    """`run` gives the item to go on with, or None to leave it out. `infers` marks the work that may have to wait."""

    name: str
    run: Callable[[Item], Item | None]
    mode: Mode
    infers: bool = False
    times_itself: bool = False


@dataclass(frozen=True)
class Crew:
    """What the nodes of one running channel share."""

    device: Device
    lock: threading.RLock
    meter: Meter
    priority: int
    fail: Callable[[BaseException], None]

    def timed(self, name: str, function: Callable[..., T], *arguments: Any) -> T:
        start = time.perf_counter()
        value = function(*arguments)
        spent = time.perf_counter() - start
        with self.lock:
            self.meter.seconds[name] += spent
        return value

    def submit(self, name: str, urgent: bool, function: Callable[..., T], *arguments: Any) -> Future[T]:
        return self.device.submit(self.timed, name, function, *arguments, priority=self.priority + urgent)

    def work(self, name: str, urgent: bool, function: Callable[..., T], *arguments: Any) -> T:
        """Wait while the device calls `function`."""
        return self.submit(name, urgent, function, *arguments).result()

    def run_steps(self, steps: Sequence[Step], item: Item) -> Item | None:
        for step in steps:
            try:
                if step.times_itself:
                    following = step.run(item)
                elif step.mode == "serial":
                    following = self.work(step.name, item.live and not step.infers, step.run, item)
                else:
                    following = self.timed(step.name, step.run, item)
            except BaseException as error:
                self.fail(_blamed(error, step, item))
                return None
            if following is None:
                return None
            item = following
        return item


def _blamed(error: BaseException, step: Step, item: Item) -> BaseException:
    if isinstance(error, FileError | MediaError | BrokenPipeError | MemoryError) or not isinstance(error, Exception):
        return error  # these say enough
    cause = error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    blamed = PipelineError(f"{item.channel}: {step.name} failed on frame {item.number}: {cause}")
    blamed.__cause__ = error
    return blamed


@dataclass(slots=True)
class _Flight:
    item: Item | None = None
    landed: bool = False
    done: bool = False


class ParallelLeg(Queue):
    """Runs frames side by side on the device, and then in order through any brief steps and on.

    It keeps one turn in the device's queue, and a turn picks its frame only when it starts. So channels take turns
    whatever their rates, and a frame does not age while its channel waits for a core.
    """

    def __init__(self, crew: Crew, steps: Sequence[Step], first: bool) -> None:
        super().__init__(crew.lock, crew.meter, _DEPTH)
        self._crew, self._width = crew, crew.device.cores + 1
        self._steps, self._brief = ([step for step in steps if step.mode == mode] for mode in ("parallel", "brief"))
        # Live frames that only need scaling, or that are half done, go before new inferences.
        self._urgent = not (first and any(step.infers for step in steps))
        self._flights: deque[_Flight] = deque()
        self._turn_queued = self._finishing = False
        self._source = ""
        self._opening: _Flight | None = None  # its first frame, while that is being worked on

    def _may_start(self) -> bool:
        """A source's first frame is never overtaken, since regions in pixels are measured on it."""
        return bool(self.waiting) and (not self._opening or self.waiting[0][0].source != self._source)

    def wake(self) -> None:
        flights = self._flights
        while flights and flights[0].done:
            if item := flights[0].item:
                if not (item.live or self.can_send()):
                    break
                self.send(item)
            flights.popleft()
        if self._may_start() and not self._turn_queued and len(flights) < self._width:
            self._queue_turn(self._crew.priority + (self._urgent and self.waiting[0][0].live))
        elif self.ending and not (self.waiting or flights or self.closed):
            self.finish()

    def _queue_turn(self, priority: int) -> None:
        self._turn_queued = True
        try:
            self._crew.device.submit(self._turn, priority=priority).add_done_callback(self._check_turn)
        except Error as error:  # the user has closed the device
            self._crew.fail(error)

    def _check_turn(self, turn: Future[None]) -> None:
        if (turn.cancelled() or turn.exception()) and not self.closed:
            self._crew.fail(PipelineError("the device was closed while the pipeline ran"))

    def _turn(self) -> None:
        with self._crew.lock:
            self._turn_queued = False
            if not self._may_start():
                return
            self._flights.append(flight := _Flight())
            item = self.take()
            if item.source != self._source:
                self._source, self._opening = item.source, flight
            self.wake()
        following = self._crew.run_steps(self._steps, item)
        with self._crew.lock:
            flight.item, flight.landed, flight.done = following, True, not self._brief
            if flight is self._opening:
                self._opening = None
            if self._brief and not self._finishing:
                self._finish_landed()
            self.wake()

    def _finish_landed(self) -> None:
        """One thread at a time takes all frames that are next in order through the brief steps."""
        self._finishing = True
        while (flight := next((each for each in self._flights if not each.done), None)) and flight.landed:
            self._crew.lock.release()
            try:
                flight.item = flight.item and self._crew.run_steps(self._brief, flight.item)
            finally:
                self._crew.lock.acquire()
            flight.done = True
        self._finishing = False


class ThreadLeg(Queue):
    """Runs frames in order on a thread of its own, and closes `resources` there when the frames end."""

    def __init__(self, crew: Crew, steps: Sequence[Step], resources: ExitStack | None = None) -> None:
        super().__init__(crew.lock, crew.meter, _DEPTH)
        self.crew, self._steps, self._resources = crew, steps, resources or ExitStack()
        self.thread = threading.Thread(target=self._serve, name="visoc-channel", daemon=True)

    def process(self, item: Item | None) -> Iterable[Item]:
        """What becomes of an item. None marks the end."""
        following = item and self.crew.run_steps(self._steps, item)
        return (following,) if following else ()

    def _serve(self) -> None:
        try:
            with self._resources:
                while self._pass_one():
                    pass
        except BaseException as error:
            self.crew.fail(error)
        with self.crew.lock:
            self.finish()

    def _pass_one(self) -> bool:
        with self.crew.lock:
            while not (self.waiting or self.ending):
                self.changed.wait()
            item = self.take() if self.waiting else None
        for following in self.process(item):
            with self.crew.lock:
                while not (following.live or self.can_send()):
                    self.changed.wait()
                self.send(following)
        return item is not None


def split_into_legs(crew: Crew, steps: Sequence[Step], resources: ExitStack) -> Iterator[Queue]:
    """The last leg closes `resources`, so a step that holds any must not be brief."""
    runs: list[list[Step]] = []
    for step in steps:
        if step.mode == "parallel":
            joins = bool(runs) and runs[-1][-1].mode == "parallel"
        else:
            joins = bool(runs) and (step.mode == "brief" or runs[-1][0].mode != "parallel")
        runs += [] if joins else [[]]
        runs[-1].append(step)
    for run in runs:
        if run[0].mode == "parallel":
            yield ParallelLeg(crew, run, first=run is runs[0])
        else:
            yield ThreadLeg(crew, run, resources if run is runs[-1] else None)
