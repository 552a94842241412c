"""The recipe that a model file carries: how frames become its input, and its last tensors results."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, ValidationError

from visoc.base.errors import ArgumentError, ModelError
from visoc.base.settings import Document, Settings
from visoc.heads.spec import HeadSpec
from visoc.image.preprocess import Preprocess

FORMAT_VERSION = 1
_KEY = "visoc"

Numbers = Annotated[tuple[float, ...], BeforeValidator(lambda given: [given] if np.isscalar(given) else given)]


class Preprocessing(Settings):
    """The arguments of `Preprocess`."""

    size: tuple[int, int]
    fit: str = "stretch"
    order: str = "rgb"
    mean: Numbers = (0,)
    std: Numbers = (255,)
    pad: Numbers = (0,)
    interpolation: str = "linear"
    crop_fraction: float = 1
    layout: str = "nchw"
    crop: tuple[float, float, float, float] | None = None
    margins: tuple[int, int, int, int] = (0, 0, 0, 0)
    color: str | None = None

    def build(self) -> Preprocess:
        return Preprocess(**self.model_dump())

    def changed(self, changes: Mapping[str, Any]) -> Preprocessing:
        return Document("preprocess", self.model_dump() | dict(changes), {}).validate(Preprocessing)


def check_calibrated(original: Preprocess, other: Preprocess) -> None:
    """A quantised model has no integers for inputs beyond those that its `original` preprocessing could make."""
    old, new = original.bounds(), other.bounds()
    low, high = min(old.min(), 0), max(old.max(), 0)
    if max(low - new.min(), new.max() - high) > (high - low) / 255:
        raise ArgumentError(
            f"the model was compiled for inputs from {low:.4g} to {high:.4g}, but this mean and std give "
            f"{new.min():.4g} to {new.max():.4g}; compile the float model with them"
        )


class Recipe(Settings):
    """`preprocess` is None for a model whose inputs are not one picture."""

    preprocess: Preprocessing | None = None
    head: HeadSpec = HeadSpec()
    labels: tuple[str, ...] = ()

    def to_metadata(self) -> dict[str, str]:
        return {_KEY: json.dumps({"format": FORMAT_VERSION, "recipe": self.model_dump(mode="json")})}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> Recipe | None:
        if _KEY not in metadata:
            return None
        try:
            stored: Any = json.loads(metadata[_KEY])
            version = stored["format"]
            if version == FORMAT_VERSION:
                return cls.model_validate(stored["recipe"])
        except ValidationError as error:
            first = error.errors()[0]
            raise ModelError(
                f"the model's recipe is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}"
            ) from None
        except (ValueError, KeyError, TypeError, RecursionError):
            raise ModelError("the model's recipe is damaged: it is not the JSON that visoc writes") from None
        raise ModelError(
            f"the model file has format {version}, and this visoc reads format {FORMAT_VERSION}; upgrade visoc"
        )
