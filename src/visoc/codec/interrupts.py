"""Leaving a wait inside FFmpeg: at another thread's word, or by Ctrl-C.

PyAV has timeouts but no way to cancel. So a connection's calls run on a thread of its own, which the caller can walk
away from. That thread closes the connection and ends when its call does: with the next packet, or at the timeout.
"""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_Calls = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]

_CLOSING_SECONDS = 0.1  # a healthy stream's next packet comes sooner


class Interrupter:
    """After `interrupt`, which any thread may call, the present wait and all later ones end at once."""

    def __init__(self) -> None:
        self.signal: Future[None] = Future()

    @property
    def interrupted(self) -> bool:
        return self.signal.done()

    def interrupt(self) -> None:
        with suppress(InvalidStateError):
            self.signal.set_result(None)


def _serve(calls: _Calls, resources: ExitStack) -> None:
    with resources:
        for call, outcome in iter(calls.get, None):
            try:
                outcome.set_result(call())
            except Exception as error:
                outcome.set_exception(error)


class NetworkThread:
    """Makes one connection's calls, and closes `resources` after the last."""

    def __init__(self, interrupter: Interrupter, resources: ExitStack) -> None:
        self._interrupter, self._calls = interrupter, _Calls()
        self._thread = threading.Thread(None, _serve, "visoc-network", (self._calls, resources), daemon=True)
        self._thread.start()
        self._end = weakref.finalize(self, self._calls.put, None)

    def wait_for(self, call: Callable[[], T]) -> T:
        """Raises `InterruptedError` once interrupted."""
        outcome: Future[T] = Future()
        if not self._interrupter.interrupted:
            self._calls.put((call, outcome))
            try:
                wait([outcome, self._interrupter.signal], return_when=FIRST_COMPLETED)  # type: ignore[arg-type]
            except BaseException:  # a signal; the call's packet is lost, so the stream cannot go on
                self._interrupter.interrupt()
                raise
        if not outcome.done():
            raise InterruptedError
        return outcome.result()

    def close(self) -> None:
        if self._end.alive:
            self._end()
            self._thread.join(_CLOSING_SECONDS)
