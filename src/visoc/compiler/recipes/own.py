"""Our own YAML recipe: reading one, and writing a model's."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import yaml
from pydantic import BeforeValidator, ValidationInfo, field_validator

from visoc.base.errors import check_choice
from visoc.base.limits import check_size
from visoc.base.settings import Document, Settings, resolve_path
from visoc.compiler.hub import is_hub_name
from visoc.compiler.presets import PRESETS
from visoc.compiler.request import Request
from visoc.heads.detectors import DETECTORS
from visoc.heads.spec import Anchors, HeadSpec, Level
from visoc.image.color import COLORS
from visoc.image.placement import FITS
from visoc.image.preprocess import ORDERS
from visoc.image.tensor_kernel import INTERPOLATIONS
from visoc.runtime.recipe import Preprocessing, Recipe

_CHOICES = {"fit": FITS, "order": ORDERS, "interpolation": INTERPOLATIONS, "layout": ("nchw", "nhwc"), "color": COLORS}

Names = Annotated[list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


class _Preprocess(Preprocessing):
    size: tuple[int, int] = (0, 0)

    @field_validator("size", mode="before")
    @classmethod
    def _read_size(cls, given: Any) -> Any:
        sides = re.split(r"\s*[xX]\s*", str(given)) if isinstance(given, str | int) else given
        return sides * 2 if isinstance(sides, list) and len(sides) == 1 else sides

    @field_validator("size", *_CHOICES)
    @classmethod
    def _check(cls, given: Any, info: ValidationInfo) -> Any:
        if info.field_name not in _CHOICES:
            return check_size(given)
        if given is not None:
            check_choice(info.field_name, given, _CHOICES[info.field_name])
        return given


class _Head(HeadSpec):
    anchors: Anchors = ()  # of all levels in one list

    @field_validator("anchors", mode="before")
    @classmethod
    def _pair_up(cls, given: Any) -> Any:
        """Pairs, a list of pairs for each level, or Darknet's plain numbers."""
        try:
            return (
                np.array(given.replace(",", " ").split() if isinstance(given, str) else given, float)
                .reshape(-1, 2)
                .tolist()
            )
        except (TypeError, ValueError):
            raise ValueError("it should be pairs of width and height") from None

    def spec(self) -> HeadSpec:
        given = {name: getattr(self, name) for name in self.model_fields_set - {"anchors"}}
        if self.anchors:
            given["levels"] = (Level(anchors=self.anchors),)
        return HeadSpec.model_validate(({"kind": "function"} if self.function else {}) | given)


class _File(Settings):
    include: str | None = None
    model: str | None = None
    weights: str | None = None
    preset: str | None = None
    preprocess: _Preprocess | None = None
    head: Annotated[
        _Head | None, BeforeValidator(lambda given: {"kind": given} if isinstance(given, str) else given)
    ] = None
    labels: str | list[str] | None = None
    outputs: Names | None = None
    calibrate: Names | None = None
    precision: dict[str, Literal["int8", "int16", "float"]] | None = None
    ranges: str | None = None

    @field_validator("preset")
    @classmethod
    def _check_preset(cls, given: str | None) -> str | None:
        check_choice("preset", given or "raw", PRESETS)
        return given


def read_own(document: Document, folder: Path) -> tuple[Request, Path | None]:
    """Also gives the vendor's file that the recipe includes."""
    file = document.validate(_File)
    if file.head and file.head.anchors and file.head.levels:
        raise document.error(("head", "anchors"), "give anchors either here or in levels, not in both")
    model, weights, included = (
        resolve_path(name, folder) if name else None for name in (file.model, file.weights, file.include)
    )
    preprocess = file.preprocess.model_dump(exclude_unset=True) if file.preprocess else None
    sources = file.calibrate
    request = Request(
        model=file.model if model and not model.exists() and is_hub_name(file.model) else model,
        weights=weights,
        preset=file.preset,
        size=preprocess.get("size") if preprocess else None,
        preprocess=preprocess,
        head=file.head.spec() if file.head else None,
        labels=resolve_path(file.labels, folder) if isinstance(file.labels, str) else file.labels,
        outputs=file.outputs,
        calibration=(lambda: [resolve_path(name, folder) for name in sources]) if sources else None,
        precision=file.precision or {},
        ranges=file.ranges,
    )
    return request, included


def _tidy(value: Any) -> Any:
    """Whole numbers without a point."""
    if isinstance(value, dict):
        return {key: _tidy(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_tidy, value))
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 else value


class _Dumper(yaml.SafeDumper):
    """Keys on lines of their own, and lists of plain values or of pairs on one."""

    def represent_list(self, data: Any) -> Any:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, not any(isinstance(item, dict) for item in data))


_Dumper.add_representer(list, _Dumper.represent_list)


def to_yaml(recipe: Recipe) -> str:
    """What most users edit is always there; the rest only where it is set."""
    values: dict[str, Any] = {"preprocess": None}
    if preprocess := recipe.preprocess:
        shown = preprocess.model_dump(mode="json", exclude={"crop", "margins", "color", "crop_fraction"})
        values["preprocess"] = shown | preprocess.model_dump(mode="json", exclude_defaults=True)
        usual = {"kind", "iou", "max_detections"} if recipe.head.kind in DETECTORS else {"kind"}
        head = recipe.head.model_dump(mode="json", include=usual)
        values["head"] = head | recipe.head.model_dump(mode="json", exclude_defaults=True)
    values["labels"] = list(recipe.labels)
    return str(yaml.dump(_tidy(values), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100))
