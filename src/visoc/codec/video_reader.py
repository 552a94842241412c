"""Video in."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Iterator, Mapping
from typing import Self

from visoc.base.errors import ArgumentError, MediaError
from visoc.base.files import PathLike
from visoc.base.limits import Size
from visoc.codec.catching_up import CatchingUp
from visoc.codec.coded_video import CodedVideo, Numbered
from visoc.codec.demuxer import DEFAULT_TIMEOUT, Connection
from visoc.codec.interrupts import Interrupter
from visoc.codec.raw_files import RawLayout, RawVideo, is_raw
from visoc.codec.selection import Selection
from visoc.image.frame import Frame


def _whole(name: str, value: int, least: int) -> int:
    try:
        if least <= operator.index(value) < 2**31:
            return operator.index(value)
    except TypeError:
        pass
    raise ArgumentError(f"{name} must be a whole number of at least {least}, not {value!r}")


class VideoReader:
    """Frames in display order, with times in seconds from the first.

    A file that is cut short gives every good frame and then raises `MediaError`. `frame_count` is what the header
    says, or an estimate; `count()` is exact. `corrections` lists what is done to make the frames look as in a player.
    """

    def __init__(self, video: CodedVideo | RawVideo, selection: Selection, connection: Connection) -> None:
        self._video, self._selection = video, selection
        self._interrupter, self._catching_up = connection.interrupter, connection.catching_up
        self.name, self.live, self.codec = video.name, video.live, video.codec
        self.rate, self.duration, self.frame_count = video.rate, video.duration, video.frame_count
        self.corrections, self._closed = video.corrections, False
        self._start(selection)

    def _start(self, selection: Selection) -> None:
        self._frames: Iterator[Numbered] = self._video.read(selection)
        self._number: int | None = None
        self._time: float | None = None

    @property
    def damaged(self) -> int:
        """How many frames were broken or lost so far."""
        return self._video.damaged

    @property
    def skipped(self) -> int:
        """How many frames were passed over to catch up with a live source."""
        return self._catching_up.skipped if self._catching_up else 0

    @property
    def index(self) -> int | None:
        """The number, from 0, of the frame that was given last."""
        return self._video.number_at(self._time) if self._number is None and self._time is not None else self._number

    def count(self) -> int:
        """The number of frames in a file, found without decoding them."""
        return self._video.count()

    def _check_seekable(self) -> None:
        if self._closed:
            raise ArgumentError(f"{self.name} is already closed")
        if not self._video.seekable:
            raise ArgumentError(f"{self.name} is a live stream or a pipe, which is read in order; record it first")

    def seek(self, time: float | None = None, *, index: int | None = None) -> Self:
        """Go on from the first frame at or after `time`, or from frame number `index`."""
        self._check_seekable()
        if index is not None and time is None:
            self._start(self._selection._replace(first=_whole("index", index, 0)))
        elif index is None and time is not None and 0 <= time < math.inf:
            self._start(self._selection._replace(start=float(time)))
        else:
            raise ArgumentError("seek takes either a time of at least 0 seconds, or an index")
        return self

    def spread(self, count: int) -> Self:
        """Go on with at most `count` frames, evenly over the length of a file."""
        self._check_seekable()
        self._start(Selection(taken=_whole("count", count, 1), of=max(count, self.count())))
        return self

    def interrupt(self) -> None:
        """From any thread: end a wait for the network, with a `MediaError` in the thread that reads."""
        self._interrupter.interrupt()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Frame:
        try:
            self._number, frame = next(self._frames)
        except (StopIteration, MediaError):
            self._release()
            raise
        self._time = frame.time
        return frame

    def _release(self) -> None:
        self._frames = iter(())
        self._video.close()

    def close(self) -> None:
        """Only the thread that reads may close."""
        self._closed = True
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def read_video(
    source: PathLike,
    *,
    every: int = 1,
    keyframes: bool = False,
    as_stored: bool = False,
    size: Size | None = None,
    format: str | None = None,
    color: str | None = None,
    rate: float | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    options: Mapping[str, object] | None = None,
    interrupter: Interrupter | None = None,
    catch_up: bool = False,
    threads: int | None = None,
) -> VideoReader:
    """The frames of a file, a stream address or a V4L2 camera. Iterate over the result, or use it as a context manager.

    Frames are upright, with square pixels and in standard dynamic range, unless `as_stored`. `every` keeps the frames
    whose number it divides. `size`, `format`, `color` and `rate` describe a raw file. `options` go to FFmpeg's demuxer.
    With `catch_up`, a reader that falls behind a live source goes on at its next key frame.
    """
    if not isinstance(source, str | os.PathLike):
        raise ArgumentError(f"video comes from a path or an address, not from {type(source).__name__}")
    if _whole("every", every, 1) > 1 and keyframes:
        raise ArgumentError("choose either every Nth frame or key frames")
    if not 0 < timeout <= 86_400:
        raise ArgumentError(f"timeout must be above 0 and at most 86400 seconds, not {timeout}")
    selection, texts = Selection(of=every, keyframes=bool(keyframes)), {k: str(v) for k, v in (options or {}).items()}
    connection = Connection(source, timeout, texts, interrupter or Interrupter(), CatchingUp() if catch_up else None)
    if is_raw(source) or size or format:
        return VideoReader(RawVideo(source, RawLayout.of(source, size, format, color), rate), selection, connection)
    if color or rate:
        raise ArgumentError("color and rate describe a raw file; other video carries its own")
    return VideoReader(CodedVideo(connection, as_stored, threads), selection, connection)
