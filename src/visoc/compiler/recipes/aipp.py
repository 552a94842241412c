"""Ascend's AIPP files. The chip swaps channels, crops, converts colour, normalises and pads, in that order."""

import itertools
import logging
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from visoc.base.arrays import Array
from visoc.base.limits import Size
from visoc.compiler.recipes.vendors import list_ignored, std_of
from visoc.compiler.request import Request
from visoc.compiler.text_format import Message, read_message
from visoc.graph.ir import Graph
from visoc.graph.loading import picture_size
from visoc.image.color import COLORS, color_matrix

_log = logging.getLogger(__name__)

_FORMATS = {
    **dict.fromkeys(("YUV420SP_U8", "YUV422SP_U8", "YUYV_U8", "AYUV444_U8"), "yuv"),
    **dict.fromkeys(("RGB888_U8", "XRGB8888_U8", "ARGB8888_U8"), "rgb"),
    "YUV400_U8": "gray",
}
_DEFAULT_MATRIX = (298, 516, 0), (298, -100, -208), (298, 0, 409)  # BT.601, limited range, to BGR
_BIASES = 16, 128, 128
_TOLERANCE = 2  # in 256ths: the vendor's own tables are not all rounded to nearest
_SIDES = ("left", "top", "right", "bottom")
_CROP_KEYS = ("load_start_pos_w", "load_start_pos_h", "crop_size_w", "crop_size_h")
_PADDING_KEYS = (*(f"{side}_padding_size" for side in _SIDES), "padding_value")
_ALWAYS_IGNORED = (
    "max_src_image_size input_edge_idx ax_swap_switch support_rotation single_line_mode cpadding_value "
    "raw_rgbir_to_f16_n resize_output_w resize_output_h mean_chn_3 min_chn_3 var_reci_chn_3"
)
_KEYS: dict[str, Any] = {
    "aipp_mode": ("static", "dynamic"),
    "related_input_rank": 0,
    "related_input_name": "",
    "input_format": tuple(_FORMATS),
    **dict.fromkeys(("src_image_size_w", "src_image_size_h", *_CROP_KEYS, *_PADDING_KEYS[:4]), 0),
    **dict.fromkeys(("crop", "padding", "resize", "csc_switch", "rbuv_swap_switch"), False),
    **dict.fromkeys(("padding_value", "rotation_angle"), 0.0),
    **{f"matrix_r{row}c{column}": _DEFAULT_MATRIX[row][column] for row, column in np.ndindex(3, 3)},
    **{f"{end}_bias_{k}": bias for end in ("input", "output") for k, bias in enumerate(_BIASES)},
    **{f"{key}_chn_{k}": value for key, value in (("mean", 0.0), ("min", 0.0), ("var_reci", 1.0)) for k in range(3)},
}


def _numbers(given: SimpleNamespace, pattern: str) -> Array:
    return np.array([getattr(given, pattern.format(k)) for k in range(3)])


def _colour(block: Message, given: SimpleNamespace) -> tuple[str, str | None]:
    """What the model sees, and the standard that the matrix stands for.

    The order of the matrix's columns, like a swap of U and V, only tells how the source lies, which frames know.
    """
    source = _FORMATS[given.input_format]
    if not given.csc_switch or source == "gray":
        if source == "rgb" and given.rbuv_swap_switch:
            _log.warning(
                "rbuv_swap_switch is read as RGB to BGR; if it undid OpenCV's order, the model needs order: rgb"
            )
            return "bgr", None
        return source, "bt601-full" if source == "gray" else None
    matrix = np.array([_numbers(given, f"matrix_r{row}c{{}}") for row in range(3)])
    biases = _numbers(given, "input_bias_{}" if source == "yuv" else "output_bias_{}")
    readings = matrix, matrix[:, [0, 2, 1] if source == "yuv" else [2, 1, 0]]
    luma = (256, 0, 0) if source == "yuv" else (76, 150, 30)
    if not matrix[1:].any() and any(abs(each[0] - luma).max() <= _TOLERANCE for each in readings):
        return "gray", "bt601-full"
    for color, each in itertools.product(COLORS, readings):
        standard = color_matrix(source, "rgb" if source == "yuv" else "yuv", color)[:, :3] * 256
        orders = {"rgb": standard, "bgr": standard[::-1]} if source == "yuv" else {"yuv": standard}
        for order, rows in orders.items():
            if abs(each - rows).max() <= _TOLERANCE and biases.tolist() == [16 * ("limited" in color), 128, 128]:
                return order, color
    raise block.error("matrix_r0c0 to matrix_r2c2 and their biases are not BT.601, BT.709 or BT.2020, in either range")


