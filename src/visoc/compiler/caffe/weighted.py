"""Layers with weights."""

import math

import numpy as np

from visoc.base.arrays import Array
from visoc.compiler.caffe.layer import Converter, Layer
from visoc.compiler.caffe.spatial import window_pair

_MOST_STEPS = 1024


def _convolution(layer: Layer) -> list[str]:
    sides = {f"{name}_{side}": 0 for name in ("kernel", "stride", "pad") for side in "hw"}
    lists = {name: [int] for name in ("kernel_size", "stride", "pad", "dilation")}
    given = layer.settings(
        "convolution", "force_nd_im2col", num_output=int, bias_term=True, group=0, axis=1, **sides, **lists
    )
    channels, outputs = layer.shape(rank=4)[1], given.num_output
    groups = given.group or (channels if "depthwise" in layer.kind.lower() else 1)
    layer.require(given.axis == 1, "its channels must be axis 1")
    layer.require(groups > 0 and not channels % groups and not outputs % groups, "group must divide the channels")
    size, pads = window_pair(layer, given, "kernel", 0), window_pair(layer, given, "pad", 0)
    transposed = layer.kind == "Deconvolution"
    shape = (channels, outputs // groups, *size) if transposed else (outputs, channels // groups, *size)
    weights = layer.weights(shape, *[(outputs,)] * given.bias_term)
    strides, dilations = (window_pair(layer, given, name, 1) for name in ("stride", "dilation"))
    attributes = {"kernel_shape": size, "strides": strides, "dilations": dilations, "pads": pads * 2, "group": groups}
    return [layer("ConvTranspose" if transposed else "Conv", x, *weights, **attributes) for x in layer.inputs]


def _inner_product(layer: Layer) -> str:
    given = layer.settings("inner_product", num_output=int, bias_term=True, axis=1, transpose=False)
    shape, axis, outputs = layer.shape(), layer.axis(given.axis), given.num_output
    matrix = (outputs, math.prod(shape[axis:]))
    weights, *bias = layer.weights(matrix[::-1] if given.transpose else matrix, *[(outputs,)] * given.bias_term)
    rows = layer.input() if (axis, len(shape)) == (1, 2) else layer("Flatten", layer.input(), axis=axis)
    product = layer("Gemm", rows, weights.T if given.transpose else weights, *bias, transB=1)
    return product if axis == 1 else layer("Reshape", product, [*shape[:axis], outputs])


def _along(layer: Layer, values: Array, axis: int = 1) -> Array:
    """`values` in a shape that broadcasts from `axis` on."""
    return values.reshape(values.shape + (1,) * (len(layer.shape()) - axis - values.ndim))


def _batch_norm(layer: Layer) -> str:
    given = layer.settings("batch_norm", "moving_average_fraction", use_global_stats=True, eps=1e-5)
    x, channels = layer.input(), layer.shape()[layer.axis(1)]
    if not given.use_global_stats:
        axes = [0, *range(2, len(layer.shape()))]
        centred = layer("Sub", x, layer("ReduceMean", x, axes))
        variance = layer("ReduceMean", layer("Mul", centred, centred), axes)
        return layer("Div", centred, layer("Sqrt", layer("Add", variance, given.eps)))
    *sums, count = layer.weights((channels,), (channels,), ())
    moments = [total / count if count else total * 0 for total in sums]
    return layer("BatchNormalization", x, np.ones(channels), np.zeros(channels), *moments, epsilon=given.eps)


def _scale_or_bias(layer: Layer) -> str:
    """The operand is a second bottom, or else the first of the weights."""
    given = layer.settings(layer.kind.lower(), axis=1, num_axes=1, bias_term=False)
    shape, op = layer.shape(), "Mul" if layer.kind == "Scale" else "Add"
    learned, axis = len(layer.inputs) == 1, layer.axis(given.axis)
    own = shape[axis : None if given.num_axes < 0 else axis + given.num_axes] if learned else layer.shape(1)
    layer.require(own == shape[axis : axis + len(own)], f"{own} does not broadcast to {shape} from axis {axis}")
    count = learned + given.bias_term
    operands: list[Array | str] = [_along(layer, each, axis) for each in layer.weights(*[own] * count)] if count else []
    if not learned:
        widened = [1] * axis + [*own] + [1] * (len(shape) - axis - len(own))
        operands.insert(0, layer.input(1) if own == shape else layer("Reshape", layer.input(1), widened))
    result = layer(op, layer.input(), operands[0])
    return layer("Add", result, operands[1]) if given.bias_term else result


def _prelu(layer: Layer) -> str:
    shared = layer.settings("prelu", channel_shared=False).channel_shared
    (slopes,) = layer.weights((1 if shared else layer.shape()[layer.axis(1)],))
    return layer("PRelu", layer.input(), _along(layer, slopes))


def _normalize(layer: Layer) -> str:
    given = layer.settings("norm", across_spatial=True, channel_shared=True, eps=1e-10)
    x, shape = layer.input(), layer.shape()
    (scale,) = layer.weights((1 if given.channel_shared else shape[layer.axis(1)],))
    squares = layer("ReduceSumSquare", x, list(range(1, len(shape) if given.across_spatial else 2)))
    return layer("Mul", layer("Div", x, layer("Sqrt", layer("Add", squares, given.eps))), _along(layer, scale))


def _recurrent(layer: Layer) -> str:
    """LSTM and RNN, unrolled. The state starts at zero in each run, and wherever the second bottom is zero."""
    given = layer.settings("recurrent", "debug_info", num_output=int, expose_hidden=False)
    layer.require(len(layer.inputs) == 2 and not given.expose_hidden, "only a sequence and its markers are supported")
    shape, width, is_lstm = layer.shape(), given.num_output, layer.kind == "LSTM"
    layer.require(len(shape) > 2 and shape[0] <= _MOST_STEPS, f"it needs up to {_MOST_STEPS} steps x streams x values")
    gates = width * (4 if is_lstm else 1)
    shapes = [(gates, math.prod(shape[2:])), (gates,), (gates, width), *[(width, width), (width,)] * (not is_lstm)]
    weights, bias, feedback, *last = layer.weights(*shapes)
    sums = layer("Add", layer("MatMul", layer("Reshape", layer.input(), [*shape[:2], -1]), weights.T), bias)
    marks = layer("Reshape", layer.input(1), [*shape[:2], 1])
    hidden = cell = layer.constant(np.zeros((1, shape[1], width)))
    recurrence, states = layer.constant(feedback.T), []
    for step in range(shape[0]):
        total, goes_on = (layer("Gather", each, [step]) for each in (sums, marks))
        total = layer("Add", total, layer("MatMul", layer("Mul", hidden, goes_on), recurrence))
        if is_lstm:
            *opened, new = layer.several(4, "Split", total, axis=2, num_outputs=4)
            enter, forget, leave = (layer("Sigmoid", gate) for gate in opened)
            kept = layer("Mul", layer("Mul", cell, goes_on), forget)
            cell = layer("Add", kept, layer("Mul", enter, layer("Tanh", new)))
            hidden = layer("Mul", leave, layer("Tanh", cell))
        else:
            hidden = layer("Tanh", total)
        states.append(hidden)
    joined = layer("Concat", *states, axis=0)
    return joined if is_lstm else layer("Tanh", layer("Add", layer("MatMul", joined, last[0].T), last[1]))


WEIGHTED: dict[str, Converter] = {
    "Convolution": _convolution,
    "Deconvolution": _convolution,
    "DepthwiseConv": _convolution,
    "DepthwiseConvolution": _convolution,
    "ConvolutionDepthwise": _convolution,
    "InnerProduct": _inner_product,
    "BatchNorm": _batch_norm,
    "Scale": _scale_or_bias,
    "Bias": _scale_or_bias,
    "PReLU": _prelu,
    "Normalize": _normalize,
    "LSTM": _recurrent,
    "RNN": _recurrent,
}
