"""What a conversion reads of each source, and what it does to each frame."""

from __future__ import annotations

import math
from collections.abc import Generator
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import NamedTuple

from visoc.base.errors import ArgumentError, check_choice
from visoc.base.limits import Size
from visoc.codec.raw_files import is_raw
from visoc.codec.selection import Selection
from visoc.codec.sources import Source, has_known_suffix
from visoc.codec.stills import read_image
from visoc.codec.video_reader import read_video
from visoc.image.frame import Frame
from visoc.image.geometry import crop
from visoc.image.placement import FITS, Region
from visoc.image.resize import roi_resize
from visoc.image.tensor_kernel import INTERPOLATIONS

_SHARP_MARGIN = 2  # a JPEG that is decoded to less than twice the target looks softer


@dataclass(frozen=True)
class Edit:
    """Crop to `roi` and scale to `size`."""

    roi: Region | None = None
    size: Size | None = None
    fit: str = "stretch"
    interpolation: str = "linear-aa"

    def __post_init__(self) -> None:
        check_choice("fit", self.fit, FITS)
        check_choice("interpolation", self.interpolation, INTERPOLATIONS)

    @property
    def needed_size(self) -> Size | None:
        """The least that a picture must be decoded at, or None if it takes every pixel."""
        if self.roi or not self.size or self.interpolation in ("nearest", "linear") or max(self.size) > 1 << 12:
            return None
        return self.size[0] * _SHARP_MARGIN, self.size[1] * _SHARP_MARGIN

    def __call__(self, frame: Frame) -> Frame:
        if self.size and (self.roi or self.size != frame.size):
            frame = roi_resize(frame, self.roi or (0, 0, *frame.size), self.size, self.interpolation, fit=self.fit)[0]
        elif self.roi:
            frame = crop(frame, self.roi)
        return frame


class Taken(NamedTuple):
    """A frame, and its source's frames a second."""

    frame: Frame
    rate: float | None = None


@dataclass(frozen=True)
class Reading:
    """Frames from `start` seconds to before `end`, and at most `most`. The last four describe raw files."""

    start: float = 0
    end: float = math.inf
    most: int | None = None
    every: int = 1
    keyframes: bool = False
    as_stored: bool = False
    size: Size | None = None
    format: str | None = None
    color: str | None = None
    rate: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.start < self.end:
            raise ArgumentError(f"--start must be at least 0 and before --end, not {self.start:g}")
        if self.every < 1 or (self.most is not None and self.most < 1):
            raise ArgumentError("--every and --frames must be at least 1")

    def is_picture(self, source: Source) -> bool:
        return source.is_picture and not self.is_raw(source)

    def is_raw(self, source: Source) -> bool:
        """The options also make a raw file of one whose name says nothing, such as `dump.bin`."""
        return is_raw(source.location) or (bool(self.size or self.format) and not has_known_suffix(source.location))

    def frames(self, source: Source, at_least: Size | None, threads: int | None) -> Generator[Taken]:
        if self.is_picture(source):
            yield Taken(read_image(source.location, at_least=at_least), self.rate)
            return
        raw = self if self.is_raw(source) else Reading()
        with read_video(
            source.location,
            every=self.every,
            keyframes=self.keyframes,
            as_stored=self.as_stored,
            size=raw.size,
            format=raw.format,
            color=raw.color,
            rate=raw.rate,
            threads=threads,
        ) as video:
            end = Selection(start=self.end).earliest
            frames = takewhile(lambda frame: (frame.time or 0) < end, video.seek(self.start) if self.start else video)
            for frame in islice(frames, self.most):
                yield Taken(frame, video.rate / self.every)
