"""Finds the layers of a QuantizeLinear and DequantizeLinear graph that the engine can run, whoever wrote it.

One walk gives each float tensor a meaning where it can: a `View` of integer tensors, or an unfinished layer.
A QuantizeLinear finishes a layer. Nodes whose tensors get no meaning are left to ONNX Runtime.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from visoc.base.arrays import Array
from visoc.base.errors import ModelError
from visoc.graph.attributes import channel_affine, channel_constant, constant_value, quantised_constant
from visoc.graph.folding import finish_steps
from visoc.graph.ir import OPSET, Graph, Node
from visoc.graph.layers import Import, Layer, Operation, Shape, Step, Tensor, View
from visoc.graph.operators import (
    RESHAPING,
    WEIGHTED,
    binary_operands,
    channel_picks,
    feature_shape,
    joins_channels,
    output_axis,
    shuffled,
    spatial_operation,
    unary_steps,
    weighted_operation,
)

_INTEGERS = ("uint8", "int8", "uint16", "int16")
_SMALLEST_SCALE = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class _Unfinished:
    name: str
    operation: Operation
    input: View
    steps: tuple[Step, ...]
    shape: Shape

    def then(self, *steps: Step) -> "_Unfinished":
        return replace(self, steps=(*self.steps, *steps))


@dataclass
class Matches:
    """`makers` has the task that fills each tensor, in order; `views` has each float tensor that is only a view."""

    makers: dict[Tensor, Layer | Import] = field(default_factory=dict)
    views: dict[str, View] = field(default_factory=dict)


def _close(a: Array, b: Array | float) -> bool:
    return bool(np.allclose(a, b, rtol=1e-6, atol=0))


class _Matcher:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.producers, self.matches = graph, graph.producers(), Matches()
        self.batch = graph.shape(graph.inputs[0])[:1] if graph.inputs else ()
        self.values: dict[str, View | _Unfinished] = {}
        self.integers: dict[str, View] = {}

    def visit(self, node: Node) -> None:
        if node.kind == "QuantizeLinear":
            self._quantise(node)
        elif node.kind == "DequantizeLinear":
            self._dequantise(node)
        elif any(name in self.values for name in node.inputs):
            self.values.update(zip(node.outputs, self._meaning(node), strict=False))

    def _parameters(self, node: Node) -> "tuple[float, int, np.iinfo[Any]] | None":
        """One scale and zero point for the whole tensor, and the integers' range."""
        scale, zero = self.graph.constants.get(node.inputs[1]), self.graph.constants.get(node.input(2))
        if not node.input(2) and not node.attributes.get("output_dtype"):
            zero = np.zeros((), np.uint8)
        if scale is None or zero is None or scale.size != 1 or zero.size != 1 or zero.dtype.name not in _INTEGERS:
            return None
        if not _SMALLEST_SCALE <= scale.item() < math.inf:
            raise ModelError(f"layer {node.label!r} has the scale {scale.item()}; it must be positive and finite")
        return scale.item(), zero.item(), np.iinfo(zero.dtype)

    def _quantise(self, node: Node) -> None:
        source = node.inputs[0]
        value = self.values.get(source)
        shape = value.shape if value else feature_shape(self.graph, source)
        if not shape or self.graph.shape(source)[:1] != self.batch or not (parameters := self._parameters(node)):
            return
        scale, zero, limits = parameters
        tensor = Tensor(node.output, shape, scale, zero, limits.min, limits.max)
        grids = {(old.zero, old.low, old.high) for old in value.tensors} if isinstance(value, View) else set()
        if isinstance(value, View) and grids == {(zero, tensor.low, tensor.high)} and _close(value.gain, scale):
            self.integers[node.output] = value  # the same integers again
            return
        if value is None:
            if source in self.graph.constants:
                return
            scaling = self.producers.get(source)
            affine = channel_affine(self.graph, scaling) if scaling and scaling.kind == "Mul" else None
            self.matches.makers[tensor] = Import(affine[0], tensor, affine[1]) if affine else Import(source, tensor)
        else:
            layer = self._open(value, source)
            if not (steps := finish_steps(layer.steps, tensor)):
                return
            self.matches.makers[tensor] = Layer(layer.name, layer.operation, layer.input, steps, tensor)
        self.integers[node.output] = tensor.view()

    def _dequantise(self, node: Node) -> None:
        view = self.integers.get(node.inputs[0])
        parameters = self._parameters(node) if view and self.graph.is_float(node.output) else None
        if view and parameters and all(tensor.zero == parameters[1] for tensor in view.tensors):
            self.values[node.output] = replace(view, gain=np.full(view.shape[0], parameters[0]))

    @staticmethod
    def _open(
        value: View | _Unfinished, name: str, operation: Operation = None, shape: Shape | None = None
    ) -> _Unfinished:
        if isinstance(value, _Unfinished):
            return value
        return _Unfinished(
            name, operation, value, (Step("affine", (value.gain, value.gain * 0)),), shape or value.shape
        )

    def _value(self, name: str) -> View | _Unfinished | None:
        """The meaning of a tensor, unless a reshape has mixed its channels with its pixels."""
        value = self.values.get(name)
        return value if value and value.shape == feature_shape(self.graph, name) else None

    def _view(self, name: str) -> View | None:
        value = self._value(name)
        return value if isinstance(value, View) else None

    def _meaning(self, node: Node) -> list[View | _Unfinished]:
        graph, view = self.graph, self._view(node.inputs[0])
        if node.kind in RESHAPING:
            keeps_batch = graph.shape(node.output)[:1] == self.batch and node.inputs[0] in self.values
            return [self.values[node.inputs[0]]] if keeps_batch else []
        if isinstance(whole := self.values.get(node.inputs[0]), View) and (
            order := shuffled(graph, node, whole.shape[0])
        ):
            return [whole.select(order)]
        if node.kind in WEIGHTED:
            return self._weighted(node)
        if joins_channels(graph, node):
            views = [part for part in map(self._view, node.inputs) if part]
            if len(views) < len(node.inputs):
                return []
            low, high = (joined := View.join(views)).range
            return [joined] if high - low < 1 << 16 else []
        if view and (picks := channel_picks(graph, node)):
            return [view.select(channels) for channels in picks]
        if view and (operation := spatial_operation(graph, node, max(tensor.bits for tensor in view.tensors))):
            shape = feature_shape(graph, node.output)
            return [self._open(view, node.label, operation, shape)] if (view.gain >= 0).all() else []
        if (unary := unary_steps(graph, node, self.producers)) and (value := self._value(unary[0])):
            first, *others = unary[1]
            if isinstance(value, View) and not others and first.kind == "affine" and not first.constants[1].any():
                return [value.scaled(first.constants[0])]
            return [self._open(value, node.label).then(*unary[1])]
        for running, other in binary_operands(graph, node):
            if (value := self._value(running)) and (operand := self._view(other)):
                step = Step("add" if node.kind == "Add" else "multiply", (operand.gain,), operand)
                return [self._open(value, node.label).then(step)]
        return []

    def _weighted(self, node: Node) -> list[View | _Unfinished]:
        graph, view = self.graph, self.values.get(node.inputs[0])
        stored = quantised_constant(graph, self.producers.get(node.inputs[1]))
        if not isinstance(view, View) or not stored or not (shape := feature_shape(graph, node.output)):
            return []
        weights, scales = stored
        operation = weighted_operation(graph, node, weights, view.shape)
        if (
            not operation
            or scales.size != scales.shape[output_axis(node)]
            or not -(1 << 15) <= weights.min() <= weights.max() < 1 << 15
        ):
            return []
        bias = constant_value(graph, node.input(2), self.producers) if node.input(2) else np.zeros(shape[0])
        if bias is not None and node.kind == "Gemm" and node.input(2):
            bias = channel_constant(graph, node.input(2), graph.shape(node.output), self.producers)
        groups = node.attributes.get("group", 1)
        gains = view.gain.reshape(groups, -1)
        if bias is None or bias.shape != shape[:1] or not _close(gains, gains[:, :1]):
            return []
        gain = np.repeat(gains[:, 0], shape[0] // groups) * np.resize(scales, shape[0])
        layer = _Unfinished(node.label, operation, view, (Step("affine", (gain, bias.astype(np.float64))),), shape)
        return [layer] if all(part.largest_sum(*view.range) < 1 << 31 for part in operation.parts) else []


def match_layers(graph: Graph) -> Matches:
    matcher = _Matcher(graph)
    if graph.opsets.get("", 0) >= OPSET:  # the operators are read as this opset defines them
        for node in graph.nodes:
            matcher.visit(node)
    matcher.matches.views = {name: value for name, value in matcher.values.items() if isinstance(value, View)}
    return matcher.matches
