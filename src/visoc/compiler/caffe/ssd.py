"""SSD's PriorBox and DetectionOutput: as standard operators for `forward`, and as a head for `predict`."""

import math
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from visoc.base.arrays import Array
from visoc.compiler.binding import SSD_KEY
from visoc.compiler.caffe.layer import Converter, Layer
from visoc.compiler.text_format import Message
from visoc.graph.ir import Node
from visoc.graph.operators import RESHAPING
from visoc.heads.spec import HeadSpec, Level

_MOST_PRIORS = 1 << 22


@dataclass(frozen=True)
class _Priors:
    """The priors of one map. `level` is None where the head could not place them."""

    grid: tuple[int, ...]
    variances: tuple[float, ...]
    level: Level | None


def _prior_sizes(layer: Layer, given: SimpleNamespace) -> list[tuple[float, float]]:
    layer.require(given.min_size and min(given.min_size + given.max_size + given.aspect_ratio) > 0, "it needs sizes")
    layer.require(len(given.max_size) in (0, len(given.min_size)), "it needs a max_size for each min_size, or none")
    ratios, sizes = [1.0], []
    for ratio in given.aspect_ratio:
        if all(abs(ratio - other) >= 1e-6 for other in ratios):
            ratios += [ratio, 1 / ratio] if given.flip else [ratio]
    for number, side in enumerate(given.min_size):
        squares = [side, *(math.sqrt(side * larger) for larger in given.max_size[number : number + 1])]
        sizes += [(square, square) for square in squares]
        sizes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
    return sizes


def _prior_box(layer: Layer) -> str:
    given = layer.settings(
        "prior_box",
        flip=True,
        clip=False,
        offset=0.5,
        **{name: [float] for name in ("min_size", "max_size", "aspect_ratio", "variance")},
        **dict.fromkeys(("img_size", "img_w", "img_h", "step", "step_w", "step_h"), 0.0),
    )
    grid, picture = layer.shape(rank=4)[2:], np.array(layer.shape(1, rank=4)[:1:-1])
    sizes, variances = np.array(_prior_sizes(layer, given)), np.resize(given.variance or [0.1], 4)
    layer.require(math.prod(grid) * len(sizes) <= _MOST_PRIORS, f"it is past the limit of {_MOST_PRIORS} priors")
    whole = np.array([given.img_w or given.img_size or picture[0], given.img_h or given.img_size or picture[1]])
    step = np.array([given.step_w or given.step, given.step_h or given.step])
    step = np.where(step > 0, step, whole / grid[::-1])
    centres = (np.indices(grid)[::-1].reshape(2, -1).T[:, None] + given.offset) * step
    corners = np.concatenate([centres - sizes / 2, centres + sizes / 2], 2).reshape(-1, 4) / np.tile(whole, 2)
    corners = corners.clip(0, 1) if given.clip else corners
    anchors, stride = ((values * picture / whole).round(5).tolist() for values in (sizes, step))
    level = Level(tensors=(), anchors=anchors, stride=stride, offset=given.offset, clip=given.clip)
    one_picture = layer.shape(1)[2:] == layer.graph.shape(layer.graph.inputs[0])[2:]
    name = layer.constant(np.stack([corners, np.broadcast_to(variances, corners.shape)]).reshape(1, 2, -1))
    layer.notes[name] = [_Priors(grid, tuple(variances.tolist()), level if one_picture else None)]
    return name


def _joined(producers: dict[str, Node], name: str) -> list[str]:
    """The tensors that `name` holds one after the other, however it was reshaped."""
    while (node := producers.get(name)) and node.kind in RESHAPING:
        name = node.inputs[0]
    if node and node.kind == "Concat" and node.attributes["axis"] == 1:
        return [part for source in node.inputs for part in _joined(producers, source)]
    return [name]


def _maps(producers: dict[str, Node], name: str) -> list[str]:
    """The maps that `name` holds pixel by pixel; none if it holds anything else."""
    nodes = [producers.get(part) for part in _joined(producers, name)]
    maps = [node.inputs[0] for node in nodes if node and node.attributes.get("perm") == [0, 2, 3, 1]]
    return maps if len(maps) == len(nodes) else []


def _head(layer: Layer, given: SimpleNamespace, iou: float) -> HeadSpec | None:
    """The head that reads the last maps, if the network has SSD's usual form."""
    graph = layer.graph
    producers, priors = graph.producers(), layer.notes.get(layer.input(2), [])
    scoring = producers.get(_joined(producers, layer.input(1))[0])
    if not scoring or scoring.kind not in ("Softmax", "Sigmoid") or _joined(producers, layer.input(1))[1:]:
        return None
    shape = graph.shape(scoring.output)
    if scoring.kind == "Softmax" and shape[scoring.attributes["axis"] :] != (given.num_classes,):
        return None
    boxes, scores, levels = _maps(producers, layer.input(0)), _maps(producers, scoring.inputs[0]), []
    if not len(boxes) == len(scores) == len(priors) or len({each.variances for each in priors}) != 1:
        return None
    for box, score, each in zip(boxes, scores, priors, strict=True):
        if not each.level or graph.shape(box)[1:] != (4 * len(each.level.anchors), *each.grid):
            return None
        levels.append(each.level.model_copy(update={"tensors": (box, score)}))
    if given.code_type != "CENTER_SIZE" or given.background_label_id != 0:
        return None
    return HeadSpec(
        kind="ssd",
        levels=tuple(levels),
        iou=iou,
        multi_label=True,
        max_detections=min(given.keep_top_k, 100_000) if given.keep_top_k > 0 else 300,
        variances=(1, 1, 1, 1) if given.variance_encoded_in_target else priors[0].variances,
        scoring="softmax" if scoring.kind == "Softmax" else "sigmoid",
    )


