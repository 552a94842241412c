"""The layers of two-stage detectors, and those that become custom layers."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from visoc.compiler.caffe.layer import Converter, Layer
from visoc.compiler.text_format import Message, Word, parse_word
from visoc.graph.ir import CUSTOM_DOMAIN

_MOST_PROPOSALS = 100_000


def _anchors(base: float, ratios: list[float], scales: list[float]) -> list[float]:
    """Faster R-CNN's, as inclusive corners about the first cell."""
    widths = np.round(np.sqrt(base * base / np.array(ratios)))
    sides = np.stack([widths, np.round(widths * ratios)], 1)[:, None] * np.array(scales)[:, None]
    return list(np.concatenate([base - sides, base + sides - 2], 2).ravel() / 2)


def _proposal(layer: Layer) -> list[str]:
    """OpenCV's, Intel's and Ascend's layer, NNIE's, or py-faster-rcnn's Python layer with its usual settings."""
    forms = {"feat_stride": 16.0, "base_size": 16.0, "min_size": 16.0, "pre_nms_topn": 6000, "post_nms_topn": 300}
    forms |= {"nms_thresh": 0.7, "iou_threshold": 0.0}
    if layer.kind == "Proposal":
        given = layer.settings("proposal", ratio=[float], scale=[float], **forms)
    else:
        text = layer.settings("python", "module layer", param_str="").param_str
        written = Message(layer.message.path, layer.message.line)
        for key, values in re.findall(r"(\w+)\W*?:([^:]*?)(?=\W*[a-z_]+\W*:|$)", text.replace("\\n", " ")):
            numbers = re.findall(r"\d[\d.]*", values.replace("!!python/tuple", ""))
            written.fields[key.removesuffix("s")] = [Word(number, written.line) for number in numbers]
        given = written.read(ratio=[float], scale=[float], **forms)
    ratios, scales = given.ratio or [0.5, 1, 2], given.scale or [8, 16, 32]
    count, shape, scores = len(ratios) * len(scales), layer.shape(rank=4), layer.input()
    layer.require(min(*ratios, *scales, given.base_size) > 0, "its ratios and scales must be positive")
    layer.require(0 < given.post_nms_topn <= _MOST_PROPOSALS, f"post_nms_topn must be from 1 to {_MOST_PROPOSALS}")
    layer.require(
        shape[:2] == (1, 2 * count) and layer.shape(1) == (1, 4 * count, *shape[2:]),
        f"its bottoms do not fit {count} anchors; give each ratio and scale in proposal_param",
    )
    if len(layer.inputs) == 2 and (maker := layer.graph.producers().get(scores)) and maker.kind == "Conv":
        # NNIE leaves the softmax to the layer, too.
        scores = layer("Reshape", layer("Softmax", layer("Reshape", scores, [1, 2, -1]), axis=1), shape)
    picture = layer.input(2) if len(layer.inputs) > 2 else [[*layer.graph.shape(layer.graph.inputs[0])[2:], 1.0]]
    made = layer.several(
        2,
        "Proposal",
        scores,
        layer.input(1),
        picture,
        domain=CUSTOM_DOMAIN,
        anchors=_anchors(given.base_size, ratios, scales),
        stride=given.feat_stride,
        min_size=given.min_size,
        candidates=given.pre_nms_topn,
        count=given.post_nms_topn,
        iou=given.iou_threshold or given.nms_thresh,
    )
    return made[: len(layer.tops)]


def _regions(layer: Layer) -> str:
    return layer.input(1) if layer.shape(1)[1:] == (5,) else layer("Reshape", layer.input(1), [-1, 5])


def _roi_pooling(layer: Layer) -> str:
    given = layer.settings("roi_pooling", pooled_h=int, pooled_w=int, spatial_scale=1.0)
    layer.require(min(given.pooled_h, given.pooled_w, given.spatial_scale) > 0, "its size and scale must be positive")
    size = [given.pooled_h, given.pooled_w]
    return layer("MaxRoiPool", layer.input(), _regions(layer), pooled_shape=size, spatial_scale=given.spatial_scale)


def _psroi_pooling(layer: Layer) -> str:
    given = layer.settings("psroi_pooling", spatial_scale=float, output_dim=int, group_size=int)
    fits = given.group_size > 0 and layer.shape(rank=4)[1] == given.output_dim * given.group_size**2
    layer.require(fits, "its input must have output_dim x group_size x group_size channels")
    return layer("PSROIPooling", layer.input(), _regions(layer), domain=CUSTOM_DOMAIN, **vars(given))


def _attributes(message: Message, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A key that is given once has a plain value, and one that is repeated a list. Inner keys are joined by dots."""
    for key, values in message.fields.items():
        words = [value for value in values if isinstance(value, Word)]
        for number, inner in enumerate(value for value in values if isinstance(value, Message)):
            yield from _attributes(inner, f"{prefix}{key}.{number}." if len(values) > 1 else f"{prefix}{key}.")
        for kind in (int, float, bool, str) if words else ():
            parsed = [parse_word(word.text, kind) for word in words]
            written = kind is str or not any(word.quoted or (kind is int and "." in word.text) for word in words)
            if written and None not in parsed:
                yield prefix + key, parsed if len(parsed) > 1 else parsed[0]
                break


def custom_layer(layer: Layer) -> list[str]:
    """Its inputs are the bottoms and then the weights; its attributes are the keys of its parameters."""
    sections = [key for key in layer.message.fields if key.endswith("_param")]
    attributes = dict(pair for key in sections for pair in _attributes(layer.message.get(key, Message)))
    made = layer.several(len(layer.tops), layer.kind, *layer.inputs, *layer.blobs(), domain=CUSTOM_DOMAIN)
    layer.nodes[-1].attributes = attributes
    return made


REGIONS: dict[str, Converter] = {
    "Proposal": _proposal,
    "ProposalLayer": _proposal,
    "ROIPooling": _roi_pooling,
    "PSROIPooling": _psroi_pooling,
}
