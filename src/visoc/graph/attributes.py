"""What a node's attributes and constant inputs mean, with ONNX's defaults. None stands for "not of that form"."""

from dataclasses import dataclass

import numpy as np

from visoc.base.arrays import Array, ceil_div
from visoc.graph.ir import Graph, Node

Pair = tuple[int, int]  # down, across


@dataclass(frozen=True)
class Window:
    size: Pair
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    pads: tuple[int, int, int, int] = (0, 0, 0, 0)  # top, left, bottom, right

    def span(self, axis: int) -> int:
        return (self.size[axis] - 1) * self.dilation[axis] + 1

    def taps(self, axis: int, outputs: int) -> Array:
        """The input position of each tap of each output. Positions outside the input are padding."""
        starts = np.arange(outputs) * self.stride[axis] - self.pads[axis]
        return np.asarray(starts[:, None] + np.arange(self.size[axis]) * self.dilation[axis])


def window_of(graph: Graph, node: Node) -> Window | None:
    """The window of a two-dimensional convolution or pooling."""
    shape, attributes = graph.shape(node.inputs[0]), node.attributes
    size = (
        graph.shape(node.inputs[1])[2:]
        if node.op.startswith("Conv")
        else tuple(attributes.get("kernel_shape", shape[2:]))
    )
    stride, dilation = (tuple(attributes.get(name, (1, 1))) for name in ("strides", "dilations"))
    pads, auto = list(attributes.get("pads", (0,) * 4)), node.text("auto_pad", "NOTSET")
    if (len(shape), len(size), len(stride), len(dilation), len(pads)) != (4, 2, 2, 2, 4):
        return None
    if min(*size, *stride, *dilation) < 1 or min(pads) < 0 or tuple(attributes.get("kernel_shape", size)) != size:
        return None
    if auto.startswith("SAME"):
        for axis, length in enumerate(shape[2:]):
            reach = (ceil_div(length, stride[axis]) - 1) * stride[axis] + (size[axis] - 1) * dilation[axis] + 1
            total = max(reach - length, 0)
            pads[axis] = total // 2 if auto == "SAME_UPPER" else ceil_div(total, 2)
            pads[axis + 2] = total - pads[axis]
    return Window(
        (size[0], size[1]), (stride[0], stride[1]), (dilation[0], dilation[1]), (pads[0], pads[1], pads[2], pads[3])
    )


def slice_ranges(graph: Graph, node: Node) -> list[range] | None:
    """What a forward Slice keeps of each axis."""
    shape = graph.shape(node.inputs[0])
    if not shape or any(name and name not in graph.constants for name in node.inputs[1:]):
        return None
    starts, ends = (graph.constants[name].tolist() for name in node.inputs[1:3])
    axes = graph.constants[node.input(3)].tolist() if node.input(3) else range(len(starts))
    steps = graph.constants[node.input(4)].tolist() if node.input(4) else [1] * len(starts)
    ranges = [range(length) for length in shape]
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step < 1:
            return None
        ranges[axis] = ranges[axis][start:end:step]
    return ranges


def constant_value(graph: Graph, name: str, producers: dict[str, Node]) -> Array | None:
    """A constant, also where another tool has stored it quantised."""
    if name in graph.constants or not (stored := quantised_constant(graph, producers.get(name))):
        return graph.constants.get(name)
    return np.asarray(stored[0] * stored[1])


def quantised_constant(graph: Graph, node: Node | None) -> tuple[Array, Array] | None:
    """What a DequantizeLinear of constants holds: integers less their zero point, and scales that broadcast."""
    if not node or node.kind != "DequantizeLinear" or node.attributes.get("block_size"):
        return None
    if any(name and name not in graph.constants for name in node.inputs):
        return None
    integers, scale = graph.constants[node.inputs[0]], graph.constants[node.inputs[1]]
    zero = graph.constants.get(node.input(2), np.zeros(scale.shape, int))
    shape, axis = [1] * integers.ndim, node.attributes.get("axis", 1)
    if scale.size > 1:
        if not -integers.ndim <= axis < integers.ndim or integers.shape[axis] != scale.size:
            return None
        shape[axis] = scale.size
    if integers.dtype.kind not in "iu" or zero.size != scale.size or not scale.size:
        return None
    if zero.any():
        integers = integers.astype(np.int32) - zero.astype(np.int32).reshape(shape)
    return integers, scale.astype(np.float64).reshape(shape)


def per_channel(value: Array | None, shape: tuple[int, ...]) -> Array | None:
    """`value` as one float64 for each channel, if that is all it varies by when broadcast to `shape`."""
    if value is None or len(shape) < 2 or value.ndim > len(shape) or not np.isfinite(value).all():
        return None
    lengths = (1,) * (len(shape) - value.ndim) + value.shape
    if value.size != lengths[1] or lengths[1] not in (1, shape[1]):
        return None
    return np.broadcast_to(value.ravel().astype(np.float64), shape[1])


def channel_constant(
    graph: Graph, name: str, shape: tuple[int, ...], producers: dict[str, Node] | None = None
) -> Array | None:
    return per_channel(constant_value(graph, name, producers or {}), shape)


def channel_affine(
    graph: Graph, node: Node, producers: dict[str, Node] | None = None
) -> tuple[str, Array, Array] | None:
    """The input, gain and offset of a node that computes `x * gain + offset` with constants for each channel."""
    shape = graph.shape(node.output)
    if len(shape) < 2 or not graph.is_float(node.output):
        return None
    if node.kind == "BatchNormalization" and len(node.outputs) == 1:
        values = [constant_value(graph, name, producers or {}) for name in node.inputs[1:]]
        known = [value.astype(np.float64) for value in values if value is not None and value.shape == shape[1:2]]
        if len(known) != 4:
            return None
        gain = known[0] / np.sqrt(known[3] + node.attributes.get("epsilon", 1e-5))
        return node.inputs[0], gain, known[1] - known[2] * gain
    if node.kind in ("Add", "Sub", "Mul", "Div"):
        one, zero = np.ones(shape[1]), np.zeros(shape[1])
        for position in (1, 0):
            value, source = channel_constant(graph, node.inputs[position], shape, producers), node.inputs[1 - position]
            if value is None or graph.shape(source) != shape:
                continue
            if node.kind == "Div":
                return (source, 1 / value, zero) if position and value.all() else None
            if node.kind == "Sub":
                return (source, one, -value) if position else (source, -one, value)
            return (source, one, value) if node.kind == "Add" else (source, value, zero)
    return None


def resize_positions(graph: Graph, node: Node) -> list[Array] | None:
    """Where each output row and each output column of a Resize lies in its input."""
    before, after, attributes = graph.shape(node.inputs[0]), graph.shape(node.output), node.attributes
    if len(before) != 4 or after[:2] != before[:2] or attributes.get("antialias") or "axes" in attributes:
        return None
    scales = graph.constants.get(node.input(2), np.zeros(0))
    if node.text("keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    positions = []
    for axis in (2, 3):
        outputs, inputs = np.arange(after[axis], dtype=np.float32), before[axis]
        scale = np.float32(scales[axis] if scales.size else after[axis] / inputs)
        centred = (outputs + 0.5) / scale - 0.5
        modes = {
            "asymmetric": outputs / scale,
            "half_pixel": centred,
            "pytorch_half_pixel": centred if len(outputs) > 1 else outputs,
            "align_corners": outputs * (inputs - 1) / max(len(outputs) - 1, 1),
        }
        if (mode := node.text("coordinate_transformation_mode", "half_pixel")) not in modes:
            return None
        positions.append(modes[mode].clip(0, inputs - 1))
    return positions
