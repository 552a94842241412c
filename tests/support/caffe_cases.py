"""One small network for each of Caffe's layers, with the layer's definition in NumPy."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from support.caffe import CaffeNet

SHAPE = 1, 4, 7, 10


@dataclass
class Case:
    """`definition` takes the inputs and then the weights. `opencv` is whether OpenCV reads the layer as Caffe does."""

    kind: str
    settings: str
    definition: Callable
    blobs: tuple = ()
    shapes: tuple = (SHAPE,)
    tops: int = 1
    opencv: bool = True

    def net(self):
        net = CaffeNet({f"in{k}": shape for k, shape in enumerate(self.shapes)})
        tops = ["layer", *(f"out{k}" for k in range(1, self.tops))]
        net(self.kind, *net.shapes, settings=self.settings, blobs=self.blobs, name="layer", tops=tops)
        return net


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def convolve(x, weights, stride=(1, 1), pad=(0, 0), dilation=1):
    x, groups = np.pad(x[0], [(0, 0), pad[:1] * 2, pad[1:] * 2]), x.shape[1] // weights.shape[1]
    spans = [(length - 1) * dilation + 1 for length in weights.shape[2:]]
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, (1, 2))
    windows = windows[:, :: stride[0], :: stride[1], ::dilation, ::dilation]
    pairs = zip(np.split(windows, groups), np.split(weights, groups), strict=True)
    return np.concatenate([np.einsum("iyxhw,oihw->oyx", *pair) for pair in pairs])[None]


def deconvolve(x, weights):
    """Stride 2, padding 1, two groups."""
    size = weights.shape[2]
    full = np.zeros((1, 2 * weights.shape[1], 2 * x.shape[2] + size - 2, 2 * x.shape[3] + size - 2))
    for channel, y, across in np.ndindex(x.shape[1:]):
        outputs = np.split(full[0], 2)[channel // 2]
        outputs[:, 2 * y : 2 * y + size, 2 * across : 2 * across + size] += x[0, channel, y, across] * weights[channel]
    return full[..., 1:-1, 1:-1]


def pool(x, method, size, stride, pad, rounding=math.ceil):
    def windows(length, size, stride, pad):
        count = rounding((length + 2 * pad - size) / stride) + 1
        count -= pad and (count - 1) * stride >= length + pad
        return [(start, min(start + size, length + pad)) for start in range(-pad, count * stride - pad, stride)]

    def value(top, bottom, left, right):
        inside = x[..., max(top, 0) : bottom, max(left, 0) : right]
        return inside.max((2, 3)) if method == "MAX" else inside.sum((2, 3)) / (bottom - top) / (right - left)

    rows, columns = map(windows, x.shape[2:], *(np.resize(each, 2) for each in (size, stride, pad)))
    return np.transpose([[value(*row, *column) for column in columns] for row in rows], (2, 3, 0, 1))


def pooling(method, size, stride, pad, more="", rounding=math.ceil, **options):
    settings = f"pooling_param {{ pool: {method} kernel_size: {size} stride: {stride} pad: {pad} {more} }}"
    return Case("Pooling", settings, lambda x: pool(x, method, size, stride, pad, rounding), **options)


def across_channels(x):
    squares = np.pad(x**2, [(0, 0), (1, 1), (0, 0), (0, 0)])
    return x / (1 + 0.3 / 3 * (squares[:, :-2] + squares[:, 1:-1] + squares[:, 2:])) ** 0.6


def standardise(x, axes):
    return (x - x.mean(axes, keepdims=True)) / x.std(axes, keepdims=True)


def aligned_corners(x, height, width):
    for axis, length in ((2, height), (3, width)):
        places = np.linspace(0, x.shape[axis] - 1, length)
        x = np.apply_along_axis(lambda row, places=places: np.interp(places, range(len(row)), row), axis, x)
    return x


def recurrent(x, marks, weights, bias, feedback, *last):
    hidden, cell, outputs = np.zeros((x.shape[1], 3)), 0, []
    for step, mark in zip(x, marks[..., None], strict=True):
        sums = step @ weights.T + bias + (hidden * mark) @ feedback.T
        if last:
            hidden = np.tanh(sums)
            outputs.append(np.tanh(hidden @ last[0].T + last[1]))
        else:
            enter, forget, leave, new = np.split(sums, 4, 1)
            cell = mark * sigmoid(forget) * cell + sigmoid(enter) * np.tanh(new)
            outputs.append(hidden := sigmoid(leave) * np.tanh(cell))
    return np.array(outputs)


def channels(values):
    return values[:, None, None]


_SEQUENCE = {"shapes": ((4, 2, 5), (4, 2)), "opencv": False}
_NO = {"opencv": False}

CASES = {
    "convolution": Case(
        "Convolution",
        "convolution_param { num_output: 6 group: 2 kernel_h: 3 kernel_w: 2 stride_h: 2 stride_w: 1 "
        "pad_h: 2 pad_w: 0 dilation: 2 }",
        lambda x, w, b: convolve(x, w, (2, 1), (2, 0), 2) + channels(b),
        ((6, 2, 3, 2), (6,)),
    ),
    "depthwise": Case(
        "DepthwiseConv",
        "convolution_param { num_output: 4 kernel_size: [3, 1] pad: 1 bias_term: false }",
        lambda x, w: convolve(x, w, pad=(1, 1)),
        ((4, 1, 3, 1),),
        **_NO,
    ),
    "deconvolution": Case(
        "Deconvolution",
        "convolution_param { num_output: 6 group: 2 kernel_size: 4 stride: 2 pad: 1 bias_term: false }",
        deconvolve,
        ((4, 3, 4, 4),),
    ),
    "inner product": Case(
        "InnerProduct",
        "inner_product_param { num_output: 3 }",
        lambda x, w, b: x.reshape(1, -1) @ w.T + b,
        ((3, 280), (3,)),
    ),
    "inner product, transposed": Case(
        "InnerProduct",
        "inner_product_param { num_output: 3 axis: 3 transpose: true bias_term: false }",
        lambda x, w: x @ w,
        ((10, 3),),
        **_NO,
    ),
    "batch norm": Case(
        "BatchNorm",
        "batch_norm_param { eps: 1e-2 }",
        lambda x, mean, variance, _: (x - channels(mean / 2)) / channels(np.sqrt(variance / 2 + 0.01)),
        ((4,), np.arange(1.0, 5), np.array([2.0])),
    ),
    "batch norm, own statistics": Case(
        "BatchNorm", "batch_norm_param { use_global_stats: false }", lambda x: standardise(x, (2, 3)), **_NO
    ),
    "scale": Case(
        "Scale", "scale_param { bias_term: true }", lambda x, a, b: x * channels(a) + channels(b), ((4,), (4,))
    ),
    "scale by a bottom": Case(
        "Scale", "scale_param { axis: 0 }", lambda x, a: x * channels(a[0]), shapes=(SHAPE, (1, 4))
    ),
    "bias": Case("Bias", "bias_param { axis: 2 num_axes: -1 }", np.add, ((7, 10),), **_NO),
    "prelu": Case("PReLU", "", lambda x, a: np.where(x > 0, x, x * channels(a)), ((4,),)),
    "normalize": Case(
        "Normalize",
        "norm_param { across_spatial: false channel_shared: false }",
        lambda x, a: x / np.linalg.norm(x, axis=1) * channels(a),
        ((4,),),
    ),
    "normalize all": Case("Normalize", "", lambda x, a: x / np.linalg.norm(x) * a, ((1,),), **_NO),
    "lstm": Case("LSTM", "recurrent_param { num_output: 3 }", recurrent, ((12, 5), (12,), (12, 3)), **_SEQUENCE),
    "rnn": Case(
        "RNN", "recurrent_param { num_output: 3 }", recurrent, ((3, 5), (3,), (3, 3), (3, 3), (3,)), **_SEQUENCE
    ),
    **{
        f"pooling {method} {size} {stride} {pad}": pooling(method, size, stride, pad)
        for method in ("MAX", "AVE")
        for size, stride, pad in ((2, 2, 0), (3, 2, 0), (3, 2, 1), (2, 2, 1), (3, 3, 1), (5, 4, 2))
    },
    "pooling, rounded down": pooling("AVE", 3, 2, 1, "ceil_mode: false", math.floor),
    "pooling, floor": pooling("MAX", 2, 2, 0, "round_mode: FLOOR", math.floor, **_NO),
    "global pooling": Case(
        "Pooling", "pooling_param { pool: AVE global_pooling: true }", lambda x: x.mean((2, 3), keepdims=True)
    ),
    "pyramid": Case(
        "SPP",
        "spp_param { pyramid_height: 2 }",
        lambda x: np.hstack([x.max((2, 3)), pool(x, "MAX", (4, 5), (4, 5), (1, 0)).reshape(1, -1)]),
        **_NO,
    ),
    "upsample": Case("Upsample", "upsample_param { scale: 3 }", lambda x: x.repeat(3, 2).repeat(3, 3), **_NO),
    "upsample by stride": Case(
        "Upsample", "upsample_param { scale: 0.5 stride: 2 }", lambda x: x.repeat(2, 2).repeat(2, 3) / 2, **_NO
    ),
    "interp": Case("Interp", "interp_param { height: 9 width: 21 }", lambda x: aligned_corners(x, 9, 21), **_NO),
    "zoom": Case("Interp", "interp_param { zoom_factor: 2 }", lambda x: aligned_corners(x, 13, 19), **_NO),
    "pass through": Case(
        "PassThrough",
        "pass_through_param { num_output: 24 block_height: 2 block_width: 3 }",
        lambda x: x.reshape(4, 2, 2, 3, 3).transpose(2, 4, 0, 1, 3).reshape(1, 24, 2, 3),
        shapes=((1, 4, 4, 9),),
        **_NO,
    ),
    "lrn": Case("LRN", "lrn_param { local_size: 3 alpha: 0.3 beta: 0.6 }", across_channels),
    "lrn within": Case(
        "LRN",
        "lrn_param { local_size: 3 alpha: 0.3 norm_region: WITHIN_CHANNEL }",
        lambda x: x / (1 + 0.3 * pool(x**2, "AVE", 3, 1, 1)) ** 0.75,
    ),
    "mvn": Case("MVN", "mvn_param { across_channels: true }", lambda x: standardise(x, (1, 2, 3))),
    "leaky": Case("ReLU", "relu_param { negative_slope: .1 }", lambda x: np.maximum(x, x / 10)),
    "relu6": Case("ReLU6", "", lambda x: x.clip(0, 6)),
    "crelu": Case("CReLU", "", lambda x: np.hstack([x, -x]).clip(0), **_NO),
    "clip": Case("Clip", "clip_param { min: -0.5 max: 1 }", lambda x: x.clip(-0.5, 1), **_NO),
    "elu": Case("ELU", "", lambda x: np.where(x > 0, x, np.expm1(x))),
    "sigmoid": Case("Sigmoid", "", sigmoid),
    "tanh": Case("TanH", "", np.tanh),
    "abs": Case("AbsVal", "", abs),
    "bnll": Case("BNLL", "", lambda x: np.log1p(np.exp(x))),
    "mish": Case("Mish", "", lambda x: x * np.tanh(np.log1p(np.exp(x)))),
    "swish": Case("Swish", "swish_param { beta: 2 }", lambda x: x * sigmoid(2 * x), **_NO),
    "power": Case("Power", "power_param { power: 2 scale: 3 shift: -1 }", lambda x: (3 * x - 1) ** 2),
    "exp": Case("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }", lambda x: 2 ** (x / 2 + 1)),
    "log": Case("Log", "log_param { base: 10 shift: 9 }", lambda x: np.log10(x + 9), **_NO),
    "threshold": Case("Threshold", "threshold_param { threshold: 0.3 }", lambda x: x > 0.3, **_NO),
    "dropout": Case("Dropout", "dropout_param { dropout_ratio: 0.25 scale_train: false }", lambda x: x * 0.75),
    "sum": Case(
        "Eltwise", "eltwise_param { coeff: [1, -2, 3] }", lambda a, b, c: a - 2 * b + 3 * c, shapes=(SHAPE,) * 3
    ),
    "product": Case("Eltwise", "eltwise_param { operation: PROD }", np.multiply, shapes=(SHAPE,) * 2),
    "maximum": Case("Eltwise", "eltwise_param { operation: MAX }", np.maximum, shapes=(SHAPE,) * 2),
    "axpy": Case("Axpy", "", lambda a, x, y: a * x + y, shapes=((1, 4, 1, 1), SHAPE, SHAPE), **_NO),
    "softmax": Case("Softmax", "", lambda x: softmax(x, 1)),
    "reduction": Case(
        "Reduction", "reduction_param { operation: ASUM axis: 2 coeff: 2 }", lambda x: 2 * abs(x).sum((2, 3)), **_NO
    ),
    "argmax": Case("ArgMax", "argmax_param { axis: 1 }", lambda x: x.argmax(1, keepdims=True), **_NO),
    "argmax with values": Case(
        "ArgMax",
        "argmax_param { top_k: 2 out_max_val: true }",
        lambda x: np.reshape([(-x).argsort(None)[:2], np.sort(x, None)[:-3:-1]], (1, 2, 2, 1)),
        **_NO,
    ),
    "concat": Case("Concat", "concat_param { axis: -1 }", lambda *x: np.concatenate(x, 3), shapes=(SHAPE,) * 2),
    "slice": Case("Slice", "slice_param { axis: 2 slice_point: [2, 3] }", lambda x: np.split(x, [2, 3], 2), tops=3),
    "even slice": Case("Slice", "", lambda x: np.split(x, 2, 1), tops=2, **_NO),
    "split": Case("Split", "", lambda x: [x, x], tops=2),
    "flatten": Case("Flatten", "flatten_param { axis: 1 end_axis: 2 }", lambda x: x.reshape(1, 28, 10)),
    "reshape": Case(
        "Reshape", "reshape_param { axis: 2 shape { dim: 0 dim: -1 dim: 5 } }", lambda x: x.reshape(1, 4, 7, 2, 5)
    ),
    "permute": Case("Permute", "permute_param { order: 0 order: 3 }", lambda x: x.transpose(0, 3, 1, 2), **_NO),
    "crop": Case("Crop", "crop_param { offset: [1, 2] }", lambda x, _: x[..., 1:4, 2:7], shapes=(SHAPE, (1, 2, 3, 5))),
    "tile": Case("Tile", "tile_param { tiles: 2 }", lambda x: np.hstack([x, x]), **_NO),
    "shuffle": Case("ShuffleChannel", "shuffle_channel_param { group: 2 }", lambda x: x[:, [0, 2, 1, 3]], **_NO),
}
