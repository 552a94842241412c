"""Where a region of the source lands in a model's input, and the way back."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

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


def _choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    return if_true if condition else if_false


def fit_inside(
    width: Any,
    height: Any,
    size: Size,
    fit: str,
    crop_fraction: float,
    choose: Callable[[Any, Any, Any], Any] = _choose,
) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
    """The scaled size and the offset. Width and height may be integers, or a kernel's values with its `choose`."""
    if fit == "stretch":
        return size, (0, 0)
    if fit == "center-crop":
        # torchvision's integers, which classifiers were validated with: the long side is cut, and halves go to even.
        cover = int(size[0] / crop_fraction), int(size[1] / crop_fraction)
        wide = width * cover[1] > height * cover[0]
        scaled = choose(wide, width * cover[1] // height, cover[0]), choose(wide, cover[1], height * cover[0] // width)
        left, top = (-((extra + (extra >> 1 & 1)) >> 1) for extra in (scaled[0] - size[0], scaled[1] - size[1]))
        return scaled, (left, top)
    wide = width * size[1] > height * size[0]
    across, down = (width * size[1] * 2 + height) // (height * 2), (height * size[0] * 2 + width) // (width * 2)
    scaled = choose(wide, size[0], choose(across < 1, 1, across)), choose(wide, choose(down < 1, 1, down), size[1])
    return scaled, ((size[0] - scaled[0]) // 2, (size[1] - scaled[1]) // 2) if fit == "letterbox" else (0, 0)


def crop_region(region: Any, crop: Sequence[float], choose: Callable[[Any, Any, Any], Any] = _choose) -> Any:
    """The part of `region` between corners given as fractions, at least a pixel. 15 bits keep products within 32."""
    lows, highs = [], []
    for axis in (0, 1):
        start, length = region[axis], region[axis + 2] - region[axis]
        low, high = ((length * round(fraction * (1 << 15)) + (1 << 14)) >> 15 for fraction in crop[axis::2])
        low = choose(low < length, low, length - 1)
        lows.append(start + low)
        highs.append(start + choose(high > low, high, low + 1))
    return *lows, *highs


def to_source(points: Any, offset: Any, scaled: Any, low: Any, high: Any) -> Any:
    """All are float32 pairs, in NumPy or in a kernel. `low` and `high` are the region's corners."""
    return (points - offset) * ((high - low) / scaled) + low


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
        return cls(region, *fit_inside(region[2] - region[0], region[3] - region[1], size, fit, crop_fraction), size)

    def points_to_source(self, points: ArrayLike) -> Array:
        """(..., 2) points of the output, in pixels of the source."""
        pairs = np.array([self.offset, self.scaled, self.region[:2], self.region[2:]], np.float32)
        return np.asarray(to_source(np.asarray(points, np.float32), *pairs))

    def boxes_to_source(self, boxes: ArrayLike) -> Array:
        """(..., 4) boxes of the output, in pixels of the source and clipped to the region."""
        corners = np.asarray(boxes, np.float32)
        low, high = np.array([self.region[:2], self.region[2:]], np.float32)
        return self.points_to_source(corners.reshape(-1, 2)).clip(low, high).reshape(corners.shape)
