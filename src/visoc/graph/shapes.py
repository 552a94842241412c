"""One sweep over a graph that infers every type and shape, and computes what depends on no input."""

import math
from contextlib import suppress

import numpy as np
import onnx
from onnx import helper, numpy_helper

from visoc.base.arrays import Array
from visoc.base.errors import ModelError
from visoc.graph.consistency import check_node
from visoc.graph.custom import CustomLayer, check_registered, is_custom
from visoc.graph.ir import SILU, Graph, Node

# Quantised weights stay integers, and random numbers are not constants.
_NEVER_FOLDED = ("DequantizeLinear", "Random", "Bernoulli", "Multinomial", "Dropout")
_LARGEST_FOLDED = 1 << 24  # elements beyond those of the inputs: a few bytes of model must not ask for gigabytes
_LARGEST_SHAPE_DATA = 64  # constants that shape inference may need to read are this short


def _infer(graph: Graph, node: Node) -> dict[str, onnx.TypeProto]:
    if node.kind == SILU:
        return {node.output: graph.types[node.inputs[0]]} if node.inputs[0] in graph.types else {}
    if is_custom(node):
        return CustomLayer(graph, node).output_types()
    types, data = {"": onnx.TypeProto()}, {}
    for name in node.reads():
        if name in graph.constants:
            value = graph.constants[name]
            types[name] = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            if value.size <= _LARGEST_SHAPE_DATA:
                data[name] = numpy_helper.from_array(value, name)
        elif name in graph.types:
            types[name] = graph.types[name]
        else:
            return {}
    opsets = [helper.make_opsetid(*entry) for entry in graph.opsets.items()]
    try:
        schema = onnx.defs.get_schema(node.op, graph.opsets.get(node.domain, 1), node.domain)
    except onnx.defs.SchemaError:
        return {}  # ONNX Runtime may know it
    try:
        return onnx.shape_inference.infer_node_outputs(schema, node.to_onnx()[0], types, data, opset_imports=opsets)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        raise ModelError(f"layer {node.label!r} ({node.kind}) does not fit its inputs: {error}") from None


def _fold(graph: Graph, node: Node) -> list[Array] | None:
    """The node's outputs, if they are known now."""
    if node.kind == "Constant" and "value" in node.attributes:
        return [numpy_helper.to_array(node.attributes["value"])]
    if node.kind == "Shape" and (shape := graph.shape(node.inputs[0])):
        return [np.array(shape[node.attributes.get("start") : node.attributes.get("end")], np.int64)]
    reads = list(node.reads())
    if (
        node.domain
        or is_custom(node)
        or node.op.startswith(_NEVER_FOLDED)
        or node.subgraphs()
        or not all(map(graph.constants.__contains__, reads))
    ):
        return None
    allowance = _LARGEST_FOLDED + sum(graph.constants[name].size for name in reads)
    for name in node.outputs:
        dimensions = graph.dimensions(name)
        if dimensions is None or None in dimensions or math.prod(graph.shape(name)) > allowance:
            return None
    from onnx.reference import ReferenceEvaluator  # slow to import, and compiled models never need it

    part = Graph([node], list(dict.fromkeys(reads)), node.outputs, {}, {}, graph.opsets)
    with suppress(RuntimeError, ValueError, TypeError, IndexError), np.errstate(all="ignore"):
        results = ReferenceEvaluator(part.to_onnx()).run(None, {name: graph.constants[name] for name in reads})
        return [np.asarray(value) for value in results]
    return None


def _changes_nothing(graph: Graph, node: Node) -> bool:
    if node.kind == "Cast":
        return graph.is_float(node.inputs[0]) and graph.is_float(node.output)
    return node.kind == "Identity" or (node.kind == "Dropout" and len(node.inputs) < 3 and len(node.outputs) == 1)


def infer_and_fold(graph: Graph) -> Graph:
    """Fill `types`, fold constants, and drop the nodes that do nothing or that no output needs."""
    check_registered(graph.nodes)
    known = {*graph.inputs, *graph.constants}
    pinned = {*graph.outputs, *(name for node in graph.nodes if node.subgraphs() for name in node.reads())}
    aliases: dict[str, str] = {}
    kept = []
    for node in graph.nodes:
        node.inputs = [aliases.get(name, name) for name in node.inputs]
        if missing := [name for name in node.reads() if name not in known]:
            raise ModelError(f"layer {node.label!r} reads {missing[0]!r}, which no earlier layer makes")
        if not known.isdisjoint(node.outputs):
            raise ModelError(f"a {node.kind} layer has no output of its own: {node.outputs}")
        known.update(filter(None, node.outputs))
        graph.types.update(_infer(graph, node))
        check_node(graph, node)
        if (values := _fold(graph, node)) is not None:
            graph.constants.update(zip(node.outputs, values, strict=True))
        elif _changes_nothing(graph, node) and node.output not in pinned:
            aliases[node.output] = node.inputs[0]
        else:
            kept.append(node)
    if missing := [name for name in graph.outputs if name not in known]:
        raise ModelError(f"no layer makes the output {missing[0]!r}")
    graph.nodes = kept
    return graph.cut(graph.inputs, graph.outputs)
