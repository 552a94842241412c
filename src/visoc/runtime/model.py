"""A loaded model."""

import copy
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, Unpack, cast, get_args, overload

import numpy as np
from numpy.typing import ArrayLike
from onnx import helper

from visoc.base.arrays import Array, address, release_free_memory
from visoc.base.errors import ArgumentError, ModelError
from visoc.base.files import PathLike, check_outputs, write_bytes
from visoc.base.threads import thread_budget
from visoc.engine.plan import Workspace
from visoc.graph.integrity import CHECKSUM_KEY, checksum
from visoc.graph.ir import Graph
from visoc.graph.names import cut_at, inner_tensors
from visoc.heads.decoder import Decoder
from visoc.heads.kernels import Classify, Detect
from visoc.heads.maps import BINDING, MapLayout
from visoc.heads.outputs import read_outputs
from visoc.heads.result import Result
from visoc.heads.spec import HeadSpec, KernelKind
from visoc.image.frame import Frame, check_frame
from visoc.image.placement import Placement
from visoc.image.preprocess import Destination
from visoc.image.tensor_kernel import Quantisation
from visoc.runtime.binding import Binding, Options
from visoc.runtime.network import Network
from visoc.runtime.ports import Port
from visoc.runtime.recipe import Recipe, check_calibrated
from visoc.runtime.session import Session
from visoc.runtime.sharing import share_integers
from visoc.runtime.stepping import Segment, Stepper, list_segments
from visoc.runtime.tracing import span
from visoc.simd import Target
from visoc.tensor.blocked import BLOCK

_log = logging.getLogger(__name__)

Region = Sequence[float]
Regions = Iterable[Region] | Array


