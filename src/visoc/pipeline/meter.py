"""What each channel has done lately."""

import time
from collections import defaultdict, deque
from dataclasses import dataclass

from visoc.base.limits import Size
from visoc.pipeline.item import Item

_WINDOW_SECONDS = 3


@dataclass(frozen=True)
class Status:
    """`state`, `message` and `reconnects` are the camera's. `rate` and `age` cover the last three seconds.

    `state` is "connecting", "running", "paused", "lost" or "ended". `age` is the longest time from a frame's decoding
    to the end of the last sink. `dropped` counts live frames that came too fast, and `seconds` has each step's work.
    """

    camera: str
    channel: str
    state: str
    message: str
    reconnects: int
    size: Size | None
    frames: int
    dropped: int
    rate: float
    age: float | None
    seconds: dict[str, float]


class Meter:
    """Its camera's lock guards it."""

    def __init__(self) -> None:
        self.frames = self.dropped = 0
        self.size: Size | None = None
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._recent: deque[tuple[float, float]] = deque(maxlen=512)

    def count(self, item: Item) -> None:
        self.frames, self.size, now = self.frames + 1, item.frame.size, time.monotonic()
        self._recent.append((now, now - item.arrived))

    def rate_and_age(self) -> tuple[float, float | None]:
        now = time.monotonic()
        recent = [(done, age) for done, age in self._recent if now - done < _WINDOW_SECONDS]
        if not recent:
            return 0, None
        whole_window = len(recent) < len(self._recent)
        rate = len(recent) / _WINDOW_SECONDS if whole_window else (len(recent) - 1) / max(now - recent[0][0], 1e-3)
        return rate, max(age for _, age in recent)
