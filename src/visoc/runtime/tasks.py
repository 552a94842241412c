"""A call that waits for a core of a device, or runs on one."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar, cast

from visoc.base.errors import Error

if TYPE_CHECKING:
    from visoc.runtime.cores import Core
    from visoc.runtime.scheduler import Scheduler

MOST_URGENT = 255
T = TypeVar("T")


class DeviceError(Error, RuntimeError):
    """A device is closed or full, or its cores are taken."""


class TaskTimeoutError(Error, TimeoutError):
    """A task did not end in time."""


class _ThisThread(threading.local):
    core: Core | None = None  # that the thread serves


this_thread = _ThisThread()


class Task(Future[T]):
    """The future that `Device.submit` returns. It can be awaited too."""

    core: Core | None = None  # once it runs
    deadline: float | None = None
    interruption: Exception | None = None  # what it fails with, as soon as it can be stopped
    abort: Callable[[], object] | None = None  # ends its present call to ONNX Runtime
    order: tuple[int, int]

    def __init__(self, scheduler: Scheduler, call: Callable[[], T], priority: int, cores: tuple[int, ...]) -> None:
        super().__init__()
        self.call: Callable[[], T] | None = call
        self.priority, self.cores, self._scheduler = priority, cores, scheduler
        self._gate = threading.Lock()
        self._gate.acquire()

    def cancel(self) -> bool:
        """Take the task off the queue. False if it has started."""
        if self._scheduler.withdraw(self):
            super().cancel()
            self.set_running_or_notify_cancel()  # or `concurrent.futures.wait` would not count it as done
            self._scheduler.retire(self)
        return self.cancelled()

    def stop(self) -> None:
        """Cancel the task or, if it has started, end it at its next layer with `CancelledError`."""
        if not self.cancel():
            self.interrupt(CancelledError())

    def interrupt(self, error: Exception) -> None:
        self.interruption = self.interruption or error
        if core := self.core:
            core.alert()
        if abort := self.abort:
            abort()

    def result(self, timeout: float | None = None) -> T:
        # A task that waited for a later one would keep the very core that the later one needs.
        if (core := this_thread.core) and self._scheduler.withdraw(self, core):
            core.execute(self)
        if self.call and (timeout is None or 0 < timeout < threading.TIMEOUT_MAX) and not self.done():
            if self._gate.acquire(timeout=timeout or -1):
                self.open_gate()
            timeout = 0
        try:
            return super().result(timeout)
        finally:
            del self  # the traceback would tie the task's memory into a cycle

    def open_gate(self) -> None:
        """Wake the threads in `result`.

        The future's own signal comes while the core still has Python to run, so they would wake only to sleep again
        on the interpreter's lock.
        """
        with suppress(RuntimeError):  # it is open
            self._gate.release()

    def add_done_callback(self, fn: Callable[[Future[T]], object]) -> None:
        super().add_done_callback(cast(Any, Task.open_gate))  # so that no callback keeps them waiting
        super().add_done_callback(fn)

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio

        try:
            return (yield from asyncio.wrap_future(self).__await__())
        except asyncio.CancelledError:
            self.stop()
            raise
