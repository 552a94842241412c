"""A camera: one source, the work that is done once for it, and its channels."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from visoc.base.errors import ArgumentError
from visoc.codec.addresses import is_live
from visoc.codec.sources import Source
from visoc.image.frame import Frame, check_frame
from visoc.pipeline.arguments import SettingError
from visoc.pipeline.channel import Channel
from visoc.pipeline.feed import Feed, codec_threads
from visoc.pipeline.filters import FilterLeg, shared_filters
from visoc.pipeline.flow import Node
from visoc.pipeline.item import read_only
from visoc.pipeline.legs import PipelineError
from visoc.pipeline.playback import Playback
from visoc.pipeline.pool import FramePool
from visoc.pipeline.settings import CameraSettings
from visoc.pipeline.sinks import SinkLike
from visoc.pipeline.stages import StageLike

if TYPE_CHECKING:
    from visoc.pipeline.pipeline import Pipeline


class Camera(Channel):
    """Made by `Pipeline.add_camera`. It is the vendors' group, and also the first of its own channels."""

    settings: CameraSettings

    def __init__(
        self,
        pipeline: Pipeline,
        name: str,
        sources: Sequence[Source],
        settings: CameraSettings,
        stages: Iterable[StageLike],
        sinks: Iterable[SinkLike],
    ) -> None:
        streams = any(is_live(source.location) for source in sources)
        if streams and len(sources) > 1:
            raise SettingError(("source",), "a stream never ends, so it needs a camera to itself")
        super().__init__(self, None, name, settings, stages, sinks)
        self.pipeline, self.sources, self.priority, self.lock = pipeline, sources, settings.priority, threading.RLock()
        self.endless = streams or settings.loop
        paced = not streams and (settings.realtime or (settings.live and bool(sources)))
        self.playback = Playback(self.lock, settings.paused, paced, settings.fps)
        self.feed = Feed(name, sources, settings, self.playback)
        self.feed_thread = threading.Thread(target=self._read, name="visoc-source", daemon=True)
        self.failure: BaseException | None = None
        self._pool, self._pushed, self._pushing = FramePool(), 0, threading.Lock()
        self._first_push = 0.0

    @property
    def state(self) -> str:
        if self.playback.closed:
            return "ended"
        return "paused" if self.playback.paused else self.feed.state

    def pause(self) -> None:
        """Frames already on their way still arrive."""
        self.playback.pause(True)

    def play(self) -> None:
        self.playback.pause(False)

    def step(self, frames: int = 1) -> None:
        """Pause, and let this many more frames through."""
        if not isinstance(frames, int) or frames < 1:
            raise ArgumentError(f"frames must be a whole number from 1, not {frames!r}")
        self.playback.pause(True, frames)

    def push(self, frame: Frame, *, copy: bool = True) -> None:
        """Give a frame to a camera that has no source. It waits for room, unless the camera is `live`.

        Without `copy`, leave the frame's memory alone from now on. A frame without a time gets the time of the call.
        """
        check_frame(frame)
        if self.sources:
            raise PipelineError(f"{self.name} reads a source of its own; push to a camera that was added without one")
        self.pipeline.ensure_started()
        self.playback.release()
        with self._pushing:
            own = read_only(self._pool.copy(frame) if copy else frame.with_planes(frame.planes))
            self._first_push = self._first_push or time.monotonic()
            if own.time is None:
                own.time = time.monotonic() - self._first_push
            taken = self.feed.send(self.name, self._pushed, own, self.settings.live, None)
            self._pushed += 1
        if not taken:
            self.pipeline.raise_failure()
            raise PipelineError(f"{self.name} has ended")

    def end(self) -> None:
        """Take no more frames. Those on their way still arrive."""
        with self.lock:
            self.playback.stop()
            self.feed.interrupter.interrupt()
            if not self.playback.closed:
                self.playback.finish()

    def cut_off(self) -> None:
        self.end()

    def first_legs(self) -> list[Node]:
        filters = shared_filters(self.settings)
        return [FilterLeg(self.crew, filters)] if filters else []

    def start_reading(self) -> None:
        if self.sources:
            self.feed_thread.start()

    def _read(self) -> None:
        try:
            self.feed.run(self.crew, codec_threads(self.crew.device.cores // len(self.pipeline.cameras or [0])))
        except BaseException as error:
            if not self.playback.stopping.is_set():
                self.failure = error  # raised once the good frames before it are through
        self.end()
