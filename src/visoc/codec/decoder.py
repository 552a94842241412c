"""From coded packets to pictures."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import av

from visoc.base.errors import ArgumentError, MediaError, check_choice
from visoc.base.limits import MAX_VIDEO_PIXELS
from visoc.base.threads import thread_budget
from visoc.codec.encoder import TICKS_PER_SECOND, Packet
from visoc.codec.presentation import Presenter
from visoc.image.frame import Frame

_DECODERS = {"h264": "h264", "h265": "hevc", "mjpeg": "mjpeg", "vp8": "vp8", "vp9": "vp9", "av1": "libdav1d"}


class Decoding:
    """An FFmpeg decoder that carries on past damage, and counts it.

    A `hasty` one works on several frames at once. That adds delay, and its marks on damaged pictures are lost in
    races between its threads. So it is told to fail at damage, and its owner starts over with one that is not hasty.
    """

    def __init__(self, context: av.VideoCodecContext, threads: int | None, hasty: bool) -> None:
        budget, self._is_jpeg = thread_budget(threads), context.name == "mjpeg"
        self.hasty = hasty and budget > 1 and not self._is_jpeg
        context.thread_type = "AUTO" if self.hasty else "SLICE"
        context.thread_count = budget if self.hasty or context.name != "h264" else 1  # its slice threads hide damage
        # Without "unaligned", a stream's left crop is cut down to what keeps rows aligned.
        context.options = {"flags": "+unaligned", "max_pixels": str(MAX_VIDEO_PIXELS)}
        if self.hasty or self._is_jpeg:
            context.options["err_detect"] = "explode"
        self.context, self.damaged, self.failures = context, 0, 0

    def decode(self, packet: av.Packet[Any] | None) -> list[av.VideoFrame]:
        try:
            pictures = self.context.decode(packet)
        except av.FFmpegError:
            self.damaged, self.failures = self.damaged + 1, self.failures + 1
            return self._salvage(packet) if self._is_jpeg and packet else []
        for picture in pictures:
            self.damaged += picture.is_corrupt
        return pictures

    @staticmethod
    def _salvage(packet: av.Packet[Any]) -> list[av.VideoFrame]:
        """The JPEG decoder either reports damage or gives a picture, so the picture takes a second one."""
        lenient = av.CodecContext.create("mjpeg", "r")
        lenient.options = {"max_pixels": str(MAX_VIDEO_PIXELS)}
        try:
            return lenient.decode(packet)
        except av.FFmpegError:
            return []

    def drain(self) -> list[av.VideoFrame]:
        """The pictures that are still held back. Decoding can then start again at any key frame."""
        pictures = self.decode(None)
        self.context.flush_buffers()
        return pictures


def padded_packet(data: bytes) -> av.Packet[Any]:
    """A copy in FFmpeg's own memory, since decoders read a little past the end."""
    packet: av.Packet[Any] = av.Packet(len(data))
    packet.update(data)
    return packet


class VideoDecoder:
    """A decoder that is fed packets. H.264 and H.265 are in Annex B form, with their parameter sets in the stream.

    Frames come out in display order, so a call may give none or several. `damaged` counts the frames that were
    broken or lost.
    """

    def __init__(self, codec: str = "h264", *, as_stored: bool = False, threads: int | None = None) -> None:
        check_choice("codec", codec, _DECODERS)
        context = av.CodecContext.create(_DECODERS[codec], "r")
        assert isinstance(context, av.VideoCodecContext)
        self._codec, self._decoding = codec, Decoding(context, threads, hasty=False)
        self._presenter = Presenter(context, None, as_stored)
        self._parser: av.CodecContext | None = None

    @property
    def damaged(self) -> int:
        return self._decoding.damaged

    def _frames(self, pictures: list[av.VideoFrame]) -> list[Frame]:
        return [self._presenter(each, None if each.pts is None else each.pts / TICKS_PER_SECOND) for each in pictures]

    def decode(self, packet: Packet | bytes, time: float | None = None) -> list[Frame]:
        """Decode all the bytes of one coded frame. The frame comes out with `time`."""
        data, time = (packet.data, packet.time) if isinstance(packet, Packet) else (_as_bytes(packet), time)
        if time is not None and not math.isfinite(time):
            raise ArgumentError(f"time must be a finite number of seconds, not {time}")
        if not data:
            return []  # FFmpeg would take it for the end
        coded = padded_packet(data)
        coded.pts = None if time is None else round(time * TICKS_PER_SECOND)
        coded.time_base = Fraction(1, TICKS_PER_SECOND)
        return self._frames(self._decoding.decode(coded))

    def feed(self, data: bytes) -> list[Frame]:
        """Decode a byte stream that arrives in pieces of any length. A frame ends only when the next begins."""
        if self._codec not in ("h264", "h265", "mjpeg"):
            raise MediaError(f"{self._codec} has no byte stream form; give whole packets to decode()")
        self._parser = self._parser or av.CodecContext.create(_DECODERS[self._codec], "r")
        packets = self._parser.parse(data) if (data := _as_bytes(data)) else []
        return [frame for packet in packets for frame in self._frames(self._decoding.decode(packet))]

    def flush(self) -> list[Frame]:
        """The frames that are still held back. The decoder is then ready for another stream."""
        packets, self._parser = self._parser.parse(None) if self._parser else [], None
        pictures = [picture for packet in packets for picture in self._decoding.decode(packet)]
        return self._frames(pictures + self._decoding.drain())


def _as_bytes(data: Any) -> bytes:
    try:
        return memoryview(data).tobytes()
    except TypeError:
        raise ArgumentError(f"a decoder is fed bytes, not {type(data).__name__}") from None
