"""Video out, through PyAV."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import av
from av.video.reformatter import VideoReformatter

from visoc.base.errors import ArgumentError, MediaError, check_choice
from visoc.base.files import PathLike, atomic_path
from visoc.base.threads import thread_budget
from visoc.codec.av_frames import MATRIX_NUMBERS, color_range, to_av
from visoc.image.color import default_color
from visoc.image.frame import Frame, check_frame

CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".ts": "mpegts"}
_ENCODERS = {
    "h264": ("libx264", {"preset": "superfast", "crf": "23"}),
    "h265": ("libx265", {"preset": "ultrafast", "crf": "26"}),
}
_TICKS_PER_SECOND = 90_000
_BT709 = 1
_NARROWEST_FOR_CUTREE = 64  # on narrower frames, this part of x265 writes past its buffers


class VideoWriter:
    """Writes 8-bit 4:2:0, which browsers play. The file appears, whole, when the writer is closed without an error.

    The first frame sets the size, rounded up to even, and the colour tags; later frames are scaled to match.
    Frames keep their times. One without a time, or out of order, follows the last by `1 / rate`.
    """

    def __init__(self, path: PathLike, codec: str, rate: float, threads: int | None) -> None:
        check_choice("codec", codec, _ENCODERS)
        format = CONTAINERS.get(Path(path).suffix.lower())
        if not format:
            raise ArgumentError(f"cannot tell a video container from the name {path}; use {', '.join(CONTAINERS)}")
        if not 0.001 <= rate <= 1000:
            raise ArgumentError(f"rate must be from 0.001 to 1000 frames a second, not {rate}")
        self._path, self._codec, self._rate, self._threads = path, codec, rate, thread_budget(threads)
        self._stream: av.VideoStream | None = None
        self._reformatter, self._closed = VideoReformatter(), False
        with ExitStack() as stack:
            temporary = stack.enter_context(atomic_path(path))
            stack.enter_context(self._errors())
            options = {"movflags": "+faststart"} if format in ("mp4", "mov") else {}  # plays while it downloads
            self._container = stack.enter_context(av.open(f"file:{temporary}", "w", format, container_options=options))
            stack.push(self._finish)
            self._stack = stack.pop_all()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise MediaError(f"cannot write {self._path}: {error.strerror}") from error

    def _start(self, frame: Frame) -> av.VideoStream:
        encoder, options = _ENCODERS[self._codec]
        if self._codec == "h265":
            looks_ahead = int(frame.size[0] >= _NARROWEST_FOR_CUTREE)
            options = {**options, "x265-params": f"log-level=none:pools={self._threads}:cutree={looks_ahead}"}
        stream = self._container.add_stream(encoder, Fraction(self._rate).limit_denominator(1001), options)
        assert isinstance(stream, av.VideoStream)
        self._color, context = frame.color or default_color(frame.size[1]), stream.codec_context
        context.width, context.height = (length + length % 2 for length in frame.size)
        context.pix_fmt, context.thread_count, context.thread_type = "yuv420p", self._threads, "FRAME"
        stream.time_base = context.time_base = Fraction(1, _TICKS_PER_SECOND)
        context.colorspace = context.color_primaries = MATRIX_NUMBERS[self._color.split("-")[0]]
        context.color_range, context.color_trc = color_range(self._color), _BT709
        if self._codec == "h265" and "mp4" in self._container.format.name:
            context.codec_tag = "hvc1"  # Apple's players take no other
        self._step = round(_TICKS_PER_SECOND / self._rate)
        self._shift, self._last = -round((frame.time or 0) * _TICKS_PER_SECOND), -self._step
        return stream

    def write(self, frame: Frame) -> None:
        check_frame(frame)
        if self._closed:
            raise ArgumentError(f"{self._path} is already closed")
        with self._errors():
            stream = self._stream = self._stream or self._start(frame)
            picture = to_av(
                frame, (stream.codec_context.width, stream.codec_context.height), self._color, self._reformatter
            )
            ticks = None if frame.time is None else round(frame.time * _TICKS_PER_SECOND)
            if ticks is None or ticks + self._shift <= self._last:
                self._shift = self._last + self._step - (ticks or 0)
            picture.pts = self._last = (ticks or 0) + self._shift
            picture.time_base = Fraction(1, _TICKS_PER_SECOND)
            self._mux(stream.encode(picture))

    def _mux(self, packets: list[av.Packet[av.VideoStream]]) -> None:
        for packet in packets:
            packet.duration = self._step  # only the last one's is used, and without it players drop that frame
        self._container.mux(packets)

    def _finish(self, failure: type[BaseException] | None, *_: object) -> None:
        self._closed = True
        if not failure:
            if not self._stream:
                raise MediaError(f"cannot write {self._path}: it was given no frames")
            self._mux(self._stream.encode(None))

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)


def write_video(path: PathLike, codec: str = "h264", *, rate: float = 25, threads: int | None = None) -> VideoWriter:
    """A writer of "h264" or "h265" in the container that the name's suffix gives. Use it as a context manager."""
    return VideoWriter(path, codec, rate, threads)
