"""A model's segments, listed and run one by one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from visoc.base.arrays import Array
from visoc.base.errors import ArgumentError
from visoc.engine.plan import Stage
from visoc.graph.ir import Graph
from visoc.runtime.network import Network, made_by, read_by
from visoc.runtime.ports import Port

_BOX_COLUMNS = 5  # the picture of the batch, and the corners


@dataclass(frozen=True, eq=False)
class Segment:
    """Layers that run together, on "engine", "ONNX Runtime" or "Python". Its ports are float tensors."""

    number: int
    runs_on: str
    layers: list[str]
    inputs: list[Port]
    outputs: list[Port]


def list_segments(graph: Graph, network: Network) -> list[Segment]:
    return [
        Segment(
            number,
            part.runs_on,
            network.layers(part),
            *([Port.of(graph, name, network.plan) for name in names] for names in (read_by(part), made_by(part))),
        )
        for number, part in enumerate(network.segments)
    ]


def _with_all_boxes(array: Array, port: Port) -> Array:
    """A model with a fixed number of boxes has rows of zeros for those that it did not find."""
    rows = port.shape[0] if port.shape and port.shape[1:] == array.shape[1:] == (_BOX_COLUMNS,) else None
    return np.pad(array, [(0, rows - len(array)), (0, 0)]) if rows and len(array) < rows else array


class Stepper:
    """One pass through a model, which the caller takes a segment at a time. `tensors` has all that is known so far."""

    def __init__(self, graph: Graph, network: Network, feeds: dict[str, Array]) -> None:
        self.segments, self.tensors = list_segments(graph, network), feeds
        self._network, self._spaces = network, network.own_workspaces()
        # The engine's segments hand integers on to each other inside the arena, so they must keep their order.
        self._engine = [number for number, part in enumerate(network.segments) if isinstance(part, Stage)]
        self._next = 0

    def run(self, segment: Segment | int, feeds: Mapping[str, ArrayLike] | None = None) -> dict[str, Array]:
        """The segment's outputs. `feeds` stand in for inputs that other segments would make, such as boxes."""
        number = segment.number if isinstance(segment, Segment) else segment
        if number not in range(len(self.segments)):
            raise ArgumentError(f"the model has the segments 0 to {len(self.segments) - 1}, not {number!r}")
        ports = {port.name: port for port in self.segments[number].inputs}
        if unknown := (feeds or {}).keys() - ports.keys():
            raise ArgumentError(f"segment {number} reads {list(ports)}, not {unknown.pop()!r}")
        known, inputs = {**self.tensors, **(feeds or {})}, {}
        for name, port in ports.items():
            if name not in known:
                raise ArgumentError(f"segment {number} needs {name!r}; run the segment that makes it, or feed it")
            inputs[name] = _with_all_boxes(port.convert(known[name]), port)
            if not port.accepts(inputs[name].shape):
                raise ArgumentError(f"the input {name!r} has the shape {port.shape}, not {inputs[name].shape}")
        if number in self._engine:
            if self._engine.index(number) not in (0, self._next):
                raise ArgumentError(f"the engine's segments run once each, in the order {self._engine}")
            self._next = 0  # if it fails halfway, the arena is of no more use
        self.tensors |= self._network.run_in(self._spaces, inputs, [self._network.segments[number]])
        if number in self._engine:
            self._next = self._engine.index(number) + 1
        return {port.name: self.tensors[port.name] for port in self.segments[number].outputs}
