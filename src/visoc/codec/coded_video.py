"""Numbering and timing the frames of a file or stream, however they are reached."""

from __future__ import annotations

import logging
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from functools import cached_property
from itertools import chain
from pathlib import Path

from visoc.base.errors import ArgumentError, MediaError
from visoc.codec.addresses import is_live
from visoc.codec.demuxer import Connection, Demuxer, as_fraction
from visoc.codec.frame_index import FrameIndex, Stretch, find_origin, index_frames, seconds
from visoc.codec.playhead import Playhead
from visoc.codec.presentation import Presenter
from visoc.codec.selection import EVERY_FRAME, Selection
from visoc.image.frame import Frame

_log = logging.getLogger(__name__)

_FURTHEST_STAMP = 1 << 60

Numbered = tuple[int | None, Frame]  # the number is None after a jump by time


class UnreliableIndex(Exception):
    """Decoding did not give what the packets promised, so only reading in order can number the frames."""


class CodedVideo:
    def __init__(self, connection: Connection, as_stored: bool = False, threads: int | None = None) -> None:
        self._connection, self._lost = connection, 0
        self._is_file = not is_live(connection.source) and Path(connection.source).is_file()
        self._head = Playhead(connection, threads, hasty=self._is_file)
        demuxer = self._head.demuxer
        aspect = as_fraction(demuxer.stream.sample_aspect_ratio)
        self._present = Presenter(demuxer.stream.codec_context, aspect, as_stored)
        self.corrections = self._present.corrections
        self.name, self.live, self.codec = demuxer.name, demuxer.live, demuxer.codec
        self.rate, self.duration, self._tick = demuxer.rate, demuxer.duration, demuxer.tick
        self.frame_count = demuxer.stream.frames or (round(self.duration * self.rate) if self.duration else None)
        self.seekable = self._is_file or (is_live(connection.source) and not self.live)

    def close(self) -> None:
        self._head.close()

    @property
    def damaged(self) -> int:
        return max(self._head.decoding.damaged, self._lost)

    @cached_property
    def index(self) -> FrameIndex | None:
        return index_frames(self._connection) if self._is_file else None

    def count(self) -> int:
        if self.index:
            return len(self.index)
        if not self.seekable:
            raise ArgumentError(f"{self.name} is a live stream or a pipe, which has no length; record some of it first")
        with closing(Demuxer(self._connection)) as demuxer:
            return sum(1 for _ in demuxer.packets())

    def number_at(self, time: float) -> int | None:
        return int(self.index.times.searchsorted(Selection(start=time).earliest)) if self.index else None

    def read(self, selection: Selection) -> Generator[Numbered]:
        """By the quickest way that gives the same frames as reading in order."""
        by_time_alone = selection.start and selection._replace(start=0) == EVERY_FRAME
        if by_time_alone and self._head.demuxer.steady and (yield from self._from_time(selection)):
            return
        while selection != EVERY_FRAME and self.index and (self.index.is_key is not None or not selection.keyframes):
            with suppress(UnreliableIndex):
                for stretch in self.index.stretches(self.index.select(selection)):
                    for number, frame in self.read_stretch(stretch):
                        yield number, frame
                        selection = selection._replace(first=number + 1)
                self._finish(len(self.index), self.index.cut_short)
                return
            was_hasty = self._head.decoding.hasty  # such a decoder also fails at what is harmless
            self._head.slow_down()
            if not was_hasty:
                break
        yield from self._in_order(selection)

    def _in_order(self, selection: Selection) -> Iterator[Numbered]:
        self._head.rewind()
        timed, everything, interlaced = self._head.demuxer.timed, selection == EVERY_FRAME, False
        count, origin, latest, base, time = 0, None, 0, 0.0, 0.0
        for count, picture in enumerate(self._head.pictures(), 1):
            stamp, interlaced = picture.pts if timed else None, interlaced or picture.interlaced_frame
            if stamp is None:
                time = round((count - 1) / self.rate if origin is None else time + 1 / self.rate, 9)
            else:
                if origin is None or stamp <= latest:  # the start, or a clock that was set back
                    origin, base = stamp, time + 1 / self.rate if count > 1 else 0.0
                latest, time = stamp, base + seconds(stamp - origin, self._tick)
            if everything or selection.wants(count - 1, time, bool(picture.key_frame)):
                yield count - 1, self._present(picture, time)
        if self.codec in ("h264", "hevc") and not interlaced and not self.live:  # where each packet is one picture
            self._lost = self._head.demuxer.shown - count
        self._finish(count, self._head.demuxer.cut_short)

    def _finish(self, count: int, cut_short: bool) -> None:
        if not count:
            raise MediaError(f"cannot read {self.name}: it holds no frame that can be decoded")
        if cut_short:
            raise MediaError(f"{self.name} {'broke off' if self.live else 'is cut short'} after {count} frames")
        if self.damaged:
            _log.warning("%s: %d damaged frame(s)", self.name, self.damaged)

    @cached_property
    def _origin(self) -> int | None:
        return find_origin(self._connection)

    def _from_time(self, selection: Selection) -> Generator[Numbered, None, bool]:
        """Let the container jump, which needs no index. False if that missed."""
        origin, tick = self._origin, self._tick
        if origin is None or not self._head.jump(origin + round(min(selection.start / tick, _FURTHEST_STAMP))):
            return False
        pictures, time = self._head.pictures(), 0.0
        first = next(pictures, None)
        if not first or first.pts is None or first.is_corrupt or seconds(first.pts - origin, tick) > selection.latest:
            return False
        for picture in chain([first], pictures):
            time = time + 1 / self.rate if picture.pts is None else seconds(picture.pts - origin, tick)
            if time >= selection.earliest:
                yield None, self._present(picture, time)
        cut_short = self._head.demuxer.cut_short
        self._finish(self.count() if cut_short else 1, cut_short)
        return True

    def read_stretch(self, stretch: Stretch) -> Iterator[tuple[int, Frame]]:
        """Exactly the frames that reading in order gives under these numbers, or else `UnreliableIndex`."""
        numbers, counted = stretch.numbers.tolist(), stretch.stamps is None
        marks = numbers if stretch.stamps is None else stretch.stamps.tolist()
        wanted, given, count = set(marks), 0, 0
        for count, picture in enumerate(self._head.stretch_pictures(stretch), 1):
            mark = stretch.first + count - 1 if counted else picture.pts or 0
            if self._head.decoding.damaged or (mark in wanted and marks[given : given + 1] != [mark]):
                raise UnreliableIndex
            if mark in wanted:
                time = round(mark / self.rate, 9) if counted else seconds(mark - stretch.origin, self._tick)
                yield numbers[given], self._present(picture, time)
                given += 1
        if given < len(marks) or (counted and count != stretch.last - stretch.first + 1):
            raise UnreliableIndex
