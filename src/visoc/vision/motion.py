"""What has changed in a fixed camera's view. This needs no OpenCV."""

import math
from typing import NamedTuple

import numpy as np

from visoc.base.arrays import Array
from visoc.base.limits import Size
from visoc.image.frame import Frame, check_frame
from visoc.image.preprocess import Preprocess
from visoc.vision.arguments import real, whole

_USUAL_INTERVAL = 1 / 25  # seconds, for frames that have no time
_LEARNING_SECONDS = 2.0
_NOISE_MARGIN = 4.0  # standard deviations
_MAX_GAIN = 2.0  # a larger change of the whole picture is no longer the camera's exposure
_GAP = 3  # cells; parts that lie this close are one region
_GHOST_SECONDS, _GHOST_EDGES = 0.5, 0.5
_MAX_DETAIL = 640


class Motion(NamedTuple):
    """`changed` says whether a model must look at the frame. If not, what it found when it last did still holds."""

    regions: Array  # (N, 4) of int32 (x1, y1, x2, y2) in the frame's pixels, the largest first
    changed: bool
    mask: Array  # of booleans, at the size of the small picture


def _merge(boxes: list[list[int]]) -> list[list[int]]:
    """Join boxes until no two are within the gap of each other."""
    while True:
        passed: list[list[int]] = []
        near: list[list[int]] = []
        for x1, y1, x2, y2 in sorted(boxes, key=lambda box: box[1]):
            top, others, near = y1, near, []
            for other in others:
                if other[3] + _GAP <= top:
                    passed.append(other)
                elif other[0] < x2 + _GAP and x1 < other[2] + _GAP:
                    x1, y1, x2, y2 = min(x1, other[0]), min(y1, other[1]), max(x2, other[2]), max(y2, other[3])
                else:
                    near.append(other)
            near.append([x1, y1, x2, y2])
        if len(passed) + len(near) == len(boxes):
            return boxes
        boxes = passed + near


def _boxes(mask: Array) -> list[list[int]]:
    """Around the parts of `mask` that are at least two cells thick."""
    solid = mask[1:] & mask[:-1]
    rows = np.zeros((len(solid), mask.shape[1] + 1), bool)
    np.logical_and(solid[:, 1:], solid[:, :-1], out=rows[:, 1:-1])
    ys, xs = np.divmod(np.flatnonzero(rows[:, 1:] != rows[:, :-1]), mask.shape[1])
    return _merge(np.stack([xs[::2], ys[::2], xs[1::2] + 1, ys[::2] + 2], 1).tolist())


def _around(box: list[int]) -> tuple[slice, slice]:
    return slice(max(box[1] - 1, 0), box[3] + 1), slice(max(box[0] - 1, 0), box[2] + 1)


def _in_pixels(boxes: list[list[int]], cells: tuple[int, ...], size: Size) -> Array:
    largest_first = sorted(boxes, key=lambda box: (box[0] - box[2]) * (box[3] - box[1]))
    corners = np.reshape(largest_first, (-1, 2, 2)) * size / cells[::-1]
    return np.hstack([np.floor(corners[:, 0]), np.ceil(corners[:, 1])]).astype(np.int32)


def _outline_contrast(picture: Array, mask: Array) -> float:
    """How sharply `picture` changes across the outline of `mask`."""
    return sum(float(abs(np.diff(picture, axis=axis))[np.diff(mask, axis=axis)].sum()) for axis in (0, 1))


