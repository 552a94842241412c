"""Layers with no standard operator, which a registered Python function computes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from visoc.base.arrays import Array
from visoc.base.errors import ArgumentError, ModelError
from visoc.graph.ir import CUSTOM_DOMAIN, Graph, Node

Dimensions = tuple[int | None, ...]
LayerFunction = Callable[[list[Array], dict[str, Any], Any], Any]
ShapeFunction = Callable[[list[Dimensions], dict[str, Any]], Sequence[Sequence[int | None]]]


@dataclass(frozen=True)
class _Registered:
    function: LayerFunction
    shapes: ShapeFunction | None
    data: Any


_registry: dict[tuple[str, str], _Registered] = {}


def register_layer(
    op: str,
    function: LayerFunction,
    *,
    shapes: ShapeFunction | None = None,
    data: Any = None,
    domain: str = CUSTOM_DOMAIN,
) -> None:
    """In models loaded from now on, layers of type `op` run `function(inputs, attributes, data)`.

    It returns an array, or a list with one for each output. `shapes(input_shapes, attributes)` gives a list of their
    shapes, with None for a length that varies; without it, the function is tried on zeros while the model loads.
    """
    if not isinstance(op, str) or not callable(function) or not (shapes is None or callable(shapes)):
        raise ArgumentError("register_layer takes an operator's name and a function; shapes is a function too")
    if onnx.defs.has(op, domain):
        raise ArgumentError(f"{op} is a standard operator, which cannot be replaced")
    _registry[domain, op] = _Registered(function, shapes, data)


def is_custom(node: Node) -> bool:
    return node.domain == CUSTOM_DOMAIN or (node.domain, node.op) in _registry


def check_registered(nodes: Iterable[Node]) -> None:
    missing = {node.op: node.label for node in nodes if is_custom(node) and (node.domain, node.op) not in _registry}
    if missing:
        listed = ", ".join(f"{op} (layer {label!r})" for op, label in missing.items())
        raise ModelError(f"no function is registered for {listed}; call visoc.register_layer before loading the model")


def _plain(attribute: Any) -> Any:
    if isinstance(attribute, list):
        return [_plain(item) for item in attribute]
    if isinstance(attribute, onnx.TensorProto):
        return numpy_helper.to_array(attribute)
    return attribute.decode(errors="replace") if isinstance(attribute, bytes) else attribute


def _read_only(array: Array) -> Array:
    view = array.view()
    view.setflags(write=False)  # other layers read it too
    return view


class CustomLayer:
    """A node, with the function that was registered for it when this was made."""

    def __init__(self, graph: Graph, node: Node) -> None:
        check_registered([node])
        self._graph, self._node, self._registered = graph, node, _registry[node.domain, node.op]
        self._attributes = {name: _plain(value) for name, value in node.attributes.items()}
        self._title = f"the custom layer {node.label!r} ({node.op})"

    def _compute(self, inputs: list[Array]) -> list[Array]:
        try:
            made = self._registered.function(
                list(map(_read_only, inputs)), dict(self._attributes), self._registered.data
            )
        except Exception as error:
            error.add_note(f"in {self._title}")
            raise
        arrays = list(made) if isinstance(made, list | tuple) else [made]
        numeric = all(isinstance(array, np.ndarray | np.generic) and array.dtype.kind in "biuf" for array in arrays)
        if len(arrays) != len(self._node.outputs) or not numeric:
            raise ModelError(f"{self._title} must return {len(self._node.outputs)} NumPy array(s) of numbers")
        # Copies, since the function may fill the same array on its next call.
        return [np.array(array, np.float32 if array.dtype.kind == "f" else None, order="C") for array in arrays]

    def run(self, tensors: Mapping[str, Array]) -> dict[str, Array]:
        """The outputs, which have the shapes and types that later layers were planned for."""
        graph, outputs = self._graph, {}
        inputs = [graph.constants[name] if name in graph.constants else tensors[name] for name in self._node.reads()]
        for name, array in zip(self._node.outputs, self._compute(inputs), strict=True):
            if not fits(graph.dimensions(name), array.shape):
                raise ModelError(
                    f"{self._title} gave the shape {array.shape}, not {graph.dimensions(name)}; "
                    "if a length varies, register it with shapes= and give None for that length"
                )
            outputs[name] = array.astype(graph.dtype(name) or array.dtype, copy=False)
        return outputs

    def _forms(self, dimensions: list[Dimensions]) -> list[tuple[int, list[int | None]]]:
        """The element type and shape of each output; nothing where they cannot be known before a run."""
        graph = self._graph
        if self._registered.shapes:
            shapes = self._registered.shapes(dimensions, dict(self._attributes))
            return [(onnx.TensorProto.FLOAT, [None if n is None else int(n) for n in shape]) for shape in shapes]
        if any(None in shape for shape in dimensions):
            return []
        zeros = [
            graph.constants[name] if name in graph.constants else np.zeros(graph.shape(name), graph.dtype(name))
            for name in self._node.reads()
        ]
        with np.errstate(all="ignore"):
            return [(helper.np_dtype_to_tensor_dtype(array.dtype), list(array.shape)) for array in self._compute(zeros)]

    def output_types(self) -> dict[str, onnx.TypeProto]:
        dimensions = [self._graph.dimensions(name) for name in self._node.reads()]
        if None in dimensions:
            return {}
        try:
            forms = self._forms([shape for shape in dimensions if shape is not None])
        except ModelError:
            raise
        except Exception as error:  # the user's own code, given whatever attributes the file holds
            how = "its shapes function" if self._registered.shapes else "without shapes=, it is tried on zeros, and"
            raise ModelError(f"cannot find the shapes of {self._title}: {how} raised {error!r}") from error
        if self._registered.shapes and len(forms) != len(self._node.outputs):
            raise ModelError(f"{self._title} has {len(self._node.outputs)} output(s), but {len(forms)} shape(s)")
        return {
            name: helper.make_tensor_type_proto(*form) for name, form in zip(self._node.outputs, forms, strict=False)
        }


def fits(dimensions: Dimensions | None, shape: tuple[int, ...]) -> bool:
    """Whether `shape` agrees with all that is known of a tensor."""
    if dimensions is None or dimensions == shape:
        return True
    return len(shape) == len(dimensions) and all(
        own in (None, given) for own, given in zip(dimensions, shape, strict=True)
    )
