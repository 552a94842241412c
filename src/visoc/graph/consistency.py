"""What ONNX's shape inference lets pass, and ONNX Runtime would refuse only once the model runs."""

import math
from collections.abc import Callable

import numpy as np

from visoc.base.errors import ModelError
from visoc.graph.ir import Graph, Node


def _convolution(graph: Graph, node: Node) -> str | None:
    weights, source = graph.shape(node.input(1)), graph.dimensions(node.input(0)) or ()
    groups, bias = node.attributes.get("group", 1), graph.dimensions(node.input(2))
    if len(weights) < 3 or len(source) < 3:
        return None
    if groups < 1 or weights[0] % groups or not all(weights):
        return f"weights of shape {weights} cannot form {groups} group(s)"
    inputs, outputs = (weights[1] * groups, weights[0])[:: 1 if node.kind == "Conv" else -1]
    if source[1] not in (None, inputs):
        return f"its weights take {inputs} channels, but its input has {source[1]}"
    if tuple(node.attributes.get("kernel_shape", weights[2:])) != weights[2:]:
        return f"its kernel_shape is not that of its weights, {weights[2:]}"
    if bias is not None and None not in bias and bias != (outputs,):
        return f"it has {outputs} channels, but a bias of shape {bias}"
    return None


def _gemm(graph: Graph, node: Node) -> str | None:
    bias, result = graph.shape(node.input(2)), graph.shape(node.output)
    fitting = len(bias) <= 2 and all(own in (1, n) for own, n in zip(bias[::-1], result[::-1], strict=False))
    return None if fitting else f"it gives the shape {result}, but has a bias of shape {bias}"


def _quantiser(graph: Graph, node: Node) -> str | None:
    scale, zero = graph.dimensions(node.input(1)), graph.dimensions(node.input(2))
    source, axis = graph.dimensions(node.input(0)), node.attributes.get("axis", 1)
    if not np.isfinite(graph.constants.get(node.input(1), 1)).all():
        return "its scale must be finite"
    if scale is None or None in scale or node.attributes.get("block_size"):
        return None
    count = math.prod(graph.shape(node.input(1)))
    if len(scale) > 1 or (zero is not None and zero != scale and {zero, scale} != {(), (1,)}):
        return f"it has scales of shape {scale} and zero points of shape {zero}"
    if count != 1 and source is not None and not (-len(source) <= axis < len(source) and source[axis] in (None, count)):
        return f"it has {count} scales for the axis {axis} of the shape {source}"
    return None


def _slice(graph: Graph, node: Node) -> str | None:
    limits = [graph.constants[name] for name in node.inputs[1:] if name in graph.constants]
    return "its limits must be lists" if any(limit.ndim != 1 for limit in limits) else None


_CHECKS: dict[str, Callable[[Graph, Node], str | None]] = {
    "Conv": _convolution,
    "ConvTranspose": _convolution,
    "Gemm": _gemm,
    "QuantizeLinear": _quantiser,
    "DequantizeLinear": _quantiser,
    "Slice": _slice,
    "Concat": lambda _, node: None if all(node.inputs) else "one of them has no name",
}


def check_node(graph: Graph, node: Node) -> None:
    """For a node whose outputs' types have been inferred."""
    fault = _CHECKS[node.kind](graph, node) if node.kind in _CHECKS and node.output in graph.types else None
    if fault:
        raise ModelError(f"layer {node.label!r} ({node.kind}) does not fit its inputs: {fault}")
