"""Threads that help a caller through a table of steps, and sleep when there is none."""

import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue

import numpy as np

from visoc.base.arrays import Array, address
from visoc.simd.driver import Column, Driver, State
from visoc.simd.jit import link_all
from visoc.simd.kernel import Kernel
from visoc.simd.targets import Target


class _Pool:
    def __init__(self) -> None:
        self.forget_threads()

    def forget_threads(self) -> None:
        self._jobs: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0

    def start(self, jobs: Sequence[Callable[[], object]]) -> None:
        with self._lock:
            while self._threads < len(jobs):
                threading.Thread(target=self._serve, args=(self._jobs,), name="visoc-worker", daemon=True).start()
                self._threads += 1
        for job in jobs:
            self._jobs.put(job)

    @staticmethod
    def _serve(jobs: SimpleQueue[Callable[[], object]]) -> None:
        while True:
            jobs.get()()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.forget_threads)


@dataclass(frozen=True)
class Row:
    """One kernel of a table. With `beside_previous`, it does not wait for the row before it."""

    kernel: Kernel
    weights_offset: int
    parts: int
    beside_previous: bool = False


def table_of(rows: Sequence[Row]) -> Array:
    """The driver's table, without the kernels' addresses. A last row holds the count of all steps."""
    table = np.zeros((len(rows) + 1, len(Column)), np.intp)
    steps = after = 0
    for number, row in enumerate(rows):
        after = after if row.beside_previous else steps
        table[number] = 0, row.weights_offset, row.parts, steps, after
        steps += row.parts
    table[-1, Column.FIRST_STEP] = steps
    return table


class StepTable:
    """Linked rows, and the weights that they read."""

    def __init__(self, rows: Sequence[Row], weights: Array, target: Target) -> None:
        *kernels, driver = link_all([*(row.kernel for row in rows), Driver()], target)
        self.weights, self.driver, self.table = weights, driver.call, table_of(rows)
        self.table[:-1, Column.FUNCTION] = [kernel.address for kernel in kernels]
        self.address, self.weights_address = address(self.table), address(weights)
        self.steps = int(self.table[-1, Column.FIRST_STEP])


class Run:
    """One pass over some rows of a table. `scratch` has a line for each thread that may take part."""

    def __init__(self, table: StepTable, rows: range, arena: Array, scratch: Array) -> None:
        # The state is this run's alone, so a helper that wakes after the end finds every step taken.
        self._state = np.zeros(State.CLAIMS + table.steps, np.int32)
        self._state[State.DONE] = table.table[rows.start, Column.FIRST_STEP]
        self._table, self._rows, self._arena, self._scratch = table, rows, arena, scratch
        self.threads = len(scratch)
        self._seats = [threading.Lock() for _ in range(self.threads)]  # each guards a line of the scratch

    def drive(self, thread: int) -> bool:
        """Take part as one of the threads. False if the run was stopped before its end."""
        table, scratch = self._table, self._scratch
        with self._seats[thread]:
            return bool(
                table.driver(
                    table.address,
                    self._rows.start,
                    self._rows.stop,
                    address(self._state),
                    address(self._arena),
                    table.weights_address,
                    address(scratch) + thread * scratch.strides[0],
                    thread,
                    self.threads,
                )
            )

    def proceed(self) -> bool:
        """Run or resume on the calling thread and its helpers. False if it was stopped before the end."""
        self.resume()
        try:
            if self.threads > 1:
                _pool.start([partial(self.drive, thread) for thread in range(1, self.threads)])
            return self.drive(0)
        except BaseException:  # Ctrl-C: no helper may go on in memory that the caller is about to give up
            self.halt()
            raise

    def stop(self) -> None:
        """From any thread: start no further step."""
        self._state[State.STOP] = 1

    def halt(self) -> None:
        """Stop, and wait until every helper has ended its step."""
        self.stop()
        for seat in self._seats[1:]:
            with seat:
                pass

    def resume(self) -> None:
        self._state[State.STOP] = 0
