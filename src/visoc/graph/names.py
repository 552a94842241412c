"""Inner tensors, under the names that the float model gave them."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

import numpy as np

from visoc.base.errors import ArgumentError
from visoc.graph.ir import Graph, Node
from visoc.graph.points import SCALED, UNQUANTISED, find_points

_EQUALISED = "/equalised"
_QUANTISERS_OWN = UNQUANTISED, SCALED, "/quantised", "/restored"


def inner_tensors(graph: Graph) -> list[str]:
    """Those that depend on an input, without the steps that quantising has put between them."""
    variable = dict.fromkeys(graph.inputs)
    for node in graph.nodes:
        if any(name in variable for name in node.reads()):
            variable |= dict.fromkeys(filter(None, node.outputs))
    names = dict.fromkeys(name.removesuffix(_EQUALISED) for name in variable if not name.endswith(_QUANTISERS_OWN))
    return [name for name in names if name not in graph.inputs]


def _find(graph: Graph, names: Sequence[str]) -> list[str]:
    tensors = inner_tensors(graph)
    known = {node.name: node.output.removesuffix(UNQUANTISED) for node in graph.nodes if node.name}
    known |= {name: name for name in (*graph.producers(), *tensors)}
    if not names:
        raise ArgumentError("name at least one tensor or layer; `tensor_names` lists the tensors")
    for name in names:
        if not isinstance(name, str) or name not in known:
            hint = "".join(f"did you mean {near!r}? " for near in get_close_matches(str(name), tensors, n=1))
            raise ArgumentError(f"the model has no tensor or layer {name!r}; {hint}`tensor_names` lists the tensors")
    return list(dict.fromkeys(known[name] for name in names))


def cut_at(graph: Graph, names: Sequence[str]) -> Graph:
    """The graph up to these tensors, or to the outputs of these layers."""
    whole = replace(graph, nodes=list(graph.nodes), constants=dict(graph.constants), types=dict(graph.types))
    producers, factors = graph.producers(), {point.dequantised: point.factors for point in find_points(graph)}

    def restore(name: str) -> str:
        """A tensor that only layers with weights read is in the file in its equalised form alone."""
        name = name.removesuffix(_EQUALISED)
        if name not in producers and (twin := producers.get(name + _EQUALISED)):
            if twin.output in factors:
                inverse = whole.add_constant(f"{name}/inverse", np.asarray(1 / factors[twin.output], np.float32))
                node = Node("Mul", [twin.output, inverse], [name])
            else:
                outputs = [output.removesuffix(_EQUALISED) for output in twin.outputs]
                node = replace(twin, inputs=list(map(restore, twin.inputs)), outputs=outputs)
            whole.nodes.append(node)
            for output, like in zip(node.outputs, twin.outputs, strict=True):
                producers[output], whole.types[output] = node, graph.types[like]
        return name

    return whole.cut(graph.inputs, [restore(name) for name in _find(graph, names)])
