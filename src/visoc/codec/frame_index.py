"""Where a file's frames lie, found without decoding them, and the packets that given frames need."""

from __future__ import annotations

import re
from array import array
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av
import numpy as np

from visoc.base.arrays import Array
from visoc.codec.decoder import Decoding
from visoc.codec.demuxer import Connection, Demuxer
from visoc.codec.selection import Selection

# A sequence parameter set and then an IDR slice: nothing before is needed, and nothing after is shown before.
_FRESH_START = {
    "h264": re.compile(rb"\0\0\x01[\x27\x47\x67].*?\0\0\x01[\x25\x45\x65]", re.DOTALL),
    "hevc": re.compile(rb"\0\0\x01\x42.*?\0\0\x01[\x26\x28]", re.DOTALL),
}
_HEADER_BYTES = 1 << 14
_PROGRESSIVE = 1  # FFmpeg's field orders above this are interlaced


@dataclass(frozen=True)
class Stretch:
    """Packets `first` to `last`, which decode on their own, and the frames that are wanted of them.

    Without `stamps`, the first packet is frame number `first` and the rest are counted as they come out.
    """

    first: int
    last: int
    numbers: Array
    stamps: Array | None  # of the wanted frames
    key_stamp: int  # of the first packet
    origin: int  # the stamp of frame 0


@dataclass(frozen=True)
class FrameIndex:
    """Arrays with an item for each frame, in display order. They hold numbers of packets, in coding order."""

    first_needed: Array
    last_needed: Array
    is_key: Array | None  # None where only decoding can tell
    times: Array
    stamps: Array | None
    packet_stamps: Array
    cut_short: bool

    def __len__(self) -> int:
        return len(self.times)

    def select(self, selection: Selection) -> Array:
        return np.flatnonzero(
            selection.wants(np.arange(len(self)), self.times, self.is_key is not None and self.is_key)
        )

    def stretch(self, numbers: Array) -> Stretch:
        first, last = int(self.first_needed[numbers[0]]), int(self.last_needed[numbers].max())
        if self.stamps is None:
            return Stretch(first, last, numbers, None, 0, 0)
        return Stretch(first, last, numbers, self.stamps[numbers], int(self.packet_stamps[first]), int(self.stamps[0]))

    def stretches(self, numbers: Array) -> list[Stretch]:
        """A new one begins wherever packets can be left out."""
        reach = np.maximum.accumulate(self.last_needed[numbers])
        gaps = np.flatnonzero(self.first_needed[numbers[1:]] > reach[:-1] + 1) + 1
        return [self.stretch(part) for part in np.split(numbers, gaps) if len(part)]


def _first_picture(demuxer: Demuxer) -> tuple[int | None, bool]:
    """Its stamp, and whether it is interlaced."""
    decoding = Decoding(demuxer.stream.codec_context, 1, hasty=False)
    pictures = next(filter(None, map(decoding.decode, demuxer.packets())), None) or decoding.drain()
    return (pictures[0].pts, pictures[0].interlaced_frame) if pictures else (None, False)


def find_origin(connection: Connection) -> int | None:
    """The stamp of the first frame, from which times are counted."""
    with closing(Demuxer(connection)) as demuxer:
        return _first_picture(demuxer)[0]


def _by_stamps(demuxer: Demuxer, origin: int) -> FrameIndex | None:
    stamps, keys, shown, latest = array("q"), array("b"), array("b"), -(1 << 63)
    for packet in demuxer.packets():
        if packet.pts is None or (packet.dts is not None and packet.dts < latest):
            return None
        latest = latest if packet.dts is None else packet.dts
        stamps.append(packet.pts)
        keys.append(packet.is_keyframe)
        shown.append(packet.pts >= origin and not packet.is_discard)
    every_stamp, packets = np.array(stamps), np.flatnonzero(shown)
    packets = packets[np.argsort(every_stamp[packets])]
    own, entries = every_stamp[packets], np.union1d([0], np.flatnonzero(keys))
    if not len(own) or own[0] != origin or not np.diff(own).all() or (np.diff(every_stamp[entries]) <= 0).any():
        return None
    # By stamps, not by position: in an open group, frames that are shown before the key frame need the group before.
    first = entries[np.maximum(np.searchsorted(every_stamp[entries], own, "right") - 1, 0)]
    times = (own - origin) * float(demuxer.tick)
    return FrameIndex(first, packets, np.array(keys, bool)[packets], times, own, every_stamp, demuxer.cut_short)


def _starts_afresh(key: av.Packet[Any], demuxer: Demuxer) -> bool:
    pattern = _FRESH_START.get(demuxer.codec)
    return bool(pattern.search(memoryview(key)[:_HEADER_BYTES])) if pattern else not demuxer.reorders


def _by_counting(demuxer: Demuxer) -> FrameIndex | None:
    keys, entries = array("b"), [0]
    for number, packet in enumerate(demuxer.packets()):
        keys.append(packet.is_keyframe)
        if number and packet.is_keyframe and _starts_afresh(packet, demuxer):
            entries.append(number)
    if not keys or not keys[0]:
        return None
    numbers, bounds = np.arange(len(keys)), np.array([*entries, len(keys)])
    group = np.searchsorted(bounds, numbers, "right") - 1
    is_entry = bounds[group] == numbers
    last = np.where(is_entry, numbers, bounds[group + 1] - 1)
    is_key = is_entry if sum(keys) == len(entries) else None
    return FrameIndex(bounds[group], last, is_key, numbers / demuxer.rate, None, numbers, demuxer.cut_short)


def index_frames(connection: Connection) -> FrameIndex | None:
    """None where packets do not tell: times that jump back, or pictures that are not one to a packet."""
    with closing(Demuxer(connection)) as demuxer:
        origin, interlaced = _first_picture(demuxer)
        interlaced |= demuxer.stream.codec_context.field_order > _PROGRESSIVE
        if demuxer.codec == "vp8" or (interlaced and not demuxer.steady):
            return None
    with closing(Demuxer(connection)) as demuxer:
        if not demuxer.timed:
            return _by_counting(demuxer)
        return None if origin is None else _by_stamps(demuxer, origin)


def seconds(ticks: int, tick: Fraction) -> float:
    """The one formula for times, so that every way of reaching a frame gives it the same."""
    return round(ticks * tick.numerator / tick.denominator, 9)