def _margins(given: SimpleNamespace) -> list[int]:
    return [getattr(given, key) * given.padding for key in _PADDING_KEYS[:4]]


def _stated_size(given: SimpleNamespace) -> Size | None:
    size = (given.crop_size_w, given.crop_size_h) if given.crop else (given.src_image_size_w, given.src_image_size_h)
    left, top, right, bottom = _margins(given)
    return (size[0] + left + right, size[1] + top + bottom) if all(size) and not given.resize else None


def _geometry(block: Message, given: SimpleNamespace, graph: Graph) -> Request:
    if given.related_input_name not in ("", graph.inputs[0]) or (
        given.related_input_rank and not given.related_input_name
    ):
        raise block.error(f"only the model's first input, {graph.inputs[0]!r}, can take pictures")
    if not (size := picture_size(graph)) or given.aipp_mode == "dynamic":
        return Request()
    if (stated := _stated_size(given)) and stated != size:
        raise block.error(f"this makes pictures of {stated[0]}x{stated[1]}, but the model takes {size[0]}x{size[1]}")
    if not given.crop:
        return Request()
    source = np.array([given.src_image_size_w, given.src_image_size_h])
    start = np.array([given.load_start_pos_w, given.load_start_pos_h])
    end = start + np.array([given.crop_size_w or size[0], given.crop_size_h or size[1]])
    if start.min() < 0 or (end <= start).any() or (end > source).any():
        raise block.error("the crop must lie within src_image_size_w and src_image_size_h")
    return Request(preprocess={"crop": [*(start / source).tolist(), *(end / source).tolist()]})


def _static(block: Message, given: SimpleNamespace) -> dict[str, Any]:
    block.get("input_format", str)
    if given.rotation_angle:
        raise block.error("rotation_angle is not supported; rotate the frames instead")
    order, color = _colour(block, given)
    channels = 1 if order == "gray" else 3
    mean = (_numbers(given, "mean_chn_{}") + _numbers(given, "min_chn_{}"))[:channels]
    if not (scales := _numbers(given, "var_reci_chn_{}")[:channels]).all():
        raise block.error("var_reci_chn must not be zero")
    std = [std_of(scale) for scale in scales]
    preprocess = {"order": order, "color": color, "mean": mean.tolist(), "std": std, "crop_fraction": 1}
    if given.crop or given.padding:
        preprocess |= {"fit": "stretch", "margins": _margins(given)}
    if given.padding:
        # The chip pads after normalising, and we before.
        levels = np.resize(mean + given.padding_value * np.array(std), 3)
        if levels.min() < -0.5 or levels.max() > 255.5:
            raise block.error("padding_value lies outside the range of the normalised pixels")
        if order == "yuv":
            levels = color_matrix("yuv", "rgb", color or "bt601-limited") @ (*levels, 1)
        preprocess["pad"] = levels[:: -1 if order == "bgr" else 1].tolist()
    return preprocess


def read_aipp(path: Path) -> Request:
    blocks = read_message(path).read(aipp_op=[Message]).aipp_op
    if len(blocks) != 1:
        raise Message(path, blocks[1].line if blocks else 1).error("one aipp_op is needed: a model takes one picture")
    given = (block := blocks[0]).read(_ALWAYS_IGNORED, **_KEYS)
    block.get("aipp_mode", str)
    ignored = {*_ALWAYS_IGNORED.split(), *_CROP_KEYS * (not given.crop), *_PADDING_KEYS * (not given.padding)}
    if given.aipp_mode == "dynamic":
        ignored |= _KEYS.keys() - {"aipp_mode", "related_input_rank", "related_input_name"}
        _log.info("AIPP is dynamic: give each call's parameters with Model.with_preprocess and predict's roi.")
    elif _FORMATS[given.input_format] == "yuv" or given.csc_switch:
        ignored.add("rbuv_swap_switch")
    is_static = given.aipp_mode == "static"
    preprocess = _static(block, given) if is_static else {}
    list_ignored(path, (key for key in block.fields if key in ignored))
    size = _stated_size(given) if is_static else None
    return Request(usual_size=size, preprocess=preprocess, for_graph=partial(_geometry, block, given))
