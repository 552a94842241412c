"""A channel's frames, for Python code that asks for them."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

from visoc.base.errors import Error
from visoc.pipeline.flow import Queue
from visoc.pipeline.item import Item
from visoc.pipeline.meter import Meter

if TYPE_CHECKING:
    from visoc.pipeline.camera import Camera


class NoFrameError(Error, TimeoutError):
    """No frame came in time."""


class _Mailbox(Queue):
    def hurry(self, discard: bool) -> None:
        self.depth = sys.maxsize  # the last frames must not wait for a reader that may never come
        if discard:
            self.close()
        if self.sender:
            self.sender.wake()

    def has_room(self) -> bool:
        return len(self.waiting) < self.depth


class Reader:
    """Made by `Channel.reader`. Iterate over it; close it when you stop, or a file would wait for it."""

    def __init__(self, meter: Meter, depth: int, camera: Camera) -> None:
        self.queue, self._camera = _Mailbox(camera.lock, meter, depth), camera
        self.queue.live_depth, self.queue.refill_at, self.queue.stale_seconds = depth, depth, float("inf")

    def get(self, timeout: float | None = None) -> Item | None:
        """The next item, or None at the end. It starts the pipeline if need be, and raises what ended it."""
        self._camera.pipeline.ensure_started()
        queue = self.queue
        with queue.changed:
            if not queue.changed.wait_for(lambda: queue.waiting or queue.ending, timeout):
                raise NoFrameError(f"no frame came in {timeout:g} s")
            if queue.waiting:
                return queue.take()
        self._camera.pipeline.raise_failure()
        if self._camera.failure:
            raise self._camera.failure
        return None

    def __iter__(self) -> Iterator[Item]:
        with self:
            while item := self.get():
                yield item

    def close(self) -> None:
        with self.queue.changed:
            self.queue.disconnect()
            self.queue.waiting.clear()
            self.queue.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
