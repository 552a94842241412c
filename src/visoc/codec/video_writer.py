"""Video out: to a file or to a stream address."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, Protocol, Self

import av

from visoc.base.errors import ArgumentError, MediaError
from visoc.base.files import PathLike, atomic_path, file_errors
from visoc.codec.addresses import display_name, is_address
from visoc.codec.demuxer import DEFAULT_TIMEOUT
from visoc.codec.encoder import CODECS, TICKS_PER_SECOND, Encoder, Encoding, ffmpeg_errors
from visoc.codec.raw_files import GENERAL_SUFFIXES, is_raw
from visoc.codec.raw_writer import RawWriter
from visoc.image.frame import Frame, check_frame

CONTAINERS = {
    ".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".ts": "mpegts", ".flv": "flv",
    ".h264": "h264", ".264": "h264", ".h265": "hevc", ".265": "hevc", ".hevc": "hevc",
}  # fmt: skip
_OWN_CODECS = {"h264": "h264", "hevc": "h265"}
PROTOCOLS = {
    "rtsp": "rtsp", "rtsps": "rtsp", "rtmp": "flv", "rtmps": "flv", "srt": "mpegts", "udp": "mpegts", "tcp": "mpegts",
}  # fmt: skip
_MP4_WHOLE = {"movflags": "+faststart"}  # plays while it downloads
# Written in fragments that play as they stand, and made an ordinary file on closing.
_MP4_GROWING = {"movflags": "+hybrid_fragmented+delay_moov", "frag_duration": "1000000"}
_MKV_GROWING = {"cluster_time_limit": "1000"}


class Output(Protocol):
    def write(self, frame: Frame, keyframe: bool) -> None: ...

    def finish(self) -> None: ...

    def close(self) -> None: ...


class _Muxer:
    def __init__(
        self,
        name: str,
        location: str,
        format: str,
        options: dict[str, str],
        encoding: Encoding,
        timeout: float | None = None,
    ) -> None:
        self._action, self._encoding, self._timeout = f"write {name}", encoding, timeout
        self._encoder: Encoder | None = None
        with ffmpeg_errors(self._action):
            self._container = av.open(location, "w", format, container_options=options, timeout=timeout)

    def _start(self, first: Frame) -> Encoder:
        stream = self._container.add_stream(
            CODECS[self._encoding.codec].encoder, Fraction(self._encoding.rate).limit_denominator(1001)
        )
        assert isinstance(stream, av.VideoStream)
        stream.time_base = Fraction(1, TICKS_PER_SECOND)
        if self._encoding.codec == "h265" and self._container.format.name in ("mp4", "mov"):
            stream.codec_context.codec_tag = "hvc1"  # Apple's players take no other
        return Encoder(self._encoding, stream.codec_context, first, bare=self._container.format.name in _OWN_CODECS)

    def write(self, frame: Frame, keyframe: bool) -> None:
        with ffmpeg_errors(self._action):
            self._encoder = self._encoder or self._start(frame)
            packets, start = self._encoder.encode(frame, keyframe), time.monotonic()
            try:
                self._container.mux(packets)
            except av.FFmpegError:
                if self._timeout and time.monotonic() - start >= self._timeout:  # RTSP would say "invalid data"
                    raise MediaError(f"cannot {self._action}: it timed out after {self._timeout:g} s") from None
                raise

    def finish(self) -> None:
        with ffmpeg_errors(self._action):
            self._container.mux(self._encoder.encode(None) if self._encoder else [])

    def close(self) -> None:
        with ffmpeg_errors(self._action):
            self._container.close()


class VideoWriter:
    """The first frame sets the size and the colour tags; later frames are scaled to match. Frames keep their times."""

    def __init__(self, name: str, output: Output, keeps_unfinished: bool, stack: ExitStack) -> None:
        self._name, self._output, self._keeps_unfinished = name, output, keeps_unfinished
        self._count, self._closed, self._broken = 0, False, False
        stack.push(self._finish)
        self._stack = stack.pop_all()

    def write(self, frame: Frame, *, keyframe: bool = False) -> None:
        """`keyframe` forces this frame to be one."""
        check_frame(frame)
        if self._closed:
            raise ArgumentError(f"{self._name} is already closed")
        if self._broken:
            raise MediaError(f"cannot write {self._name}: an earlier write failed")
        try:
            self._output.write(frame, keyframe)
        except MediaError:
            self._broken = True
            raise
        self._count += 1

    def _finish(self, failure: type[BaseException] | None, *_: object) -> None:
        self._closed = True
        # What goes wrong in tidying up must not hide the first error.
        with suppress(*[MediaError, OSError] * bool(failure or self._broken)), ExitStack() as stack:
            stack.callback(self._output.close)
            if not self._broken and (self._keeps_unfinished or not failure):
                self._output.finish()
        if not failure and (not self._count or (self._broken and not self._keeps_unfinished)):
            cause = "an earlier write failed" if self._broken else "it was given no frames"
            raise MediaError(f"cannot write {self._name}: {cause}")

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)


@contextmanager
def _growing_path(path: PathLike) -> Iterator[Path]:
    """A path that stays however the block ends. A file that is already there is replaced only if it ends well."""
    final = own = Path(os.path.realpath(path))
    if final.exists() and not final.is_file():
        with atomic_path(path) as device:
            yield device
        return
    with file_errors(path, "write"):
        for attempt in range(1, 1 << 30):
            with suppress(FileExistsError):
                own.touch(exist_ok=False)
                break
            own = final.with_suffix(f".partial{attempt if attempt > 1 else ''}{final.suffix}")
    try:
        yield own
        with file_errors(path, "write"):
            own.replace(final)
    finally:
        with suppress(OSError):
            if not own.stat().st_size:
                own.unlink()


def _encoding(format: str, codec: str | None, settings: dict[str, Any]) -> Encoding:
    own = _OWN_CODECS.get(format)
    if own and codec not in (None, own):
        raise ArgumentError(f"a raw {own} stream cannot hold {codec}")
    return Encoding(codec or own or "h264", **settings)


def _push(address: str, codec: str | None, timeout: float, settings: dict[str, Any]) -> Output:
    name, format = display_name(address), PROTOCOLS.get(address.partition(":")[0].lower())
    if not format:
        raise ArgumentError(f"cannot send video to {name}; the protocols are {', '.join(PROTOCOLS)}")
    options = {"rtsp_transport": "tcp"} if format == "rtsp" else {}
    encoding = _encoding(format, codec, {"low_delay": True} | settings)
    return _Muxer(name, address, format, options | {"flush_packets": "1"}, encoding, timeout)


def is_uncompressed(path: PathLike) -> bool:
    return is_raw(path) or (not is_address(path) and Path(path).suffix.lower() in (".y4m", *GENERAL_SUFFIXES))


def write_video(
    path: PathLike,
    codec: str | None = None,
    *,
    recording: bool = True,
    timeout: float = DEFAULT_TIMEOUT,
    **settings: Any,
) -> VideoWriter:
    """A writer of "h264" or "h265" in the container that the name gives, or of raw frames. Use it as a context manager.

    `settings` are those of `Encoding`. A `recording` grows under its own name and plays however it ends; otherwise
    the file appears whole or not at all. `timeout` bounds each wait for a stream address.
    """
    with ExitStack() as stack:
        if is_address(path):
            return VideoWriter(display_name(path), _push(str(path), codec, timeout, settings), True, stack)
        format = CONTAINERS.get(Path(path).suffix.lower())
        if not format and not is_uncompressed(path):
            known = ", ".join([*CONTAINERS, ".y4m", ".yuv", ".nv12", ".rgb"])
            raise ArgumentError(f"cannot tell a video container from the name {path}; use {known}")
        place = stack.enter_context(_growing_path(path) if recording else atomic_path(path))
        if not format:
            return VideoWriter(str(path), RawWriter(path, place, codec=codec, **settings), recording, stack)
        options = {"flush_packets": "1"} if recording else {}
        if format == "matroska" and recording:
            options |= _MKV_GROWING
        if format in ("mp4", "mov"):
            options |= _MP4_GROWING if recording else _MP4_WHOLE
        output = _Muxer(str(path), f"file:{place}", format, options, _encoding(format, codec, settings))
        return VideoWriter(str(path), output, recording, stack)
