"""The thread that serves one core of a device.

A task is overtaken on its own thread: the driver stops between two steps, the urgent task runs as a nested call, and
the driver resumes. So nothing is saved or copied, and the core never has two busy threads.
"""

from __future__ import annotations

import logging
import os
import threading
import time
from concurrent.futures import InvalidStateError
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from visoc.base.threads import usable_cpus
from visoc.runtime.tasks import MOST_URGENT, DeviceError, Task, TaskTimeoutError, this_thread
from visoc.runtime.tracing import call_name, record, traces
from visoc.simd.alarm import Alarm

if TYPE_CHECKING:
    from visoc.runtime.scheduler import Scheduler
    from visoc.simd.workers import Run

_log = logging.getLogger(__name__)

_DEEPEST = 16  # overtaken tasks on one core, each with its arena and stack; then only the top priority overtakes


class _Interrupted(BaseException):
    """Unwinds a task, past its own `except Exception`."""


class Core:
    def __init__(self, scheduler: Scheduler, number: int, cpu: int | None) -> None:
        self.number, self._scheduler, self._cpu = number, scheduler, cpu
        self.lane: list[Task[Any]] = []  # the tasks that wait for this core alone
        self.asleep = self.alerted = self.held = False
        self.priority = 0
        self.task: Task[Any] | None = None
        self._run: Run | None = None
        self._depth = 0
        self._alarm = Alarm(watches=cpu is not None and len(usable_cpus()) > 1)
        self.thread = threading.Thread(target=self._serve, name=f"visoc-core-{number}", daemon=True)

    def wake(self) -> None:
        self.asleep = False
        self._alarm.ring()

    def alert(self) -> None:
        """From any thread: have the running task come to its next checkpoint."""
        self.alerted = True
        if run := self._run:
            run.stop()

    def _serve(self) -> None:
        this_thread.core = self
        if self._cpu is not None and hasattr(os, "sched_setaffinity"):
            with suppress(OSError):  # the process has lost that CPU
                os.sched_setaffinity(0, [self._cpu])
        while not self._scheduler.closed:
            if not self.execute(self._scheduler.take(self)) and not self._scheduler.closed:
                self._alarm.wait()

    def execute(self, task: Task[Any] | None) -> bool:
        """Run a task that is off its queue, and then its callbacks. False if there is none."""
        if task is None:
            return False
        outer, self.task = self.task, task
        self._depth += 1
        value = error = None
        start = time.perf_counter()
        try:
            assert task.call
            if task.set_running_or_notify_cancel() and not _overdue(task):
                value = task.call()
        except _Interrupted:
            pass
        except BaseException as raised:
            error = raised
        self.task = None
        if traces:
            record("task", call_name(task.call), start, priority=task.priority)
        try:
            if error := error or _overdue(task):
                task.set_exception(error)
            else:
                task.set_result(value)
        except InvalidStateError:
            pass  # it has failed already, for being overdue
        except BaseException:
            _log.exception("a task's callback tried to end its thread")
        self._scheduler.retire(task)
        self.task, self._depth = outer, self._depth - 1
        if outer:
            self.alerted = True  # more may have come for it meanwhile
        del task, error  # the traceback keeps this frame, which must not keep the traceback
        return True

    def checkpoint(self) -> None:
        """Let more urgent tasks go first, and end the running task if it was stopped."""
        if task := self.task:
            above = task.priority if self._depth < _DEEPEST else max(task.priority, MOST_URGENT - 1)
            while self.alerted and not task.interruption and self.execute(self._scheduler.take(self, above)):
                pass
            if task.interruption:
                raise _Interrupted

    @property
    def threads(self) -> int:
        return max(len(self.task.cores), 1) if self.task else 1

    def _drive(self, run: Run, thread: int) -> bool:
        self._run = run  # before the flag is read, so that an alert is either seen here or stops the run
        try:
            return not (self.alerted and self.task) and run.drive(thread)
        finally:
            self._run = None

    def finish(self, run: Run) -> None:
        """Drive a run to its end, with the help of the task's other cores."""
        while True:
            self.checkpoint()
            run.resume()
            helpers = self._call_helpers(run) if run.threads > 1 else ()
            done = self._drive(run, 0)
            for helper in helpers:
                helper.cancel()
            if done:
                return
            run.halt()

    def _call_helpers(self, run: Run) -> list[Task[bool]]:
        assert self.task
        helpers = []
        for thread, number in enumerate(self.task.cores[1:], 1):
            call = partial(self._scheduler.cores[number]._drive, run, thread)
            helper = Task(self._scheduler, call, self.task.priority, (number,))
            with suppress(DeviceError):  # it is closing
                self._scheduler.add(helper, beside=self.task)
                helpers.append(helper)
        return helpers


def _overdue(task: Task[Any]) -> Exception | None:
    if task.deadline is not None and not task.interruption and task.deadline <= time.monotonic():
        task.interruption = TaskTimeoutError("the task's time ran out")
    return task.interruption


def checkpoint() -> None:
    """On a device, a place where the running task may be overtaken or stopped."""
    if core := this_thread.core:
        core.checkpoint()
