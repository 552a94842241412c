"""What a channel does with each frame. A stage only holds settings, so many channels can share one."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from visoc.base.arrays import Array
from visoc.base.errors import ArgumentError, ModelError, check_choice
from visoc.base.files import PathLike
from visoc.compiler.api import load
from visoc.compiler.fitting import fitting_presets
from visoc.heads.result import Result
from visoc.heads.tracking import Tracker
from visoc.image.frame import Frame
from visoc.pipeline.arguments import Checked, Names, Seconds, SettingError, Share
from visoc.pipeline.item import Item, object_column, with_frame
from visoc.pipeline.legs import Step
from visoc.runtime.model import Model

if TYPE_CHECKING:
    from visoc.pipeline.channel import Channel

Margin = Annotated[float, Field(ge=0, le=10)]

_ROW_KEYS = ("box", "score", "class", "label", "points", "id")


class Stage(Checked):
    def start(self, channel: Channel) -> Step:
        """This stage for one channel, with whatever it remembers there."""
        raise NotImplementedError

    def check_after(self, earlier: Stage | None) -> None:
        """`earlier` is the last stage before this one that may have made a result."""

    def inputs(self) -> Sequence[PathLike]:
        return ()


StageLike = Stage | Callable[[Item], Any]


def check_takes_frames(model: Model) -> None:
    if not model.preprocess:
        raise ModelError(f"the model does not say what kind it is, so name a preset: {fitting_presets(model.graph)}")


def check_labels(names: Sequence[str], model: Model) -> None:
    known = model.decoder.labels.tolist() if model.decoder else model.recipe.labels
    try:
        for name in names if known else ():  # a user's own head may name its classes itself
            check_choice("label", name, known)
    except ArgumentError as error:
        raise SettingError(("only",), str(error)[:300]) from None


def boxes_of(item: Item) -> Result:
    if item.result is None or item.result.kind != "detections":
        raise ArgumentError("it needs a detector's boxes, and no stage before it gave any")
    return item.result


def chosen_rows(result: Result, only: Sequence[str]) -> Array:
    return np.flatnonzero(np.isin(result.labels, only)) if only else np.arange(len(result))


def regions_of(boxes: Array, margin: float, frame: Frame) -> tuple[Array, Array]:
    """Boxes grown by a share of their size on each side and clipped to the frame, and which of them are not empty."""
    growth = (boxes[:, 2:] - boxes[:, :2]) * margin
    regions = np.hstack([boxes[:, :2] - growth, boxes[:, 2:] + growth]).clip(0, frame.size * 2)
    return regions, np.asarray((regions[:, 2:] > regions[:, :2]).all(1))


@dataclass(eq=False)
class ModelStage(Stage):
    model: Any
    _: KW_ONLY
    threshold: Share = 0.25
    only: Names = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.model, str | os.PathLike):
            self.model = load(self.model, threads=1)  # frames run side by side, each on one core
        if not isinstance(self.model, Model):
            raise SettingError(("model",), f"it should be a model or its file, not {type(self.model).__name__}")
        check_takes_frames(self.model)

    def inputs(self) -> Sequence[PathLike]:
        return list(self.model.made_from)


@dataclass(eq=False)
class Infer(ModelStage):
    """Runs a model on the channel's frame, and keeps the results whose labels are in `only`, or all."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_labels(self.only, self.model)

    @property
    def detects(self) -> bool:
        return self.model.recipe.head.kind not in ("classifier", "raw")

    def infer(self, item: Item) -> Item:
        result = self.model.predict(item.frame, self.threshold)
        return item._replace(result=item.to_original(result[chosen_rows(result, self.only)] if self.only else result))

    def start(self, channel: Channel) -> Step:
        return Step("infer", self.infer, "parallel", infers=True)


def _check_detector(earlier: Stage | None) -> None:
    if earlier is None or (isinstance(earlier, Infer) and not earlier.detects):
        raise SettingError((), "this stage needs a detector before it")


@dataclass(eq=False, kw_only=True)
class OnBoxes(ModelStage):
    """Runs a second model on each box whose label is in `only`, cut from the full-resolution frame.

    Its results go to `result.details[name]`. `limit` is the most boxes in a frame, taken best first.
    """

    name: str = "detail"
    margin: Margin = 0
    limit: Annotated[int, Field(ge=1)] | None = None

    def check_after(self, earlier: Stage | None) -> None:
        _check_detector(earlier)
        if self.name in _ROW_KEYS:
            raise SettingError(("name",), f"a detection already has the keys {', '.join(_ROW_KEYS)}")
        if isinstance(earlier, Infer):
            check_labels(self.only, earlier.model)

    def _run(self, item: Item) -> Item:
        result = boxes_of(item)
        rows = chosen_rows(result, self.only)[: self.limit]
        regions, usable = regions_of(result.boxes[rows], self.margin, item.original)
        column = result.details[self.name].copy() if self.name in result.details else np.full(len(result), None)
        column[rows[usable]] = object_column(self.model.predict(item.original, self.threshold, rois=regions[usable]))
        return item._replace(result=replace(result, details=result.details | {self.name: column}))

    def start(self, channel: Channel) -> Step:
        return Step("infer on boxes", self._run, "parallel", infers=True)


@dataclass(eq=False)
class Track(Stage):
    """Gives `result.ids`. An id is kept for `keep` seconds unseen; only a score of `birth` or more starts one."""

    keep: Seconds = 1.5
    birth: Share = 0

    def check_after(self, earlier: Stage | None) -> None:
        _check_detector(earlier)

    def start(self, channel: Channel) -> Step:
        tracker, scene = Tracker(self.keep, self.birth), None

        def track(item: Item) -> Item:
            nonlocal scene
            if item.scene != scene:
                scene = item.scene
                tracker.reset()
            return item._replace(result=tracker.update(boxes_of(item), item.frame.time))

        return Step("track", track, "brief")


@dataclass(eq=False)
class Function(Stage):
    """A user's function of an `Item`, called in order on the channel's thread.

    It returns a `Frame`, `Result` or `Item` to go on with, None to change nothing, or False to leave the frame out.
    """

    function: Callable[[Item], Any]

    def _run(self, item: Item) -> Item | None:
        answer = self.function(item)
        if answer is None or isinstance(answer, bool | np.bool_):
            return item if answer is None or answer else None
        if isinstance(answer, Result):
            return item._replace(result=answer)
        if isinstance(answer, Frame):
            return with_frame(item, answer)
        if not isinstance(answer, Item):
            raise ArgumentError(f"it returned {type(answer).__name__}, not a Frame, Result, Item, None or False")
        return answer

    def start(self, channel: Channel) -> Step:
        return Step(function_name(self.function), self._run, "thread")


def function_name(function: object) -> str:
    return getattr(getattr(function, "func", function), "__name__", type(function).__name__)


def check_order(inherited: Sequence[Stage], stages: Sequence[Stage]) -> None:
    earlier = next((stage for stage in reversed(inherited) if isinstance(stage, Infer | Function)), None)
    for number, stage in enumerate(stages):
        try:
            if isinstance(stage, Infer) and isinstance(earlier, Infer) and earlier in stages[:number]:
                raise SettingError((), "this would replace the first model's result; give it a channel of its own")
            stage.check_after(earlier)
        except SettingError as error:
            raise SettingError(("stages", number, *error.key), error.reason) from None
        earlier = stage if isinstance(stage, Infer | Function) else earlier
