"""Reads a model's float tail as arithmetic within each pixel, so that the engine can run it in one pass.

A detector's tail mostly moves values about. So each of its tensors is held as strands: a strand is one value for
each pixel of a map, lying in the tensor at `offset + pixel * stride`. Reshaping, transposing, joining and slicing
only change where strands lie, and cost nothing; arithmetic makes new ones.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from visoc.base.arrays import Array, round_up
from visoc.graph.attributes import slice_ranges
from visoc.graph.ir import OPSET, Graph, Node
from visoc.graph.layers import ROW_BLOCK, Decode, Instruction, Scatter, View
from visoc.graph.operators import RESHAPING

_MOST_ROWS = 8192
_MOST_WEIGHTS = 256  # more make a layer of the network, which ONNX Runtime runs faster


class _NotWithinPixelsError(Exception):
    """The tail mixes pixels, or uses an operator that is not read here."""


def _require(condition: object) -> None:
    if not condition:
        raise _NotWithinPixelsError


@dataclass(eq=False)
class _Level:
    """The program for maps of one size."""

    pixels: int
    inputs: list[View] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    rows: int = 0

    def __post_init__(self) -> None:
        # However a reshape splits the pixels into axes, a step along each axis is a divisor of their count.
        numbers = np.arange(1, self.pixels)
        self.probes = np.concatenate(
            [[0], numbers[self.pixels % numbers == 0], np.linspace(0, self.pixels - 1, 32)]
        ).astype(int)

    def add(self, instruction: Instruction) -> Array:
        self.instructions.append(instruction)
        self.rows += instruction.rows
        _require(self.rows <= _MOST_ROWS)
        return np.arange(self.rows - instruction.rows, self.rows)


@dataclass(frozen=True)
class _Strands:
    """Those of one level in one tensor, with the places of the probe pixels: (strands, probes)."""

    rows: Array
    places: Array

    def coordinates(self, shape: tuple[int, ...]) -> list[Array]:
        return list(np.unravel_index(self.places, shape))

    @property
    def strides(self) -> Array:
        return np.asarray(self.places[:, 1] - self.places[:, 0])


_Tensor = dict[_Level, _Strands]


def _placed(level: _Level, rows: Array, coordinates: list[Array], shape: tuple[int, ...]) -> _Strands:
    strands = _Strands(rows, np.asarray(np.ravel_multi_index(tuple(coordinates), shape)))
    _require((strands.places == strands.places[:, :1] + strands.strides[:, None] * level.probes).all())
    return strands


def _shifted(axis: int, by: int, coordinates: list[Array]) -> list[Array]:
    return [at + by * (k == axis) for k, at in enumerate(coordinates)]


class _Reader:
    def __init__(self, graph: Graph, views: Mapping[str, View]) -> None:
        self._graph, self.levels = graph, dict[tuple[int, int], _Level]()
        self.tensors: dict[str, _Tensor] = {}
        for name in graph.inputs:
            _require(name in views and graph.shape(name)[0] == 1)
            channels, height, width = views[name].shape
            level = self.levels.setdefault((height, width), _Level(height * width))
            numbers = np.arange(channels)
            self.tensors[name] = {level: _Strands(level.rows + numbers, numbers[:, None] * level.pixels + level.probes)}
            level.inputs.append(views[name])
            level.rows += round_up(channels, ROW_BLOCK)

    def _tensor(self, name: str) -> _Tensor:
        _require(name in self.tensors)
        return self.tensors[name]

    def visit(self, node: Node) -> None:
        graph = self._graph
        _require(all(graph.shape(name) and graph.is_float(name) for name in node.outputs))
        shape, axis = graph.shape(node.inputs[0]), node.attributes.get("axis", 0)
        if node.kind in RESHAPING:
            results = [self._tensor(node.inputs[0])]
        elif node.kind == "Transpose":
            order = node.attributes.get("perm", range(len(shape))[::-1])
            results = [self._moved(node.inputs[0], node.output, lambda places: [places[k] for k in order])]
        elif node.kind == "Slice" and (ranges := slice_ranges(graph, node)):
            results = [self._sliced(node.inputs[0], node.output, ranges)]
        elif node.kind == "Split":
            ends = np.cumsum([graph.shape(name)[axis] for name in node.outputs]).tolist()
            cuts = [
                [range(start, end) if k == axis % len(shape) else range(n) for k, n in enumerate(shape)]
                for start, end in zip([0, *ends], ends, strict=False)
            ]
            results = [
                self._sliced(node.inputs[0], name, ranges) for name, ranges in zip(node.outputs, cuts, strict=True)
            ]
        elif node.kind == "Concat":
            results = [self._joined(node, axis % len(shape))]
        elif node.kind in ("Softmax", "Conv"):
            results = [
                dict(self._along_axis(node, level, strands) for level, strands in self._tensor(node.inputs[0]).items())
            ]
        else:
            results = [self._arithmetic(node)]
        self.tensors.update(zip(node.outputs, results, strict=True))

    def _moved(self, source: str, output: str, move: Callable[[list[Array]], list[Array]]) -> _Tensor:
        before, after = self._graph.shape(source), self._graph.shape(output)
        return {
            level: _placed(level, each.rows, move(each.coordinates(before)), after)
            for level, each in self._tensor(source).items()
        }

    def _sliced(self, source: str, output: str, ranges: list[range]) -> _Tensor:
        result = {}
        for level, strands in self._tensor(source).items():
            pairs = list(zip(strands.coordinates(self._graph.shape(source)), ranges, strict=True))
            inside = np.all(
                [(at >= kept.start) & (at < kept.stop) & ((at - kept.start) % kept.step == 0) for at, kept in pairs], 0
            )
            chosen = inside.all(1)
            _require((chosen == inside.any(1)).all())
            if chosen.any():
                places = [(at[chosen] - kept.start) // kept.step for at, kept in pairs]
                result[level] = _placed(level, strands.rows[chosen], places, self._graph.shape(output))
        return result

    def _joined(self, node: Node, axis: int) -> _Tensor:
        parts, start = [], 0
        for name in node.inputs:
            parts.append(self._moved(name, node.output, partial(_shifted, axis, start)))
            start += self._graph.shape(name)[axis]
        found = {level: [part[level] for part in parts if level in part] for level in self.levels.values()}
        return {
            level: _Strands(np.concatenate([s.rows for s in each]), np.concatenate([s.places for s in each]))
            for level, each in found.items()
            if each
        }

    def _operand(self, name: str, level: _Level, strands: _Strands, shape: tuple[int, ...]) -> Array:
        """The rows of `name` that meet `strands` when it is broadcast to their tensor's `shape`."""
        if (value := self._graph.constants.get(name)) is not None:
            pixels = np.arange(level.pixels if value.size > 1 else 1)
            values = np.broadcast_to(value, shape).flat[strands.places[:, :1] + strands.strides[:, None] * pixels]
            values = values[:, :1] if (values == values[:, :1]).all() else values
            return level.add(Instruction("constant", np.zeros((len(values), 0), int), values.astype(np.float32)))
        own, source = self._graph.shape(name), self._tensor(name).get(level)
        _require(source and len(own) == len(shape))
        assert source
        places = np.asarray(np.ravel_multi_index(tuple(strands.coordinates(shape)), own, mode="clip"))
        order = source.places[:, 0].argsort()
        found = order[np.searchsorted(source.places[order, 0], places[:, 0]) % len(order)]
        _require((source.places[found] == places).all())
        return np.asarray(source.rows[found])

    def _arithmetic(self, node: Node) -> _Tensor:
        graph, shape, kind, inputs = self._graph, self._graph.shape(node.output), node.kind, node.inputs
        if kind == "Pow" and inputs[1] in graph.constants and (graph.constants[inputs[1]] == 2).all():
            kind, inputs = "Mul", inputs[:1] * 2
        _require(kind in ("Add", "Sub", "Mul", "Div", "Sigmoid", "Exp", "Sqrt"))
        result = {}
        for level, strands in self._tensor(
            next((n for n in inputs if n in self.tensors and graph.shape(n) == shape), "")
        ).items():
            operands = np.stack([self._operand(name, level, strands, shape) for name in inputs], 1)
            result[level] = replace(strands, rows=level.add(Instruction(kind, operands)))  # type: ignore[arg-type]
        return result

    def _along_axis(self, node: Node, level: _Level, strands: _Strands) -> tuple[_Level, _Strands]:
        """A softmax or a 1x1 convolution: each combines the strands that differ only along one axis."""
        graph, shape = self._graph, self._graph.shape(node.inputs[0])
        axis = node.attributes.get("axis", -1) % len(shape) if node.kind == "Softmax" else 1
        along = strands.coordinates(shape)[axis]
        starts = strands.places - along * math.prod(shape[axis + 1 :])
        _require((along == along[:, :1]).all() and len(along) % shape[axis] == 0)
        groups = np.lexsort((along[:, 0], starts[:, 0])).reshape(-1, shape[axis])
        _require((starts[groups] == starts[groups[:, :1]]).all())
        if node.kind == "Softmax":
            return level, _Strands(
                level.add(Instruction("Softmax", strands.rows[groups])), strands.places[groups.ravel()]
            )
        weights, after = graph.constants.get(node.inputs[1], np.zeros(0)), graph.shape(node.output)
        _require(weights.shape[1:] == (shape[1], 1, 1) and weights.size <= _MOST_WEIGHTS and after[2:] == shape[2:])
        _require(
            not np.any(graph.constants.get(node.input(2), bool(node.input(2))))
            and not np.any(node.attributes.get("pads", 0))
        )
        values = np.tile(weights[..., 0, 0], (len(groups), 1))
        rows = level.add(Instruction("linear", strands.rows[groups].repeat(len(weights), 0), values))
        places = [at[groups[:, 0]].repeat(len(weights), 0) for at in strands.coordinates(shape)]
        places[1] += np.tile(np.arange(len(weights)), len(groups))[:, None]
        return level, _placed(level, rows, places, after)

    def scatters(self, level: _Level, name: str) -> list[Scatter]:
        strands = self.tensors[name].get(level)
        if strands is None:
            return []
        order = strands.places[:, 0].argsort()
        rows, offsets, strides = strands.rows[order], strands.places[order, 0], strands.strides[order]
        return [
            Scatter(name, rows[strides == k], offsets[strides == k], max(int(k), 1))
            for k in sorted(set(strides.tolist()))
        ]


def match_decoding(tail: Graph, views: Mapping[str, View]) -> list[Decode] | None:
    """`tail` as a program for each size of map, if its inputs are all `views` and it works within pixels."""
    try:
        _require(tail.opsets.get("", 0) >= OPSET and tail.inputs)
        reader = _Reader(tail, views)
        for node in tail.nodes:
            reader.visit(node)
        for name in tail.outputs:  # no element may be left unwritten
            _require(
                sum(len(each.rows) * level.pixels for level, each in reader.tensors[name].items())
                == math.prod(tail.shape(name))
            )
    except _NotWithinPixelsError:
        return None
    return [
        Decode(f"tail {height}x{width}", tuple(level.inputs), tuple(level.instructions), scatters)
        for (height, width), level in reader.levels.items()
        if (scatters := tuple(scatter for name in tail.outputs for scatter in reader.scatters(level, name)))
    ]
