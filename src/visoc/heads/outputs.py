"""Heads that read a model's float outputs in Python: users' own, and tables of boxes that a model has chosen itself."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from visoc.base.arrays import Array
from visoc.base.errors import ArgumentError, ModelError
from visoc.heads.result import Result
from visoc.heads.spec import HeadSpec
from visoc.image.placement import Placement

HeadFunction = Callable[[list[Array], float], Result]

TABLE_COLUMNS = {"yolo-table": 6, "ssd-table": 7}

_registry: dict[str, HeadFunction] = {}


def register_head(name: str, function: HeadFunction) -> None:
    """Recipes whose head is `function: name` call `function(outputs, threshold)`.

    It returns a `Result` in pixels of the model's input. Rows are then cut at the threshold, sorted, labelled, and
    mapped back to the frame.
    """
    if not isinstance(name, str) or not callable(function):
        raise ArgumentError("register_head takes a name and a function")
    _registry[name] = function


def _read(spec: HeadSpec, outputs: list[Array], threshold: float, placement: Placement) -> Result:
    if spec.kind in TABLE_COLUMNS:
        rows = outputs[0][0].reshape(-1, TABLE_COLUMNS[spec.kind])
        if spec.kind == "yolo-table":
            return Result("detections", rows[:, :4], rows[:, 4], rows[:, 5])
        return Result("detections", rows[:, 3:] * np.tile(placement.size, 2), rows[:, 2], rows[:, 1])
    if not (function := spec.given_function or _registry.get(spec.function)):
        raise ModelError(f"the model's head is the function {spec.function!r}; register it with visoc.register_head")
    if not isinstance(found := function(outputs, threshold), Result):
        raise ModelError(f"the head {spec.function!r} must return a visoc.Result, not {type(found).__name__}")
    return found


def _checked(found: Result, labels: Sequence[str], name: str) -> Result:
    """The columns as arrays of their usual types and of one length, with labels."""
    try:
        count = len(scores := np.asarray(found.scores, np.float32).ravel())
        boxes = np.asarray(found.boxes, np.float32).reshape(count if found.kind == "detections" else 0, 4)
        classes = np.asarray(found.classes if len(found.classes) else np.zeros(count)).astype(np.int32).reshape(count)
        points = None if found.points is None or not count else np.float32(found.points).reshape(count, -1, 2)
        names = [labels[number] if 0 <= number < len(labels) else str(number) for number in classes.tolist()]
        named = np.asarray(found.labels if len(found.labels) else names, str).reshape(count)
    except (TypeError, ValueError):
        raise ModelError(f"the head {name!r} must give a score, a class and any box or points for each row") from None
    return replace(found, boxes=boxes, scores=scores, classes=classes, labels=named, points=points)


def read_outputs(
    spec: HeadSpec, labels: Sequence[str], outputs: list[Array], threshold: float, placement: Placement
) -> Result:
    if spec.kind == "raw":
        return Result("outputs", outputs=outputs)
    if not 0 <= threshold <= 1:
        raise ArgumentError(f"threshold must be from 0 to 1, not {threshold}")
    if (found := _read(spec, outputs, threshold, placement)).kind == "outputs":
        return found
    if spec.kind == "ssd-table" and spec.background is not None:
        found = replace(found, classes=found.classes - (found.classes > spec.background))
    found = _checked(found, labels, spec.function)
    found = found[np.argsort(-found.scores, kind="stable")]
    if found.kind == "classes":
        return found
    return found[found.scores >= threshold][: spec.max_detections].in_source(placement)
