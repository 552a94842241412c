"""Cuts a graph into segments that take turns: the engine's, those of ONNX Runtime, and custom layers."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby

from visoc.graph.custom import is_custom
from visoc.graph.decoding import match_decoding
from visoc.graph.ir import Graph, Node
from visoc.graph.layers import Export, Import, Layer, Task, Tensor, views_of
from visoc.graph.matching import Matches, match_layers


@dataclass
class EngineSegment:
    """Imports come first and exports last, so a caller that needs neither can skip them."""

    tasks: list[Task]


@dataclass
class FloatSegment:
    graph: Graph


Segment = EngineSegment | FloatSegment


def _needed(graph: Graph, matches: Matches, wanted: Collection[str]) -> list[Task | Node]:
    """What must run, each item after those that it reads."""
    names, tensors = set(wanted), set[Tensor]()
    by_name = {tensor.name: tensor for tensor in matches.makers}
    items: list[Task | Node] = []
    for node in reversed(graph.nodes):
        tasks: list[Task] = []
        if node.kind == "QuantizeLinear" and by_name.get(node.output) in tensors:
            tasks.append(matches.makers[by_name[node.output]])
        for name in node.outputs:
            view = matches.views.get(name) if name in names else None
            # A tensor that would only pass through the engine stays outside it.
            if view and any(isinstance(matches.makers[tensor], Layer) for tensor in view.tensors):
                tasks.append(Export(name, view))
                names.remove(name)
        for task in tasks:
            names.update([task.name] if isinstance(task, Import) else [])
            tensors.update(tensor for view in views_of(task) for tensor in view.tensors)
        items += tasks
        if not names.isdisjoint(node.outputs):
            items.append(node)
            names.update(node.reads())
    return items[::-1]


def _stages(items: list[Task | Node]) -> list[list[Task | Node]]:
    """Each item in the earliest stage of its own kind that comes after all that it reads."""
    stage_of: dict[str | Tensor, int] = {}
    stages: dict[int, list[Task | Node]] = {}
    for item in items:
        reads: Sequence[str | Tensor] = []
        makes: Sequence[str | Tensor] = []
        if isinstance(item, Node):
            reads, makes = list(item.reads()), item.outputs
        else:
            reads = [item.name] if isinstance(item, Import) else [t for view in views_of(item) for t in view.tensors]
            makes = [item.output if isinstance(item, Import | Layer) else item.name]
        stage = max((stage_of.get(source, 0) for source in reads), default=0)
        stage += stage % 2 != isinstance(item, Node)  # the engine has the even stages
        stage_of.update(dict.fromkeys(makes, stage))
        stages.setdefault(stage, []).append(item)
    return [stages[stage] for stage in sorted(stages)]


def _part(graph: Graph, nodes: list[Node], later: Collection[str]) -> Graph:
    """`nodes` as a graph, whose outputs are those of their tensors that are needed `later`."""
    made = [name for node in nodes for name in node.outputs]
    outside = {*made, *graph.constants}
    inputs = list(dict.fromkeys(name for node in nodes for name in node.reads() if name not in outside))
    return graph.cut(inputs, [name for name in made if name in later])


def split_at_custom_layers(graph: Graph) -> list[Graph]:
    """Parts in running order: each custom layer alone, and the nodes between them."""
    groups = [list(nodes) for _, nodes in groupby(graph.nodes, lambda node: is_custom(node) and node)]
    parts, later = [], set(graph.outputs)
    for nodes in reversed(groups):
        parts.append(_part(graph, nodes, later))
        later.update(parts[-1].inputs)
    return [part for part in reversed(parts) if part.nodes]


def split_graph(graph: Graph, cuts: Collection[str] = ()) -> list[Segment]:
    """Segments in running order. With `cuts`, all that is not needed to make those tensors is one last segment."""
    body = graph.cut(graph.inputs, cuts) if cuts else graph
    matches, in_body = match_layers(body), set(body.nodes)
    items = _needed(graph, matches, [*graph.outputs, *cuts])
    tail: list[Task | Node] = [item for item in items if isinstance(item, Node) and item not in in_body]
    segments: list[Segment] = []
    later = {*graph.outputs, *cuts}
    for group in reversed([*_stages([item for item in items if item not in tail]), tail]):
        if nodes := [item for item in group if isinstance(item, Node)]:
            part = _part(graph, nodes, later)
            exported = {item.name: item.input for item in items if isinstance(item, Export)}
            decodes = None if segments else match_decoding(part, exported)
            if decodes:
                segments.append(EngineSegment(list(decodes)))
            else:
                segments += map(FloatSegment, reversed(split_at_custom_layers(part)))
            later.update(part.inputs)
        elif group:
            tasks = [item for kind in (Import, Layer, Export) for item in group if isinstance(item, kind)]
            segments.append(EngineSegment([task for task in tasks if not isinstance(task, Node)]))
            later.update(task.name for task in tasks if isinstance(task, Import))
    return segments[::-1]
