"""Which ONNX nodes the engine can run, and as what. The compiler and the loader both ask here."""

import math
from collections.abc import Callable

import numpy as np

from visoc.base.arrays import Array
from visoc.graph.attributes import Window, channel_affine, channel_constant, resize_positions, slice_ranges, window_of
from visoc.graph.folding import silu_steps
from visoc.graph.ir import SILU, Graph, Node
from visoc.graph.layers import Average, Blend, Convolution, Maximum, Operation, Phases, Shape, Step, StepKind

WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
RESHAPING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
_LARGEST_POOL = 1 << 15  # so that a sum of 16-bit values fits 32 bits; 8-bit values allow 256 times as many
_LONGEST_MAXIMUM = 64  # taps along one axis, which kernels unroll


def feature_shape(graph: Graph, name: str) -> Shape | None:
    """(channels, height, width) of a float tensor that is N x C x H x W or N x C."""
    shape = graph.shape(name)
    if len(shape) not in (2, 4) or not all(shape) or not graph.is_float(name):
        return None
    return (shape[1], 1, 1) if len(shape) == 2 else (shape[1], shape[2], shape[3])


def unary_steps(graph: Graph, node: Node, producers: dict[str, Node] | None = None) -> tuple[str, list[Step]] | None:
    """The input and the steps of a node that changes each value on its own."""
    shape = graph.shape(node.output)
    if not feature_shape(graph, node.output):
        return None
    if affine := channel_affine(graph, node, producers):
        return affine[0], [Step("affine", affine[1:])]

    def step(kind: StepKind, *numbers: float) -> Step:
        return Step(kind, tuple(np.full(shape[1], number, np.float64) for number in numbers))

    attributes = node.attributes
    plain: dict[str, Callable[[], list[Step]]] = {
        "Relu": lambda: [step("clamp", 0, np.inf)],
        "LeakyRelu": lambda: [step("leaky", attributes.get("alpha", 0.01))],
        "Sigmoid": lambda: [step("sigmoid")],
        "Tanh": lambda: [step("scale", 2), step("sigmoid"), step("affine", 2, -1)],
        "HardSigmoid": lambda: [
            step("affine", attributes.get("alpha", 0.2), attributes.get("beta", 0.5)),
            step("clamp", 0, 1),
        ],
        "HardSwish": lambda: [step("hardswish")],
        SILU: lambda: silu_steps(shape[1]),
    }
    if node.kind in plain:
        return node.inputs[0], plain[node.kind]()
    if node.kind == "PRelu" and (slope := channel_constant(graph, node.inputs[1], shape, producers)) is not None:
        return node.inputs[0], [Step("leaky", (slope,))]
    if node.kind == "Clip" and all(not name or name in graph.constants for name in node.inputs[1:]):
        low, high = (graph.constants.get(node.input(k), np.array(end)) for k, end in ((1, -np.inf), (2, np.inf)))
        if low.size == high.size == 1 and low <= high:
            return node.inputs[0], [step("clamp", low.item(), high.item())]
    return None


def binary_operands(graph: Graph, node: Node) -> list[tuple[str, str]]:
    """The ways to read an Add or Mul of two tensors as (running value, operand of its shape or of one pixel)."""
    shape = graph.shape(node.output)
    if node.kind not in ("Add", "Mul") or not feature_shape(graph, node.output):
        return []
    fitting = (shape, (*shape[:2], *[1] * len(shape[2:])))
    return [
        (first, second)
        for first, second in (node.inputs, node.inputs[::-1])
        if graph.shape(first) == shape
        and graph.shape(second) in fitting
        and graph.constants.keys().isdisjoint(node.inputs)
    ]


def channel_picks(graph: Graph, node: Node) -> list[list[int]] | None:
    """For a node that only selects or reorders channels: those of its first input that each output has."""
    shape, attributes = graph.shape(node.input(0)), node.attributes
    if not feature_shape(graph, node.input(0)) or not all(feature_shape(graph, name) for name in node.outputs):
        return None
    along_channels = attributes.get("axis", 0) % len(shape) == 1
    if node.kind == "Split" and along_channels:
        ends = np.cumsum([graph.shape(name)[1] for name in node.outputs]).tolist()
        return [list(range(start, end)) for start, end in zip([0, *ends], ends, strict=False)]
    if node.kind == "Slice" and (ranges := slice_ranges(graph, node)):
        whole = all(len(kept) == shape[axis] for axis, kept in enumerate(ranges) if axis != 1)
        return [list(ranges[1])] if whole else None
    if node.kind == "Gather" and along_channels and (picks := graph.constants.get(node.inputs[1])) is not None:
        return (
            [(picks % shape[1]).tolist()]
            if picks.ndim == 1 and ((-shape[1] <= picks) & (picks < shape[1])).all()
            else None
        )
    return None


def shuffled(graph: Graph, node: Node, channels: int) -> list[int] | None:
    """The new order of the channels, for a Transpose of only the axes that a Reshape has made of them."""
    shape, order = graph.shape(node.input(0)), node.attributes.get("perm")
    if node.kind == "Transpose" and order and order[0] == 0:
        for end in range(2, len(shape) + 1):
            if math.prod(shape[1:end]) == channels and order[end:] == list(range(end, len(shape))):
                return list(np.arange(channels).reshape(1, *shape[1:end]).transpose(order[:end]).ravel().tolist())
    return None


