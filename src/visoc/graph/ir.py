"""A graph as plain Python objects, which passes can edit cheaply, and its way to and from ONNX."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import onnx
from onnx import helper, numpy_helper

from visoc.base.arrays import Array, DType

OPSET = 21  # the first with 16-bit quantisation
_IR_VERSION = 10
CUSTOM_DOMAIN = "ai.visoc"  # of layers that have no standard operator
SILU = "Silu"  # exists in memory only: files hold Sigmoid and Mul


@dataclass(eq=False)
class Node:
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    domain: str = ""

    @classmethod
    def from_onnx(cls, proto: onnx.NodeProto) -> Node:
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in proto.attribute}
        domain = "" if proto.domain == "ai.onnx" else proto.domain
        return cls(proto.op_type, list(proto.input), list(proto.output), attributes, proto.name, domain)

    def to_onnx(self) -> list[onnx.NodeProto]:
        if self.kind == SILU:
            gate = f"{self.output}/sigmoid"
            nodes = (
                Node("Sigmoid", self.inputs, [gate]),
                Node("Mul", [*self.inputs, gate], self.outputs, name=self.name),
            )
            return [proto for node in nodes for proto in node.to_onnx()]
        proto = helper.make_node(self.op, self.inputs, self.outputs, self.name or None, domain=self.domain or None)
        for name, value in self.attributes.items():
            empty = isinstance(value, list) and not value
            proto.attribute.append(
                helper.make_attribute(name, value, attr_type=onnx.AttributeProto.INTS if empty else None)
            )
        return [proto]

    @property
    def kind(self) -> str:
        """The operator, with its domain unless it is a standard one."""
        return f"{self.domain}.{self.op}" if self.domain else self.op

    @property
    def output(self) -> str:
        return self.outputs[0]

    @property
    def label(self) -> str:
        return self.name or self.output

    def input(self, position: int) -> str:
        """An optional input's name, or "" where it is left out."""
        return self.inputs[position] if position < len(self.inputs) else ""

    def text(self, attribute: str, default: str) -> str:
        value = self.attributes.get(attribute, default)
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)

    def subgraphs(self) -> list[onnx.GraphProto]:
        return [value for value in self.attributes.values() if isinstance(value, onnx.GraphProto)]

    def reads(self) -> Iterator[str]:
        """Every tensor that this node needs, including those that its branches and loop bodies name."""
        yield from filter(None, self.inputs)
        for body in self.subgraphs():
            own = {value.name for value in (*body.input, *body.initializer)}
            own.update(name for inner in body.node for name in inner.output)
            used = [name for inner in body.node for name in Node.from_onnx(inner).reads()]
            yield from (name for name in (*used, *(value.name for value in body.output)) if name not in own)


@dataclass
class Graph:
    """Nodes are in topological order. `types` holds what is known of each tensor that is not a constant."""

    nodes: list[Node]
    inputs: list[str]
    outputs: list[str]
    constants: dict[str, Array]
    types: dict[str, onnx.TypeProto]
    opsets: dict[str, int] = field(default_factory=lambda: {"": OPSET})
    metadata: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_onnx(cls, model: onnx.ModelProto) -> Graph:
        constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        inputs = [value for value in model.graph.input if value.name not in constants]
        return cls(
            [Node.from_onnx(node) for node in model.graph.node],
            [value.name for value in inputs],
            [value.name for value in model.graph.output],
            constants,
            # Copies, because any part of a message keeps all of it in memory.
            {value.name: onnx.TypeProto.FromString(value.type.SerializeToString()) for value in inputs},
            {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in model.opset_import},
            {entry.key: entry.value for entry in model.metadata_props},
        )

    def to_onnx(self) -> onnx.ModelProto:
        def declared(names: list[str]) -> list[onnx.ValueInfoProto]:
            return [onnx.ValueInfoProto(name=name, type=self.types.get(name)) for name in names]

        nodes = [proto for node in self.nodes for proto in node.to_onnx()]
        graph = helper.make_graph(nodes, "main", declared(self.inputs), declared(self.outputs))
        versions = {node.domain: 1 for node in self.nodes if node.domain == CUSTOM_DOMAIN} | self.opsets
        opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
        ir_version = max(_IR_VERSION, helper.find_min_ir_version_for(opsets, ignore_unknown=True))
        model = helper.make_model(graph, opset_imports=opsets, ir_version=ir_version, producer_name="visoc")
        model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in self.constants.items())
        helper.set_model_props(model, self.metadata)
        return model

    def dimensions(self, name: str) -> tuple[int | None, ...] | None:
        """A tensor's shape, with None for each length that is unknown; None if even the rank is."""
        if name in self.constants:
            return self.constants[name].shape
        if name not in self.types or not self.types[name].tensor_type.HasField("shape"):
            return None
        lengths = self.types[name].tensor_type.shape.dim
        return tuple(d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in lengths)

    def shape(self, name: str) -> tuple[int, ...]:
        """A tensor's shape if all of it is known, or else ()."""
        dimensions = self.dimensions(name) or ()
        known = tuple(length for length in dimensions if length is not None)
        return known if len(known) == len(dimensions) else ()

    def dtype(self, name: str) -> DType | None:
        if name in self.constants:
            return self.constants[name].dtype
        element = self.types[name].tensor_type.elem_type if name in self.types else 0
        return helper.tensor_dtype_to_np_dtype(element) if element else None

    def is_float(self, name: str) -> bool:
        return name in self.types and self.types[name].tensor_type.elem_type == onnx.TensorProto.FLOAT

    def producers(self) -> dict[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs if name}

    def consumers(self) -> defaultdict[str, list[Node | None]]:
        """The nodes that read each tensor. None stands for the graph's caller."""
        readers: defaultdict[str, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for name in node.reads():
                readers[name].append(node)
        for name in self.outputs:
            readers[name].append(None)
        return readers

    def ancestors(self, names: Iterable[str], given: Iterable[str] = ()) -> list[Node]:
        """The nodes that compute `names`, in order, when the tensors `given` need no computing."""
        known, kept = set(given), []
        needed = set(names) - known
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                kept.append(node)
                needed.update(name for name in node.reads() if name not in known)
        return kept[::-1]

    def cut(self, inputs: Iterable[str], outputs: Iterable[str]) -> Graph:
        """The part from `inputs` to `outputs`, without the nodes and constants that it does not need."""
        starts, ends = list(inputs), list(outputs)
        nodes = self.ancestors(ends, starts)
        used = {*ends, *(name for node in nodes for name in node.reads())}
        constants = {name: value for name, value in self.constants.items() if name in used}
        return replace(self, nodes=nodes, inputs=starts, outputs=ends, constants=constants, types=dict(self.types))

    def add_constant(self, stem: str, value: Array) -> str:
        name, number = stem, 1
        while name in self.constants or name in self.types:
            number += 1
            name = f"{stem}_{number}"
        self.constants[name] = value
        return name
