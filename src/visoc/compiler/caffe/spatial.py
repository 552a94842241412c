"""Layers that pool, enlarge or normalise over neighbouring pixels."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from visoc.base.arrays import ceil_div
from visoc.compiler.caffe.layer import Converter, Layer


def window_pair(layer: Layer, given: SimpleNamespace, name: str, default: int) -> list[int]:
    """A window's property down and across, which Caffe takes as one number, as two, or by `_h` and `_w`."""
    sides = [getattr(given, f"{name}_{side}", 0) for side in "hw"]
    listed = getattr(given, "kernel_size" if name == "kernel" else name)
    pair = [side or default for side in sides] if any(sides) or not listed else listed * (2 if len(listed) == 1 else 1)
    usable = len(pair) == 2 and min(pair) >= (name != "pad")
    layer.require(usable, f"its {name} is missing, too small, or not of two dimensions")
    return list(pair)


def _pool(layer: Layer, method: str, size: list[int], strides: list[int], pads: list[int], ceil: bool) -> list[str]:
    """Caffe rounds the output's size up. A mean counts the padding, but not what a window overhangs beyond that."""
    overhangs = []
    for length, kernel, stride, pad in zip(layer.shape(rank=4)[2:], size, strides, pads, strict=True):
        room = length + 2 * pad - kernel
        last = min(ceil_div(room, stride) if ceil else room // stride, (length + pad - 1) // stride)
        layer.require(last >= 0 and pad < kernel, "its window is larger than its input, or smaller than its padding")
        overhangs.append(max(last * stride + kernel - pad - length, 0))
    window: dict[str, Any] = {"kernel_shape": size, "strides": strides, "pads": pads + overhangs}
    if method == "MAX":
        return layer.several(min(len(layer.tops), 2), "MaxPool", layer.input(), **window)
    if not any(pads):
        return [layer("AveragePool", layer.input(), **window)]
    ends = list(map(min, pads, overhangs))
    window["pads"] = pads + ends
    return [layer("AveragePool", layer.input(), **window, count_include_pad=1, ceil_mode=int(ends != overhangs))]


def _pooling(layer: Layer) -> list[str]:
    sides = {f"{name}_{side}": 0 for name in ("kernel", "stride", "pad") for side in "hw"}
    given = layer.settings(
        "pooling",
        pool=("MAX", "AVE"),
        global_pooling=False,
        round_mode=("CEIL", "FLOOR"),
        ceil_mode=True,
        torch_pooling=False,
        **{name: [int] for name in ("kernel_size", "stride", "pad")},
        **sides,
    )
    if given.global_pooling:
        return [layer("GlobalMaxPool" if given.pool == "MAX" else "GlobalAveragePool", layer.input())]
    size, strides, pads = (window_pair(layer, given, *each) for each in (("kernel", 0), ("stride", 1), ("pad", 0)))
    ceil = given.round_mode == "CEIL" and given.ceil_mode and not given.torch_pooling
    pooled, *mask = _pool(layer, given.pool, size, strides, pads, ceil)
    # Caffe's mask counts within each plane, as a float.
    plane = layer.shape()[2] * layer.shape()[3]
    return [pooled, *(layer("Cast", layer("Mod", places, plane), to=1) for places in mask)]


def _pyramid(layer: Layer) -> str:
    given, parts = layer.settings("spp", pyramid_height=int, pool=("MAX", "AVE")), []
    lengths = layer.shape(rank=4)[2:]
    layer.require(0 < given.pyramid_height <= min(lengths).bit_length(), "its pyramid is too high for its input")
    for bins in (1 << level for level in range(given.pyramid_height)):
        size = [ceil_div(length, bins) for length in lengths]
        pads = [(kernel * bins - length + 1) // 2 for kernel, length in zip(size, lengths, strict=True)]
        parts.append(_pool(layer, given.pool, size, size, pads, True)[0])
    return parts[0] if len(parts) == 1 else layer("Concat", *(layer("Flatten", part) for part in parts), axis=1)


def _upsample(layer: Layer) -> str:
    """Nearest, as in YOLO; or with a pooling's mask as its second bottom, SegNet's unpooling."""
    sides = {f"{name}_{side}": 0 for name in ("scale", "stride", "upsample") for side in "hw"}
    given = layer.settings(
        "upsample", scale=0.0, stride=0, pad_out_h=False, pad_out_w=False, upsample_mode=("NEAREST",), **sides
    )
    batch, channels, height, width = layer.shape(rank=4)
    # In Darknet's and Ascend's form, the stride enlarges, and the scale multiplies the values.
    strided = given.stride or given.stride_h
    factors = [given.stride_h or given.stride or given.scale_h, given.stride_w or given.stride or given.scale_w]
    down, across = (factor or given.scale or 2 for factor in factors)
    size = [
        given.upsample_h or int(height * down) - given.pad_out_h,
        given.upsample_w or int(width * across) - given.pad_out_w,
    ]
    layer.require(0 < min(size) <= max(size) < 1 << 16, "the size that it makes is out of range")
    if len(layer.inputs) == 1:
        modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        larger = layer("Resize", layer.input(), "", "", [batch, channels, *size], **modes)
        return layer.affine(larger, (given.scale or 1) if strided else 1)
    values, places = (layer("Reshape", layer.input(k), [batch, channels, -1]) for k in (0, 1))
    zeros = layer("Expand", layer("Mul", layer("ReduceMin", places, [2]), 0.0), [1, 1, size[0] * size[1]])
    filled = layer("ScatterElements", zeros, layer("Cast", places, to=7), values, axis=2)
    return layer("Reshape", filled, [batch, channels, *size])


def _interp(layer: Layer) -> str:
    """DeepLab's and PSPNet's bilinear resizing, which aligns the corners."""
    given = layer.settings("interp", height=0, width=0, zoom_factor=1, shrink_factor=1, pad_beg=("0",), pad_end=("0",))
    shape = layer.shape(rank=4)
    layer.require(min(given.zoom_factor, given.shrink_factor) > 0, "its factors must be positive")
    size = [(length - 1) // given.shrink_factor * given.zoom_factor + 1 for length in shape[2:]]
    if len(layer.inputs) > 1:
        size = list(layer.shape(1, rank=4)[2:])
    sizes = [*shape[:2], given.height or size[0], given.width or size[1]]
    return layer("Resize", layer.input(), "", "", sizes, mode="linear", coordinate_transformation_mode="align_corners")


def _pass_through(layer: Layer) -> str:
    """Each place in a block, row by row, gives all of its channels in turn."""
    given, shape = layer.settings("pass_through", "num_output", block_height=2, block_width=2), layer.shape(rank=4)
    block = [given.block_height, given.block_width]
    layer.require(min(block) > 0 and not np.mod(shape[2:], block).any(), "its block must divide its input")
    phases = [layer("Slice", layer.input(), start, shape[2:], [2, 3], block) for start in np.ndindex(*block)]
    return layer("Concat", *phases, axis=1)


def _local_response(layer: Layer) -> str:
    regions = ("ACROSS_CHANNELS", "WITHIN_CHANNEL")
    given, x = layer.settings("lrn", local_size=5, alpha=1.0, beta=0.75, k=1.0, norm_region=regions), layer.input()
    size = given.local_size
    layer.require(size > 0 and size % 2, "local_size must be odd")
    if given.norm_region == regions[0]:
        return layer("LRN", x, size=size, alpha=given.alpha, beta=given.beta, bias=given.k)
    mean = layer("AveragePool", layer("Mul", x, x), kernel_shape=[size] * 2, pads=[size // 2] * 4, count_include_pad=1)
    return layer("Mul", x, layer("Pow", layer.affine(mean, given.alpha, 1), -given.beta))


def _mean_variance(layer: Layer) -> str:
    given, x = layer.settings("mvn", normalize_variance=True, across_channels=False, eps=1e-9), layer.input()
    axes = list(range(1 if given.across_channels else 2, len(layer.shape())))
    layer.require(axes, "its input has too few axes")
    centred = layer("Sub", x, layer("ReduceMean", x, axes))
    if not given.normalize_variance:
        return centred
    deviation = layer("Sqrt", layer("ReduceMean", layer("Mul", centred, centred), axes))
    return layer("Div", centred, layer("Add", deviation, given.eps))


SPATIAL: dict[str, Converter] = {
    "Pooling": _pooling,
    "SPP": _pyramid,
    "Upsample": _upsample,
    "Interp": _interp,
    "PassThrough": _pass_through,
    "LRN": _local_response,
    "MVN": _mean_variance,
}
