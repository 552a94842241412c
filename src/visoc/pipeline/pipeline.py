"""Cameras that share a device and sinks, started and ended as one."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any, Self

from visoc.base.errors import ArgumentError
from visoc.base.files import PathLike, check_outputs
from visoc.base.threads import thread_budget
from visoc.codec.addresses import is_live
from visoc.codec.sources import Source
from visoc.pipeline.arguments import SettingError, check_name, validated
from visoc.pipeline.camera import Camera
from visoc.pipeline.channel import Channel
from visoc.pipeline.legs import PipelineError
from visoc.pipeline.locations import find_listed, free_name
from visoc.pipeline.meter import Status
from visoc.pipeline.settings import CameraSettings
from visoc.pipeline.sinks import Sink, SinkLike
from visoc.pipeline.stages import StageLike
from visoc.runtime.device import Device
from visoc.runtime.tasks import this_thread

_POLL_SECONDS = 0.05
_ABORT_SECONDS, _TASK_SECONDS = 0.8, 0.3  # for the work in progress, after Ctrl-C or a failure
_SOURCE_SECONDS = 0.6  # a reader ends at once, unless it waits for a name server or a pipe


class Pipeline:
    """Add cameras, and then call `run`, or use it as a context manager. It runs once.

    All work shares `threads` cores, or a `device` of yours.
    """

    def __init__(self, *, threads: int | None = None, device: Device | None = None) -> None:
        self._cores, self._device = thread_budget(threads), device
        self.cameras: list[Camera] = []
        self.inputs: list[PathLike] = []  # beside the sources and models, no sink may write to these
        self._sinks: list[Sink] = []
        self._resources, self._changed = ExitStack(), threading.Event()
        self._editing, self._closing = threading.RLock(), threading.RLock()
        self._started = self._ending = self._closed = False
        self._failures: list[BaseException] = []

    @property
    def device(self) -> Device:
        if self._device is None:
            self._device = Device(self._cores, exclusive=False)
            self._resources.callback(self._device.close, _TASK_SECONDS)
        return self._device

    def add_camera(
        self,
        source: PathLike | Sequence[PathLike | Source] | None = None,
        name: str | None = None,
        *,
        stages: Iterable[StageLike] = (),
        sinks: Iterable[SinkLike] = (),
        **settings: Any,
    ) -> Camera:
        """`source` is a file, folder, address or V4L2 device, or a list of files; with none, use `push`."""
        checked, sources = validated(CameraSettings, settings), find_listed(source)
        with self._editing:
            name = free_name(source, [camera.name for camera in self.cameras]) if name is None else check_name(name)
            camera = Camera(self, name, sources, checked, stages, sinks)
            self.admit(camera, self.cameras)
        return camera

    def channels(self) -> list[Channel]:
        """Every camera, each followed by its channels."""
        return [channel for camera in self.cameras[:] for channel in camera.family()]

    def __getitem__(self, name: str) -> Channel:
        found = {channel.name: channel for channel in self.channels()}
        if name not in found:
            raise ArgumentError(f"there is no camera or channel {name!r}; choose from {', '.join(found)}")
        return found[name]

    def status(self) -> dict[str, Status]:
        return {channel.name: channel.status() for channel in self.channels()}

    def admit(self, channel: Channel, siblings: list[Any]) -> None:
        with self._editing:
            if self._ending:
                raise PipelineError("the pipeline has ended")
            if any(other.name.casefold() == channel.name.casefold() for other in self.channels()):
                raise SettingError((), f"there is already a camera or channel named {channel.name!r}")
            if self._started:
                self._prepare([channel])
            siblings.append(channel)
            if self._started:
                self._begin([channel])
            if channel.stages or channel.sinks:
                channel.camera.playback.release()

    def check_files(self, more: Sequence[Channel] = ()) -> None:
        """Refuse sinks that would write to an input, or to one another's files."""
        channels = {*self.channels(), *more}
        inputs = [path for channel in channels for stage in channel.stages for path in stage.inputs()]
        for camera in {channel.camera for channel in channels}:
            inputs += [source.location for source in camera.sources if not is_live(source.location)]
        sinks = {id(sink): sink for channel in channels for sink in channel.sinks}
        check_outputs([path for sink in sinks.values() for path in sink.outputs()], [*self.inputs, *inputs])

    def _prepare(self, channels: Sequence[Channel]) -> None:
        self.check_files(channels)
        _ = self.device  # first, so that it closes last
        with ExitStack() as undo:
            for channel in channels:
                for sink in channel.sinks:
                    if not any(sink is known for known in self._sinks):
                        self._resources.enter_context(sink.open(self))
                        self._sinks.append(sink)
                undo.push(channel.resources)
                channel.prepare()
            undo.pop_all()

    def _begin(self, channels: Sequence[Channel]) -> None:
        for channel in channels:
            channel.begin()
        for channel in channels:
            if isinstance(channel, Camera):
                channel.start_reading()

    def dismiss(self, channel: Channel) -> None:
        family = list(channel.family())
        if self._started and not self._is_own_thread():
            self._await(family)
        with self._editing:
            siblings: list[Any] = channel.parent.children if channel.parent else self.cameras
            if channel in siblings:
                siblings.remove(channel)
        self.notice()

    def start(self) -> None:
        """Open the sinks and set the cameras going. It does not wait for them."""
        with self._editing:
            if self._ending:
                raise PipelineError("the pipeline has ended; make a new one")
            if self._started:
                return
            try:
                self._prepare(self.channels())
            except BaseException:
                self._ending = self._closed = True
                with self._resources:
                    raise
            self._started = True
            self._begin(self.channels())

    def ensure_started(self) -> None:
        if not self._started:
            self.start()

    def notice(self) -> None:
        self._changed.set()

    def fail(self, error: BaseException) -> None:
        """From any thread. The first failure is the one reported."""
        if not (self._failures or self._closed):
            self._failures.append(error)
            # The caller may hold one camera's lock, and ending takes each camera's.
            threading.Thread(target=self._wind_down, args=(True,), name="visoc-ending", daemon=True).start()

    def raise_failure(self) -> None:
        if self._failures:
            raise self._failures[0]

    def _wind_down(self, discard: bool) -> None:
        with self._editing:
            self._ending = True
        for camera in self.cameras[:]:
            with camera.lock:
                camera.end()
                camera.playback.hurry(discard)
        self.notice()

    def wait(self, timeout: float | None = None) -> bool:
        """Whether every source ended, and its frames went through, within `timeout`. It raises any failure."""
        self.ensure_started()
        for camera in self.cameras[:]:
            camera.playback.release()
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            self._changed.clear()
            done = all(channel.finished.is_set() for channel in self.channels())
            self.raise_failure()
            left = 1.0 if deadline is None else deadline - time.monotonic()
            if done or left <= 0:
                return done
            self._changed.wait(min(left, 1))

    def _is_own_thread(self) -> bool:
        current = threading.current_thread()
        return this_thread.core is not None or any(current in channel.threads for channel in self.channels())

    def _await(self, channels: Sequence[Channel], patient: bool = True) -> None:
        """Wait for the channels' threads; after a failure, or if not `patient`, only briefly."""
        deadline = None
        for channel in channels:
            while not channel.finished.wait(_POLL_SECONDS):
                if deadline is None and (self._failures or not patient):
                    deadline = time.monotonic() + _ABORT_SECONDS
                if deadline and time.monotonic() > deadline:
                    return
            for thread in channel.threads:
                thread.join()
        deadline = time.monotonic() + _SOURCE_SECONDS
        for channel in channels:
            if isinstance(channel, Camera) and channel.feed_thread.is_alive():
                channel.feed_thread.join(max(deadline - time.monotonic(), 0))

    def stop(self, *, discard: bool = False) -> None:
        """End the sources, finish every file, and raise any failure.

        A file's frames that are on their way go through first, unless `discard`. Called from a stage or a callback,
        it only makes `run` return.
        """
        self._close(discard, None)

    def _close(self, discard: bool, error: BaseException | None) -> None:
        """The sinks learn of an error, and then remove what must be whole or absent."""
        self._wind_down(discard)
        if self._is_own_thread():
            return
        with self._closing:
            if self._closed:
                return
            with self._resources:
                self._finish(discard)
                if error:
                    raise error
                self.raise_failure()

    def _finish(self, discard: bool) -> None:
        try:
            if self._started:
                self._await(self.channels(), patient=not discard)
        except BaseException:  # Ctrl-C while the last frames go through
            self._wind_down(discard=True)
            self._await(self.channels(), patient=False)
            raise
        finally:
            self._closed = True

    def run(self) -> None:
        """Run until every source has ended. Ctrl-C and SIGTERM finish the files, and raise KeyboardInterrupt."""
        with ExitStack() as stack:
            on_main = threading.current_thread() is threading.main_thread()
            if on_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
                stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
            with self:
                self.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # Ctrl-C is the only end that a camera has, so it is a good one.
        well = isinstance(error, KeyboardInterrupt) and any(camera.endless for camera in self.cameras)
        self._close(discard=error is not None, error=None if well else error)
