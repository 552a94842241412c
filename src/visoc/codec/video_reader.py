"""Video in, through PyAV."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import av
from av.video.reformatter import VideoReformatter

from visoc.base.errors import ArgumentError, MediaError
from visoc.base.files import PathLike, file_errors
from visoc.base.threads import thread_budget
from visoc.codec.addresses import display_name, is_address
from visoc.codec.av_frames import from_av
from visoc.image.frame import Frame

_log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10
_DEFAULT_RATE = 25
_DURATION_SLACK = 0.25  # seconds by which an honest header may overstate
_TEXT_AS_VIDEO = {"tty", "bin", "xbin", "adf", "idf"}  # FFmpeg would draw any text file as terminal art
# Cameras write tags in any encoding. PyAV 18 must be told to bear that; later ones do, and lack the option.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
_SEEK_FROM_FRAMES = 60  # between two samples: with fewer, reading in order is quicker


class VideoReader:
    """Frames in display order, upright, with times in seconds from the first.

    A file that is cut short gives every good frame and then raises `MediaError`.
    """

    def __init__(self, source: PathLike, threads: int | None = None) -> None:
        if not isinstance(source, str | os.PathLike):
            raise ArgumentError(f"video comes from a path or an address, not from {type(source).__name__}")
        self.name, self.live = display_name(source), is_address(source)
        if not self.live:
            with file_errors(source, "read"):
                if Path(source).is_file() and not Path(source).stat().st_size:
                    raise MediaError(f"cannot read {source}: it is empty")
                if not Path(source).is_fifo():
                    Path(source).open("rb").close()  # the system's own reason is clearer than FFmpeg's
        try:
            # The prefix keeps a name with a colon from being read as a protocol.
            location = str(source) if self.live else f"file:{os.fspath(source)}"
            self._container = av.open(location, "r", timeout=_TIMEOUT_SECONDS if self.live else None, **_ANY_TAGS)
        except (av.FFmpegError, ValueError) as error:
            cause = getattr(error, "strerror", "bad address") if self.live else "it is not a video, or it is cut short"
            raise MediaError(f"cannot read {self.name}: {cause}") from None  # the chained error has the address
        stream = self._container.streams.best("video")
        if (
            not isinstance(stream, av.VideoStream)
            or not stream.codec_context
            or self._container.format.name in _TEXT_AS_VIDEO
        ):
            self._container.close()
            raise MediaError(f"cannot read {self.name}: it holds no video")
        self._stream, self._reformatter = stream, VideoReformatter()
        stream.codec_context.thread_count = thread_budget(threads)
        stream.codec_context.thread_type = "SLICE" if self.live else "AUTO"  # frame threads add delay
        self.codec = stream.codec_context.codec.canonical_name
        self.rate = float(stream.guessed_rate or stream.average_rate or _DEFAULT_RATE)
        self.duration = self._container.duration / av.time_base if self._container.duration else None
        self.frame_count = stream.frames or (round(self.duration * self.rate) if self.duration else None)
        self.damaged = 0
        self._frames = self._read()

    def _convert(self, picture: av.VideoFrame, time: float) -> Frame:
        return from_av(picture, time, self.codec == "mjpeg", self._reformatter)

    def _pictures(self) -> Iterator[av.VideoFrame]:
        """All that decodes from here on. Afterwards `_cut_short` says whether the file ended too early."""
        packets, end, broken, damaged_earlier = 0, 0.0, False, self.damaged
        try:
            for packet in self._container.demux():
                if packet.size and packet.time_base:
                    end = max(end, float(((packet.pts or packet.dts or 0) + (packet.duration or 0)) * packet.time_base))
                if packet.size and packet.stream.index == self._stream.index:
                    packets, broken, damaged_earlier = packets + 1, packet.is_corrupt, self.damaged
                    yield from self._decode(packet)
        except (av.FFmpegError, IndexError):  # PyAV's answer to a stream that appears midway
            broken = True
        yield from self._decode(None)
        # An edit list can hide frames that the header counts, so the time must be short too.
        counted = packets < self._stream.frames
        short = self.duration is not None and end < self.duration - (
            1.5 / self.rate if counted else _DURATION_SLACK + 2 / self.rate
        )
        # A raw stream has no header to compare with, but a cut damages its last frame.
        broken |= self.damaged > damaged_earlier
        self._cut_short = broken or (short and (counted or not self._stream.frames))

    def _decode(self, packet: av.Packet[Any] | None) -> Iterator[av.VideoFrame]:
        try:
            pictures = self._stream.decode(packet)
        except av.FFmpegError:
            self.damaged += 1
            return
        self.damaged += sum(picture.is_corrupt for picture in pictures)
        yield from pictures

    def _read(self) -> Iterator[Frame]:
        count, origin = 0, None
        last = time = -1 / self.rate
        try:
            for picture in self._pictures():
                time += 1 / self.rate
                # Raw streams have no times, and AVI gives them in coding order.
                if picture.pts is not None and self._container.format.name != "avi":
                    stamp = float(picture.pts * (self._stream.time_base or 0))
                    origin = stamp - time if origin is None or stamp - origin <= last else origin
                    time = stamp - origin
                last = time
                count += 1
                yield self._convert(picture, round(time, 9))
        finally:
            self._container.close()
        if not count:
            raise MediaError(f"cannot read {self.name}: it holds no frame that can be decoded")
        if self._cut_short:
            raise MediaError(f"{self.name} {'broke off' if self.live else 'is cut short'} after {count} frames")
        if self.damaged:
            _log.warning("%s: %d damaged frame(s)", self.name, self.damaged)

    def spread(self, count: int) -> Iterator[Frame]:
        """At most `count` frames, evenly over the length of a file."""
        if self.live:
            raise ArgumentError(f"{self.name} is a live stream, which has no length; record some of it first")
        if self.duration and self.duration * self.rate > count * _SEEK_FROM_FRAMES and self._stream.time_base:
            for number in range(count):
                time = (number + 0.5) / count * self.duration
                stamp = round(time / self._stream.time_base) + (self._stream.start_time or 0)
                self._container.seek(stamp, stream=self._stream)
                if picture := next((each for each in self._pictures() if (each.pts or 0) >= stamp), None):
                    yield self._convert(picture, time)
            return
        total = self.frame_count or self._count_packets()
        yield from (frame for number, frame in enumerate(self) if number * count % max(total, count) < count)

    def _count_packets(self) -> int:
        with av.open(self._container.name, "r", **_ANY_TAGS) as again:
            return sum(1 for packet in again.demux(again.streams[self._stream.index]) if packet.size)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Frame:
        return next(self._frames)

    def close(self) -> None:
        self._frames = iter(())
        self._container.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def read_video(source: PathLike, *, threads: int | None = None) -> VideoReader:
    """The frames of a file or a stream. Iterate over the result, or use it as a context manager."""
    return VideoReader(source, threads)
