"""Layers that work on each value, or reduce values along an axis."""

import math
from functools import partial, reduce

from visoc.compiler.caffe.layer import Converter, Layer


def _plain(op: str) -> Converter:
    return lambda layer: layer(op, layer.input())


def _relu(layer: Layer) -> str:
    slope = layer.settings("relu", negative_slope=0.0).negative_slope
    return layer("LeakyRelu", layer.input(), alpha=slope) if slope else layer("Relu", layer.input())


def _relu6(layer: Layer) -> str:
    layer.settings("relu6")
    return layer("Clip", layer.input(), 0.0, 6.0)


def _crelu(layer: Layer) -> str:
    layer.settings("crelu")
    return layer("Concat", *(layer("Relu", layer.affine(layer.input(), sign)) for sign in (1, -1)), axis=1)


def _clip(layer: Layer) -> str:
    given = layer.settings("clip", min=float, max=float)
    return layer("Clip", layer.input(), given.min, given.max)


def _swish(layer: Layer) -> str:
    x = layer.input()
    return layer("Mul", x, layer("Sigmoid", layer.affine(x, layer.settings("swish", beta=1.0).beta)))


def _power(layer: Layer) -> str:
    given = layer.settings("power", power=1.0, scale=1.0, shift=0.0)
    base = layer.affine(layer.input(), given.scale, given.shift)
    return base if given.power == 1 else layer("Pow", base, given.power)


def _exp_or_log(layer: Layer) -> str:
    given = layer.settings(layer.kind.lower(), base=-1.0, scale=1.0, shift=0.0)
    layer.require(given.base == -1 or 0 < given.base != 1, "its base must be positive and not 1, or -1 for e")
    x, factor = layer.affine(layer.input(), given.scale, given.shift), 1 if given.base < 0 else math.log(given.base)
    return layer("Exp", layer.affine(x, factor)) if layer.kind == "Exp" else layer.affine(layer("Log", x), 1 / factor)


def _threshold(layer: Layer) -> str:
    return layer("Cast", layer("Greater", layer.input(), layer.settings("threshold", threshold=0.0).threshold), to=1)


def _dropout(layer: Layer) -> str:
    given = layer.settings("dropout", dropout_ratio=0.5, scale_train=True)
    return layer.affine(layer.input(), 1 if given.scale_train else 1 - given.dropout_ratio)


def _eltwise(layer: Layer) -> str:
    given = layer.settings("eltwise", "stable_prod_grad", operation=("SUM", "PROD", "MAX"), coeff=[float])
    gains = given.coeff or [1] * len(layer.inputs)
    layer.require(len(gains) == len(layer.inputs) > 1, "it needs two bottoms or more, and a coeff for each or none")
    op = {"SUM": "Add", "PROD": "Mul", "MAX": "Max"}[given.operation]
    return reduce(partial(layer, op), map(layer.affine, layer.inputs, gains))


def _axpy(layer: Layer) -> str:
    gate = layer("Reshape", layer.input(0), [*layer.shape(1, rank=4)[:2], 1, 1])
    return layer("Add", layer("Mul", layer.input(1), gate), layer.input(2))


def _reduction(layer: Layer) -> str:
    ops = {"SUM": "ReduceSum", "ASUM": "ReduceL1", "SUMSQ": "ReduceSumSquare", "MEAN": "ReduceMean"}
    given = layer.settings("reduction", operation=tuple(ops), axis=0, coeff=1.0)
    axes = list(range(layer.axis(given.axis), len(layer.shape())))
    return layer.affine(layer(ops[given.operation], layer.input(), axes, keepdims=0), given.coeff)


def _arg_max(layer: Layer) -> str:
    given = layer.settings("argmax", out_max_val=False, top_k=1, axis=[int])
    x, axis = (layer.input(), layer.axis(given.axis[0])) if given.axis else (layer("Flatten", layer.input()), 1)
    values, places = layer.several(2, "TopK", x, [given.top_k], axis=axis)
    places = layer("Cast", places, to=1)
    if given.axis:
        return values if given.out_max_val else places
    rows = layer("Concat", places, values, axis=1) if given.out_max_val else places
    return layer("Reshape", rows, [0, 1 + given.out_max_val, given.top_k, *[1] * (len(layer.shape()) - 3)])


ARITHMETIC: dict[str, Converter] = {
    "ReLU": _relu,
    "ReLU6": _relu6,
    "CReLU": _crelu,
    "Clip": _clip,
    "ELU": lambda layer: layer("Elu", layer.input(), alpha=layer.settings("elu", alpha=1.0).alpha),
    "Sigmoid": _plain("Sigmoid"),
    "TanH": _plain("Tanh"),
    "AbsVal": _plain("Abs"),
    "BNLL": _plain("Softplus"),
    "Mish": _plain("Mish"),
    "Swish": _swish,
    "Power": _power,
    "Exp": _exp_or_log,
    "Log": _exp_or_log,
    "Threshold": _threshold,
    "Dropout": _dropout,
    "Eltwise": _eltwise,
    "Axpy": _axpy,
    "Softmax": lambda layer: layer("Softmax", layer.input(), axis=layer.axis(layer.settings("softmax", axis=1).axis)),
    "Reduction": _reduction,
    "ArgMax": _arg_max,
}
