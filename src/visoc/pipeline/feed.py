"""Reads a camera's sources, and keeps live ones connected."""

from __future__ import annotations

import logging
import random
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from itertools import islice
from pathlib import Path

from visoc.base.arrays import release_free_memory
from visoc.base.errors import Error, FileError, MediaError
from visoc.codec.addresses import is_live
from visoc.codec.interrupts import Interrupter
from visoc.codec.sources import Source
from visoc.codec.stills import read_image
from visoc.codec.video_reader import VideoReader, read_video
from visoc.image.frame import Frame
from visoc.pipeline.item import Item
from visoc.pipeline.legs import Crew
from visoc.pipeline.playback import Playback
from visoc.pipeline.secrets import hide, shown
from visoc.pipeline.settings import CameraSettings

_log = logging.getLogger(__name__)

_FRAMES_PER_TASK, _MOST_PICTURES_AHEAD = 4, 8
_CORES_PER_CODEC_THREAD = 3
_FIRST_DELAY, _LONGEST_DELAY = 0.25, 5.0
_STILL_CODECS = ("mjpeg", "png", "webp", "bmp", "tiff")
_STEADY_SECONDS = 10  # a connection that lasts this long has earned a quick retry


def codec_threads(cores: int) -> int:
    return max(1, cores // _CORES_PER_CODEC_THREAD)


def back_off() -> Iterator[float]:
    """Seconds to wait before each new try. They vary, so that cameras which failed together do not retry together."""
    delay = _FIRST_DELAY
    while True:
        yield delay * random.uniform(0.8, 1)
        delay = min(2 * delay, _LONGEST_DELAY)


class _Stopped(Exception):
    pass


class Feed:
    """`state` is "connecting", "running", "lost" or "ended"; `message` says why a source was lost."""

    def __init__(self, camera: str, sources: Sequence[Source], settings: CameraSettings, playback: Playback) -> None:
        self._camera, self._sources, self._settings, self._playback = camera, sources, settings, playback
        self.state, self.message, self.reconnects, self.unreadable = "connecting", "", 0, 0
        self.interrupter = Interrupter()
        self.skipped = 0  # live frames that there was no time to decode
        self._scene = self._sent = 0
        self._last: tuple[float, float] | None = None  # the last live frame's time, and when it came

    def send(self, source: str, number: int, frame: Frame, live: bool, rate: float | None) -> bool:
        self.state, self._sent = "running", self._sent + 1
        item = Item(self._camera, self._camera, source, number, frame, frame, 0, live, rate, self._scene)
        return self._playback.offer(item)

    def _send(self, source: str, number: int, frame: Frame, live: bool, rate: float | None) -> None:
        if not self.send(source, number, frame, live, rate):
            raise _Stopped

    def run(self, crew: Crew, threads: int) -> None:
        """Until the sources end or the camera stops."""
        self._crew, self._threads = crew, threads
        with suppress(_Stopped):
            while self._read_all() and self._settings.loop:
                self._scene += 1

    def _read_all(self) -> bool:
        """Whether there was a frame."""
        before = self._sent
        for source, picture in self._read_ahead():
            if self._playback.stopping.is_set():
                raise _Stopped
            try:
                if picture:
                    self._send(source.name, 0, picture.result(), self._settings.live, None)
                else:
                    self._read_video(source)
            except (MediaError, FileError) as error:
                if not source.folder:
                    raise
                _log.error("%s", error)  # one bad file does not stop a folder
                self.unreadable += 1
        return self._sent > before

    def _read_ahead(self) -> Iterator[tuple[Source, Future[Frame] | None]]:
        """Pictures are decoded side by side, since a photo takes longer than a small model."""
        crew, ahead = self._crew, deque[tuple[Source, Future[Frame] | None]]()
        for source in self._sources:
            ahead.append(
                (source, crew.submit("decode", False, read_image, source.location) if source.is_picture else None)
            )
            if len(ahead) > min(crew.device.cores, _MOST_PICTURES_AHEAD):
                yield ahead.popleft()
        yield from ahead

    def _open(self, source: Source) -> VideoReader:
        return read_video(
            source.location,
            timeout=self._settings.timeout,
            options=self._settings.options,
            interrupter=self.interrupter,
            catch_up=True,
            threads=self._threads,
        )

    def _read_video(self, source: Source) -> None:
        if is_live(source.location):
            self._supervise(source)
        else:
            with self._open(source) as video:
                # Decoding takes its turn on the device, unless it may have to wait for its data or must keep time.
                self._play(source.name, video, Path(source.location).is_file() and not self._settings.live)

    def _play(self, name: str, video: VideoReader, on_device: bool) -> None:
        self._scene += 1
        for number, frame in enumerate(self._decoded(video) if on_device else video):
            self._send(name, number, frame, self._settings.live, video.rate)
        self._scene += 1

    def _decoded(self, video: VideoReader) -> Iterator[Frame]:
        while True:
            frames: list[Frame] = []
            try:
                self._crew.work("decode", False, frames.extend, islice(video, _FRAMES_PER_TASK))
            except Error:
                yield from frames  # those before the damage
                raise
            yield from frames
            if len(frames) < _FRAMES_PER_TASK:
                return

    def _supervise(self, source: Source) -> None:
        settings, delays, name = self._settings, back_off(), shown(source.location)
        while True:
            opened, downloading = time.monotonic(), False
            try:
                with self._open(source) as video:
                    if downloading := not video.live:  # a file on a server
                        self._play(name, video, on_device=False)
                        return
                    if self._watch(name, video) == 1 and video.codec in _STILL_CODECS and not self.reconnects:
                        return  # a picture on a server
                cause = f"{name} ended its stream"
            except Error as error:
                cause = hide(str(error), source.location)
                if downloading or (settings.required and not self._last):
                    raise type(error)(cause) from None
            if self._playback.stopping.is_set():
                raise _Stopped
            if self.state != "lost":
                _log.warning("%s: %s; trying again until it is back", self._camera, cause)
            if self.state == "running" and time.monotonic() - opened > _STEADY_SECONDS:
                delays = back_off()
            if self.state == "running":
                release_free_memory()  # or each connection's decoder leaves new holes in the heap
            self.message, self.state = cause, "lost"
            if self._playback.stopping.wait(next(delays)):
                raise _Stopped

    def _watch(self, name: str, video: VideoReader) -> int:
        """How many frames the connection gave. Numbers and times go on from one connection to the next."""
        offset, count, counted = 0.0, 0, 0
        for count, frame in enumerate(video, 1):
            if count == 1:
                if self.state == "lost":
                    _log.info("%s: connected, at %dx%d", self._camera, *frame.size)
                if self._last:
                    offset = self._last[0] + time.monotonic() - self._last[1]
                    self.reconnects += 1
                self.message, self._scene = "", self._scene + 1
            frame.time = offset + (frame.time or 0)
            gap, counted = video.skipped - counted, video.skipped
            self.skipped += gap
            self._sent += gap  # so that the frames' numbers show it
            self._last = frame.time, time.monotonic()
            self._send(name, self._sent, frame, True, video.rate)
        return count
