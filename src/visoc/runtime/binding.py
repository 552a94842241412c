"""A model tied to the caller's own buffers, which the engine reads and writes where they lie."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import TYPE_CHECKING, TypedDict, cast

import numpy as np
from numpy.typing import ArrayLike

from visoc.base.arrays import Array, DType, aligned_empty
from visoc.base.errors import ArgumentError, check_choice
from visoc.engine.transfer import Form
from visoc.image.frame import Frame
from visoc.runtime.ports import Port, padded_channels
from visoc.runtime.tracing import span

if TYPE_CHECKING:
    from visoc.runtime.model import Model

LAYOUTS = ("nchw", "nhwc", "padded")
_READABLE = tuple(map(np.dtype, ("float32", "uint8", "int8", "uint16", "int16")))
_TO_NCHW, _TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)

Layouts = str | Sequence[str | None] | None


class Options(TypedDict, total=False):
    """Each is one value for all inputs or all outputs, or a list with one for each."""

    out: Array | Sequence[Array | None] | None  # the outputs' buffers
    layout: Layouts  # of the inputs; the model's own by default
    output_layout: Layouts
    quantized: bool | Sequence[bool]  # the inputs are the engine's integers
    raw: bool | Sequence[bool]  # the outputs are


def _each(what: str, value: object, ports: list[Port]) -> list[object]:
    values = list(value) if isinstance(value, list | tuple) else [value] * len(ports)
    if len(values) != len(ports):
        raise ArgumentError(f"{what} needs {len(ports)} value(s), one for each of {[port.name for port in ports]}")
    return values


class _Buffer:
    """One input or output as the caller has it. `view` is the same memory with the port's own axes."""

    def __init__(self, port: Port, role: str, layout: object, integers: object) -> None:
        self.port, self.title, self.integers = port, f"the {role} {port.name!r}", bool(integers)
        if layout is not None:
            check_choice("layout", layout, LAYOUTS)
        self.layout = layout if port.layout and layout != port.layout else None
        self.dtype = port.integer_dtype if integers else port.dtype
        if integers and self.dtype is None:
            raise ArgumentError(f"{self.title} has no integer form, since it does not lie at the engine's edge")

    def view(self, array: Array) -> Array:
        port = self.port
        if not self.layout or not port.shape or array.ndim != 4:
            return array
        if self.layout == "padded":
            channels = port.shape[1 if port.layout == "nchw" else 3]
            if not channels or array.shape[3] < channels:
                raise ArgumentError(f"{self.title} has the padded shape {port.padded_shape}, not {array.shape}")
            array = array[..., :channels]
        if (self.layout == "nchw") == (port.layout == "nchw"):
            return array
        return array.transpose(_TO_NCHW if port.layout == "nchw" else _TO_NHWC)

    def allocate(self, shape: tuple[int, ...], dtype: DType) -> Array:
        if not self.layout:
            return aligned_empty(shape, dtype)
        stored = [shape[axis] for axis in _TO_NHWC]
        if self.layout == "nhwc":
            return aligned_empty(tuple(stored), dtype)
        return np.full((*stored[:3], padded_channels(stored[3])), self.port.zero_point if self.integers else 0, dtype)

    def form(self, view: Array) -> Form | None:
        """How the engine's kernels can reach the view, if they can."""
        if view.dtype not in _READABLE or not view.flags.aligned or view.ndim not in (2, 4):
            return None
        _, channels, height, width = (*view.shape, 1, 1)[:4]
        channel, row, pixel = (stride // view.itemsize for stride in (*view.strides[1:], 0, 0)[:3])
        channel, row, pixel = channel if channels > 1 else 1, row * (height > 1), pixel if width > 1 else 1
        zero = self.port.zero_point if self.integers else None
        return Form(view.dtype, channel, row, pixel, zero) if pixel == 1 or abs(channel) == 1 else None

    def to_port(self, view: Array) -> Array:
        return self.port.dequantise(view) if self.integers else self.port.convert(view)

    def from_port(self, tensor: Array) -> Array:
        return self.port.quantise(tensor) if self.integers else tensor


class Binding:
    """What `Model.bind` returns. Each call runs the model on what `inputs` hold then, and returns `outputs`.

    An output is None until the first call if its shape is not known before. Only one thread may call at a time.
    """

    def __init__(self, model: Model, inputs: Sequence[ArrayLike | Frame], options: Options) -> None:
        if unknown := options.keys() - Options.__optional_keys__:
            check_choice("option", unknown.pop(), Options.__annotations__)
        if len(inputs) != len(model.inputs):
            raise ArgumentError(f"the model has {len(model.inputs)} input(s), but {len(inputs)} were given")
        self.model = model
        self._sources = self._buffers("input", model.inputs, options, "layout", "quantized")
        self._sinks = self._buffers("output", model.outputs, options, "output_layout", "raw")
        self._frame = inputs[0] if inputs and isinstance(inputs[0], Frame) else None
        if self._frame and any(buffer.layout or buffer.integers for buffer in self._sources):
            raise ArgumentError("a frame has its own format, so layout and quantized do not apply")
        self._views: dict[_Buffer, Array] = {}
        self._items = 1  # how many runs make up the batch
        self.inputs = [self._frame] if self._frame else self._bind_inputs(inputs)
        self._given = _each("out", options.get("out"), model.outputs)
        self.outputs = [self._bind_output(*pair) for pair in zip(self._sinks, self._given, strict=True)]
        self._check_overlaps()
        self._forms = {
            buffer.port.name: form
            for buffer, view in self._views.items()
            if (form := buffer.form(view)) and self._engine_takes(buffer, form, view)
        }

    @staticmethod
    def _buffers(role: str, ports: list[Port], options: Options, *keys: str) -> list[_Buffer]:
        settings = zip(ports, *(_each(key, options.get(key), ports) for key in keys), strict=True)
        return [_Buffer(port, role, layout, integers) for port, layout, integers in settings]

    def _bind_inputs(self, inputs: Sequence[object]) -> list[Array | Frame]:
        arrays = []
        for buffer, value in zip(self._sources, inputs, strict=True):
            array = value if isinstance(value, np.ndarray) else buffer.port.convert(value)
            if buffer.integers and array.dtype != buffer.dtype:
                raise ArgumentError(f"quantised, {buffer.title} must be an array of {buffer.dtype}, not {array.dtype}")
            buffer.port.convert(np.zeros(0, array.dtype))
            self._views[buffer] = buffer.view(array)
            arrays.append(array)
        views = list(self._views.values())
        if not all(buffer.port.accepts(view.shape) for buffer, view in self._views.items()):
            self._items = len(views[0]) if views[0].ndim else 0
            for (buffer, view), array in zip(self._views.items(), arrays, strict=True):
                if not (view.size and view.shape[:1] == (self._items,) and buffer.port.accepts((1, *view.shape[1:]))):
                    how = f" in the layout {buffer.layout}" if buffer.layout else ""
                    raise ArgumentError(f"{buffer.title} has the shape {buffer.port.shape}, not {array.shape}{how}")
        return list(arrays)

    def _bind_output(self, buffer: _Buffer, given: object) -> Array | None:
        shape = self.model.graph.shape(buffer.port.name)
        if given is not None and not (isinstance(given, np.ndarray) and given.flags.writeable):
            raise ArgumentError(f"out must be a writable NumPy array for {buffer.title}")
        if not shape or buffer.dtype is None:
            return given
        shape = (shape[0] * self._items, *shape[1:])
        array = buffer.allocate(shape, buffer.dtype) if given is None else given
        self._views[buffer] = self._fitting_view(buffer, array, shape, buffer.dtype)
        return array

    @staticmethod
    def _fitting_view(buffer: _Buffer, array: Array, shape: tuple[int, ...], dtype: DType) -> Array:
        view = buffer.view(array)
        if view.shape != shape or view.dtype != dtype:
            wanted = buffer.allocate(shape, dtype).shape
            raise ArgumentError(f"out must be {dtype} {wanted} for {buffer.title}, not {array.dtype} {array.shape}")
        return view

    def _check_overlaps(self) -> None:
        written = [array for array in self._given if isinstance(array, np.ndarray)]
        read = self._frame.planes if self._frame else [self._views[buffer] for buffer in self._sources]
        pairs = [*combinations(written, 2), *((output, array) for output in written for array in read)]
        if any(np.may_share_memory(*pair) for pair in pairs):
            raise ArgumentError("out overlaps an input or another output")

    def _engine_takes(self, buffer: _Buffer, form: Form, view: Array) -> bool:
        reachable = buffer in self._sources or form.pixel == 1 or form.channel == 1
        return reachable and self.model.network.only_engine_moves(buffer.port.name, view.shape[1:])

    def _run(self, item: int) -> dict[_Buffer, Array]:
        """One item of the batch. Gives the outputs whose shapes were not known."""
        network, feeds, out = self.model.network, {}, {}
        parts = {buffer: _part(view, item, self._items) for buffer, view in self._views.items()}
        for buffer, part in parts.items():
            name = buffer.port.name
            if buffer in self._sources:
                feeds[name] = part if name in self._forms else buffer.to_port(part)
            elif name in self._forms or _is_plain(buffer, part):
                out[name] = part
        with network.workspaces() as spaces:
            if self._frame:
                feeds, _ = self.model.feed(spaces, self._frame, None)
            schedule = network.schedule(network.outputs, prefilled=bool(self._frame) and not feeds)
            tensors = network.run_in(spaces, feeds, schedule, out, tuple(self._forms.items()))
        free = {}
        for buffer in self._sinks:
            tensor = tensors[buffer.port.name]
            if buffer not in parts:
                free[buffer] = buffer.from_port(tensor)
            elif tensor is not parts[buffer]:
                parts[buffer][...] = buffer.from_port(tensor)
        return free

    def __call__(self) -> list[Array]:
        with span("model", self.model.name):
            items = [self._run(item) for item in range(self._items)]
        for buffer in items[0]:
            number, pieces = self._sinks.index(buffer), [item[buffer] for item in items]
            whole = pieces[0] if len(items) == 1 else np.concatenate([np.atleast_1d(piece) for piece in pieces])
            given = self._given[number]
            array = given if isinstance(given, np.ndarray) else buffer.allocate(whole.shape, whole.dtype)
            self._fitting_view(buffer, array, whole.shape, whole.dtype)[...] = whole
            self.outputs[number] = array
        return cast(list[Array], list(self.outputs))


def _part(view: Array, item: int, items: int) -> Array:
    if items == 1:
        return view
    length = len(view) // items
    return view[item * length : (item + 1) * length]


def _is_plain(buffer: _Buffer, view: Array) -> bool:
    return not buffer.integers and view.dtype == np.float32 and view.flags.c_contiguous and view.flags.aligned
