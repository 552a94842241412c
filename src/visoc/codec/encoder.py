"""From frames to coded packets."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import av
from av.video.frame import PictureType

from visoc.base.errors import ArgumentError, MediaError, check_choice
from visoc.base.limits import check_rate
from visoc.base.threads import thread_budget
from visoc.codec.conform import conform
from visoc.image.color import COLORS, default_color
from visoc.image.frame import Frame, check_frame
from visoc.image.pyav import MATRIX_NUMBERS, color_range

TICKS_PER_SECOND = 90_000
_TICK = Fraction(1, TICKS_PER_SECOND)
_BT709 = 1
_REORDERED = 2  # frames by which decoding runs ahead of display
_NARROWEST_FOR_CUTREE = 64  # on narrower frames, this part of x265 writes past its buffers
_SPEEDS = ("ultrafast", "superfast", "veryfast", "faster", "fast", "medium", "slow", "slower", "veryslow")
_PLANAR = ("yuv420p", "yuv422p", "yuv444p")
ENCODED_FORMATS = _PLANAR + tuple(f"{name}10le" for name in _PLANAR)


class _Codec(NamedTuple):
    encoder: str
    crf: int
    preset: str
    profiles: tuple[str, ...]
    smallest_side: int


CODECS = {
    "h264": _Codec("libx264", 23, "superfast", ("baseline", "main", "high", "high10"), 2),
    "h265": _Codec("libx265", 26, "ultrafast", ("main", "main10"), 16),
}


@dataclass(frozen=True)
class Encoding:
    """An encoder's settings.

    Give `bit_rate`, in bits a second, or `crf`, from 0 (best) to 51, for a steady quality. `gop` is the most frames
    from one key frame to the next. With `low_delay`, each frame's packet comes out at once. `preset` is x264's scale
    of speeds. `rate` only spaces frames that have no time, and guides the bit rate.
    """

    codec: str = "h264"
    rate: float = 25
    bit_rate: int | None = None
    crf: float | None = None
    gop: int | None = None
    profile: str | None = None
    preset: str | None = None
    low_delay: bool = False
    format: str | None = None
    color: str | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        check_choice("codec", self.codec, CODECS)
        check_rate(self.rate)
        thread_budget(self.threads)
        codec = CODECS[self.codec]
        named = {"profile": codec.profiles, "preset": _SPEEDS, "format": ENCODED_FORMATS, "color": COLORS}
        for name, choices in named.items():
            if getattr(self, name) is not None:
                check_choice(f"{self.codec} {name}", getattr(self, name), choices)
        for name, (low, high) in {"bit_rate": (1000, 2 * 10**9), "crf": (0, 51), "gop": (1, 10**6)}.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | float) and low <= value <= high):
                raise ArgumentError(f"{name} must be from {low} to {high}, not {value!r}")
        if self.bit_rate is not None and self.crf is not None:
            raise ArgumentError("give either bit_rate or crf")
        if self.profile and self.pixels not in ("yuv420p", "yuv420p10le")[: 1 + self.profile.endswith("10")]:
            raise ArgumentError(f"the {self.profile} profile cannot hold {self.pixels}")

    @property
    def pixels(self) -> str:
        return self.format or ("yuv420p10le" if (self.profile or "").endswith("10") else "yuv420p")

    def options(self, width: int, bare: bool) -> dict[str, str]:
        """As FFmpeg names them. A `bare` stream has no container to hold times, so it states its rate itself."""
        codec = CODECS[self.codec]
        options: dict[str, object] = {"preset": self.preset or codec.preset, "forced-idr": 1}
        if self.bit_rate:  # the cap holds each second to the rate, which a network link needs
            options |= dict.fromkeys(("b", "maxrate", "bufsize"), int(self.bit_rate))
        else:
            options["crf"] = codec.crf if self.crf is None else self.crf
        options |= {"g": self.gop and int(self.gop), "profile": self.profile, "tune": self.low_delay and "zerolatency"}
        if self.codec == "h264" and bare:
            options["x264-params"] = "force-cfr=1"
        if self.codec == "h265":
            threads, cutree = thread_budget(self.threads), int(width >= _NARROWEST_FOR_CUTREE and not self.low_delay)
            # Closed groups let a player, or a camera's client, start at any key frame.
            options["x265-params"] = f"log-level=none:pools={threads}:cutree={cutree}:open-gop=0" + (
                ":frame-threads=1" * self.low_delay
            )
        return {name: str(value) for name, value in options.items() if value is not None and value is not False}


class Packet(NamedTuple):
    """One coded frame, in Annex B form. A key frame carries the parameter sets, so decoding can start at any."""

    data: bytes
    time: float
    decode_time: float
    keyframe: bool


@contextmanager
def ffmpeg_errors(action: str) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise MediaError(f"cannot {action}: {error.strerror}") from None  # the chained error may hold a password


class Encoder:
    """An FFmpeg encoder, set up by the first frame: that gives the size, rounded up to even, and the colour tags.

    Later frames are scaled to match. Frames keep their times, counted from the first, whose own is `origin`. One
    without a time, or out of order, follows the last by `1 / rate`.
    """

    def __init__(self, encoding: Encoding, context: av.VideoCodecContext, first: Frame, bare: bool) -> None:
        self._context, self._format = context, encoding.pixels
        self._color = encoding.color or first.color or default_color(first.size[1])
        width, height = self._size = (first.size[0] + first.size[0] % 2, first.size[1] + first.size[1] % 2)
        if min(width, height) < (least := CODECS[encoding.codec].smallest_side):
            raise MediaError(f"{encoding.codec} takes frames of at least {least}x{least}, not {width}x{height}")
        context.width, context.height, context.pix_fmt = width, height, encoding.pixels
        context.options, context.time_base = {**encoding.options(width, bare)}, _TICK
        context.framerate = Fraction(encoding.rate).limit_denominator(1001)
        context.thread_count = thread_budget(encoding.threads)
        context.thread_type = "SLICE" if encoding.low_delay else "FRAME"
        context.colorspace = MATRIX_NUMBERS[self._color.split("-")[0]]
        context.color_range, context.color_trc, context.color_primaries = color_range(self._color), _BT709, _BT709
        with ffmpeg_errors(f"encode {width}x{height} {encoding.codec} with these settings"):
            context.open()
        self._step, self.origin = round(TICKS_PER_SECOND / encoding.rate), first.time or 0
        self._shift, self._last, self._count = -_ticks(self.origin), -self._step, 0

    def _stamp(self, time: float | None) -> int:
        ticks = _ticks(time or 0)
        if time is None or ticks + self._shift <= self._last:
            self._shift = self._last + self._step - ticks
        self._last, self._count = ticks + self._shift, self._count + 1
        return self._last

    def encode(self, frame: Frame | None, keyframe: bool = False) -> list[av.Packet[Any]]:
        """None ends the stream."""
        picture = None
        if frame is not None:
            picture = conform(frame, self._format, self._color, self._size).to_av(copy=True)
            picture.pts, picture.time_base = self._stamp(frame.time), _TICK
            picture.pict_type = PictureType.I if keyframe else PictureType.NONE
        with ffmpeg_errors("encode"):
            packets = self._context.encode(picture)
        for packet in packets:
            packet.duration = self._step  # only the last one's is used, and without it players drop that frame
            if frame is None and self._count <= _REORDERED:
                packet.dts = packet.pts  # x265 leaves it undefined in so short a stream
        return packets


def _ticks(time: float) -> int:
    if not math.isfinite(time):
        raise ArgumentError(f"a frame's time must be a finite number of seconds, not {time}")
    return round(time * TICKS_PER_SECOND)


class VideoEncoder:
    """An encoder that gives packets, for a transport of your own. It takes the settings of `write_video`."""

    def __init__(self, codec: str = "h264", **settings: Any) -> None:
        self._encoding = Encoding(codec, **settings)
        self._encoder: Encoder | None = None

    def encode(self, frame: Frame, *, keyframe: bool = False) -> list[Packet]:
        """The packets that are ready, in coding order. `keyframe` forces this frame to be one."""
        check_frame(frame)
        if not self._encoder:
            context = av.CodecContext.create(CODECS[self._encoding.codec].encoder, "w")
            assert isinstance(context, av.VideoCodecContext)
            self._encoder = Encoder(self._encoding, context, frame, bare=True)
        return _packets(self._encoder, frame, keyframe)

    def flush(self) -> list[Packet]:
        """The packets that are still held back. The next frame starts a new stream."""
        encoder, self._encoder = self._encoder, None
        return _packets(encoder, None, False) if encoder else []


def _packets(encoder: Encoder, frame: Frame | None, keyframe: bool) -> list[Packet]:
    def time(stamp: int | None) -> float:
        return encoder.origin + (stamp or 0) / TICKS_PER_SECOND

    coded = encoder.encode(frame, keyframe)
    return [Packet(bytes(packet), time(packet.pts), time(packet.dts), packet.is_keyframe) for packet in coded]
