"""Inner tensors, as users name them."""

from collections.abc import Sequence
from difflib import get_close_matches

from visoc.base.errors import ArgumentError
from visoc.graph.ir import Graph
from visoc.graph.points import SCALED, UNQUANTISED

_QUANTISERS_OWN = UNQUANTISED, SCALED, "/quantised", "/equalised", "/restored", "/sigmoid"


def inner_tensors(graph: Graph) -> list[str]:
    """Those that depend on an input, without the steps that quantising has put between them."""
    variable = dict.fromkeys(graph.inputs)
    for node in graph.nodes:
        if any(name in variable for name in node.reads()):
            variable |= dict.fromkeys(filter(None, node.outputs))
    return [name for name in variable if name not in graph.inputs and not name.endswith(_QUANTISERS_OWN)]


def find_tensors(graph: Graph, names: Sequence[str]) -> list[str]:
    """The tensor that each name means: itself, or the output of the layer of that name."""
    known = {node.name: node.output.removesuffix(UNQUANTISED) for node in graph.nodes if node.name}
    known |= {name: name for name in graph.producers()}
    if not names:
        raise ArgumentError("name at least one tensor or layer; `tensor_names` lists the tensors")
    for name in names:
        if not isinstance(name, str) or name not in known:
            nearest = get_close_matches(str(name), inner_tensors(graph), n=1)
            hint = f"did you mean {nearest[0]!r}? " if nearest else ""
            raise ArgumentError(f"the model has no tensor or layer {name!r}; {hint}`tensor_names` lists the tensors")
    return [known[name] for name in names]
