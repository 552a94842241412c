"""Ending a wait inside FFmpeg: from another thread, or by Ctrl-C.

PyAV has timeouts but no way to cancel. While FFmpeg waits for the network, it asks ten times a second whether the
timeout has passed, and PyAV answers from `time.monotonic`. So each thread gets a clock of its own there, which
tells the true time until it is made to race. Should PyAV change, a wait merely lasts until its timeout.
"""

import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import av.container.core

T = TypeVar("T")


class _Clock(threading.local):
    monotonic = time.monotonic  # no Python may run in the callback, which would swallow a KeyboardInterrupt


_clock = vars(av.container.core)["time"] = _Clock()


class Interrupter:
    """Runs calls that may wait for a network. After `interrupt`, the present one and all later ones time out."""

    def __init__(self) -> None:
        self.interrupted = False
        self._lock = threading.Lock()
        self._waiting: dict[str, Any] = {}  # the attributes of the waiting thread's clock
        self._helper: ThreadPoolExecutor | None = None

    def interrupt(self) -> None:
        """Any thread may call this."""
        with self._lock:
            self.interrupted = True
            self._waiting["monotonic"] = itertools.count(1e12, 1e6).__next__

    def _run(self, call: Callable[[], T]) -> T:
        with self._lock:
            self._waiting = vars(_clock)
        try:
            if self.interrupted:
                self.interrupt()
            return call()
        finally:
            with self._lock:
                self._waiting.clear()
                self._waiting = {}

    def wait_for(self, call: Callable[[], T]) -> T:
        if threading.current_thread() is not threading.main_thread():
            return self._run(call)
        # Signals reach the main thread only while it is in Python.
        self._helper = self._helper or ThreadPoolExecutor(1, "visoc-network")
        try:
            return self._helper.submit(self._run, call).result()
        except (KeyboardInterrupt, SystemExit):
            self.interrupt()
            self.close()
            raise

    def close(self) -> None:
        if self._helper:
            self._helper.shutdown()
            self._helper = None
