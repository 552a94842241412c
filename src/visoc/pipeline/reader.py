"""A channel's frames, for Python code that asks for them."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

from visoc.base.errors import Error
from visoc.pipeline.flow import Queue
from visoc.pipeline.item import Item
from visoc.pipeline.meter import Meter

if TYPE_CHECKING:
    from visoc.pipeline.pipeline import Pipeline


class NoFrameError(Error, TimeoutError):
    """No frame came in time."""


class _Mailbox(Queue):
    def hurry(self, discard: bool) -> None:
        self.depth = sys.maxsize  # the last frames must not wait for a reader that may never come
        self._keep_newest(self.live_depth)
        if discard:
            super().hurry(discard)
        if self.sender:
            self.sender.wake()

    def has_room(self) -> bool:
        return len(self.waiting) < self.depth


class Reader:
    """Made by `Channel.reader`. Iterate over it; close it when you stop, or a file would wait for it."""

    def __init__(self, lock: threading.RLock, meter: Meter, depth: int, pipeline: Pipeline) -> None:
        self.queue, self._pipeline = _Mailbox(lock, meter, depth), pipeline
        self.queue.live_depth, self.queue.refill_at, self.queue.stale_seconds = depth, depth, float("inf")

    def get(self, timeout: float | None = None) -> Item | None:
        """The next item, or None at the end. It starts the pipeline if need be, and raises what ended it."""
        self._pipeline.ensure_started()
        queue = self.queue
        with queue.changed:
            if not queue.changed.wait_for(lambda: queue.waiting or queue.ending or queue.discarding, timeout):
                raise NoFrameError(f"no frame came in {timeout:g} s")
            if queue.waiting:
                return queue.take()
        self._pipeline.raise_failure()
        return None

    def __iter__(self) -> Iterator[Item]:
        with self:
            while item := self.get():
                yield item

    def close(self) -> None:
        with self.queue.changed:
            self.queue.disconnect()
            self.queue.hurry(discard=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
