"""HiSilicon's NNIE mapper files: lines of `[key] value`. Four of the keys come once for each input."""

import math
import re
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from visoc.base.arrays import Array
from visoc.base.errors import ArgumentError, CalibrationError
from visoc.base.settings import read_lines, resolve_path
from visoc.compiler.caffe.blobs import read_blob
from visoc.compiler.fitting import picture_channels
from visoc.compiler.recipes.vendors import list_ignored, std_of, weighted_pins
from visoc.compiler.request import Request
from visoc.compiler.samples import MOST_SAMPLES, listed_files
from visoc.compiler.text_format import Message, Word
from visoc.graph.ir import Graph
from visoc.graph.loading import picture_layout

_IGNORED = (
    "instruction_name instructions_name net_type batch_num compress_mode is_simulation internal_stride "
    "max_roi_frame_cnt roi_coordinate_file recurrent_tmax is_check_prototxt log_level"
)
_TENSORS = 0  # as an `image_type`
_MEAN_IMAGE, _CHANNEL_MEAN, _SCALED = (1, 4), (2, 5), (3, 4, 5)  # as a `norm_type`


def _read_keys(path: Path) -> Message:
    message = Message(path, 1)
    for number, line in read_lines(path).items():
        if not (parts := re.fullmatch(r"\[\s*(\w+)\s*\]\s*(.*)", line)):
            raise message.error("expected [key] value", number)
        value = parts[2] if re.search("file|list|name", parts[1]) else parts[2].partition("#")[0]
        message.fields.setdefault(parts[1], []).append(Word(value.strip().strip('"'), number))
    return message


def _read_numbers(path: Path) -> list[Array]:
    """Those of each line."""
    rows = []
    for number, line in read_lines(path).items():
        try:
            rows.append(np.array(line.replace(",", " ").split(), np.float32))
        except ValueError:
            raise ArgumentError(f"{path}, line {number}: expected only numbers") from None
    return rows


def _read_tensors(path: Path, shape: tuple[int, ...]) -> Array:
    rows: list[Array] = []
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            for line in (line.partition("#")[0].replace(",", " ") for line in file):
                if line.strip() and len(rows) < MOST_SAMPLES:
                    rows.append(np.array(line.split(), np.float32).reshape(shape[1:]))
    except (OSError, ValueError):
        raise CalibrationError(f"cannot read {path} as lines of {math.prod(shape[1:])} numbers") from None
    return np.array(rows)


def _normalising(message: Message, given: SimpleNamespace, graph: Graph) -> Request:
    kind, channels = (*given.norm_type, 0)[0], picture_channels(graph)
    scale = (*given.data_scale, 1 / 256)[0] if kind in _SCALED else 1
    if scale <= 0:
        raise message.error("data_scale must be positive", message.fields["data_scale"][0].line)
    order = "gray" if channels == 1 else (*given.RGB_order, "BGR")[0].lower()
    preprocess: dict[str, Any] = {"order": order, "mean": 0, "std": std_of(scale)}
    if kind not in (*_MEAN_IMAGE, *_CHANNEL_MEAN):
        return Request(preprocess=preprocess)
    if (name := (*given.mean_file, "null")[0]).lower() == "null":
        raise message.error(f"norm_type {kind} needs a mean_file", message.fields["norm_type"][0].line)
    path = resolve_path(name, Path(message.path).parent)
    if kind in _CHANNEL_MEAN:
        if len(means := np.concatenate([[], *_read_numbers(path)])) != channels:
            raise ArgumentError(f"{path} has {len(means)} means, but the model's pictures have {channels} channels")
        return Request(preprocess=preprocess | {"mean": means.round(5).tolist()}, read=(path,))
    image, (height, width) = read_blob(path), graph.shape(graph.inputs[0])[2:]
    image = image.reshape(1, -1, *(1, 1, *image.shape)[-2:])
    if image.shape[1] != channels or image.shape[2] < height or image.shape[3] < width:
        raise ArgumentError(f"the mean image in {path} has the shape {image.shape[1:]}, which is not the model's")
    top, left = (image.shape[2] - height) // 2, (image.shape[3] - width) // 2  # as Caffe crops it
    image = image[..., top : top + height, left : left + width]
    means = image.mean((0, 2, 3), float)
    rest = ((image - means[:, None, None]) * scale).astype(np.float32)
    return Request(
        preprocess=preprocess | {"mean": means.tolist()}, mean_image=rest if rest.any() else None, read=(path,)
    )


def _for_graph(message: Message, given: SimpleNamespace, graph: Graph) -> Request:
    takes_pictures = (*given.image_type, 1)[0] != _TENSORS
    if takes_pictures and not picture_layout(graph):
        raise message.error("image_type says pictures, but the model's input is not one batch of them")
    if not takes_pictures and (any(given.norm_type) or any(given.image_type)):
        raise message.error("only a model's one input can take pictures, or have a norm_type")
    lists = [resolve_path(name, Path(message.path).parent) for name in given.image_list]
    shapes = [graph.shape(name) for name in graph.inputs]

    def calibration() -> Any:
        return listed_files(lists[0]) if takes_pictures else list(map(_read_tensors, lists, shapes))

    pins = {"*": "int16"} if given.compile_mode == "1" else {}
    for node in graph.nodes:
        if node.name.endswith("_cpu") or (node.name.endswith("_hp") and given.compile_mode == "2"):
            pins[node.name] = "float" if node.name.endswith("_cpu") else "int16"
    reported = [name for name in graph.producers() if name.endswith("_report")]
    return Request(
        outputs=[*graph.outputs, *reported],
        calibration=calibration if lists else None,
        precision=weighted_pins(message.path, graph, pins),
        read=tuple(lists),
    ).over(_normalising(message, given, graph) if takes_pictures else Request())


def read_nnie(path: Path) -> Request:
    message = _read_keys(path)
    given = message.read(
        _IGNORED,
        prototxt_file="",
        caffemodel_file="",
        image_list=[str],
        image_type=[("0", "1", "3", "5")],
        norm_type=[("0", "1", "2", "3", "4", "5")],
        mean_file=[str],
        data_scale=[float],
        RGB_order=[("BGR", "RGB")],
        compile_mode=("0", "1", "2"),
        sparse_rate=0.0,
    )
    given.image_type, given.norm_type = list(map(int, given.image_type)), list(map(int, given.norm_type))
    if given.sparse_rate:
        raise message.error(
            "sparse_rate would zero weights, which visoc does not do", message.fields["sparse_rate"][0].line
        )
    list_ignored(path, (key for key in message.fields if key in _IGNORED.split()))
    model, weights = (
        resolve_path(name, path.parent) if name else None for name in (given.prototxt_file, given.caffemodel_file)
    )
    preprocess = None if given.image_type[:1] == [_TENSORS] else dict[str, Any]()
    return Request(model, weights, preprocess=preprocess, for_graph=partial(_for_graph, message, given))
