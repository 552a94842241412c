"""Arguments that several commands share."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from visoc.base.errors import ArgumentError
from visoc.base.limits import Size, check_size

ModelName = Annotated[
    str, Argument(metavar="MODEL", help="An ONNX file, a Caffe prototxt, or a hub name such as timm/resnet18.a1_in1k.")
]
WeightsFile = Annotated[
    Path | None,
    Option("--weights", metavar="FILE", help="A Caffe model's weights, if they are not beside its prototxt."),
]
RecipeFile = Annotated[
    Path | None, Option("--recipe", metavar="FILE", help="A YAML recipe, or an AIPP, NNIE or Horizon file.")
]
PresetName = Annotated[
    str | None,
    Option(
        "--preset",
        metavar="NAME",
        help="imagenet, yolov3, yolov5, yolov8, yolox, ssd, yunet, ultraface or raw; if the file does not say.",
    ),
]
SizeText = Annotated[str | None, Option("--size", metavar="WxH", help="The input size, for a model whose own is free.")]
LabelFile = Annotated[Path | None, Option("--labels", metavar="FILE", help="Class names, one on each line.")]
Threads = Annotated[
    int | None, Option("--threads", metavar="N", help="At most this many busy threads; all cores by default.")
]
JsonPath = Annotated[str | None, Option("--json", metavar="PATH|-", help="Write JSON here; - is standard output.")]


def parse_size(text: str | None, option: str = "--size") -> Size | None:
    if text is None:
        return None
    if not (parts := re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX*,\u00d7]\s*(\d{1,9})\s*)?", text)):
        raise ArgumentError(f"{option} takes WIDTHxHEIGHT, such as 640x480, not {text!r}")
    return check_size((int(parts[1]), int(parts[2] or parts[1])))


def parse_pins(pins: list[str] | None) -> dict[str, str]:
    for pin in pins or ():
        if "=" not in pin:
            raise ArgumentError(f"--precision takes LAYER=int8, LAYER=int16 or LAYER=float, not {pin!r}")
    return {layer: precision for layer, _, precision in (pin.rpartition("=") for pin in pins or ())}