@dataclass(frozen=True)
class Memory:
    """In bytes. `weights` and `arena` are the engine's, which needs one arena for each call that runs at a time."""

    weights: int
    weights_are_shared: bool  # with other processes
    arena: int
    float_weights: int  # of the layers outside the engine; ONNX Runtime keeps a copy of its own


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
        self.recipe, self.threads, self.made_from = recipe, thread_budget(threads), made_from
        self.name = Path(made_from[0]).name if made_from else "model"
        self.preprocess = self._first_preprocess = recipe.preprocess.build() if recipe.preprocess else None
        self.decoder: Decoder | None = None
        if self.preprocess:
            shape = graph.shape(graph.inputs[0]) if len(graph.inputs) == 1 else ()
            if shape[1:] != self.preprocess.shape[1:]:
                raise ModelError(
                    f"the recipe makes pictures of shape {self.preprocess.shape}, but the model takes {shape}"
                )
            if recipe.head.kind in get_args(KernelKind):
                made = graph.producers().keys() & recipe.head.tensors
                shapes = {name: graph.shape(name) for name in made if graph.is_float(name)}
                self.decoder = Decoder(recipe.head, shapes, self.preprocess.size, recipe.labels, target)
        network = Network(graph, recipe.head.tensors if self.decoder else (), self.threads, target, shared=not target)
        if network.plan and not target:
            graph.constants |= share_integers(graph.constants)
        self._loaded: tuple[Graph, Network] | None = graph, network
        self.inputs = [Port.of(graph, name, network.plan) for name in graph.inputs]
        self.outputs = [Port.of(graph, name, network.plan) for name in graph.outputs]
        self.direct_input, self.direct_head = self._find_direct_input(), self._find_direct_head()
        self._wanted = [] if self.direct_head else recipe.head.tensors if self.decoder else graph.outputs
        _log.debug("loaded %s: %d segment(s), %s", self.name, len(network.segments), self.memory)

    def _parts(self) -> tuple[Graph, Network]:
        if loaded := self._loaded:
            return loaded
        raise ModelError("the model is closed")

    @property
    def graph(self) -> Graph:
        return self._parts()[0]

    @property
    def network(self) -> Network:
        return self._parts()[1]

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

    def forward(self, *inputs: ArrayLike | Frame, **options: Unpack[Options]) -> list[Array]:
        """The original model's outputs for its inputs. A model made for one picture also takes a batch of any size.

        A frame goes through the recipe's preprocessing. The options are those of `bind`.
        """
        if options or not self._fit_as_they_are(inputs):
            return Binding(self, inputs, options)()
        with span("model", self.name):
            tensors = self.network.run(dict(zip(self.graph.inputs, cast(Sequence[Array], inputs), strict=True)))
        return [tensors[port.name] for port in self.outputs]

    def _fit_as_they_are(self, inputs: Sequence[object]) -> bool:
        return len(inputs) == len(self.inputs) and all(
            isinstance(array, np.ndarray)
            and array.dtype == port.dtype
            and array.flags.c_contiguous
            and port.accepts(array.shape)
            for array, port in zip(inputs, self.inputs, strict=True)
        )

    def _feeds(self, inputs: Sequence[object]) -> dict[str, Array]:
        return {port.name: port.convert(value) for port, value in zip(self.inputs, inputs, strict=True)}

    def bind(self, *inputs: ArrayLike | Frame, **options: Unpack[Options]) -> Binding:
        """A function that runs the model on whatever these buffers hold when it is called, and copies none of them.

        `out` has the outputs' buffers. `layout` and `output_layout` are "nchw", "nhwc" or "padded". With `quantized`
        the inputs are the engine's own integers, as the ports describe them, and with `raw` the outputs are.
        """
        return Binding(self, inputs, options)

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
        if rois is not None and (roi is not None or not isinstance(rois, Iterable)):
            raise ArgumentError("give either roi, one region, or rois, a list of them")
        with span("model", self.name), self.network.workspaces() as spaces:
            if rois is None:
                return self._predict(spaces, frame, threshold, roi)
            regions = rois.tolist() if isinstance(rois, np.ndarray) else rois
            return [self._predict(spaces, frame, threshold, region) for region in regions]

    def feed(self, spaces: list[Workspace], frame: Frame, roi: Region | None) -> tuple[dict[str, Array], Placement]:
        """Preprocess a frame into the network's feeds; or, where it can be, straight into the arena."""
        if not self.preprocess:
            raise ModelError("the model has no recipe for pictures; name a preset when you load or compile it")
        if self.direct_input and spaces:
            destination, offset = self.direct_input
            return {}, self.preprocess.write(frame, roi, destination, address(spaces[0].arena) + offset)
        tensor, placement = self.preprocess(frame, roi=roi)
        batch = self.graph.shape(self.inputs[0].name)[0]
        return self._feeds([tensor if batch == 1 else tensor.repeat(batch, 0)]), placement

    def _predict(self, spaces: list[Workspace], frame: Frame, threshold: float, roi: Region | None) -> Result:
        network, (feeds, placement) = self.network, self.feed(spaces, frame, roi)
        schedule = network.schedule(self._wanted, body_only=bool(self.decoder), prefilled=not feeds)
        tensors = network.run_in(spaces, feeds, schedule)
        if not self.decoder:
            outputs = [tensors[port.name] for port in self.outputs]
            return read_outputs(self.recipe.head, self.recipe.labels, outputs, threshold, placement)
        if self.direct_head:
            kernel, bindings = self.direct_head
            return self.decoder.decode(kernel, address(spaces[0].arena), bindings, threshold, placement)
        return self.decoder.decode_floats(tensors, threshold, placement)

    @property
    def segments(self) -> list[Segment]:
        return list_segments(*self._parts())

    def start(self, *inputs: ArrayLike | Frame) -> Stepper:
        """A pass over these inputs that runs one segment at a time, as the caller says."""
        if len(inputs) != len(self.inputs):
            raise ArgumentError(f"the model has {len(self.inputs)} input(s), but {len(inputs)} were given")
        feeds = self.feed([], inputs[0], None)[0] if inputs and isinstance(inputs[0], Frame) else self._feeds(inputs)
        return Stepper(*self._parts(), feeds)

    @property
    def tensor_names(self) -> list[str]:
        """The inner tensors, in the order that they are made, under the names that the float model gave them."""
        return inner_tensors(self.graph)

    def until(self, *names: str) -> "Model":
        """The model up to these tensors or layers, which become its outputs. It has the same preprocessing."""
        recipe = self.recipe.model_copy(update={"head": HeadSpec(), "labels": ()})
        return Model(cut_at(self.graph, names), recipe, threads=self.threads, made_from=self.made_from)

    def with_preprocess(self, **changes: Any) -> "Model":
        """This model with other arguments of `Preprocess`, but the same size. It is cheap enough for each frame."""
        if not self.recipe.preprocess or not self._first_preprocess:
            raise ModelError("the model has no recipe for pictures; name a preset when you load or compile it")
        changed, twin = self.recipe.preprocess.changed(changes), copy.copy(self)
        twin.recipe, twin.preprocess = self.recipe.model_copy(update={"preprocess": changed}), changed.build()
        if twin.preprocess.shape != self._first_preprocess.shape:
            raise ArgumentError(f"the model takes pictures of shape {self._first_preprocess.shape}")
        if self.network.plan:
            check_calibrated(self._first_preprocess, twin.preprocess)
        return twin

    @property
    def memory(self) -> Memory:
        network, plan = self.network, self.network.plan
        graphs = [part.graph for part in network.segments if isinstance(part, Session)]
        floats = sum(value.nbytes for graph in graphs for value in graph.constants.values())
        if not plan:
            return Memory(0, False, 0, floats)
        arena = (plan.buffers.arena_bytes + self.threads * plan.scratch_bytes) * network.batch
        return Memory(plan.weights.nbytes, not plan.weights.flags.writeable, arena, floats)

    def save(self, path: PathLike) -> None:
        """Write a standard ONNX file that carries the recipe. No file that the model was made from is replaced."""
        check_outputs([path], self.made_from)
        model = self.graph.to_onnx()
        helper.set_model_props(model, self.graph.metadata | self.recipe.to_metadata() | {CHECKSUM_KEY: checksum(model)})
        write_bytes(path, model.SerializeToString(deterministic=True))

    def close(self) -> None:
        """Free the weights and arenas, as soon as the calls that are running have ended."""
        self._loaded = None
        release_free_memory()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
