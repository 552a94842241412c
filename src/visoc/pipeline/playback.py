"""Between a source and its camera: pausing, pacing, and waiting for room."""

import threading
import time

from visoc.pipeline.flow import Node
from visoc.pipeline.item import Item

_MOST_CATCHING_UP = 0.5  # seconds; after a longer hold-up the clock starts again


class Playback(Node):
    """The root of a camera's tree. Its own methods take the lock."""

    def __init__(self, lock: threading.RLock, paused: bool, paced: bool, stills_per_second: float | None) -> None:
        super().__init__()
        self._changed, self._paced = threading.Condition(lock), paced
        self.stopping = threading.Event()
        self.paused, self._steps = paused, 0
        self._held = True  # until something would see the frames
        self._start: float | None = None  # when the scene's time 0 is due
        self._scene, self._stills, self._still_seconds = -1, 0, 1 / (stills_per_second or 1)

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def release(self) -> None:
        self._held = False
        self.wake()

    def pause(self, paused: bool, steps: int = 0) -> None:
        with self._changed:
            self.paused, self._steps, self._start = paused, self._steps + steps if steps else 0, None
            self.wake()

    def stop(self) -> None:
        self.stopping.set()
        self.wake()

    def _wait_until_due(self, item: Item) -> None:
        now, moment = time.monotonic(), item.frame.time
        if moment is None:
            moment, self._stills = self._stills * self._still_seconds, self._stills + 1
        start = self._start
        if start is None or item.scene != self._scene or now > start + moment + _MOST_CATCHING_UP:
            start = self._start = now - moment
        self._scene = item.scene
        self.stopping.wait(start + moment - now)

    def offer(self, item: Item) -> bool:
        """Send the item when it is time. False once the camera has stopped."""
        if self._paced and not self.paused:
            self._wait_until_due(item)
        with self._changed:
            while not self.stopping.is_set():
                playing = not self.paused or self._steps > 0
                if playing and (item.live or (not self._held and self.can_send())):
                    self._steps = max(self._steps - 1, 0)
                    self.send(item._replace(arrived=time.monotonic()))
                    return True
                if item.live and not self._paced:  # a camera cannot wait, so a pause passes its frames by
                    return True
                self._changed.wait()
        return False
