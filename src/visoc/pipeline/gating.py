"""A model that runs only when, or only where, something moves."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from visoc.base.arrays import Array
from visoc.base.errors import ArgumentError
from visoc.base.limits import Size
from visoc.base.settings import unknown_key
from visoc.heads.result import Result
from visoc.pipeline.arguments import SettingError
from visoc.pipeline.item import Item
from visoc.pipeline.legs import Step
from visoc.pipeline.stages import Infer, chosen_rows

if TYPE_CHECKING:
    from visoc.pipeline.channel import Channel
    from visoc.vision.motion import MotionDetector

_CONTEXT = 1.5  # a detector needs to see around what moves


def _around(boxes: Array) -> Array:
    return np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0)])


def detector_views(regions: Array, least: Size, bounds: Array, limit: int) -> Array:
    """At most `limit` views inside `bounds` that hold all regions. None overlap, so nothing is found twice."""
    sizes = np.maximum((regions[:, 2:] - regions[:, :2]) * _CONTEXT, least).clip(max=bounds[2:] - bounds[:2])
    corners = ((regions[:, :2] + regions[:, 2:] - sizes) / 2).clip(bounds[:2], bounds[2:] - sizes)
    views = np.hstack([corners, corners + sizes])
    if len(views) > 4 * limit:
        return _around(views)[None]
    while True:
        pairs = ([j, k] for j, k in combinations(range(len(views)), 2))
        pair = next((p for p in pairs if (views[p, :2].max(0) < views[p, 2:].min(0)).all()), None)
        if not pair:
            return views if len(views) <= limit else _around(views)[None]
        views = np.vstack([np.delete(views, pair, 0), _around(views[pair])])


def _joined(results: list[Result]) -> Result:
    if not results:
        return Result("detections")
    names = [
        name for name in ("boxes", "scores", "classes", "labels", "points") if getattr(results[0], name) is not None
    ]
    columns: dict[str, Any] = {name: np.concatenate([getattr(each, name) for each in results]) for name in names}
    return Result("detections", **columns)[np.argsort(-columns["scores"], kind="stable")]


@dataclass(eq=False, kw_only=True)
class OnMotion(Infer):
    """Runs a model when the picture has changed, and otherwise repeats its last result.

    With `regions`, the model looks only at what moves, cut from the full-resolution frame: at most `limit` places.
    A classifier then gives each region as a box with its best label. `motion` has `MotionDetector`'s arguments.
    """

    regions: bool = False
    limit: Annotated[int, Field(ge=1, le=64)] = 4
    motion: dict[str, float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.regions and self.model.recipe.head.kind == "raw":
            raise SettingError(("regions",), "only a detector or a classifier can look at regions")
        self._motion_detector()

    def _motion_detector(self) -> MotionDetector:
        from visoc.vision.motion import MotionDetector

        known, arguments = MotionDetector.__init__.__kwdefaults__ or {}, dict[str, Any](self.motion or {})
        for name in arguments.keys() - known.keys():
            raise SettingError(("motion", name), unknown_key(name, known))
        try:
            return MotionDetector(**arguments)
        except ArgumentError as error:
            raise SettingError(("motion",), str(error)) from None

    @property
    def detects(self) -> bool:
        return self.regions or super().detects

    def _look_at(self, item: Item, moving: Array) -> Result:
        regions, bounds = moving.astype(np.float32), np.array((0, 0, *item.frame.size), np.float32)
        if item.placement:
            regions, bounds = item.placement.boxes_to_source(regions), item.placement.boxes_to_source(bounds)
            regions = regions[(regions[:, 2:] > regions[:, :2]).all(1)]
        if super().detects:
            views = detector_views(regions, self.model.preprocess.size, bounds, self.limit)
            found = _joined(self.model.predict(item.original, self.threshold, rois=views))
        else:
            best = self.model.predict(item.original, rois=regions[: self.limit])
            found = _joined([replace(each[:1], boxes=box[None]) for each, box in zip(best, regions, strict=False)])
            found = found[found.scores >= self.threshold]
        return found[chosen_rows(found, self.only)]

    def start(self, channel: Channel) -> Step:
        crew, detector, last, scene = channel.crew, self._motion_detector(), None, None

        def infer(item: Item) -> Item:
            nonlocal last, scene
            if item.scene != scene:
                scene = item.scene
                detector.reset()
            motion = crew.timed("motion", detector, item.frame)
            if self.regions and not len(motion.regions):
                last = Result("detections")
            elif self.regions:
                last = crew.work("infer", False, self._look_at, item, motion.regions)
            elif motion.changed:
                last = crew.work("infer", False, self.infer, item).result
            return item._replace(result=last)

        return Step("on motion", infer, "thread", times_itself=True)
