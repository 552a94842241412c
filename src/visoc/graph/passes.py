"""Rewrites that leave a graph's results the same and bring it to the few forms that the engine runs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from visoc.base.arrays import Array
from visoc.graph.attributes import channel_affine, channel_constant, slice_ranges, window_of
from visoc.graph.ir import SILU, Graph, Node
from visoc.graph.shapes import infer_and_fold


@dataclass
class _Site:
    """A graph with its links. A rule looks back from one node, and gives the nodes that replace it."""

    graph: Graph

    def __post_init__(self) -> None:
        self.producers, self.consumers = self.graph.producers(), self.graph.consumers()

    def made_by(self, name: str, *kinds: str) -> Node | None:
        """The producer of `name`, if it is one of `kinds` and nothing else reads the tensor."""
        node = self.producers.get(name)
        return node if node and node.kind in kinds and len(self.consumers[name]) == 1 else None

    def is_number(self, name: str, number: float) -> bool:
        value = self.graph.constants.get(name)
        return value is not None and value.size == 1 and bool(abs(value.item() - number) < 1e-4)

    def weights(self, node: Node) -> tuple[Array, Array] | None:
        """A Conv's or Gemm's weights, outputs first, and its bias, both in float64."""
        weights, constants = self.graph.constants.get(node.inputs[1]), self.graph.constants
        if weights is None or weights.dtype != np.float32 or (node.input(2) and node.input(2) not in constants):
            return None
        bias = constants.get(node.input(2), np.zeros(len(weights)))
        if bias.shape != (len(weights),) or (node.kind == "Gemm" and node.attributes != {"transB": 1}):
            return None
        return weights.astype(np.float64), bias.astype(np.float64)

    def weighted(self, like: Node, source: str, weights: Array, bias: Array, output: str, **changes: object) -> Node:
        names = [
            self.graph.add_constant(f"{output}/{part}", value.astype(np.float32))
            for part, value in (("weights", weights), ("bias", bias))
        ]
        return Node(like.op, [source, *names], [output], {**like.attributes, **changes}, like.name)


Rule = Callable[[_Site, Node], list[Node] | None]


def _either_order(node: Node, kind: str) -> Iterator[tuple[str, str]]:
    if node.kind == kind:
        yield node.inputs[0], node.inputs[1]
        yield node.inputs[1], node.inputs[0]


def _silu(site: _Site, node: Node) -> list[Node] | None:
    for x, other in _either_order(node, "Mul"):
        if (gate := site.made_by(other, "Sigmoid")) and gate.inputs == [x]:
            return [Node(SILU, [x], node.outputs, name=node.name)]
    swish = node.kind == "Swish" and node.attributes.get("alpha", 1) == 1
    return [Node(SILU, node.inputs, node.outputs, name=node.name)] if swish else None


def _hard_swish(site: _Site, node: Node) -> list[Node] | None:
    """`x * HardSigmoid(x)`, and `x * clip(x + 3, 0, 6) / 6` with the division done first or last."""

    def sixth_of(last: Node | None) -> str:
        if last and last.kind == "Div" and site.is_number(last.inputs[1], 6):
            return last.inputs[0]
        return next((a for a, b in _either_order(last, "Mul") if site.is_number(b, 1 / 6)), "") if last else ""

    def is_ramp(name: str, x: str) -> bool:
        clip = site.made_by(name, "Clip")
        if not (clip and site.is_number(clip.input(1), 0) and site.is_number(clip.input(2), 6)):
            return False
        add = site.made_by(clip.inputs[0], "Add")
        return add is not None and any(a == x and site.is_number(b, 3) for a, b in _either_order(add, "Add"))

    def is_gate(name: str, x: str) -> bool:
        if (gate := site.made_by(name, "HardSigmoid")) and gate.inputs == [x]:
            return bool(
                abs(gate.attributes.get("alpha", 0.2) - 1 / 6) < 1e-4 and gate.attributes.get("beta", 0.5) == 0.5
            )
        return is_ramp(sixth_of(site.made_by(name, "Div", "Mul")), x)

    found = [x for x, other in _either_order(node, "Mul") if is_gate(other, x)]
    if product := site.made_by(sixth_of(node), "Mul"):
        found += [x for x, other in _either_order(product, "Mul") if is_ramp(other, x)]
    return [Node("HardSwish", found[:1], node.outputs, name=node.name)] if found else None


def _plain_gemm(site: _Site, node: Node) -> list[Node] | None:
    """Each fully connected layer as a Gemm with its outputs first and no factors."""
    graph, attributes = site.graph, node.attributes
    if node.kind not in ("MatMul", "Gemm") or attributes.get("transA") or (node.kind == "Gemm" and site.weights(node)):
        return None
    weights, shape = graph.constants.get(node.inputs[1]), graph.shape(node.output)
    if weights is None or weights.ndim != 2 or len(shape) != 2 or not graph.is_float(node.output):
        return None
    bias = channel_constant(graph, node.input(2), shape) if node.input(2) else np.zeros(shape[1])
    if bias is None:
        return None
    weights = (weights if attributes.get("transB") else weights.T) * attributes.get("alpha", 1)
    like = Node("Gemm", [], [], {"transB": 1}, node.name)
    return [site.weighted(like, node.inputs[0], weights, bias * attributes.get("beta", 1), node.output)]


def _fold_into_weights(site: _Site, node: Node) -> list[Node] | None:
    """Batch normalisation, or arithmetic with a constant for each channel, after a Conv or Gemm."""
    found = channel_affine(site.graph, node)
    layer = site.made_by(found[0], "Conv", "Gemm") if found else None
    if not found or not layer or not (parameters := site.weights(layer)):
        return None
    (_, gain, offset), (weights, bias) = found, parameters
    return [site.weighted(layer, layer.inputs[0], (weights.T * gain).T, bias * gain + offset, node.output)]


def _fold_padding(site: _Site, node: Node) -> list[Node] | None:
    pad = site.made_by(node.input(0), "Pad") if node.kind == "Conv" else None
    amounts = site.graph.constants.get(pad.input(1)) if pad else None
    if not pad or amounts is None or amounts.size != 8 or pad.input(3) or pad.text("mode", "constant") != "constant":
        return None
    if amounts.min() < 0 or amounts[[0, 1, 4, 5]].any() or (pad.input(2) and not site.is_number(pad.input(2), 0)):
        return None
    if node.text("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        return None
    pads = (amounts[[2, 3, 6, 7]] + node.attributes.get("pads", 0)).tolist()
    attributes = {**node.attributes, "auto_pad": "NOTSET", "pads": pads}
    return [Node("Conv", [pad.inputs[0], *node.inputs[1:]], node.outputs, attributes, node.name)]


def _spatial_mean(site: _Site, node: Node) -> list[Node] | None:
    axes = site.graph.constants.get(node.input(1)) if node.kind == "ReduceMean" else None
    if axes is None or len(site.graph.shape(node.inputs[0])) != 4 or sorted(axes.ravel() % 4) != [2, 3]:
        return None
    if node.attributes.get("keepdims", 1):
        return [Node("GlobalAveragePool", node.inputs[:1], node.outputs, name=node.name)]
    pooled = f"{node.output}/pooled"
    return [
        Node("GlobalAveragePool", node.inputs[:1], [pooled], name=node.name),
        Node("Flatten", [pooled], node.outputs),
    ]


def _space_to_depth_as_slices(site: _Site, node: Node) -> list[Node] | None:
    if node.kind != "SpaceToDepth" or not (shape := site.graph.shape(node.inputs[0])):
        return None
    if node.text("mode", "DCR") != "DCR":
        return None
    block, slices = node.attributes["blocksize"], []
    for y, x in np.ndindex(block, block):
        name = f"{node.output}/phase_{y}_{x}"
        limits = [
            site.graph.add_constant(f"{name}/range", np.array(v)) for v in ((y, x), shape[2:], (2, 3), (block,) * 2)
        ]
        slices.append(Node("Slice", [node.inputs[0], *limits], [name]))
    return [*slices, Node("Concat", [part.output for part in slices], node.outputs, {"axis": 1}, node.name)]


def _fold_space_to_depth(site: _Site, node: Node) -> list[Node] | None:
    """A convolution of the four phases of a picture (YOLO's Focus) is one of twice the size and stride."""
    graph = site.graph
    joined = site.made_by(node.input(0), "Concat") if node.kind == "Conv" else None
    if not joined or len(joined.inputs) != 4 or joined.attributes["axis"] not in (1, -3):
        return None
    parameters, window = site.weights(node), window_of(graph, node)
    if not parameters or not window or node.attributes.get("group", 1) != 1 or window.dilation != (1, 1):
        return None
    weights, sources = parameters[0], set()
    merged = np.zeros((len(weights), weights.shape[1] // 4, 2 * window.size[0], 2 * window.size[1]))
    for number, name in enumerate(joined.inputs):
        cuts = []
        while (cut := site.producers.get(name)) and cut.kind == "Slice" and (ranges := slice_ranges(graph, cut)):
            cuts.append(ranges)
            name = cut.inputs[0]
        if len(shape := graph.shape(name)) != 4 or shape[2] % 2 or shape[3] % 2:
            return None
        kept = [range(length) for length in shape]
        for ranges in reversed(cuts):
            kept = [whole[part.start : part.stop : part.step] for whole, part in zip(kept, ranges, strict=True)]
        y, x = kept[2].start % 2, kept[3].start % 2
        if kept != [range(shape[0]), range(shape[1]), range(y, shape[2], 2), range(x, shape[3], 2)]:
            return None
        sources.add(name)
        if len(sources) > 1 or shape[1] != merged.shape[1]:
            return None
        merged[..., y::2, x::2] += np.split(weights, 4, axis=1)[number]
    changes = {
        "kernel_shape": merged.shape[2:],
        "strides": np.multiply(window.stride, 2),
        "pads": np.multiply(window.pads, 2),
    }
    lists = {name: [int(length) for length in value] for name, value in changes.items()}
    return [site.weighted(node, sources.pop(), merged, parameters[1], node.output, auto_pad="NOTSET", **lists)]


def _rewrite(graph: Graph, rules: Sequence[Rule]) -> tuple[Graph, bool]:
    site, nodes, changed = _Site(graph), [], False
    for node in graph.nodes:
        replacement = next(filter(None, (rule(site, node) for rule in rules)), None)
        changed |= replacement is not None
        nodes += replacement or [node]
        site.producers.update((new.output, new) for new in replacement or ())
    graph.nodes = nodes
    return graph.cut(graph.inputs, graph.outputs), changed


def widen_pad_axes(graph: Graph) -> Graph:
    """ONNX allows them to be int32, but its shape inference reads only int64."""
    for node in graph.nodes:
        axes = graph.constants.get(node.input(3)) if node.kind == "Pad" else None
        if axes is not None and axes.dtype == np.int32:
            node.inputs[3] = graph.add_constant(node.inputs[3], axes.astype(np.int64))
    return graph


def fuse_activations(graph: Graph) -> Graph:
    """One node for each SiLU and HardSwish. Every tensor that remains keeps its type."""
    return _rewrite(graph, [_silu, _hard_swish])[0]


def canonicalise(graph: Graph) -> Graph:
    """Apply every rule until none fits. Those that change weights need float ones, and pass quantised layers by."""
    rules = [
        _plain_gemm,
        _fold_into_weights,
        _fold_padding,
        _spatial_mean,
        _space_to_depth_as_slices,
        _fold_space_to_depth,
    ]
    graph, changed = fuse_activations(graph), True
    while changed:
        graph, changed = _rewrite(graph, rules)
        graph = infer_and_fold(graph)
    return graph
