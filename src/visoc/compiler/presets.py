"""What each family of models expects of its pictures, as data, and how a file's metadata names its family."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.resources import files

import numpy as np

from visoc.base.errors import check_choice
from visoc.base.limits import Size
from visoc.heads.spec import Anchors, HeadSpec, Level
from visoc.runtime.recipe import Preprocessing


@dataclass(frozen=True)
class Preset:
    """The size applies only to a model whose own is free. Labels apply only to one with as many classes.

    `anchors` serve a model that decodes no boxes itself, and has as many levels as one of the sets.
    """

    name: str
    preprocess: Preprocessing
    head: HeadSpec
    labels: tuple[tuple[str, ...], ...] = ()
    anchors: tuple[tuple[Anchors, ...], ...] = ()

    def usual_anchors(self, levels: int, size: Size) -> list[Level]:
        chosen = next((each for each in self.anchors if len(each) == levels), ())
        if self.head.kind == "ultraface":  # its priors are never larger than its input
            return [Level(anchors=np.minimum(anchors, size).tolist()) for anchors in chosen]
        return [Level(anchors=anchors) for anchors in chosen]


def _labels(name: str) -> tuple[str, ...]:
    return tuple((files("visoc.compiler") / "labels" / f"{name}.txt").read_text().splitlines())


_COCO = (_labels("coco"),)
_COCO_OR_VOC = (*_COCO, _labels("voc"))
_DARKNET_ANCHORS = (
    (((10, 13), (16, 30), (33, 23)), ((30, 61), (62, 45), (59, 119)), ((116, 90), (156, 198), (373, 326))),
    (((10, 14), (23, 27), (37, 58)), ((81, 82), (135, 169), (344, 319))),  # YOLOv3-tiny
)
_ULTRAFACE_PRIORS = tuple(tuple((n, n) for n in sides) for sides in ((10, 16, 24), (32, 48), (64, 96), (128, 192, 256)))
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
        Preset("imagenet", _IMAGENET, HeadSpec(kind="classifier"), (_labels("imagenet"),)),
        Preset("yolov3", Preprocessing(size=(416, 416)), HeadSpec(kind="yolov3"), _COCO_OR_VOC, _DARKNET_ANCHORS),
        Preset("yolov5", _ULTRALYTICS, HeadSpec(kind="yolov5"), _COCO),
        Preset("yolov8", _ULTRALYTICS, HeadSpec(kind="yolov8", iou=0.7), _COCO),
        Preset("yolox", _BGR_BYTES.model_copy(update={"pad": (114.0,)}), HeadSpec(kind="yolox"), _COCO),
        Preset("yunet", _BGR_BYTES, HeadSpec(kind="yunet", iou=0.3, max_detections=1000), (("face",),)),
        Preset(
            "ssd",
            Preprocessing(size=(300, 300), order="bgr", mean=(104, 117, 123), std=(1,)),
            HeadSpec(kind="ssd", multi_label=True),
            _COCO_OR_VOC,
        ),
        Preset(
            "ultraface",
            Preprocessing(size=(320, 240), mean=(127,), std=(128,)),
            HeadSpec(kind="ultraface", iou=0.3, max_detections=1000),
            (("face",),),
            (_ULTRAFACE_PRIORS,),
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
