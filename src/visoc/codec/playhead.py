"""A place in a file or stream, and the pictures that decode from there."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import av

from visoc.base.limits import check_video_size
from visoc.codec.decoder import Decoding
from visoc.codec.demuxer import Connection, Demuxer
from visoc.codec.frame_index import Stretch

_WORTH_A_JUMP = 100  # packets
_SKIPS_UNREFERENCED = ("h264", "mpeg2video")  # H.265 also marks pictures that its higher layers refer to
_UNKNOWN = math.inf

_Key = tuple[int | None, int | None]  # a packet's stamp and its place in the file


class Playhead:
    def __init__(self, connection: Connection, threads: int | None, hasty: bool) -> None:
        self._connection, self._threads, self._hasty = connection, threads, hasty
        self._open()

    def _open(self) -> None:
        demuxer = self.demuxer = Demuxer(self._connection)
        context = demuxer.stream.codec_context
        try:
            check_video_size((context.width, context.height), demuxer.name)
            self.decoding = Decoding(context, self._threads, self._hasty)
        except BaseException:
            demuxer.close()
            raise
        self._packets = demuxer.packets()
        self._position: float = 0  # the next packet's number

    def rewind(self) -> None:
        if self._position:
            self.close()
            self._open()

    def slow_down(self) -> None:
        """Start over with a decoder that is not hasty."""
        self._hasty, self._position = False, _UNKNOWN
        self.rewind()

    def close(self) -> None:
        self._position, self._packets = _UNKNOWN, iter(())
        self.demuxer.close()

    def jump(self, stamp: int) -> bool:
        """Go to about the last key frame before `stamp`, if the container can."""
        if self._position == _UNKNOWN:
            self.rewind()
        self._position, self._packets = _UNKNOWN, self.demuxer.packets()
        return self.demuxer.jump(stamp)

    def _stamped_packets(self) -> Iterator[av.Packet[Any]]:
        """Packets whose pictures can be told apart."""
        self._position = _UNKNOWN
        for number, packet in enumerate(self._packets):
            if not self.demuxer.timed:
                packet.pts = number
            yield packet

    def pictures(self) -> Iterator[av.VideoFrame]:
        """All that decodes from here on."""
        return self._in_haste() if self.decoding.hasty else self._past_damage(self._stamped_packets())

    def _in_haste(self) -> Iterator[av.VideoFrame]:
        decoding, given, owed = self.decoding, None, 0
        keys: deque[_Key] = deque()  # from the one that the last picture needs
        for packet in chain(self._stamped_packets(), [None]):
            if packet is not None:
                owed += not packet.is_discard
                if packet.is_keyframe or not keys:
                    keys.append((packet.pts, packet.pos))
            pictures = decoding.decode(packet)
            if decoding.damaged:
                break
            for picture in pictures:
                owed, given = owed - 1, picture.pts
                while picture.key_frame and any(stamp == given for stamp, _ in islice(keys, 1, None)):
                    keys.popleft()
                yield picture
        if keys and (decoding.damaged or owed > 0):  # PyAV hides an error among the last pictures
            yield from self._again_from(keys[0], given)

    def _again_from(self, key: _Key, given: int | None) -> Iterator[av.VideoFrame]:
        """Decode from a key frame without haste, and give what follows the picture that is stamped `given`."""
        self.slow_down()
        packets, decoding = self._stamped_packets(), self.decoding
        decoding.context.skip_frame = "ALL"  # it still takes in parameter sets
        for packet in packets:
            if (packet.pts, packet.pos) == key:
                packets = chain([packet], packets)
                break
            if self.demuxer.codec in ("h264", "hevc"):
                decoding.decode(packet)
        decoding.drain()
        decoding.context.skip_frame, decoding.damaged = "DEFAULT", 0
        for picture in self._past_damage(packets):
            if given is None:
                yield picture
            elif picture.pts == given:
                given = None
        self.demuxer.cut_short |= given is not None

    def _past_damage(self, packets: Iterator[av.Packet[Any]]) -> Iterator[av.VideoFrame]:
        decoding, last, last_is_broken = self.decoding, None, False
        for packet in chain(packets, [None]):
            failures, pictures = decoding.failures, decoding.decode(packet)
            if packet is not None:
                last, last_is_broken = packet.pts, decoding.failures > failures
            for picture in pictures:
                last_is_broken |= picture.is_corrupt and picture.pts == last
                yield picture
        # A raw stream has no header to compare with, but a cut damages its last frame.
        self.demuxer.cut_short |= last_is_broken and not self.demuxer.steady

    def _first_packet(self, stretch: Stretch) -> list[av.Packet[Any]]:
        is_near = 0 <= stretch.first - self._position < _WORTH_A_JUMP
        # Transport streams go by decoding times, which are earlier, so aim a second short.
        aim = stretch.key_stamp - (0 if self.demuxer.steady else int(1 / self.demuxer.tick))
        if stretch.stamps is not None and not is_near and self.jump(aim):
            for packet in self._packets:
                if packet.pts == stretch.key_stamp:
                    return [packet]
                if (packet.dts or 0) > stretch.key_stamp:
                    break
        if self._position > stretch.first:
            self.rewind()
        ahead = stretch.first - int(self._position)
        return list(islice(self._packets, ahead, ahead + 1))

    def stretch_pictures(self, stretch: Stretch) -> Iterator[av.VideoFrame]:
        """The stretch's pictures, less some of those that are neither wanted nor needed."""
        packets = chain(self._first_packet(stretch), islice(self._packets, stretch.last - stretch.first))
        self._position, decoding = _UNKNOWN, self.decoding
        skips = self.demuxer.codec in _SKIPS_UNREFERENCED
        wanted = set(stretch.stamps.tolist()) if skips and stretch.stamps is not None else None
        earliest = -math.inf if stretch.stamps is None else min(stretch.key_stamp, stretch.stamps[0])
        for packet in packets:
            if (packet.pts or 0) < earliest:
                continue  # it leads an open group, and refers to the group before
            if wanted:
                decoding.context.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
            yield from decoding.decode(packet)
        yield from decoding.drain()
        decoding.context.skip_frame, self._position = "DEFAULT", stretch.last + 1
