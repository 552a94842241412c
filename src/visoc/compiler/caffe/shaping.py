"""Layers that only move values."""

import math

import numpy as np

from visoc.compiler.caffe.layer import Converter, Layer
from visoc.compiler.text_format import Message


def _concat(layer: Layer) -> str:
    given = layer.settings("concat", axis=1, concat_dim=-1)
    axis = layer.axis(given.axis if given.concat_dim < 0 else given.concat_dim)
    if axis == 2 and all(name in layer.notes for name in layer.inputs):  # priors, which the head needs to know
        joined = layer.constant(np.concatenate([layer.graph.constants[name] for name in layer.inputs], axis))
        layer.notes[joined] = [note for name in layer.inputs for note in layer.notes[name]]
        return joined
    return layer("Concat", *layer.inputs, axis=axis) if len(layer.inputs) > 1 else layer.input()


def _slice(layer: Layer) -> list[str]:
    given, count = layer.settings("slice", axis=1, slice_dim=-1, slice_point=[int]), len(layer.tops)
    axis = layer.axis(given.axis if given.slice_dim < 0 else given.slice_dim)
    length = layer.shape()[axis]
    lengths = np.diff([0, *given.slice_point, length]).tolist() if given.slice_point else [length // count] * count
    layer.require(len(lengths) == count and sum(lengths) == length and min(lengths) > 0, "its slices do not add up")
    return layer.several(count, "Split", layer.input(), lengths, axis=axis)


def _flatten(layer: Layer) -> str:
    given, shape = layer.settings("flatten", axis=1, end_axis=-1), layer.shape()
    return layer(
        "Reshape", layer.input(), [*shape[: layer.axis(given.axis)], -1, *shape[layer.axis(given.end_axis) + 1 :]]
    )


def _reshape(layer: Layer) -> str:
    given, shape = layer.settings("reshape", shape=Message, axis=0, num_axes=-1), layer.shape()
    start = given.axis if given.axis >= 0 else len(shape) + given.axis + 1
    replaced = shape[start : None if given.num_axes < 0 else start + given.num_axes]
    lengths = [length or (*shape[start + k :], 0)[0] for k, length in enumerate(given.shape.read(dim=[int]).dim)]
    known = math.prod(length for length in lengths if length != -1)
    if start == 0 and lengths and shape[0] == 1 < lengths[0] and math.prod(replaced) % known:
        known, lengths[0] = known // lengths[0], 1  # the file's own batch size
    fits = known > 0 and (math.prod(replaced) % known == 0 if -1 in lengths else math.prod(replaced) == known)
    layer.require(fits, f"its input of shape {shape} cannot take the shape {lengths}")
    return layer("Reshape", layer.input(), [*shape[:start], *lengths, *shape[start + len(replaced) :]])


def _permute(layer: Layer) -> str:
    order = layer.settings("permute", order=[int]).order
    order += [axis for axis in range(len(layer.shape())) if axis not in order]
    layer.require(sorted(order) == list(range(len(layer.shape()))), "its order names an axis twice, or none")
    return layer("Transpose", layer.input(), perm=order)


def _crop(layer: Layer) -> str:
    given, shape = layer.settings("crop", axis=2, offset=[int]), layer.shape()
    axes, like = list(range(layer.axis(given.axis), len(shape))), layer.shape(1, rank=len(shape))
    layer.require(len(given.offset) in (0, 1, len(axes)), "it needs one offset, or one for each axis")
    starts = np.resize(given.offset or [0], len(axes))
    ends = starts + like[axes[0] :]
    layer.require(starts.min() >= 0 and (ends <= shape[axes[0] :]).all(), f"{like} does not fit inside {shape}")
    whole = like[axes[0] :] == shape[axes[0] :]
    return layer.input() if whole else layer("Slice", layer.input(), starts, ends, axes)


def _tile(layer: Layer) -> str:
    given = layer.settings("tile", axis=1, tiles=int)
    repeats = [given.tiles if axis == layer.axis(given.axis) else 1 for axis in range(len(layer.shape()))]
    return layer("Tile", layer.input(), repeats)


def _shuffle(layer: Layer) -> str:
    groups, channels = layer.settings("shuffle_channel", group=1).group, layer.shape()[layer.axis(1)]
    layer.require(groups > 0 and channels % groups == 0, "group must divide the channels")
    return layer("Gather", layer.input(), np.arange(channels).reshape(groups, -1).T.ravel(), axis=1)


SHAPING: dict[str, Converter] = {
    "Concat": _concat,
    "Slice": _slice,
    "Split": lambda layer: [layer.input()] * len(layer.tops),
    "Flatten": _flatten,
    "Reshape": _reshape,
    "Permute": _permute,
    "Crop": _crop,
    "Tile": _tile,
    "ShuffleChannel": _shuffle,
}
