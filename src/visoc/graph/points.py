"""The places where a graph quantises a tensor, under the names that the float model gave them."""

from dataclasses import dataclass

from visoc.base.arrays import Array
from visoc.graph.ir import Graph, Node

# How the compiler names a tensor as its layer makes it, and once its channels are equalised.
UNQUANTISED, SCALED = "/float", "/scaled"


@dataclass(frozen=True, eq=False)
class Point:
    """The real values are the dequantised ones divided by `factors`."""

    original: str
    entry: Node  # the first node of the quantiser
    quantised: str
    dequantised: str
    factors: Array | float


def find_points(graph: Graph) -> list[Point]:
    producers, consumers, points = graph.producers(), graph.consumers(), []
    for node in graph.nodes:
        readers = [reader for reader in consumers[node.output] if reader and reader.kind == "DequantizeLinear"]
        if node.kind == "QuantizeLinear" and readers:
            entry = producers.get(node.inputs[0], node) if node.inputs[0].endswith(SCALED) else node
            factors = 1.0 if entry is node else graph.constants.get(entry.input(1), 1.0)
            points.append(
                Point(entry.inputs[0].removesuffix(UNQUANTISED), entry, node.output, readers[0].output, factors)
            )
    return points
