"""One Caffe layer, as the function that turns it into ONNX nodes sees it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from visoc.base.arrays import Array
from visoc.base.errors import ModelError
from visoc.compiler.text_format import Message
from visoc.graph.ir import Graph, Node

_TRAINING_ONLY = "engine weight_filler bias_filler scale_filler filler"


@dataclass
class Layer:
    """`inputs` are the graph's names for its bottoms. `notes` is what layers tell later ones of their outputs."""

    graph: Graph
    message: Message
    name: str
    kind: str
    inputs: list[str]
    tops: list[str]
    blobs: Callable[[], list[Array]]
    notes: dict[str, Any]
    nodes: list[Node] = field(default_factory=list)

    def error(self, text: str) -> ModelError:
        return self.message.error(f"layer {self.name!r} ({self.kind}): {text}")

    def require(self, condition: object, text: str) -> None:
        if not condition:
            raise self.error(text)

    def settings(self, section: str, ignored: str = "", /, **forms: Any) -> SimpleNamespace:
        """The keys of `<section>_param`, as `Message.read` gives them."""
        key = f"{section}_param"
        for other, values in self.message.fields.items():
            if other != key and other.endswith("_param") and key not in self.message.fields:
                raise self.message.error(f"unknown key {other!r}; did you mean {key!r}?", values[0].line)
        parameters: Message = self.message.get(key, Message)
        return parameters.read(f"{ignored} {_TRAINING_ONLY}", **forms)

    def input(self, number: int = 0) -> str:
        self.require(number < len(self.inputs), f"it needs {number + 1} bottom(s)")
        return self.inputs[number]

    def shape(self, number: int = 0, rank: int | None = None) -> tuple[int, ...]:
        dimensions = self.graph.dimensions(self.input(number))
        self.require(dimensions is not None and all(dimensions), "the shape of its input is empty or not fixed")
        shape = self.graph.shape(self.input(number))
        self.require(rank in (None, len(shape)), f"its input must have {rank} axes, not the shape {shape}")
        return shape

    def axis(self, axis: int) -> int:
        rank = len(self.shape())
        self.require(-rank <= axis < rank, f"its input has no axis {axis}")
        return axis % rank

    def weights(self, *shapes: Sequence[int]) -> list[Array]:
        """Old files give every array four axes, so axes of one are not compared."""
        blobs = self.blobs()
        fits = len(blobs) == len(shapes) and all(
            blob.size == math.prod(shape) and [n for n in blob.shape if n != 1] == [n for n in shape if n != 1]
            for blob, shape in zip(blobs, shapes, strict=True)
        )
        found = ", ".join(str(blob.shape) for blob in blobs) or "none of that name"
        needed = ", ".join(str(tuple(shape)) for shape in shapes)
        self.require(fits, f"it needs weights of shape {needed}, but the caffemodel has {found}")
        return [blob.reshape(shape) for blob, shape in zip(blobs, shapes, strict=True)]

    def constant(self, value: ArrayLike) -> str:
        array = np.asarray(value)
        stem = f"{self.name}/constant_{len(self.graph.constants)}"
        return self.graph.add_constant(stem, array.astype(np.float32 if array.dtype.kind == "f" else np.int64))

    def several(self, count: int, op: str, /, *inputs: ArrayLike, domain: str = "", **attributes: Any) -> list[str]:
        """Add a node with `count` outputs. Numbers and arrays among its inputs become constants."""
        names = [part if isinstance(part, str) else self.constant(part) for part in inputs]
        stem = f"{self.name}/{len(self.graph.nodes) + len(self.nodes)}"
        outputs = [f"{stem}_{k}" if k else stem for k in range(count)]
        self.nodes.append(Node(op, names, outputs, attributes, stem, domain))
        return list(outputs)

    def __call__(self, op: str, *inputs: ArrayLike, **attributes: Any) -> str:
        return self.several(1, op, *inputs, **attributes)[0]

    def affine(self, x: str, gain: float, offset: float = 0) -> str:
        scaled = x if gain == 1 else self("Mul", x, float(gain))
        return self("Add", scaled, float(offset)) if offset else scaled


# Returns a tensor for each top.
Converter = Callable[[Layer], str | list[str]]
