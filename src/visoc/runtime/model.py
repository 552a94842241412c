"""A loaded model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np
from numpy.typing import ArrayLike
from onnx import helper

from visoc.base.arrays import Array, DType, address
from visoc.base.errors import ArgumentError, ModelError
from visoc.base.files import PathLike, check_outputs, write_bytes
from visoc.base.threads import thread_budget
from visoc.engine.plan import Workspace
from visoc.graph.ir import Graph
from visoc.heads.decoder import Decoder
from visoc.heads.kernels import Classify, Detect
from visoc.heads.maps import BINDING, MapLayout
from visoc.heads.result import Result
from visoc.image.frame import Frame, check_frame
from visoc.image.preprocess import Destination, Preprocess
from visoc.image.tensor_kernel import Quantisation
from visoc.runtime.network import Network
from visoc.runtime.recipe import Recipe
from visoc.simd import Target
from visoc.tensor.blocked import BLOCK

Region = Sequence[float]
Regions = Iterable[Region] | Array


@dataclass(frozen=True)
class Port:
    """An input or output. A length that is free is None, and so is the shape or type where nothing is known."""

    name: str
    shape: tuple[int | None, ...] | None
    dtype: DType | None

    @classmethod
    def of(cls, graph: Graph, name: str) -> "Port":
        element = graph.types[name].tensor_type.elem_type if name in graph.types else 0
        return cls(name, graph.dimensions(name), helper.tensor_dtype_to_np_dtype(element) if element else None)

    def accepts(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(
            own in (None, given) for own, given in zip(self.shape, shape, strict=True)
        )


class Model:
    """What `visoc.load` and `visoc.compile` return. It is safe to call from many threads."""

    def __init__(
        self,
        graph: Graph,
        recipe: Recipe,
        *,
        threads: int | None = None,
        target: Target | None = None,
        made_from: Sequence[PathLike] = (),
    ) -> None:
        self.graph, self.recipe, self.threads, self.made_from = graph, recipe, thread_budget(threads), made_from
        self.inputs = [Port.of(graph, name) for name in graph.inputs]
        self.outputs = [Port.of(graph, name) for name in graph.outputs]
        self.preprocess = recipe.preprocess.build() if recipe.preprocess else None
        self.decoder: Decoder | None = None
        if self.preprocess:
            shape = graph.shape(graph.inputs[0]) if len(graph.inputs) == 1 else ()
            if shape[1:] != self.preprocess.shape[1:]:
                raise ModelError(
                    f"the recipe makes pictures of shape {self.preprocess.shape}, but the model takes {shape}"
                )
            if recipe.head.kind != "raw":
                shapes = {name: graph.shape(name) for name in recipe.head.tensors if graph.is_float(name)}
                self.decoder = Decoder(recipe.head, shapes, self.preprocess.size, recipe.labels, target)
        self.network = Network(graph, recipe.head.tensors if self.decoder else (), self.threads, target)
        self.direct_input, self.direct_head = self._find_direct_input(), self._find_direct_head()
        wanted = [] if self.direct_head else recipe.head.tensors if self.decoder else graph.outputs
        self.schedule = self.network.schedule(wanted, body_only=bool(self.decoder), prefilled=bool(self.direct_input))

    def _find_direct_input(self) -> tuple[Destination, int] | None:
        """Where in the arena, and in what form, preprocessing can write the engine's own input."""
        plan, recipe = self.network.plan, self.recipe.preprocess
        first = plan.first_input if plan and recipe and recipe.layout == "nchw" else None
        if not plan or not first or first.grid.pixel == BLOCK or not self.network.takes_prefilled(self.inputs[0].name):
            return None
        quantisation = Quantisation(first.tensor.scale, first.zero, *first.range)
        return Destination(first.grid.dtype, True, first.grid.row, 0, quantisation, plan.target), first.origin()

    def _find_direct_head(self) -> tuple[Classify | Detect, Array] | None:
        """The kernel and bindings with which the head reads the engine's integers where they lie."""
        plan, names = self.network.plan, self.recipe.head.tensors
        kept = [found for name in names if plan and (found := plan.kept_buffer(name))]
        if not self.decoder or len(kept) < len(names):
            return None
        layouts = [MapLayout(b.tensor.shape[0], b.grid, b.plane_bytes // b.grid.dtype.itemsize) for b, _ in kept]
        return self.decoder.kernel(layouts), np.array([(b.origin(), gain, b.zero) for b, gain in kept], BINDING)

    def forward(self, *inputs: ArrayLike) -> list[Array]:
        """The original model's outputs for its inputs. A model made for one picture also takes a batch of any size."""
        if len(inputs) != len(self.inputs):
            raise ArgumentError(f"the model has {len(self.inputs)} input(s), but {len(inputs)} were given")
        arrays = [_as_array(value, port) for value, port in zip(inputs, self.inputs, strict=True)]
        pairs = list(zip(arrays, self.inputs, strict=True))
        if all(port.accepts(array.shape) for array, port in pairs):
            tensors = self.network.run({port.name: array for array, port in pairs})
            return [tensors[port.name] for port in self.outputs]
        for array, port in pairs:
            if not (
                array.ndim
                and array.size
                and array.shape[:1] == arrays[0].shape[:1]
                and port.accepts((1, *array.shape[1:]))
            ):
                raise ArgumentError(f"the input {port.name!r} must have the shape {port.shape}, not {array.shape}")
        items = [self.forward(*(array[k : k + 1] for array in arrays)) for k in range(len(arrays[0]))]
        return [np.concatenate([np.atleast_1d(part) for part in parts]) for parts in zip(*items, strict=True)]

    @overload
    def predict(self, frame: Frame, threshold: float = ..., *, roi: Region | None = ...) -> Result: ...

    @overload
    def predict(self, frame: Frame, threshold: float = ..., *, rois: Regions) -> list[Result]: ...

    def predict(
        self, frame: Frame, threshold: float = 0.25, *, roi: Region | None = None, rois: Regions | None = None
    ) -> Result | list[Result]:
        """What the model finds in a frame or in its region `roi`; or a list of what it finds in each of `rois`.

        `threshold` is a detection's least score. Results are in pixels of the frame.
        """
        check_frame(frame)
        if not self.preprocess:
            raise ModelError("the model has no recipe for pictures; name a preset when you load or compile it")
        if rois is not None and (roi is not None or not isinstance(rois, Iterable)):
            raise ArgumentError("give either roi, one region, or rois, a list of them")
        with self.network.workspaces() as spaces:
            if rois is None:
                return self._predict(spaces, self.preprocess, frame, threshold, roi)
            regions = rois.tolist() if isinstance(rois, np.ndarray) else rois
            return [self._predict(spaces, self.preprocess, frame, threshold, region) for region in regions]

    def _predict(
        self, spaces: list[Workspace], preprocess: Preprocess, frame: Frame, threshold: float, roi: Region | None
    ) -> Result:
        if self.direct_input:
            destination, offset = self.direct_input
            feeds, placement = {}, preprocess.write(frame, roi, destination, address(spaces[0].arena) + offset)
        else:
            tensor, placement = preprocess(frame, roi=roi)
            batch = self.graph.shape(self.inputs[0].name)[0]
            feeds = {self.inputs[0].name: _as_array(tensor if batch == 1 else tensor.repeat(batch, 0), self.inputs[0])}
        tensors = self.network.run_in(spaces, feeds, self.schedule)
        if not self.decoder:
            return Result("outputs", outputs=[tensors[port.name] for port in self.outputs])
        if self.direct_head:
            kernel, bindings = self.direct_head
            return self.decoder.decode(kernel, address(spaces[0].arena), bindings, threshold, placement)
        return self.decoder.decode_floats(tensors, threshold, placement)

    def save(self, path: PathLike) -> None:
        """Write a standard ONNX file that carries the recipe. No file that the model was made from is replaced."""
        check_outputs([path], self.made_from)
        model = self.graph.to_onnx()
        helper.set_model_props(model, self.graph.metadata | self.recipe.to_metadata())
        write_bytes(path, model.SerializeToString(deterministic=True))


def _as_array(value: ArrayLike, port: Port) -> Array:
    try:
        array = np.asarray(value)
        return array.astype(port.dtype or array.dtype, casting="same_kind", copy=False)
    except (TypeError, ValueError):
        raise ArgumentError(f"the input {port.name!r} must be an array of {port.dtype}") from None
