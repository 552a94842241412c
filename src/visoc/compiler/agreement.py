"""How far a quantised model's results are from the float model's, in the task's own terms and without labels."""

from dataclasses import dataclass

import numpy as np

from visoc.base.arrays import Array
from visoc.heads.result import Result

CONFIDENT = 0.5
REPORTED = 0.25  # the default threshold
SAME_BOX = 0.7


def overlaps(a: Array, b: Array) -> Array:
    """The IoU of each box of `a` with each of `b`."""
    shared = (np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])).clip(0).prod(2)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (a, b)]
    return np.asarray(shared / np.maximum(areas[0][:, None] + areas[1] - shared, 1e-9))


def class_overlaps(a: Result, b: Result) -> Array:
    return np.asarray(overlaps(a.boxes, b.boxes) * (a.classes[:, None] == b.classes))


@dataclass
class DetectionTally:
    """A confident detection is kept if the other model reports its class at an IoU of 0.7; else it is lost or added."""

    confident: int = 0
    kept: int = 0
    added: int = 0

    def add(self, expected: Result, found: Result) -> None:
        same = class_overlaps(expected, found) >= SAME_BOX
        sure = expected.scores >= CONFIDENT
        self.confident += int(sure.sum())
        self.kept += int(same[sure][:, found.scores >= REPORTED].any(1).sum())
        self.added += int((~same[expected.scores >= REPORTED][:, found.scores >= CONFIDENT].any(0)).sum())


def relative_error(expected: Array, found: Array) -> tuple[float, float]:
    """The energy of the difference, and that of the expected values about their mean, or of a lone value."""
    expected = expected.astype(np.float32, copy=False)
    difference = np.nan_to_num(found.astype(np.float32, copy=False) - expected, nan=0, posinf=1e15, neginf=-1e15)
    energy = expected.var(dtype=float) * expected.size if expected.size > 1 else expected.item() ** 2
    return float(np.square(difference).sum(dtype=float)), float(energy)


def softmax(logits: Array) -> Array:
    weights = np.exp(logits.astype(float) - logits.max())
    return np.asarray(weights / weights.sum())
