"""Which tensors of a float graph become integers. Nothing is quantised inside a layer that the engine fuses."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from visoc.graph.ir import Graph, Node
from visoc.graph.layers import Maximum, Shape
from visoc.graph.operators import (
    RESHAPING,
    binary_operands,
    channel_picks,
    feature_shape,
    joins_channels,
    shuffled,
    spatial_operation,
    unary_steps,
    weighted_operation,
)

Channels = list[tuple[str, int]]


@dataclass(eq=False)
class Group:
    """Tensors that share a scale and a precision, because a layer reads them as one; and the layers that do."""

    tensors: list[str] = field(default_factory=list)
    layers: list[Node] = field(default_factory=list)


class Scheme:
    """Walks the nodes that compute `ends`, as the loader will, and notes where a QuantizeLinear must stand."""

    def __init__(self, graph: Graph, ends: Collection[str], left_in_float: Collection[Node] = ()) -> None:
        self.graph, self._consumers = graph, graph.consumers()
        self.quantised: dict[str, Shape] = {}
        self.channels: dict[str, Channels] = {}  # of each quantised tensor, and of each view of them
        self.shapes: dict[str, Shape] = {}  # the same tensors, as they were before any reshape
        self.copies: dict[str, str] = {}  # tensors that hold only values of another
        self.engine: dict[Node, str] = {}  # each node's role: "weighted", "view" or "other"
        self._unfinished: dict[str, int] = {}
        self._ends = set(ends)
        for node in graph.ancestors(ends):
            if node not in left_in_float and (role := self._visit(node)):
                self.engine[node] = role
                if role != "view":
                    self._unfinished[node.output] = len(self.engine)
        for name in self._unfinished:
            if name in self._ends or any(reader not in self.engine for reader in self._consumers[name]):
                self._quantise(name)
        self.groups = self._find_groups()

    def _quantise(self, name: str) -> Channels:
        if name not in self.channels:
            shape = feature_shape(self.graph, name)
            assert shape
            self.quantised[name] = self.shapes[name] = shape
            self.channels[name] = [(name, channel) for channel in range(shape[0])]
        return self.channels[name]

    def _view(self, name: str, channels: Channels, like: str) -> str:
        self.channels[name], self.shapes[name] = channels, (len(channels), *self.shapes[like][1:])
        return "view"

    def _shape(self, name: str) -> Shape | None:
        return self.shapes.get(name) or feature_shape(self.graph, name)

    def _usable(self, name: str) -> bool:
        """Whether the engine can hold this tensor, with its channels where its shape says."""
        graph, shape = self.graph, feature_shape(self.graph, name)
        same_batch = graph.shape(name)[:1] == graph.shape(graph.inputs[0])[:1]
        return shape is not None and shape == self._shape(name) and same_batch and name not in graph.constants

    def _continues(self, name: str) -> bool:
        """Whether the layer that makes `name` can go on into its only reader."""
        return name in self._unfinished and name not in self._ends and len(self._consumers[name]) == 1

    def _visit(self, node: Node) -> str | None:
        graph, source = self.graph, node.input(0)
        if node.kind in ("Conv", "ConvTranspose") or (node.kind == "Gemm" and node.attributes == {"transB": 1}):
            return self._visit_weighted(node)
        if not any(name in self._unfinished or name in self.channels for name in node.inputs):
            return None  # not worth entering the engine for
        if (
            node.kind in RESHAPING
            and self._shape(source)
            and graph.shape(node.output)[:1] == graph.shape(source)[:1] != ()
        ):
            return self._view(node.output, self._quantise(source), source)
        if source in self.channels and (order := shuffled(graph, node, len(self.channels[source]))):
            return self._view(node.output, [self.channels[source][k] for k in order], source)
        if not all(self._usable(name) for name in node.inputs if name and name not in graph.constants):
            return None
        if joins_channels(graph, node):
            return self._view(
                node.output, [channel for name in node.inputs for channel in self._quantise(name)], source
            )
        if picks := channel_picks(graph, node):
            for name, kept in zip(node.outputs, picks, strict=True):
                self._view(name, [self._quantise(source)[k] for k in kept], source)
            return "view"
        if operation := spatial_operation(graph, node, 8):
            self._quantise(source)
            if isinstance(operation, Maximum) and source in self.quantised:
                self.copies[node.output] = self.copies.get(source, source)
            return "other"
        operands: list[str] = []
        if unary := unary_steps(graph, node):
            running = unary[0]
        elif ways := binary_operands(graph, node):
            running, *operands = max(ways, key=lambda way: self._unfinished[way[0]] if self._continues(way[0]) else 0)
        else:
            return None
        for name in operands + [running] * (not self._continues(running)):
            self._quantise(name)
        return "other"

    def _visit_weighted(self, node: Node) -> str | None:
        graph, source = self.graph, node.inputs[0]
        weights, shape = graph.constants.get(node.inputs[1]), self._shape(source)
        if weights is None or not shape or not (self._usable(source) or source in self.channels):
            return None
        if not weighted_operation(graph, node, weights, shape) or not np.isfinite(weights).all():
            return None
        if node.input(2) and graph.constants.get(node.input(2), weights).shape != graph.shape(node.output)[1:2]:
            return None
        self._quantise(source)
        return "weighted"

    def _find_groups(self) -> list[Group]:
        self.copies = {name: source for name, source in self.copies.items() if name in self.quantised}
        group_of = {name: Group([name]) for name in self.quantised}
        joined = [[tensor for tensor, _ in channels] for channels in self.channels.values()]
        for first, *others in (*joined, *self.copies.items()):
            for name in dict.fromkeys(others):
                if (absorbed := group_of[name]) is not group_of[first]:
                    group_of[first].tensors += absorbed.tensors
                    group_of.update(dict.fromkeys(absorbed.tensors, group_of[first]))
        for node, role in self.engine.items():
            if role == "weighted":
                group_of[self.channels[node.inputs[0]][0][0]].layers.append(node)
        return list(dict.fromkeys(group_of.values()))

    def _reads(self, node: Node, group: Group) -> bool:
        return any(self.channels[name][0][0] in group.tensors for name in node.inputs if name in self.channels)

    def only_leaves(self, group: Group) -> bool:
        """Whether no layer of the engine reads this group: it is a result, and precision there costs almost nothing."""
        return not any(self._reads(node, group) for node, role in self.engine.items() if role != "view")

    def touching(self, group: Group) -> list[Node]:
        """The nodes to leave in float so that the group is not quantised: its readers, and the layers that make it."""
        makers = self.graph.ancestors(group.tensors, self.channels.keys() - group.tensors)
        return [node for node in self.engine if node in makers or self._reads(node, group)]
