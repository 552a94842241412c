"""Where a region of the source lands in a model's input, and the way back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from visoc.base.arrays import Array
from visoc.base.errors import ArgumentError
from visoc.base.limits import Size

FITS = ("stretch", "letterbox", "letterbox-top-left", "center-crop")

Region = tuple[int, int, int, int]


def clip_region(region: Sequence[float], size: Size) -> Region:
    """The whole pixels that `region` touches inside a picture of `size`."""
    try:
        x1, y1, x2, y2 = region
        left, top, right, bottom = math.floor(x1), math.floor(y1), math.ceil(x2), math.ceil(y2)
    except (TypeError, ValueError, OverflowError):
        raise ArgumentError(f"a region is four finite numbers (x1, y1, x2, y2), not {region!r}") from None
    if x2 <= x1 or y2 <= y1:
        raise ArgumentError(f"the region ({x1}, {y1}, {x2}, {y2}) is empty or inverted; regions are (x1, y1, x2, y2)")
    left, top, right, bottom = max(left, 0), max(top, 0), min(right, size[0]), min(bottom, size[1])
    if right <= left or bottom <= top:
        raise ArgumentError(f"the region ({x1}, {y1}, {x2}, {y2}) lies outside the {size[0]}x{size[1]} picture")
    return left, top, right, bottom


def _nearest(numerator: int, denominator: int) -> int:
    return max(1, (2 * numerator + denominator) // (2 * denominator))


class Placement(NamedTuple):
    """`region` of the source is scaled to `scaled` and put at `offset` in an output of `size`.

    A negative offset crops the scaled picture.
    """

    region: Region
    scaled: Size
    offset: tuple[int, int]
    size: Size

    @classmethod
    def fit(cls, region: Region, size: Size, fit: str, crop_fraction: float = 1.0) -> Placement:
        width, height = region[2] - region[0], region[3] - region[1]
        if fit == "stretch":
            return cls(region, size, (0, 0), size)
        if fit == "center-crop":
            # torchvision's integers, which classifiers were validated with: the long side is cut, not rounded.
            cover = int(size[0] / crop_fraction), int(size[1] / crop_fraction)
            if width * cover[1] > height * cover[0]:
                scaled = width * cover[1] // height, cover[1]
            else:
                scaled = cover[0], height * cover[0] // width
            return cls(region, scaled, (-round((scaled[0] - size[0]) / 2), -round((scaled[1] - size[1]) / 2)), size)
        if width * size[1] > height * size[0]:
            scaled = size[0], _nearest(height * size[0], width)
        else:
            scaled = _nearest(width * size[1], height), size[1]
        centred = (size[0] - scaled[0]) // 2, (size[1] - scaled[1]) // 2
        return cls(region, scaled, centred if fit == "letterbox" else (0, 0), size)

    def points_to_source(self, points: ArrayLike) -> Array:
        """(..., 2) points of the output, in pixels of the source."""
        x1, y1, x2, y2 = self.region
        offset, extent, scaled, origin = np.array([self.offset, (x2 - x1, y2 - y1), self.scaled, (x1, y1)], np.float32)
        return np.asarray((np.asarray(points, np.float32) - offset) * (extent / scaled) + origin)

    def boxes_to_source(self, boxes: ArrayLike) -> Array:
        """(..., 4) boxes of the output, in pixels of the source and clipped to the region."""
        corners = np.asarray(boxes, np.float32)
        low, high = np.array([self.region[:2], self.region[2:]], np.float32)
        return self.points_to_source(corners.reshape(-1, 2)).clip(low, high).reshape(corners.shape)
