"""A channel's settings, applied to its frames.

Covers, lens correction and turns apply to the full-resolution picture too, so results and crops are upright.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from visoc.base.arrays import Array
from visoc.base.limits import Size
from visoc.image.convert import convert
from visoc.image.frame import Frame, output_frame
from visoc.image.geometry import crop, flip, mirror, rotate
from visoc.image.resize import place, roi_resize
from visoc.pipeline.filters import Sharpener
from visoc.pipeline.item import Item, inverse, moved, placement_between, read_only, whole_pixels, with_frame
from visoc.pipeline.legs import Step
from visoc.pipeline.pool import FramePool
from visoc.pipeline.privacy import Privacy, Regions
from visoc.pipeline.settings import ChannelSettings


class _Turn:
    """One of mirror, flip and rotate, as a matrix on points that are measured from the picture's centre."""

    def __init__(self, operator: Callable[..., Frame], matrix: list[list[int]]) -> None:
        self._operator, self._matrix, self._pools = operator, np.array(matrix, np.float32).T, (FramePool(), FramePool())

    def _size(self, size: Size) -> Size:
        return size if self._matrix[0, 0] else (size[1], size[0])

    def _points(self, size: Size, points: Array) -> Array:
        before, after = np.array([size, self._size(size)], np.float32) / 2
        return np.asarray((points - before) @ self._matrix + after)

    def _boxes(self, size: Size, boxes: Array) -> Array:
        return np.sort(self._points(size, boxes.reshape(-1, 2, 2)), axis=1).reshape(-1, 4)

    def _frame(self, frame: Frame, pool: FramePool) -> Frame:
        return read_only(self._operator(frame, out=pool.take(frame, size=self._size(frame.size))))

    def __call__(self, item: Item) -> Item:
        frame = original = self._frame(item.original, self._pools[0])
        boxes, points = partial(self._boxes, item.original.size), partial(self._points, item.original.size)
        if placement := item.placement:
            frame = self._frame(item.frame, self._pools[1])
            target = self._boxes(item.frame.size, np.array(inverse(placement).region))
            region = boxes(np.array(placement.region))
            placement = placement_between(whole_pixels(region), whole_pixels(target), frame.size)
        result = item.result and moved(item.result, boxes, points)
        return item._replace(frame=frame, original=original, placement=placement, result=result)


_ROTATIONS = {90: [[0, -1], [1, 0]], 180: [[-1, 0], [0, -1]], 270: [[0, 1], [-1, 0]]}


class Shaper:
    def __init__(self, settings: ChannelSettings) -> None:
        self._settings, self._crop = settings, Regions([settings.crop or (0, 0, 1, 1)])
        self._corrected, self._scaled, self._converted = FramePool(), FramePool(), FramePool()
        self._sharpen = Sharpener(settings.sharpen)

    def steps(self) -> list[Step]:
        """None for a channel that changes nothing."""
        settings = self._settings
        wanted: list[tuple[str, object, Callable[[], Callable[[Item], Item]]]] = [
            ("cover", settings.covers or settings.mosaics, lambda: Privacy(settings)),
            ("correct the lens", settings.lens, lambda: self._correct),
            ("mirror", settings.mirror, lambda: _Turn(mirror, [[-1, 0], [0, 1]])),
            ("flip", settings.flip, lambda: _Turn(flip, [[1, 0], [0, -1]])),
            (
                "rotate",
                settings.rotate,
                lambda: _Turn(partial(rotate, degrees=settings.rotate), _ROTATIONS[settings.rotate]),
            ),
            ("scale", settings.crop or settings.size, lambda: self._scale),
            ("sharpen", settings.sharpen, lambda: lambda item: with_frame(item, self._sharpen(item.frame))),
            ("convert", settings.format, lambda: self._convert),
        ]
        return [Step(name, make(), "parallel") for name, needed, make in wanted if needed]

    def _correct(self, item: Item) -> Item:
        settings = self._settings
        frame = original = read_only(settings.lens(item.original, out=self._corrected.take(item.original)))
        if item.placement:
            frame = output_frame(None, original, size=item.frame.size)
            place(original, item.placement, settings.interpolation, frame, settings.pad)
            frame = read_only(convert(frame, item.frame.format) if frame.format != item.frame.format else frame)
        return item._replace(frame=frame, original=original, result=None)

    def _scale(self, item: Item) -> Item:
        settings, frame = self._settings, item.frame
        (region,) = self._crop.within(item.source, frame.size)
        size = region[2] - region[0], region[3] - region[1]
        if settings.size in (None, size):
            return item if size == frame.size else item.reshaped(read_only(crop(frame, region)), region, "stretch")
        out = self._scaled.take(frame, size=settings.size)
        roi_resize(frame, region, out.size, settings.interpolation, settings.pad, out, fit=settings.fit)
        return item.reshaped(read_only(out), region, settings.fit)

    def _convert(self, item: Item) -> Item:
        frame, format = item.frame, self._settings.format
        if not format or frame.format == format:
            return item
        return with_frame(item, convert(frame, format, out=self._converted.take(frame, format)))
