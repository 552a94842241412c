"""The part of a recipe that says how to read the network's last tensors."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

HeadKind = Literal["raw", "classifier", "yolov5", "yolov8", "yolox", "yunet", "ultraface"]


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Level(Spec):
    """One resolution of a detector: its tensors, in the order of the head's roles, and its anchors in input pixels."""

    tensors: tuple[str, ...]
    anchors: tuple[tuple[float, float], ...] = ()


class HeadSpec(Spec):
    """A classifier has one level of one tensor, its logits."""

    kind: HeadKind = "raw"
    levels: tuple[Level, ...] = ()
    iou: float = Field(default=0.45, ge=0, le=1)  # a box that overlaps a better one of its class by more is dropped
    max_detections: int = Field(default=300, ge=1, le=100_000)

    @property
    def tensors(self) -> list[str]:
        return [name for level in self.levels for name in level.tensors]