def joins_channels(graph: Graph, node: Node) -> bool:
    if node.kind != "Concat" or not all(feature_shape(graph, name) for name in node.inputs):
        return False
    return bool(node.attributes["axis"] % len(graph.shape(node.output)) == 1)


def _pooling(graph: Graph, node: Node, before: Shape, after: Shape, bits: int) -> Operation:
    window = window_of(graph, node)
    if not window or len(node.outputs) > 1:
        return None
    taps = [window.taps(axis, after[axis + 1]) for axis in (0, 1)]
    inside = [(places >= 0) & (places < length) for places, length in zip(taps, before[1:], strict=True)]
    if not all(valid.any(1).all() for valid in inside):
        return None
    if "Max" in node.op:
        # A tap in the padding repeats one inside, which changes no maximum.
        fillers = [
            places[np.arange(len(places)), valid.argmax(1), None] for places, valid in zip(taps, inside, strict=True)
        ]
        return Maximum(*map(np.where, inside, taps, fillers)) if max(window.size) <= _LONGEST_MAXIMUM else None
    if window.dilation != (1, 1) or math.prod(window.size) > _LARGEST_POOL << (16 - bits):
        return None
    ranges = [
        np.stack([places[:, 0], places[:, -1] + 1], 1).clip(0, length)
        for places, length in zip(taps, before[1:], strict=True)
    ]
    if node.attributes.get("count_include_pad"):
        inside = [taps[axis] < before[axis + 1] + window.pads[axis + 2] for axis in (0, 1)]
    return Average(ranges[0], ranges[1], *((1 / valid.sum(1)).astype(np.float32) for valid in inside))


_NEAREST: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
}


def spatial_operation(graph: Graph, node: Node, bits: int = 16) -> Operation:
    """Pooling, resizing or cropping, on inputs of `bits` bits; None for any other node."""
    before, after = feature_shape(graph, node.input(0)), feature_shape(graph, node.output)
    if not before or not after or graph.shape(node.inputs[0])[:2] != graph.shape(node.output)[:2]:
        return None
    if node.kind in ("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"):
        return _pooling(graph, node, before, after, bits)
    if node.kind == "Resize" and (positions := resize_positions(graph, node)):
        mode, rounding = node.text("mode", "nearest"), _NEAREST.get(node.text("nearest_mode", "round_prefer_floor"))
        if mode == "nearest" and rounding:
            return Maximum(*(rounding(places).astype(int)[:, None] for places in positions))
        return Blend(*positions) if mode == "linear" else None
    if node.kind == "Slice" and before != after and (ranges := slice_ranges(graph, node)):
        return Maximum(*(np.array(kept)[:, None] for kept in ranges[2:]))
    return None


def output_axis(node: Node) -> int:
    """The axis of a weighted layer's weights that counts its outputs."""
    return 0 if node.kind == "Conv" or node.attributes.get("transB") else 1


def _phases(weights: Array, window: Window, groups: int) -> Phases:
    """`weights` are as a ConvTranspose has them: inputs, outputs of the group, rows, columns."""
    by_group = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
    forward, phases = by_group.reshape(-1, *by_group.shape[2:]), {}
    for phase in np.ndindex(*window.stride):
        reached = []  # for each axis: the taps that land on this phase, and the input that each comes from
        for axis in (0, 1):
            shifts = phase[axis] + window.pads[axis] - np.arange(window.size[axis]) * window.dilation[axis]
            taps = np.flatnonzero(shifts % window.stride[axis] == 0)
            reached.append((taps, shifts[taps] // window.stride[axis]))
        (rows, down), (columns, across) = reached
        top, left = (int(shifts.min()) if shifts.size else 0 for shifts in (down, across))
        size = int(down.max(initial=top)) - top + 1, int(across.max(initial=left)) - left + 1
        kernel = np.zeros((*forward.shape[:2], *size), forward.dtype)
        kernel[:, :, (down - top)[:, None], across - left] = forward[:, :, rows[:, None], columns]
        phases[phase[0], phase[1]] = Convolution(kernel, Window(size, pads=(-top, -left, 0, 0)), groups)
    return Phases(window.stride, phases)


def weighted_operation(graph: Graph, node: Node, weights: Array, source: Shape) -> Convolution | Phases | None:
    """A weighted layer on an input that is, or was flattened from, `source`."""
    shape, after, attributes = graph.shape(node.inputs[0]), feature_shape(graph, node.output), node.attributes
    if not after or not weights.size:
        return None
    if node.kind in ("Gemm", "MatMul"):
        matrix = weights.T if output_axis(node) else weights
        plain = not attributes.get("transA") and attributes.get("alpha", 1) == attributes.get("beta", 1) == 1
        if len(shape) != 2 or matrix.shape != (after[0], math.prod(source)) or not plain:
            return None
        return Convolution(matrix.reshape(-1, *source), Window(source[1:]))
    window, groups = window_of(graph, node), attributes.get("group", 1)
    if not window or shape[1:] != source or groups < 1 or after[0] % groups or source[0] % groups:
        return None
    if node.kind == "Conv":
        return Convolution(weights, window, groups) if weights.shape[:2] == (after[0], source[0] // groups) else None
    if "output_shape" in attributes or node.text("auto_pad", "NOTSET").startswith("SAME"):
        return None
    return _phases(weights, window, groups) if weights.shape[:2] == (source[0], after[0] // groups) else None
