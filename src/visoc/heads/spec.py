"""The part of a recipe that says how to read the network's last tensors."""

from collections.abc import Callable
from typing import Any, Literal

from pydantic import Field, PositiveFloat, PrivateAttr

from visoc.base.settings import Settings

KernelKind = Literal["classifier", "yolov3", "yolov5", "yolov8", "yolox", "yunet", "ssd", "ultraface"]
OutputKind = Literal["raw", "yolo-table", "ssd-table", "function"]  # these read the model's outputs, in Python
Anchors = tuple[tuple[PositiveFloat, PositiveFloat], ...]


class Level(Settings):
    """One resolution of a detector: its tensors, in the order of the head's roles, and its anchors in input pixels.

    `stride` is by default the input's size over the grid's. SSD's priors lie `offset` cells from a cell's corner, and
    with `clip` are cut to the input.
    """

    tensors: tuple[str, ...] = ()
    anchors: Anchors = ()
    stride: tuple[PositiveFloat, PositiveFloat] | None = None
    offset: float = 0.5
    clip: bool = False


class HeadSpec(Settings):
    """A classifier has one level of one tensor, its logits."""

    kind: Literal[KernelKind, OutputKind] = "raw"
    levels: tuple[Level, ...] = ()
    iou: float = Field(default=0.45, ge=0, le=1)  # a box that overlaps a better one of its class by more is dropped
    max_detections: int = Field(default=300, ge=1, le=100_000)
    multi_label: bool = False  # a box is given again for each other class that scores well
    variances: tuple[float, float, float, float] = (0.1, 0.1, 0.2, 0.2)  # SSD's, as are the next two
    scoring: Literal["softmax", "sigmoid"] = "softmax"
    background: int | None = 0  # the label that is no class; the others are numbered without it
    function: str = ""  # the name under which the user's own head is registered
    _function: Callable[..., Any] | None = PrivateAttr(None)

    @classmethod
    def of_function(cls, function: Callable[..., Any]) -> "HeadSpec":
        spec = cls(kind="function", function=getattr(function, "__name__", type(function).__name__))
        spec._function = function
        return spec

    @property
    def given_function(self) -> Callable[..., Any] | None:
        """A model's file holds only the function's name."""
        return self._function

    @property
    def tensors(self) -> list[str]:
        return [name for level in self.levels for name in level.tensors]
