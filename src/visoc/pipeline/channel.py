"""A channel: one form of a camera's picture, its stages, and where it goes."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from visoc.base.errors import ArgumentError
from visoc.pipeline.arguments import check_name, validated
from visoc.pipeline.flow import Entrance, Exit, Node
from visoc.pipeline.legs import Crew, ThreadLeg, split_into_legs
from visoc.pipeline.meter import Meter, Status
from visoc.pipeline.operators import as_stage
from visoc.pipeline.reader import Reader
from visoc.pipeline.settings import ChannelSettings
from visoc.pipeline.shaping import Shaper
from visoc.pipeline.sinks import SinkLike, as_sink
from visoc.pipeline.stages import StageLike, check_order

if TYPE_CHECKING:
    from visoc.pipeline.camera import Camera


def _listed(given: Any) -> Iterable[Any]:
    return given if isinstance(given, Iterable) and not isinstance(given, str) else [given]


class Channel:
    """Made by `add_channel`. Its `name` is its camera's and its own, as in "door/small"."""

    def __init__(
        self,
        camera: Camera,
        parent: Channel | None,
        name: str,
        settings: ChannelSettings,
        stages: Iterable[StageLike],
        sinks: Iterable[SinkLike],
    ) -> None:
        self.camera, self.parent, self.name, self.settings = camera, parent, name, settings
        self.stages, self.sinks = [*map(as_stage, _listed(stages))], [*map(as_sink, _listed(sinks))]
        inherited = [stage for above in reversed([*self._ancestors()]) for stage in above.stages]
        check_order(inherited, self.stages)
        self.children: list[Channel] = []
        self.finished = threading.Event()
        self.threads: list[threading.Thread] = []
        self._shaper, self._meter, self._unread = Shaper(settings), Meter(), Meter()
        self.entrance, self._exit = Entrance(name, settings.fps), Exit(self._meter, self._on_finish)
        self.resources = ExitStack()

    def add_channel(
        self, name: str, *, stages: Iterable[StageLike] = (), sinks: Iterable[SinkLike] = (), **settings: Any
    ) -> Channel:
        """A channel that feeds from this one, after its stages. With no settings it copies nothing."""
        own = f"{self.camera.name}/{check_name(name)}"
        channel = Channel(self.camera, self, own, validated(ChannelSettings, settings), stages, sinks)
        self.camera.pipeline.admit(channel, self.children)
        return channel

    def reader(self, depth: int = 2) -> Reader:
        """Frames from now on. If `depth` of them wait, a file waits too, and a live source drops the oldest."""
        if not isinstance(depth, int) or depth < 1:
            raise ArgumentError(f"depth must be a whole number from 1, not {depth!r}")
        reader = Reader(self._unread, depth, self.camera)
        with self.camera.lock:
            self._exit.connect(reader.queue)
        self.camera.playback.release()
        return reader

    def remove(self) -> None:
        """End this channel and those that feed from it, and finish their files. All others go on."""
        with self.camera.lock:
            self.cut_off()
            self.entrance.hurry(discard=False)
        self.camera.pipeline.dismiss(self)

    def cut_off(self) -> None:
        self.entrance.disconnect()
        self.entrance.close()

    def family(self) -> Iterator[Channel]:
        """This channel and all that feed from it."""
        yield self
        for child in self.children[:]:
            yield from child.family()

    def status(self) -> Status:
        camera, meter = self.camera, self._meter
        with camera.lock:
            feed, meters = camera.feed, (meter, self._unread, *(above._meter for above in self._ancestors()))
            dropped = feed.skipped + sum(each.dropped for each in meters)
            counts = meter.size, meter.frames, dropped, *meter.rate_and_age()
            return Status(
                camera.name, self.name, camera.state, feed.message, feed.reconnects, *counts, {**meter.seconds}
            )

    def _ancestors(self) -> Iterator[Channel]:
        channel = self
        while channel.parent:
            yield (channel := channel.parent)

    def _on_finish(self) -> None:
        if self.camera.failure and all(channel._exit.closed for channel in self.camera.family()):
            self.camera.pipeline.fail(self.camera.failure)
        self.finished.set()
        self.camera.pipeline.notice()

    def first_legs(self) -> list[Node]:
        return []

    def prepare(self) -> None:
        """Do all that can fail, before any frame moves."""
        camera = self.camera
        self.crew = Crew(camera.pipeline.device, camera.lock, self._meter, camera.priority, camera.pipeline.fail)
        steps = [*self._shaper.steps(), *(stage.start(self) for stage in self.stages)]
        steps += [self.resources.enter_context(sink.attach(self)) for sink in self.sinks]
        self._legs = [*self.first_legs(), *split_into_legs(self.crew, steps, self.resources)]

    def begin(self) -> None:
        self.threads += [leg.thread for leg in self._legs if isinstance(leg, ThreadLeg)]
        for thread in self.threads:
            thread.start()
        with self.camera.lock:
            nodes = [self.entrance, *self._legs, self._exit]
            for sender, receiver in pairwise(nodes):
                sender.connect(receiver)
            (self.parent._exit if self.parent else self.camera.playback).connect(self.entrance)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"
