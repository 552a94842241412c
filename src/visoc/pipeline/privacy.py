"""Covers and mosaics, and the regions that settings name."""

import math
from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

from visoc.base.arrays import ceil_div, round_up
from visoc.base.errors import ArgumentError
from visoc.base.limits import MAX_THREADS, Size
from visoc.image.compose import paste
from visoc.image.frame import Frame
from visoc.image.geometry import crop, fill
from visoc.image.placement import Placement, Region, clip_region
from visoc.image.resize import resize
from visoc.pipeline.item import Item, inverse, read_only
from visoc.pipeline.pool import FramePool
from visoc.pipeline.settings import ChannelSettings

_FILTER_REACH = 2  # pixels that scaling, and then sharpening, may each spread a pixel over


class Regions:
    """Regions in fractions of the picture, or in pixels of its source's first frame.

    So each stays on the same part of the scene when a camera comes back at another size.
    """

    def __init__(self, areas: Sequence[Sequence[float]]) -> None:
        self._areas, self._first = areas, OrderedDict[str, Size]()

    def within(self, source: str, size: Size) -> list[Region]:
        first = self._first.setdefault(source, size)
        if len(self._first) > MAX_THREADS:  # more sources than that cannot be under way at once
            self._first.popitem(last=False)
        regions = []
        for area in self._areas:
            whole = (1, 1) if max(area) <= 1 else first
            edges = [round(edge * size[k % 2] / whole[k % 2], 6) for k, edge in enumerate(area)]
            regions.append(clip_region(edges, size))
        return regions


def _whole_chroma(region: Region, frame: Frame) -> Region:
    (x1, y1, x2, y2), (across, down) = region, frame.pixel_format.subsampling
    return clip_region((x1 - x1 % across, y1 - y1 % down, round_up(x2, across), round_up(y2, down)), frame.size)


def _pixelate(frame: Frame, region: Region, block: float) -> None:
    x1, y1, x2, y2 = region = _whole_chroma(region, frame)
    side = math.ceil(block)
    blocks = resize(crop(frame, region), (ceil_div(x2 - x1, side), ceil_div(y2 - y1, side)), "area")
    paste(frame, blocks, region, interpolation="nearest")


def _reach(region: Region, placement: Placement) -> tuple[Region | None, float]:
    """All of the scaled frame that the region's pixels may have reached, and the scale."""
    corners = inverse(placement).points_to_source(np.reshape(region, (2, 2)))
    scale = float(((corners[1] - corners[0]) / np.subtract(region[2:], region[:2])).max())
    margin = _FILTER_REACH * (max(scale, 1) + 1)
    try:
        return clip_region([*corners[0] - margin, *corners[1] + margin], placement.size), scale
    except ArgumentError:  # it was cropped away
        return None, scale


class Privacy:
    """Hides regions in both of an item's pictures, since second models and crops read the full-resolution one."""

    def __init__(self, settings: ChannelSettings) -> None:
        self._settings, self._regions = settings, Regions([*settings.mosaics, *settings.covers])
        self._pools = FramePool(), FramePool()

    def _hide(self, frame: Frame, number: int, region: Region, scale: float = 1) -> None:
        if number < len(self._settings.mosaics):
            _pixelate(frame, region, self._settings.mosaic_block * scale)
        else:
            fill(frame, region, self._settings.cover_color)

    def __call__(self, item: Item) -> Item:
        original = self._pools[0].copy(item.original)
        frame = self._pools[1].copy(item.frame) if item.placement else original
        for number, region in enumerate(self._regions.within(item.source, original.size)):
            self._hide(original, number, region)
            reached, scale = _reach(region, item.placement) if item.placement else (None, 1)
            if reached:
                self._hide(frame, number, reached, scale)
        # An earlier model's result would tell what is hidden.
        return item._replace(frame=read_only(frame), original=read_only(original), result=None)
