"""What a model found in one frame."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from visoc.base.arrays import Array
from visoc.image.placement import Placement


@dataclass(frozen=True, eq=False)
class Result:
    """One row for each detection, or for each of the best five classes, best first.

    `boxes` is (N, 4), as (x1, y1, x2, y2) in source pixels; it has no rows for a classifier. `points` is (N, K, 2)
    where the model gives landmarks. A model without a head gives only `outputs`. In a pipeline, a tracker adds `ids`,
    and each second model a column of `details`: what it found in each box, as a `Result` or None.
    """

    kind: Literal["detections", "classes", "outputs"]
    boxes: Array = field(default_factory=lambda: np.zeros((0, 4), np.float32))
    scores: Array = field(default_factory=lambda: np.zeros(0, np.float32))
    classes: Array = field(default_factory=lambda: np.zeros(0, np.int32))
    labels: Array = field(default_factory=lambda: np.zeros(0, str))
    points: Array | None = None
    outputs: list[Array] = field(default_factory=list)
    ids: Array | None = None
    details: dict[str, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Any) -> Result:
        """The rows that a mask, slice or index picks: `found[found.labels == "person"]`."""
        picked = np.atleast_1d(np.arange(len(self))[rows])
        columns = {name: getattr(self, name) for name in ("boxes", "scores", "classes", "labels", "points", "ids")}
        kept = {name: array[picked] for name, array in columns.items() if array is not None and len(array)}
        return replace(self, **kept, details={name: column[picked] for name, column in self.details.items()})

    def in_source(self, placement: Placement) -> Result:
        """Detections in pixels of a model's input, mapped to the frame. A box in the padding is dropped."""
        points = None if self.points is None else placement.points_to_source(self.points)
        return replace(self, boxes=placement.boxes_to_source(self.boxes), points=points).visible()

    def visible(self) -> Result:
        shown = (self.boxes[:, 2:] > self.boxes[:, :2]).all(1)
        return self if shown.all() else self[shown]

    def to_json(self) -> dict[str, Any]:
        """As in a line of `visoc run --json`."""
        if self.kind == "outputs":  # JSON has no NaN or infinity
            return {self.kind: [np.where(np.isfinite(array), array, np.array(None)).tolist() for array in self.outputs]}
        columns = {
            "box": self.boxes.astype(float).round(2) if self.kind == "detections" else None,
            "score": self.scores.astype(float).round(5),
            "class": self.classes,
            "label": self.labels,
            "points": None if self.points is None else self.points.astype(float).round(2),
            "id": self.ids,
        }
        lists = {name: column.tolist() for name, column in columns.items() if column is not None}
        rows = [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
        for name, column in self.details.items():
            for row, found in zip(rows, column, strict=True):
                if found is not None:
                    row[name] = found.to_json()
        return {self.kind: rows}
