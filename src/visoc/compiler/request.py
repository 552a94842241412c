"""What a user asks of the compiler, whether in arguments or in a recipe of any format."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from visoc.base.arrays import Array
from visoc.base.files import PathLike
from visoc.base.limits import Size
from visoc.graph.ir import Graph
from visoc.heads.spec import HeadSpec

if TYPE_CHECKING:
    from visoc.compiler.samples import Calibration

ModelSource = PathLike | bytes


def _same_name(first: ModelSource, second: ModelSource) -> bool:
    return not isinstance(first, bytes) and not isinstance(second, bytes) and Path(first).name == Path(second).name


@dataclass(frozen=True)
class Request:
    """None leaves a choice to the recipe below, and in the end to the preset or the model."""

    model: ModelSource | None = None
    weights: PathLike | None = None
    preset: str | None = None
    size: Size | None = None
    usual_size: Size | None = None  # only for a model whose own is free
    preprocess: Mapping[str, Any] | None = None  # arguments of `Preprocess`
    mean_image: Array | None = None  # to subtract from the preprocessed picture
    head: HeadSpec | None = None  # only the fields that were set count
    labels: PathLike | Sequence[str] | None = None
    outputs: Sequence[str] | None = None
    calibration: Callable[[], Calibration] | None = None  # a function, since only compiling needs the files
    precision: Mapping[str, str] = field(default_factory=dict)
    ranges: str | None = None
    read: tuple[PathLike, ...] = ()  # other files, which no output may replace
    for_graph: Callable[[Graph], Request] | None = None  # the wishes that only the graph can settle

    def over(self, lower: Request) -> Request:
        """This request, with `lower` where it is silent."""
        given = {each.name: value for each in fields(self) if (value := getattr(self, each.name)) is not None}
        given |= {"precision": {**lower.precision, **self.precision}, "read": (*self.read, *lower.read)}
        if self.preprocess is not None and lower.preprocess is not None:
            given["preprocess"] = {**lower.preprocess, **self.preprocess}
        if self.model is not None and lower.model is not None and not _same_name(self.model, lower.model):
            # Another model has weights of its own.
            given["weights"] = self.weights
        return replace(lower, **given)

    def completed(self, graph: Graph) -> Request:
        return self.over(self.for_graph(graph)) if self.for_graph else self

    @property
    def files(self) -> list[PathLike]:
        given = self.model, self.weights, self.labels, *self.read
        return [item for item in given if isinstance(item, str | os.PathLike)]
