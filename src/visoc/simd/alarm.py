"""How an idle thread sleeps until another wakes it."""

import ctypes
import threading
import timeit
from dataclasses import dataclass
from functools import cache, partial

from visoc.simd.control import leave, loop, pause, when
from visoc.simd.jit import link
from visoc.simd.memory import Pointer
from visoc.simd.vector import Vec, i32

_WATCH_SECONDS = 100e-6  # long enough for a caller to wake, take its result and come again
_HANDOVER_SECONDS = 5e-6  # for the waker to let go of the interpreter's lock, on which this thread would else sleep


@dataclass(frozen=True)
class _Watch:
    def emit(self, flag: Pointer, turns: Vec, turns_after: Vec) -> None:
        for _ in loop(turns):
            with when(flag.view(i32).atomic_load() > 0):
                for _ in loop(turns_after):
                    flag.view(i32).atomic_load()
                    pause()
                leave()
            pause()


@cache
def _turns() -> tuple[int, int]:
    flag, count = ctypes.c_int32(), 2000
    seconds = min(timeit.repeat(partial(link(_Watch()).call, ctypes.addressof(flag), count, 0), number=1)) / count
    return int(_WATCH_SECONDS / seconds), int(_HANDOVER_SECONDS / seconds)


class Alarm:
    """Waking a halted CPU takes tens of microseconds, so a thread with a CPU of its own `watches` before it sleeps."""

    def __init__(self, watches: bool) -> None:
        self._lock, self._flag = threading.Lock(), ctypes.c_int32()
        self._lock.acquire()
        self._watch = partial(link(_Watch()).call, ctypes.addressof(self._flag), *_turns()) if watches else None

    def wait(self) -> None:
        if self._watch:
            self._watch()
        self._lock.acquire()
        self._flag.value = 0

    def ring(self) -> None:
        """Once for each `wait`, before or during it."""
        self._flag.value = 1
        self._lock.release()