def _decode_boxes(layer: Layer, given: SimpleNamespace, priors: Array, variances: Array) -> str:
    offsets = layer("Reshape", layer.input(0), [1, -1, 4])
    offsets = offsets if given.variance_encoded_in_target else layer("Mul", offsets, variances)
    sizes = priors[:, 2:] - priors[:, :2]
    if given.code_type != "CENTER_SIZE":
        return layer(
            "Add", offsets if given.code_type == "CORNER" else layer("Mul", offsets, np.tile(sizes, 2)), priors
        )
    shift, growth = layer.several(2, "Split", offsets, [2, 2], axis=2)
    centre = layer("Add", layer("Mul", shift, sizes), (priors[:, :2] + priors[:, 2:]) / 2)
    half = layer("Mul", layer("Exp", growth), sizes / 2)
    return layer("Concat", layer("Sub", centre, half), layer("Add", centre, half), axis=2)


def _detection_output(layer: Layer) -> str:
    """Rows of image, label, score and corner fractions, best first; then zeros up to `keep_top_k`."""
    given = layer.settings(
        "detection_output",
        "save_output_param visualize visualize_threshold save_file",
        num_classes=int,
        share_location=True,
        background_label_id=0,
        nms_param=Message,
        code_type=("CORNER", "CENTER_SIZE", "CORNER_SIZE"),
        variance_encoded_in_target=False,
        keep_top_k=-1,
        confidence_threshold=-3e38,
        clip=False,
    )
    nms = given.nms_param.read(nms_threshold=0.3, top_k=-1, eta=1.0)
    layer.require(given.share_location and nms.eta == 1, "boxes for each class, and an eta, are not supported")
    layer.require(given.keep_top_k <= _MOST_PRIORS, f"keep_top_k is past the limit of {_MOST_PRIORS}")
    layer.require(0 <= nms.nms_threshold <= 1, "nms_threshold must be from 0 to 1")
    stored = layer.graph.constants.get(layer.input(2), np.zeros(1))
    layer.require(stored.size % 8 == 0 and len(layer.inputs) == 3, "its third and last bottom must be PriorBox's")
    priors, variances = stored.reshape(2, -1, 4)
    count, classes = len(priors), given.num_classes
    sizes = [math.prod(layer.shape(k)) for k in (0, 1)]
    layer.require(sizes == [count * 4, count * classes], f"its bottoms do not fit {count} priors and {classes} classes")
    labels = np.array([label for label in range(classes) if label != given.background_label_id])
    layer.require(labels.size, "it has no class but the background")
    head = _head(layer, given, nms.nms_threshold)
    background = given.background_label_id if 0 <= given.background_label_id < classes else None
    head = head or HeadSpec(kind="ssd-table", background=background)
    layer.graph.metadata[SSD_KEY] = head.model_dump_json(exclude_defaults=True)

    boxes = _decode_boxes(layer, given, priors, variances)
    boxes = layer("Clip", boxes, 0.0, 1.0) if given.clip else boxes
    scores = layer("Gather", layer("Reshape", layer.input(1), [1, count, classes]), labels, axis=2)
    scores = layer("Transpose", scores, perm=[0, 2, 1])
    if 0 < nms.top_k < count:
        best, places = layer.several(2, "TopK", scores, [nms.top_k], axis=2)
        scores = layer("ScatterElements", layer("Min", scores, -3.4e38), places, best, axis=2)
    most = given.keep_top_k if given.keep_top_k > 0 else count * classes
    limits = [most], [nms.nms_threshold], [given.confidence_threshold]
    kept = layer("NonMaxSuppression", boxes, scores, *limits)  # rows of image, class and prior
    found = layer("GatherND", scores, kept)
    _, best = layer.several(2, "TopK", found, layer("Min", layer("Shape", found), [most]))
    kept = layer("Gather", kept, best)
    image, label, prior = layer.several(3, "Split", kept, [1, 1, 1], axis=1)
    columns = [
        layer("Cast", image, to=1),
        layer("Gather", labels.astype(float), label),
        layer("Unsqueeze", layer("GatherND", scores, kept), [1]),
        layer("GatherND", layer("Reshape", boxes, [-1, 4]), prior),
    ]
    rows = layer("Concat", *columns, axis=1)
    if given.keep_top_k > 0:
        spare = layer("Concat", [0], layer("Sub", [most], layer("Shape", rows, end=1)), axis=0)
        return layer("Reshape", layer("Pad", rows, spare, "", [0]), [1, 1, most, 7])
    return layer("Unsqueeze", rows, [0, 1])


SSD: dict[str, Converter] = {"PriorBox": _prior_box, "DetectionOutput": _detection_output}
