"""Finds where a network ends and its decoding begins, from the shape of the graph alone.

The tail mixes values of very different sizes, such as pixel positions and scores, so it must not be quantised.
"""

from visoc.graph.ir import Graph, Node
from visoc.graph.operators import RESHAPING, WEIGHTED, feature_shape, unary_steps

QUANTISING = ("QuantizeLinear", "DequantizeLinear")
_POOLING_REGIONS = ("MaxRoiPool", "RoiAlign", "PSROIPooling")
_SCORING = ("Sigmoid", "Add", "Sub", "Mul", "Div")  # steps that decode, where others are a layer's activation


def _behind_reshapes(name: str, producers: dict[str, Node], kinds: tuple[str, ...]) -> str:
    while (node := producers.get(name)) and node.kind in kinds:
        name = node.inputs[0]
    return name


def last_tensors(graph: Graph) -> list[str]:
    """The outputs of the weighted layers that feed no other, each after its activation; and maps cut into regions."""
    producers, consumers = graph.producers(), graph.consumers()

    def is_layer(node: Node) -> bool:
        if node.kind not in WEIGHTED or node.inputs[1] in variable or node.output in per_region:
            return False
        source = producers.get(_behind_reshapes(node.inputs[0], producers, (*RESHAPING, *QUANTISING, "Transpose")))
        return not source or source.kind != "Softmax"  # weights on a softmax take its mean: that is decoding

    variable, per_region = set(graph.inputs), set[str]()
    for node in graph.nodes:
        # A second stage's rows change places with the least change in the first, so they cannot be compared.
        if node.op in _POOLING_REGIONS or not per_region.isdisjoint(node.reads()):
            per_region.update(node.outputs)
        if not variable.isdisjoint(node.reads()):
            variable.update(node.outputs)
    layers = [node for node in graph.nodes if is_layer(node)]
    inner = set(graph.ancestors(node.inputs[0] for node in layers))
    names = []
    for name in (node.output for node in layers if node not in inner):
        while len(readers := consumers[name]) == 1 and (reader := readers[0]):
            if reader.kind not in QUANTISING and (reader.kind in _SCORING or not unary_steps(graph, reader)):
                break
            name = reader.output
        names.append(name)
    pooled = [node.inputs[0] for node in graph.nodes if node.op in _POOLING_REGIONS]
    return list(dict.fromkeys(names + pooled))


def logits_tensor(graph: Graph) -> str | None:
    """A classifier's scores before any softmax."""
    if len(graph.outputs) != 1:
        return None
    producers, name = graph.producers(), graph.outputs[0]
    node = producers.get(_behind_reshapes(name, producers, (*RESHAPING, *QUANTISING)))
    if node and node.kind in ("Softmax", "LogSoftmax"):
        name = node.inputs[0]
    elif node and node.kind == "Sigmoid":
        return None  # independent scores, which a softmax would misread
    shape = feature_shape(graph, name)
    return name if shape and shape[0] > 1 and shape[1:] == (1, 1) else None