class MotionDetector:
    """Learns the background of one camera from its frames, which it must be given in order.

    It works on luma averaged down to `detail` cells along the longer side. A cell differs if it is `threshold` levels
    from the background, and clear of its own noise. Regions of less than `min_area` of the picture are left out.
    What stands still stays a region for `memory` seconds. A frame counts as changed at least every `refresh` seconds.
    """

    def __init__(
        self,
        *,
        threshold: float = 20,
        min_area: float = 0.0005,
        memory: float = 60,
        refresh: float = 10,
        detail: int = 160,
    ) -> None:
        self.threshold, self.min_area = real(threshold, "threshold", 1, 255), real(min_area, "min_area", 0, 1)
        self.memory, self.refresh = real(memory, "memory", 0, math.inf), real(refresh, "refresh", 0, math.inf)
        self.detail = whole(detail, "detail", 16, _MAX_DETAIL)
        self.reset()

    def reset(self) -> None:
        """Take the next frame as the background. A frame of another size does this too."""
        self._size: Size | None = None

    def _start(self, frame: Frame) -> None:
        shrink = max(1, max(frame.size) / self.detail)
        width, height = (max(2, round(side / shrink)) for side in frame.size)
        self._luma = Preprocess((width, height), fit="stretch", order="gray", std=1, interpolation="area")
        self._size, self._time = frame.size, frame.time
        self._background = self._previous = self._luma(frame)[0][0, 0]
        self._variance, self._age = np.zeros((2, height, width), np.float32)
        self._unseen = math.inf  # seconds since a model looked at the bare background

    def __call__(self, frame: Frame) -> Motion:
        check_frame(frame)
        if frame.size != self._size:
            self._start(frame)
        timed = frame.time is not None and self._time is not None and frame.time > self._time
        seconds = frame.time - self._time if timed else _USUAL_INTERVAL  # type: ignore[operator]
        picture = self._luma(frame)[0][0, 0]
        expected = self._background * self._gain(picture)
        error = picture - expected
        squared = error * error
        mask = squared > np.maximum(self._variance * _NOISE_MARGIN**2, self.threshold**2)

        # Where something stands, the background only follows the exposure. Learning beside it would eat into it.
        boxes = [box for box in _boxes(mask) if np.count_nonzero(mask[_around(box)]) >= self.min_area * mask.size]
        rate = np.float32(1 - math.exp(-seconds / _LEARNING_SECONDS))
        learning = np.full(mask.shape, rate)
        for box in boxes:
            learning[_around(box)] = 0
        self._background = self._background + (expected - self._background) * rate + error * learning
        self._variance += (np.minimum(squared, self.threshold**2 / 4) - self._variance) * learning
        self._forget(picture, mask, boxes, seconds)
        self._time, self._previous = frame.time, picture

        self._unseen += seconds
        changed = bool(boxes or self._unseen >= self.refresh)
        if changed:
            self._unseen = math.inf if boxes else 0
        return Motion(_in_pixels(boxes, mask.shape, frame.size), changed, mask)

    def _gain(self, picture: Array) -> np.float32:
        """How much brighter most of the picture is than the background."""
        ratios = ((picture[::4, ::4] + 1) / (self._background[::4, ::4] + 1)).ravel()
        ratios.partition(middle := len(ratios) // 2)
        return np.float32(ratios[middle] if 1 / _MAX_GAIN < ratios[middle] < _MAX_GAIN else 1)

    def _forget(self, picture: Array, mask: Array, boxes: list[list[int]], seconds: float) -> None:
        """What has been there for long, and what has left, become background."""
        self._age = (self._age + np.float32(seconds)) * mask
        np.copyto(self._background, picture, where=self._age > self.memory)
        for around in map(_around, boxes):
            if self._is_ghost(picture, mask[around], around):
                self._background[around] = picture[around]

    def _is_ghost(self, picture: Array, mask: Array, around: tuple[slice, slice]) -> bool:
        """Whether a still region holds nothing: it is as faint as a change of light, or its outline has left."""
        now, before, age = picture[around], self._background[around], self._age[around].max()
        if age < _GHOST_SECONDS or abs(now - self._previous[around]).max() > self.threshold:
            return False
        if age > _LEARNING_SECONDS and abs(now - before).max() < 2 * self.threshold:
            return True
        return _outline_contrast(now, mask) < _GHOST_EDGES * _outline_contrast(before, mask)
