"""What each family of models expects of its pictures, as data, and how a file's metadata names its family."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.resources import files

from visoc.base.errors import check_choice
from visoc.heads.spec import HeadSpec
from visoc.runtime.recipe import Preprocessing


@dataclass(frozen=True)
class Preset:
    """The size applies only to a model whose own is free. The labels apply only to one with as many classes."""

    name: str
    preprocess: Preprocessing
    head: HeadSpec
    labels: tuple[str, ...] = ()


def _labels(name: str) -> tuple[str, ...]:
    return tuple((files("visoc.compiler") / "labels" / f"{name}.txt").read_text().splitlines())


_COCO = _labels("coco")
_ULTRALYTICS = Preprocessing(size=(640, 640), fit="letterbox", pad=(114,))
_IMAGENET = Preprocessing(
    size=(224, 224),
    fit="center-crop",
    crop_fraction=0.875,
    interpolation="linear-aa",
    mean=(123.675, 116.28, 103.53),
    std=(58.395, 57.12, 57.375),
)
_BGR_BYTES = Preprocessing(size=(640, 640), fit="letterbox-top-left", order="bgr", std=(1,))

PRESETS = {
    preset.name: preset
    for preset in (
        Preset("imagenet", _IMAGENET, HeadSpec(kind="classifier"), _labels("imagenet")),
        Preset("yolov5", _ULTRALYTICS, HeadSpec(kind="yolov5"), _COCO),
        Preset("yolov8", _ULTRALYTICS, HeadSpec(kind="yolov8", iou=0.7), _COCO),
        Preset("yolox", _BGR_BYTES.model_copy(update={"pad": (114.0,)}), HeadSpec(kind="yolox"), _COCO),
        Preset("yunet", _BGR_BYTES, HeadSpec(kind="yunet", iou=0.3, max_detections=1000), ("face",)),
        Preset(
            "ultraface",
            Preprocessing(size=(320, 240), mean=(127,), std=(128,)),
            HeadSpec(kind="ultraface", iou=0.3, max_detections=1000),
            ("face",),
        ),
        Preset("raw", Preprocessing(size=(224, 224)), HeadSpec()),
    )
}


def preset_named(name: str) -> Preset:
    check_choice("preset", name, PRESETS)
    return PRESETS[name]


def _literal(text: str) -> object:
    with suppress(ValueError, SyntaxError, MemoryError, RecursionError):
        return ast.literal_eval(text)
    return None


def labels_in_metadata(metadata: Mapping[str, str]) -> tuple[str, ...]:
    """The class names that Ultralytics' exporters write."""
    names = _literal(metadata.get("names", ""))
    if isinstance(names, dict):
        names = [names.get(number, number) for number in range(len(names))]
    return tuple(map(str, names)) if isinstance(names, list) else ()


def preset_in_metadata(metadata: Mapping[str, str]) -> Preset | None:
    if metadata.get("task") == "classify":
        plain = Preprocessing(size=(224, 224), fit="center-crop", interpolation="linear-aa")
        preset = replace(PRESETS["imagenet"], preprocess=plain)
    elif metadata.get("task") == "detect":
        preset = PRESETS["yolov8"]
    elif "task" not in metadata and {"stride", "names"} <= metadata.keys():
        preset = PRESETS["yolov5"]
    else:
        return None
    match _literal(metadata.get("imgsz", "")):
        case [int(height), int(width)]:
            return replace(preset, preprocess=preset.preprocess.model_copy(update={"size": (width, height)}))
    return preset
