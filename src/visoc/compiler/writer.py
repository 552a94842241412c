"""Writes a float graph out again with QuantizeLinear and DequantizeLinear nodes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from visoc.base.arrays import Array
from visoc.compiler.equalise import Steps, gather
from visoc.compiler.scheme import Group, Scheme
from visoc.compiler.statistics import Statistics
from visoc.compiler.weights import Filters, quantise_weights
from visoc.graph.ir import Graph, Node
from visoc.graph.points import SCALED, UNQUANTISED
from visoc.graph.shapes import infer_and_fold


@dataclass(frozen=True)
class Choice:
    """How a group is quantised: its tensors, and the weights of the layers that read them."""

    tensors: dict[str, Steps]
    weight_bits: int

    @property
    def scale(self) -> float:
        return float(np.float32(max(each.steps.max() for each in self.tensors.values())))


@dataclass
class Observed:
    """What calibration saw: of each quantised tensor, and of the inputs of layers whose rounding can be compensated."""

    statistics: dict[str, Statistics] = field(default_factory=dict)
    feedback: dict[str, Array] = field(default_factory=dict)


class _Writer:
    """Each quantised tensor is there twice: equalised, for the layers with weights, and restored, for all others."""

    def __init__(self, scheme: Scheme, choices: Mapping[Group, Choice], observed: Observed) -> None:
        source = scheme.graph
        self._scheme, self._means = scheme, {name: each.mean for name, each in observed.statistics.items()}
        self._feedback = observed.feedback
        self._choice_of = {name: choice for choice in choices.values() for name in choice.tensors}
        self._equalised: dict[str, str] = {}
        self._restored: dict[str, str] = {}
        self.graph = replace(source, nodes=[], constants=dict(source.constants), types=dict(source.types))
        for name in source.inputs:
            self._quantise(name, name)
        for node in source.nodes:
            self._visit(node)

    def _add(self, op: str, output: str, *inputs: str | Array, **attributes: int) -> str:
        names = [
            part if isinstance(part, str) else self.graph.add_constant(f"{output}.{k}", part)
            for k, part in enumerate(inputs)
        ]
        self.graph.nodes.append(Node(op, names, [output], attributes))
        return output

    def _quantise(self, name: str, made: str) -> None:
        """`made` holds the float values. Unless that is `name` itself, the restored tensor takes over the name."""
        if not (choice := self._choice_of.get(name)):
            return
        steps, restored = choice.tensors[name], f"{name}/restored" if made == name else name
        factors = (choice.scale / steps.steps).reshape(-1, *[1] * (len(self.graph.shape(name)) - 2))
        plain = bool(np.allclose(factors, 1, rtol=1e-6))
        parameters = [
            self.graph.add_constant(f"{name}/scale", np.array(choice.scale, np.float32)),
            self.graph.add_constant(
                f"{name}/zero_point", np.array(steps.zero, np.uint8 if steps.bits == 8 else np.int16)
            ),
        ]
        scaled = made if plain else self._add("Mul", f"{name}{SCALED}", made, factors.astype(np.float32))
        integers = self._add("QuantizeLinear", f"{name}/quantised", scaled, *parameters)
        self._equalised[name] = self._add(
            "DequantizeLinear", restored if plain else f"{name}/equalised", integers, *parameters
        )
        self._restored[name] = (
            restored if plain else self._add("Mul", restored, self._equalised[name], (1 / factors).astype(np.float32))
        )

    def _weighted_inputs(self, node: Node) -> list[str]:
        channels = self._scheme.channels[node.inputs[0]]
        choice = self._choice_of[channels[0][0]]
        steps = gather(channels, {name: each.steps for name, each in choice.tensors.items()})
        filters = Filters(self._scheme.graph, node, len(channels))
        largest = max(each.largest for each in choice.tensors.values())
        feedback = self._feedback.get(node.inputs[0]) if len(filters.values) == 1 and not filters.transposed else None
        means = gather(channels, self._means)
        weights = quantise_weights(filters, steps, means, choice.scale, choice.weight_bits, largest, feedback)
        stored = weights.integers, weights.scales, np.zeros(len(weights.scales), weights.integers.dtype)
        return [
            self._equalised[node.inputs[0]],
            self._add("DequantizeLinear", f"{node.output}/int_weights", *stored, axis=int(filters.transposed)),
            self._add("DequantizeLinear", f"{node.output}/int_bias", weights.bias, weights.bias_scales, axis=0),
        ]

    def _visit(self, node: Node) -> None:
        role = self._scheme.engine.get(node)
        inputs = [self._restored.get(name, name) for name in node.inputs] if role else list(node.inputs)
        if role == "weighted" and node.inputs[0] in self._equalised:
            inputs = self._weighted_inputs(node)
        elif role == "view" and node.inputs[0] in self._equalised:
            self._equalised.update((name, f"{name}/equalised") for name in node.outputs)
            twin = [[self._equalised.get(name, name) for name in names] for names in (node.inputs, node.outputs)]
            self.graph.nodes.append(Node(node.op, twin[0], twin[1], node.attributes))
        outputs = [f"{name}{UNQUANTISED}" if role and name in self._choice_of else name for name in node.outputs]
        self.graph.nodes.append(replace(node, inputs=inputs, outputs=outputs))
        for name, made in zip(node.outputs, outputs, strict=True):
            self._quantise(name, made)


def write_quantised(scheme: Scheme, choices: Mapping[Group, Choice], observed: Observed) -> Graph:
    """Groups without a choice stay in float."""
    return infer_and_fold(_Writer(scheme, choices, observed).graph)
