"""A set of cores that models and operators share, by priority."""

import atexit
import logging
import operator
import os
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import TracebackType
from typing import Any, Self

from visoc.base.errors import ArgumentError
from visoc.base.threads import cpu_quota, thread_budget, usable_cpus
from visoc.runtime.claims import claim
from visoc.runtime.scheduler import Scheduler
from visoc.runtime.tasks import MOST_URGENT, DeviceError, T, Task, this_thread

_log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 0.5  # on Ctrl-C and at exit, for a task that is in Python code of its own

Cores = int | Sequence[int]

_open_devices: set["Device"] = set()


def _numbers(what: str, given: Any, allowed: Sequence[int]) -> tuple[int, ...]:
    try:
        numbers = tuple(map(operator.index, given if isinstance(given, Iterable) else [given]))
    except TypeError:
        numbers = ()
    if not numbers or len(set(numbers)) < len(numbers) or not set(numbers) <= set(allowed):
        raise ArgumentError(f"{what} must be one or more of {list(allowed)}, each once, not {given!r}")
    return numbers


def _candidates(cores: Cores | None) -> tuple[Sequence[int], int, int]:
    """The CPUs to choose from, and how many to take at least and at most."""
    cpus = usable_cpus()
    if cores is None:
        return cpus, 1, thread_budget()
    if isinstance(cores, Iterable):
        chosen = _numbers("cores", cores, cpus)
        return chosen, len(chosen), len(chosen)
    if cores not in range(1, len(cpus) + 1):
        raise ArgumentError(f"cores must be a whole number from 1 to {len(cpus)} on this machine, not {cores!r}")
    return cpus, int(cores), int(cores)


class Device:
    """`cores` is a count, a list of CPU numbers, or None for all that are free. Each core runs one task at a time.

    An `exclusive` device claims its CPUs against other devices, in any process, and pins its threads to them.
    At most `queue_size` tasks of each priority wait; then `submit` waits too or, without `block`, raises.
    Leaving a `with` block waits for all tasks, but an exception stops them.
    """

    def __init__(
        self, cores: Cores | None = None, *, exclusive: bool = True, queue_size: int = 1024, block: bool = True
    ) -> None:
        if not isinstance(queue_size, int) or queue_size < 1:
            raise ArgumentError(f"queue_size must be a whole number of at least 1, not {queue_size!r}")
        cpus, least, most = _candidates(cores)
        self._claims = claim(cpus, least, most) if exclusive else {}
        self.cpus = tuple(self._claims or cpus[:most])
        # Containers with a quota all see the host's CPUs, and would all pin themselves to the first.
        pinned = isinstance(cores, Iterable) or (exclusive and cpu_quota() >= len(cpus))
        self._scheduler = Scheduler([cpu if pinned else None for cpu in self.cpus], queue_size, block)
        self._holds: dict[int, tuple[object, tuple[int, ...]]] = {}
        _open_devices.add(self)
        _log.debug("opened %r", self)

    @property
    def cores(self) -> int:
        return len(self.cpus)

    def __repr__(self) -> str:
        return f"Device(cores={list(self.cpus)})"

    def submit(
        self,
        function: Callable[..., T],
        /,
        *arguments: Any,
        priority: int = 0,
        timeout: float | None = None,
        core: Cores | None = None,
        **keywords: Any,
    ) -> Task[T]:
        """Have a core call `function(*arguments, **keywords)`.

        A higher `priority`, up to 255, goes first and overtakes a running inference. `timeout` is in seconds from now.
        `core` counts from 0 within the device; with several, each inference of the task spreads over them.
        """
        if not callable(function):
            raise ArgumentError(f"submit takes a function such as model.predict, not {type(function).__name__}")
        if priority not in range(MOST_URGENT + 1):
            raise ArgumentError(f"priority must be a whole number from 0 to {MOST_URGENT}, not {priority!r}")
        if self._scheduler.closed:  # asked before the lock is, which a forked child may find held for ever
            raise DeviceError(self._scheduler.closed)
        cores = self._place(function, core) if self._holds or core is not None else ()
        task = Task(self._scheduler, partial(function, *arguments, **keywords), int(priority), cores)
        if timeout is not None:
            task.deadline = time.monotonic() + _seconds(timeout)
        self._scheduler.add(task)
        return task

    def _place(self, function: Callable[..., object], core: Cores | None) -> tuple[int, ...]:
        owner = getattr(function, "__self__", function)
        _, own = self._holds.get(id(getattr(owner, "model", owner))) or self._holds.get(id(owner), (None, ()))
        cores = own if core is None else _numbers("core", core, range(self.cores))
        others = {each.number for each in self._scheduler.cores if each.held}.difference(own)
        if others.intersection(cores) or len(others) == self.cores:
            raise DeviceError(f"the task has no core to run on, since other models hold {sorted(others)}")
        return cores

    def hold(self, model: object, core: Cores) -> None:
        """Keep a core, or several to spread over, for the calls of this model alone."""
        cores = _numbers("core", core, range(self.cores))
        others = {key: hold for key, hold in self._holds.items() if key != id(model)}
        if any(set(cores) & set(held) for _, held in others.values()):
            raise DeviceError(f"another model holds one of the cores {list(cores)}")
        self._set_holds(others | {id(model): (model, cores)})

    def release(self, model: object) -> None:
        """End a model's hold."""
        self._set_holds({key: hold for key, hold in self._holds.items() if key != id(model)})

    def _set_holds(self, holds: dict[int, tuple[object, tuple[int, ...]]]) -> None:
        self._scheduler.set_held({number for _, cores in holds.values() for number in cores})
        self._holds = holds

    def wait(self, timeout: float | None = None) -> bool:
        """Wait until every task and its callbacks have ended. False if `timeout` came first."""
        if this_thread.core in self._scheduler.cores:
            raise DeviceError("a task cannot wait for all tasks, since it is one of them")
        return self not in _open_devices or self._scheduler.wait(timeout)

    def close(self, timeout: float | None = None) -> None:
        """Cancel the tasks that wait, stop those that run, wait `timeout` at most for them, and give the cores back."""
        if self in _open_devices:
            try:
                self._scheduler.close(timeout)
            finally:
                _open_devices.discard(self)
                self._holds = {}
                for file in self._claims.values():
                    file.close()
            _log.debug("closed %r", self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        finished = False
        try:
            finished = error is None and self.wait()
        finally:
            self.close(None if finished else _PATIENCE_SECONDS)


def _seconds(timeout: float) -> float:
    try:
        if timeout >= 0:
            return float(timeout)
    except TypeError:
        pass
    raise ArgumentError(f"timeout must be None or a number of seconds, not {timeout!r}")


@atexit.register
def _close_all() -> None:
    for device in list(_open_devices):
        device.close(_PATIENCE_SECONDS)


def _disown_all() -> None:
    this_thread.core = None
    while _open_devices:
        _open_devices.pop()._scheduler.closed = "the device's threads stayed in the parent process; open a new Device"


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
