"""How frames move: a camera is a tree of nodes under one lock, which is never held during work.

A node sends a file's frame only when every receiver has room, and sends a live frame at once. Methods here expect
the lock to be held, unless they take it.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable

from visoc.pipeline.item import Item
from visoc.pipeline.meter import Meter

_LIVE_DEPTH = 8  # room for a burst from the network
_STALE_SECONDS = 0.15
_MOST_PIXELS = 1 << 26  # waiting in one queue, beside its last frame


class Node:
    """Passes frames straight on to its receivers."""

    def __init__(self) -> None:
        self.sender: Node | None = None
        self.receivers: list[Node] = []
        self.closed = False

    def connect(self, receiver: Node) -> None:
        receiver.sender = self
        self.receivers.append(receiver)
        if self.closed:
            receiver.close()

    def disconnect(self) -> None:
        if sender := self.sender:
            sender.receivers.remove(self)
            self.sender = None
            sender.wake()

    def can_send(self) -> bool:
        return all(receiver.has_room() for receiver in self.receivers)

    def send(self, item: Item) -> None:
        for receiver in self.receivers:
            receiver.put(item)

    def finish(self) -> None:
        """Nothing more will be sent."""
        self.closed = True
        for receiver in self.receivers:
            receiver.close()

    def has_room(self) -> bool:
        return self.can_send()

    def put(self, item: Item) -> None:
        self.send(item)

    def wake(self) -> None:
        """A receiver has room again."""
        if self.sender:
            self.sender.wake()

    def close(self) -> None:
        """Nothing more will be put."""
        self.finish()

    def hurry(self, discard: bool) -> None:
        """The end is near: waiting live frames are given up, and with `discard` all others too."""
        for receiver in self.receivers:
            receiver.hurry(discard)


class Entrance(Node):
    """Where a channel begins. It keeps `rate` frames a second of the source's own time, evenly spaced."""

    def __init__(self, name: str, rate: float | None) -> None:
        super().__init__()
        self._name, self._period = name, 1 / rate if rate else 0
        self._due, self._scene = 0.0, -1

    def put(self, item: Item) -> None:
        if self._period and (now := item.frame.time) is not None:
            slack = min(self._period / 4, 0.5 / item.rate if item.rate else 0.01)  # cameras' times jitter
            if item.scene != self._scene or not -2 * self._period < now - self._due < self._period:
                self._due, self._scene = now, item.scene
            if now < self._due - slack:
                return
            self._due += self._period
        self.send(item if item.channel == self._name else item._replace(channel=self._name))


class Exit(Node):
    """Where a channel ends, and its frames are counted."""

    def __init__(self, meter: Meter, on_close: Callable[[], None]) -> None:
        super().__init__()
        self._meter, self._on_close = meter, on_close

    def put(self, item: Item) -> None:
        self._meter.count(item)
        self.send(item)

    def close(self) -> None:
        self.finish()
        self._on_close()


class Queue(Node):
    """A node where frames wait. Live ones never wait long: once the oldest is stale, all but the newest are dropped."""

    def __init__(self, lock: threading.RLock, meter: Meter, depth: int) -> None:
        super().__init__()
        self.changed, self.meter = threading.Condition(lock), meter
        self.depth, self.live_depth, self.stale_seconds = depth, _LIVE_DEPTH, _STALE_SECONDS
        self.refill_at = depth // 2  # waking the sender for every frame would cost more than the rest of the way
        self.waiting: deque[tuple[Item, float]] = deque()
        self.ending = self.discarding = self._hurried = False

    def has_room(self) -> bool:
        if not self.waiting:
            return True
        width, height = self.waiting[0][0].original.size
        return len(self.waiting) < self.depth and len(self.waiting) * width * height < _MOST_PIXELS

    def put(self, item: Item) -> None:
        if self.discarding or (self._hurried and item.live):
            return
        self.waiting.append((item, time.monotonic()))
        if item.live:
            self._keep_newest(self.live_depth)
        self.wake()

    def _keep_newest(self, count: int) -> None:
        while len(self.waiting) > count and self.waiting[0][0].live:
            self.waiting.popleft()
            self.meter.dropped += 1

    def take(self) -> Item:
        item, since = self.waiting[0]
        if item.live and time.monotonic() - since > self.stale_seconds:
            self._keep_newest(1)
        item, _ = self.waiting.popleft()
        if self.sender and not item.live and len(self.waiting) <= self.refill_at:
            self.sender.wake()
        return item

    def wake(self) -> None:
        self.changed.notify_all()

    def close(self) -> None:
        self.ending = True
        self.wake()

    def hurry(self, discard: bool) -> None:
        self._hurried, self.discarding = True, self.discarding or discard
        self.waiting = deque(entry for entry in self.waiting if not (discard or entry[0].live))
        super().hurry(discard)
        self.wake()
