"""The recipe that a model file carries: how frames become its input, and its last tensors results."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from visoc.base.errors import ModelError
from visoc.heads.spec import HeadSpec, Spec
from visoc.image.preprocess import Preprocess

FORMAT_VERSION = 1
_KEY = "visoc"


class Preprocessing(Spec):
    """The arguments of `Preprocess`."""

    size: tuple[int, int]
    fit: str = "stretch"
    order: str = "rgb"
    mean: tuple[float, ...] = (0,)
    std: tuple[float, ...] = (255,)
    pad: tuple[float, ...] = (0,)
    interpolation: str = "linear"
    crop_fraction: float = 1
    layout: str = "nchw"

    def build(self) -> Preprocess:
        return Preprocess(**self.model_dump())


class Recipe(Spec):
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
