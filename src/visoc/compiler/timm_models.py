"""timm's ResNets and MobileNets as ONNX graphs, built from their weights' names and shapes without PyTorch."""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from visoc.base.arrays import Array
from visoc.base.errors import ModelError
from visoc.base.limits import Size
from visoc.graph.ir import Graph, Node
from visoc.graph.shapes import infer_and_fold


class _Builder:
    """Adds layers named as timm names them, and notes which weights it has used."""

    def __init__(self, weights: dict[str, Array], size: Size) -> None:
        self.unused = {name: value for name, value in weights.items() if not name.endswith("num_batches_tracked")}
        picture = helper.make_tensor_type_proto(TensorProto.FLOAT, (1, 3, size[1], size[0]))
        self.graph = Graph([], ["pictures"], ["logits"], {}, {"pictures": picture})
        self.channels = {"pictures": 3}

    def has(self, prefix: str) -> bool:
        return any(name.startswith(f"{prefix}.") for name in self.unused)

    def numbered(self, prefix: str, first: int = 0) -> Iterator[tuple[int, str]]:
        names = ((number, f"{prefix}{number}") for number in itertools.count(first))
        return itertools.takewhile(lambda pair: self.has(pair[1]), names)

    def take(self, prefix: str, *parts: str) -> list[str]:
        names = [f"{prefix}.{part}" for part in parts]
        self.graph.constants.update((name, self.unused.pop(name).astype(np.float32)) for name in names)
        return names

    def add(self, op: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        output = name or f"{op.lower()}_{len(self.graph.nodes)}"
        self.graph.nodes.append(Node(op, list(inputs), [output], attributes, name))
        self.channels[output] = self.channels[inputs[0]]
        return output

    def activate(self, x: str, kind: str) -> str:
        if kind == "relu6":
            return self.add("Clip", x, *(self.graph.add_constant("limit", np.array(end, np.float32)) for end in (0, 6)))
        return self.add({"relu": "Relu", "hardswish": "HardSwish"}[kind], x) if kind else x

    def conv(self, x: str, name: str, norm: str = "", activation: str = "", stride: int = 1) -> str:
        parameters = self.take(name, "weight") + (self.take(name, "bias") if self.has(name) else [])
        outputs, inputs, size, _ = self.graph.constants[parameters[0]].shape
        x = self.add(
            "Conv",
            x,
            *parameters,
            name=name,
            strides=[stride] * 2,
            pads=[size // 2] * 4,
            group=self.channels[x] // inputs,
        )
        self.channels[x] = outputs
        if norm:
            x = self.add("BatchNormalization", x, *self.take(norm, "weight", "bias", "running_mean", "running_var"))
        return self.activate(x, activation)

    def classify(self, x: str, name: str) -> None:
        self.add("Gemm", self.add("Flatten", x), *self.take(name, "weight", "bias"), name="logits", transB=1)


def _resnet(net: _Builder, _architecture: str) -> None:
    x = net.add(
        "MaxPool", net.conv("pictures", "conv1", "bn1", "relu", 2), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
    )
    for stage, prefix in net.numbered("layer", 1):
        for number, block in net.numbered(f"{prefix}."):
            stride, length = 2 if stage > 1 and number == 0 else 1, 3 if net.has(f"{block}.conv3") else 2
            y = x
            for k in range(1, length + 1):  # the first 3x3 layer has the stride
                y = net.conv(
                    y, f"{block}.conv{k}", f"{block}.bn{k}", "relu" * (k < length), stride if k == length - 1 else 1
                )
            if net.has(f"{block}.downsample"):
                x = net.conv(x, f"{block}.downsample.0", f"{block}.downsample.1", stride=stride)
            x = net.add("Relu", net.add("Add", y, x))
    net.classify(net.add("GlobalAveragePool", x), "fc")


def _inverted_residual(net: _Builder, x: str, block: str, activation: str, stride: int) -> str:
    expands, norms = net.has(f"{block}.conv_pwl"), (f"{block}.bn{k}" for k in itertools.count(1))
    y = net.conv(x, f"{block}.conv_pw", next(norms), activation) if expands else x
    y = net.conv(y, f"{block}.conv_dw", next(norms), activation, stride)
    if net.has(f"{block}.se"):
        squeezed = net.conv(net.add("GlobalAveragePool", y), f"{block}.se.conv_reduce", activation="relu")
        y = net.add("Mul", y, net.add("HardSigmoid", net.conv(squeezed, f"{block}.se.conv_expand"), alpha=1 / 6))
    y = net.conv(y, f"{block}.conv_pwl" if expands else f"{block}.conv_pw", next(norms))
    return net.add("Add", y, x) if stride == 1 and net.channels[x] == net.channels[y] else y


def _mobilenet(net: _Builder, architecture: str) -> None:
    version_3, small = "v3" in architecture, "small" in architecture
    strided_stages, relu_stages = ((0, 1, 2, 4), 2) if small else ((1, 2, 3, 5), 3)
    usual = "hardswish" if version_3 else "relu6"
    x = net.conv("pictures", "conv_stem", "bn1", usual, 2)
    for stage, prefix in net.numbered("blocks."):
        activation = "relu" if version_3 and stage < relu_stages else usual
        for number, block in net.numbered(f"{prefix}."):
            if net.has(f"{block}.conv"):
                x = net.conv(x, f"{block}.conv", f"{block}.bn1", activation)
            else:
                x = _inverted_residual(net, x, block, activation, 2 if number == 0 and stage in strided_stages else 1)
    if version_3:
        net.classify(net.conv(net.add("GlobalAveragePool", x), "conv_head", activation=usual), "classifier")
    else:
        net.classify(net.add("GlobalAveragePool", net.conv(x, "conv_head", "bn2", usual)), "classifier")


_FAMILIES: dict[str, Callable[[_Builder, str], None]] = {
    r"resnet\d+|wide_resnet\d+_\d|resnext\d+_\d+x\d+d": _resnet,
    r"mobilenetv2_\d+d?|mobilenetv3_(small|large)_\d+": _mobilenet,
}


def family_of(architecture: str) -> Callable[[_Builder, str], None]:
    for pattern, build in _FAMILIES.items():
        if re.fullmatch(pattern, architecture):
            return build
    raise ModelError(
        f"visoc builds timm's plain ResNets, ResNeXts, MobileNetV2 and MobileNetV3, but not {architecture!r}; "
        "export it to ONNX and give that file"
    )


def build_graph(architecture: str, weights: dict[str, Array], size: Size) -> Graph:
    net = _Builder(weights, size)
    try:
        family_of(architecture)(net, architecture)
    except KeyError as error:
        raise ModelError(f"the weights of this {architecture} lack {error}") from None
    if net.unused:
        raise ModelError(f"this {architecture} has layers that visoc does not build, such as {next(iter(net.unused))}")
    return infer_and_fold(net.graph)
