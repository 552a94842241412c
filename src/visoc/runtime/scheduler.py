"""The queues of a device: which core takes which task next, and which tasks are overdue."""

import itertools
import threading
import time
from bisect import bisect_left, insort
from concurrent.futures import InvalidStateError
from contextlib import suppress
from operator import attrgetter
from typing import Any

from visoc.runtime.cores import Core
from visoc.runtime.tasks import MOST_URGENT, DeviceError, Task, TaskTimeoutError, this_thread

# An overdue task gets this long to stop by itself, so that its buffers are free again by the time that it fails.
_GRACE_SECONDS = 0.1
_LONGEST_WAIT = 3600.0

_order, _due = attrgetter("order"), attrgetter("deadline", "order")


def _remove(tasks: list[Task[Any]], task: Task[Any], key: Any) -> bool:
    place = bisect_left(tasks, key(task), key=key)
    found = place < len(tasks) and tasks[place] is task
    if found:
        del tasks[place]
    return found


class Scheduler:
    """Tasks run by priority, and then in the order that they came. One lock guards all, and no callback runs in it."""

    def __init__(self, cpus: list[int | None], queue_size: int, block: bool) -> None:
        self._queue_size, self._block = queue_size, block
        self._lock = threading.Lock()
        self._progress, self._new_deadline = threading.Condition(self._lock), threading.Condition(self._lock)
        self._shared: list[Task[Any]] = []  # for any core that is not held
        self._deadlines: list[Task[Any]] = []
        self._next_check, self._watchers = 0.0, 0
        self._queued = [0] * (MOST_URGENT + 1)
        self._unfinished: set[Task[Any]] = set()
        self._numbers = itertools.count()
        self._watchdog: threading.Thread | None = None
        self.closed: str | None = None  # why
        self.cores = [Core(self, number, cpu) for number, cpu in enumerate(cpus)]
        for core in self.cores:
            core.thread.start()

    def _lane(self, task: Task[Any]) -> list[Task[Any]]:
        return self.cores[task.cores[0]].lane if task.cores else self._shared

    def _wait_for_room(self, task: Task[Any]) -> None:
        if this_thread.core or threading.current_thread() is self._watchdog:
            return  # these are the threads that make room
        while self._queued[task.priority] >= self._queue_size and not self.closed:
            full = f"the queue has its limit of {self._queue_size} tasks of priority {task.priority}"
            if not self._block:
                raise DeviceError(full)
            if task.deadline is not None and task.deadline <= time.monotonic():
                raise TaskTimeoutError(f"{full}, and no place came free in time")
            self._progress.wait(task.deadline and min(task.deadline - time.monotonic(), _LONGEST_WAIT))

    def add(self, task: Task[Any], beside: Task[Any] | None = None) -> None:
        """Queue a task: last of its priority, or as early as the task `beside` was."""
        with self._lock:
            if self._queued[task.priority] >= self._queue_size:
                self._wait_for_room(task)
            if self.closed:
                raise DeviceError(self.closed)
            task.order = beside.order if beside else (-task.priority, next(self._numbers))
            self._unfinished.add(task)
            insort(self._lane(task), task, key=_order)
            self._queued[task.priority] += 1
            if task.deadline is not None:
                self._watch(task, task.deadline)
            self._offer(task)

    def _offer(self, task: Task[Any]) -> None:
        """Wake a core for the task; or else alert those that it may overtake, and the first to stop takes it."""
        cores = [self.cores[task.cores[0]]] if task.cores else [core for core in self.cores if not core.held]
        for core in cores:
            if core.asleep:
                core.wake()
                return
        for core in cores:
            if core.priority < task.priority:
                core.alert()

    def _dequeued(self, task: Task[Any], core: Core | None) -> None:
        self._queued[task.priority] -= 1
        if self._queued[task.priority] == self._queue_size - 1:
            self._progress.notify_all()
        if core:
            task.core, core.priority = core, task.priority

    def take(self, core: Core, above: int | None = None) -> Task[Any] | None:
        """The core's next task, if its priority is `above` this one. Without that, a core with no task falls asleep."""
        with self._lock:
            core.alerted = False
            lane, shared = core.lane, self._shared
            if shared and not core.held and (not lane or shared[0].order < lane[0].order):
                lane = shared
            if not lane or (above is not None and lane[0].priority <= above):
                core.asleep, core.priority = above is None and not self.closed, above or 0
                return None
            task = lane.pop(0)
            self._dequeued(task, core)
            if shared:  # this core may have been woken for that one
                self._offer(shared[0])
            return task

    def withdraw(self, task: Task[Any], core: Core | None = None) -> bool:
        """Take a task off its queue, if it is still there. With `core`, only if that core may run it."""
        if core and (core not in self.cores or (task.cores[0] != core.number if task.cores else core.held)):
            return False
        with self._lock:
            if found := _remove(self._lane(task), task, _order):
                self._dequeued(task, core)
            return found

    def retire(self, task: Task[Any]) -> None:
        """Forget a task whose callbacks have run."""
        task.call = task.core = None
        with self._lock:
            if task.deadline is not None:
                _remove(self._deadlines, task, _due)
            self._unfinished.discard(task)
            if not self._unfinished and self._watchers:
                self._progress.notify_all()
        task.open_gate()

    def set_held(self, numbers: set[int]) -> None:
        with self._lock:
            if self._shared and len(numbers) == len(self.cores):
                raise DeviceError("the last core cannot be held while tasks wait for any core")
            for core in self.cores:
                core.held = core.number in numbers
            for task in self._shared[: len(self.cores)]:
                self._offer(task)

    def _watch(self, task: Task[Any], deadline: float) -> None:
        task.deadline = deadline
        insort(self._deadlines, task, key=_due)
        if not self._watchdog:
            self._watchdog = threading.Thread(target=self._expire_overdue, name="visoc-timeouts", daemon=True)
            self._watchdog.start()
        elif deadline < self._next_check:
            self._new_deadline.notify()

    def _next_overdue(self) -> Task[Any] | None:
        with self._lock:
            while not self.closed:
                now = time.monotonic()
                first = self._deadlines[0].deadline if self._deadlines else None
                if first is not None and first <= now:
                    task = self._deadlines.pop(0)
                    if not task.interruption:
                        self._watch(task, now + _GRACE_SECONDS)
                    return task
                self._next_check = min(first or now + _LONGEST_WAIT, now + _LONGEST_WAIT)
                self._new_deadline.wait(self._next_check - now)
            return None

    def _expire(self, task: Task[Any] | None) -> bool:
        if task is None:
            return False
        if self.withdraw(task):
            task.set_exception(TaskTimeoutError("the task's time ran out before it had a core"))
            self.retire(task)
        elif task.interruption:
            with suppress(InvalidStateError):  # it has just ended
                task.set_exception(task.interruption)
            task.open_gate()
        else:
            task.interrupt(TaskTimeoutError("the task's time ran out while it ran"))
        return True

    def _expire_overdue(self) -> None:
        while self._expire(self._next_overdue()):
            pass

    def wait(self, timeout: float | None) -> bool:
        with self._lock:
            self._watchers += 1
            try:
                return self._progress.wait_for(lambda: not self._unfinished, timeout)
            finally:
                self._watchers -= 1

    def close(self, timeout: float | None) -> None:
        """Stop every task, and wait this long for the threads to end."""
        with self._lock:
            self.closed = self.closed or "the device is closed"
            unfinished = sorted(self._unfinished, key=_order)
            self._progress.notify_all()
            self._new_deadline.notify()
            for core in self.cores:
                if core.asleep:
                    core.wake()
        for task in unfinished:
            task.cancel()  # all of them first, or each core that is freed would start another
        for task in unfinished:
            task.stop()
        end = None if timeout is None else time.monotonic() + timeout
        for thread in (*(core.thread for core in self.cores), self._watchdog):
            if thread and thread is not threading.current_thread():
                thread.join(end and max(end - time.monotonic(), 0))
