"""The coded packets of a file's or stream's video."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import av
import av.format
from av.stream import Discard

from visoc.base.errors import MediaError
from visoc.base.files import PathLike, file_errors
from visoc.base.limits import MAX_RATE, MAX_VIDEO_PIXELS
from visoc.codec.addresses import display_name, is_camera, is_live
from visoc.codec.catching_up import CatchingUp
from visoc.codec.interrupts import Interrupter, NetworkThread

T = TypeVar("T")

DEFAULT_RATE = 25
DEFAULT_TIMEOUT = 10
_DURATION_SLACK = 0.25  # seconds by which an honest header may overstate
_TEXT_AS_VIDEO = {"tty", "bin", "xbin", "adf", "idf"}  # FFmpeg would draw any text file as terminal art
# UDP loses packets on a busy machine, and FFmpeg would study a stream for five seconds before its first frame.
_LIVE_OPTIONS = {"rtsp_flags": "prefer_tcp", "analyzeduration": "500000"}


@dataclass(frozen=True)
class Connection:
    """All that it takes to open a source, or to open it again."""

    source: PathLike
    timeout: float = DEFAULT_TIMEOUT
    options: Mapping[str, str] = field(default_factory=dict)
    interrupter: Interrupter = field(default_factory=Interrupter)
    catching_up: CatchingUp | None = None


def check_readable(path: PathLike) -> None:
    """The system's own reason is clearer than FFmpeg's."""
    with file_errors(path, "read"):
        if Path(path).is_file() and not Path(path).stat().st_size:
            raise MediaError(f"cannot read {path}: it is empty")
        if not Path(path).is_fifo():
            Path(path).open("rb").close()


def as_fraction(ratio: av.AVRational) -> Fraction | None:
    return Fraction(ratio.numerator, ratio.denominator) if ratio else None


class Demuxer:
    """`timed` says that pictures carry their own times. After the last packet, `cut_short` says if more were due."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._remote = connection, is_live(connection.source)
        self._resources = ExitStack()
        self._network = NetworkThread(connection.interrupter, self._resources) if self._remote else None
        try:
            self.name, self.container = display_name(connection.source), self._open()
        except BaseException:
            self.close()
            raise
        stream, format = self.container.streams.best("video"), self.container.format
        if not isinstance(stream, av.VideoStream) or format.name in _TEXT_AS_VIDEO or not stream.codec_context:
            known = stream is None or format.name in _TEXT_AS_VIDEO
            self.close()
            raise MediaError(f"cannot read {self.name}: {'it holds no video' if known else 'its codec is unknown'}")
        self.stream, self.tick = stream, as_fraction(stream.time_base) or Fraction(1)
        self.codec: str = stream.codec_context.codec.canonical_name
        self.duration = self.container.duration / av.time_base if self.container.duration else None
        self.live = self._remote and not self.duration
        flags = av.format.Flags(format.flags)
        self.reorders = bool(stream.codec_context.has_b_frames)
        # Raw streams have no times, and AVI gives them in coding order.
        self.timed = av.format.Flags.no_timestamps not in flags and not (format.name == "avi" and self.reorders)
        self.steady = self.timed and av.format.Flags.ts_discont not in flags  # its times never jump back
        coded_rate = stream.codec_context.framerate if av.format.Flags.no_timestamps in flags else None
        rates = (coded_rate, stream.guessed_rate, stream.average_rate, DEFAULT_RATE)
        self.rate = float(next(rate for rate in rates if rate and 0 < rate <= MAX_RATE))
        self._due = self.duration  # when the last packet should end
        if "mov" in format.name and stream.frames and stream.duration:  # the video's own length is known
            self._due = float(stream.duration * self.tick)
            for other in self.container.streams:
                other.discard = Discard.default if other is stream else Discard.all
        self.cut_short, self._jumped = False, False
        self.shown = 0  # packets so far that no edit list hides

    def _call(self, call: Callable[[], T]) -> T:
        return self._network.wait_for(call) if self._network else call()

    def _open(self) -> av.container.InputContainer:
        source = self._connection.source
        name, start = display_name(source), time.monotonic()
        options = {"max_pixels": str(MAX_VIDEO_PIXELS), **(_LIVE_OPTIONS if self._remote else {})}
        options |= self._connection.options
        if is_camera(source) or not self._remote:
            check_readable(source)
        # The prefix keeps a name with a colon from being read as a protocol.
        location, format = str(source) if self._remote else f"file:{os.fspath(source)}", "v4l2" * is_camera(source)

        resources, timeout = self._resources, self._connection.timeout if self._remote else None

        def connect() -> av.container.InputContainer:
            return resources.enter_context(av.open(location, "r", format or None, options, timeout=timeout))

        try:
            return self._call(connect)
        except (av.FFmpegError, ValueError, InterruptedError) as error:
            cause = getattr(error, "strerror", "bad address")
        if not self._remote:
            cause = "it is not a video, or it is cut short"
        raise self._silence(name, start) or MediaError(f"cannot read {name}: {cause}")  # no chain: it has the address

    def _silence(self, name: str, since: float) -> MediaError | None:
        if self._connection.interrupter.interrupted:
            return MediaError(f"reading {name} was interrupted")
        if self._remote and time.monotonic() - since >= self._connection.timeout:
            return MediaError(f"{name} sent nothing for {self._connection.timeout:g} s")
        return None

    def _arrivals(self) -> Iterator[av.Packet[Any]]:
        """Packets from a network or a camera. Only video counts as a sign of life."""
        packets, since = self.container.demux(), time.monotonic()
        while True:
            try:
                packet = self._call(lambda: next(packets, None))
            except (av.FFmpegError, IndexError, InterruptedError):
                packet, self.cut_short = None, True
            if silence := self._silence(self.name, since):
                raise silence
            if packet is None:
                return
            is_video = packet.stream_index == self.stream.index
            yield packet
            since = time.monotonic() if is_video else since

    def packets(self) -> Iterator[av.Packet[Any]]:
        """From here to the end, in coding order."""
        catching_up = self._connection.catching_up
        return catching_up(self._all_packets(), self.rate) if catching_up and self.live else self._all_packets()

    def _all_packets(self) -> Iterator[av.Packet[Any]]:
        own, count, last, broken = self.stream.index, 0, None, False
        ends: dict[int, int] = {}
        try:
            for packet in self._arrivals() if self._remote else self.container.demux():
                if not packet.size:
                    continue
                index, end = packet.stream_index, (packet.pts or packet.dts or 0) + (packet.duration or 0)
                if end > ends.get(index, 0):
                    ends[index] = end
                if index == own:
                    count, last = count + 1, packet
                    self.shown += not packet.is_discard
                    yield packet
        except (av.FFmpegError, IndexError):  # PyAV's answer to a stream that appears midway
            broken = True
        broken |= last is not None and (last.is_corrupt or self._is_followed_by_scraps(last))
        seconds = (end * (self.container.streams[index].time_base or 0) for index, end in ends.items())
        self.cut_short |= broken or self._ends_early(count, float(max(seconds, default=0)))

    def _is_followed_by_scraps(self, last: av.Packet[Any]) -> bool:
        """Y4M has no count, and FFmpeg passes over a last frame that is not whole."""
        if self.container.format.name != "yuv4mpegpipe" or last.pos is None:
            return False
        return (self.container.size or 0) > last.pos + last.size + len("FRAME\n")

    def _ends_early(self, packets: int, end: float) -> bool:
        if self._due is None:
            return False
        if self.stream.frames and not self._jumped:
            # An edit list can hide frames that the header counts, so the time must be short too.
            return packets < self.stream.frames and end < self._due - 1.5 / self.rate
        return end < self._due - _DURATION_SLACK - 2 / self.rate

    def jump(self, stamp: int) -> bool:
        """Go to about the last key frame before `stamp`, if the container can."""
        self._jumped = True
        try:
            self._call(partial(self.container.seek, stamp, stream=self.stream))
        except (av.FFmpegError, InterruptedError):
            return False
        return True

    def close(self) -> None:
        (self._network or self._resources).close()
