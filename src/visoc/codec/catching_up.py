"""Staying level with a live source that sends faster than it can be decoded."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import av

_MOST_BEHIND = 0.25  # seconds
_LONGEST_HICCUP = 4  # frames' time that one slow frame counts for


class CatchingUp:
    """Passes over packets up to the next key frame, where delay would otherwise build up unseen in the socket.

    Only this machine's clock is used, so a camera's wrong one does no harm.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.skipped, self._clock = 0, clock

    def __call__(self, packets: Iterable[av.Packet[Any]], rate: float) -> Iterator[av.Packet[Any]]:
        period, behind, skipping, count, keys = 1 / rate, 0.0, False, 0, 0
        asked = self._clock()
        for packet in packets:
            arrived, count, keys = self._clock(), count + 1, keys + packet.is_keyframe
            if arrived - asked > period / 2:  # we had to wait, so nothing is queued
                behind = 0
            late = behind > _MOST_BEHIND and keys > 1  # a stream with intra refresh has no key frame to resume at
            skipping = (late and keys == count) if packet.is_keyframe else (late or skipping)
            if skipping:
                self.skipped += 1
            else:
                yield packet
            asked = self._clock()
            behind = max(0, behind + min(asked - arrived, _LONGEST_HICCUP * period) - period)
