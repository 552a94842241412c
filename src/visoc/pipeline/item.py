"""A frame on its way through a pipeline."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from visoc.base.arrays import Array
from visoc.base.limits import Size
from visoc.heads.result import Result
from visoc.image.frame import Frame
from visoc.image.placement import Placement, Region


class Item(NamedTuple):
    """`frame` is the channel's picture, and `original` is the whole upright one at full resolution, with every cover.

    Both are read-only. `result` is in pixels of `original`, and `placement` says where that lies in `frame`; it is
    None if they are one picture. `number` counts the frames of `source`, so dropped ones leave a gap. `scene` changes
    with each video file and each connection.
    """

    camera: str
    channel: str
    source: str
    number: int
    frame: Frame
    original: Frame
    arrived: float  # by time.monotonic
    live: bool = False
    rate: float | None = None
    scene: int = 0
    placement: Placement | None = None
    result: Result | None = None
    measures: Mapping[str, Any] = MappingProxyType({})

    @property
    def age(self) -> float:
        """Seconds since the frame left its source."""
        return time.monotonic() - self.arrived

    @property
    def clock(self) -> float:
        """When the frame left its source, in seconds since 1970."""
        return time.time() - self.age

    @property
    def labels(self) -> list[str]:
        """That of each box, or a classifier's best."""
        return self.result.labels[: 1 if self.result.kind == "classes" else None].tolist() if self.result else []

    def to_original(self, result: Result) -> Result:
        """A result in pixels of `frame`, in those of `original`."""
        return _placed(result, self.placement) if self.placement else result

    def to_frame(self, result: Result) -> Result:
        """A result in pixels of `original`, in those of `frame`."""
        return _placed(result, inverse(self.placement)) if self.placement else result

    def reshaped(self, frame: Frame, region: Region, fit: str) -> Item:
        """With `frame`, which is `region` of the present one, scaled by the rule `fit`."""
        inner = Placement.fit(region, frame.size, fit)
        return self._replace(frame=frame, placement=_chained(self.placement, inner) if self.placement else inner)


def whole_pixels(box: Array) -> Region:
    x1, y1, x2, y2 = (round(edge) for edge in box.ravel().tolist())
    return x1, y1, max(x2, x1 + 1), max(y2, y1 + 1)


def placement_between(region: Region, target: Region, size: Size) -> Placement:
    return Placement(region, (target[2] - target[0], target[3] - target[1]), target[:2], size)


@lru_cache(maxsize=256)
def _chained(first: Placement, second: Placement) -> Placement:
    region = whole_pixels(first.boxes_to_source(second.region))
    corners = inverse(second).points_to_source(inverse(first).points_to_source(np.reshape(region, (2, 2))))
    return placement_between(region, whole_pixels(corners), second.size)


def inverse(placement: Placement) -> Placement:
    """The placement whose source is the output of this one."""
    region, (width, height), (left, top), _ = placement
    return placement_between((left, top, left + width, top + height), region, region[2:])


def moved(result: Result, move_boxes: Callable[[Array], Array], move_points: Callable[[Array], Array]) -> Result:
    """A result in other coordinates, with those of its second models."""
    if result.kind != "detections" or not len(result):
        return result
    details = {
        name: object_column([entry and moved(entry, move_boxes, move_points) for entry in column])
        for name, column in result.details.items()
    }
    points = None if result.points is None else move_points(result.points)
    return replace(result, boxes=move_boxes(result.boxes), points=points, details=details)


def _placed(result: Result, placement: Placement) -> Result:
    result = moved(result, placement.boxes_to_source, placement.points_to_source)
    visible = (result.boxes[:, 2:] > result.boxes[:, :2]).all(1)
    return result if visible.all() else result[visible]


def object_column(results: list[Result | None]) -> Array:
    return np.fromiter(results, object, len(results))  # `np.array` would look inside each


def read_only(frame: Frame) -> Frame:
    """Many receivers share a frame, so none may change it."""
    for plane in frame.planes:
        plane.flags.writeable = False
    return frame


def _own(frame: Frame, item: Item) -> Frame:
    return read_only(frame.with_planes(frame.planes)).retag(frame.color, frame.siting, item.frame.time)


def as_original(item: Item, frame: Frame) -> Item:
    """The item with a picture whose pixels have moved in some unknown way, so that it stands alone."""
    frame = _own(frame, item)
    return item._replace(frame=frame, original=frame, placement=None, result=None)


def with_frame(item: Item, frame: Frame) -> Item:
    """The item with a picture that a stage made from its own."""
    if frame.size != item.frame.size:
        return as_original(item, frame)
    frame = _own(frame, item)
    return item._replace(frame=frame, original=item.original if item.placement else frame)
