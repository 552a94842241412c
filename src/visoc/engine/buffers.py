"""How each tensor is stored, and where in the arena."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from visoc.base.arrays import CACHE_LINE, Array, DType, ceil_div, round_up
from visoc.base.errors import ModelError
from visoc.base.limits import MAX_ARENA_BYTES
from visoc.graph.attributes import Pair
from visoc.graph.layers import Convolution, Import, Layer, Phases, Task, Tensor, View, views_of
from visoc.simd import Target, i16
from visoc.tensor.blocked import BLOCK, Grid, count_planes

_NARROW_CHANNELS = 4  # an input with no more is stored without padding its channels
_PIXEL_ALIGNMENT = 4  # the bytes of four pixels fill a cache line
_SLACK = 1024  # kernels may load, but never use, this many bytes past a buffer
_PAGE = 4096


@dataclass(eq=False)
class Buffer:
    """A tensor's planes. Where a convolution reads past the edges, a `border` around them holds the zero."""

    tensor: Tensor
    grid: Grid
    border: Pair
    read_past_edges: bool
    offset: int = 0
    born: int = 0  # the numbers of the task that fills it, and of the last that needs it
    dies: int = 0

    @property
    def planes(self) -> int:
        return count_planes(self.tensor.shape[0])

    @property
    def shift(self) -> int:
        """What is added to the tensor's integers to store them."""
        if self.tensor.bits < 8 * self.grid.dtype.itemsize:
            return -self.tensor.zero
        return int(np.iinfo(self.grid.dtype).min) - self.tensor.low

    @property
    def zero(self) -> int:
        return self.tensor.zero + self.shift

    @property
    def range(self) -> tuple[int, int]:
        return self.tensor.low + self.shift, self.tensor.high + self.shift

    @property
    def _lead_bytes(self) -> int:
        # The gap after each row serves as the border before the next, so the very first needs one more.
        gap = self.grid.row - self.grid.width * self.grid.pixel
        return round_up((self.border[0] * self.grid.row + gap) * self.grid.dtype.itemsize, CACHE_LINE)

    @property
    def plane_bytes(self) -> int:
        size = self._lead_bytes + (self.grid.height + self.border[0]) * self.grid.row * self.grid.dtype.itemsize
        size = round_up(size, CACHE_LINE if self.grid.height * self.grid.width > 1 else BLOCK)
        return size + 5 * CACHE_LINE * (size % (_PAGE // 4) == 0)  # or planes would share a few sets of the cache

    @property
    def size(self) -> int:
        return round_up(self.planes * self.plane_bytes, CACHE_LINE)

    def origin(self, plane: int = 0) -> int:
        """The arena offset of a plane's first pixel."""
        return self.offset + plane * self.plane_bytes + self._lead_bytes


@dataclass(frozen=True)
class Planes:
    """A view whose channels fill whole planes in order: each plane's arena offset and stored zero."""

    grid: Grid
    origins: Array
    zeros: Array

    def phase(self, stride: Pair, offset: Pair) -> "Planes":
        """Only every `stride`-th pixel, from `offset` on."""
        grid = self.grid
        height, width = ceil_div(grid.height - offset[0], stride[0]), ceil_div(grid.width - offset[1], stride[1])
        start = (offset[0] * grid.row + offset[1] * grid.pixel) * grid.dtype.itemsize
        strided = Grid(grid.dtype, height, width, grid.row * stride[0], grid.pixel * stride[1])
        return replace(self, grid=strided, origins=self.origins + start)


def fills_planes(view: View, block: int = BLOCK) -> bool:
    channels = view.channels
    return all(
        channel % block == position % block
        and (position % block == 0 or channels[position - 1] == (tensor, channel - 1))
        for position, (tensor, channel) in enumerate(channels)
    )


def _reach(layer: Layer) -> Pair:
    """How many rows and columns past its input's edges a layer reads."""
    reach = [0, 0]
    for convolution in layer.convolutions:
        for axis in (0, 1):
            outputs = layer.output.shape[axis + 1]
            if isinstance(layer.operation, Phases):
                outputs = ceil_div(outputs, layer.operation.stride[axis])
            window = convolution.window
            end = (outputs - 1) * window.stride[axis] + window.span(axis) - window.pads[axis]
            reach[axis] = max(reach[axis], window.pads[axis], end - layer.input.shape[axis + 1])
    return reach[0], reach[1]


def _is_stem(task: Task, tensor: Tensor) -> bool:
    if not isinstance(task, Layer) or not isinstance(task.operation, Convolution):
        return False
    plain = task.operation.groups == 1 and task.operation.window.dilation == (1, 1)
    return (
        plain and task.input.channels == tensor.view().channels and all(tensor not in v.tensors for v in task.views[1:])
    )


def adds_quads(convolution: Convolution, view: View, target: Target) -> bool:
    """Whether the layer can multiply bytes on a CPU without dot products: its quads must lie as its weights assume."""
    return target.adds_byte_pairs and view.shape[0] >= 8 and fills_planes(view, 8) and convolution.fits_quads


def _needs_words(layer: Layer, target: Target) -> bool:
    if target.byte_dot:
        return not all(part.fits_bytes for part in layer.convolutions)
    # Depthwise layers and Winograd's forms widen each input once, which costs little.
    return not all(
        adds_quads(part, layer.input, target) or (part.fits_bytes and (part.depthwise or part.window.size == (3, 3)))
        for part in layer.convolutions
    )


def _storage(tasks: Sequence[Task], target: Target) -> dict[Tensor, DType]:
    """Bytes where the CPU can multiply them; else words, which its multiplications take with no widening."""
    tensors = [task.output for task in tasks if isinstance(task, Import | Layer)]
    layers = [task for task in tasks if isinstance(task, Layer)]
    gaining = [layer for layer in layers if any(adds_quads(part, layer.input, target) for part in layer.convolutions)]
    groups = [view.tensors for task in tasks for view in views_of(task)]

    def with_their_groups(chosen: set[Tensor]) -> set[Tensor]:
        while mixed := [group for group in groups if not chosen.isdisjoint(group) and not chosen.issuperset(group)]:
            chosen.update(*mixed)
        return chosen

    in_bytes = with_their_groups(
        set(tensors) if target.byte_dot else {t for layer in gaining for t in layer.input.tensors}
    )
    words = {tensor for layer in layers if _needs_words(layer, target) for tensor in layer.input.tensors}
    in_bytes -= with_their_groups(words | {tensor for tensor in tensors if tensor.bits > 8})
    return {tensor: np.dtype(target.byte_dot or "uint8") if tensor in in_bytes else i16 for tensor in tensors}


class Buffers:
    """Lays out every tensor of `tasks`, reusing memory once its last reader is done. `kept` ones last to the end."""

    def __init__(self, tasks: Sequence[Task], kept: Collection[Tensor], target: Target, start: int) -> None:
        readers: defaultdict[Tensor, list[int]] = defaultdict(list)
        # Maps of one size share their border, so that any of their planes can be read together.
        borders: defaultdict[Pair, Pair] = defaultdict(lambda: (0, 0))
        bordered: set[Tensor] = set()
        for time, task in enumerate(tasks):
            for tensor in (tensor for view in views_of(task) for tensor in view.tensors):
                readers[tensor].append(time)
            if isinstance(task, Layer) and any(reach := _reach(task)):
                size = task.input.shape[1:]
                borders[size] = max(borders[size][0], reach[0]), max(borders[size][1], reach[1])
                bordered.update(task.input.tensors)

        storage = _storage(tasks, target)
        self._buffers: dict[Tensor, Buffer] = {}
        for time, task in enumerate(tasks):
            if not isinstance(task, Import | Layer):
                continue
            tensor = task.output
            channels, height, width = tensor.shape
            narrow = isinstance(task, Import) and channels <= _NARROW_CHANNELS and tensor not in kept
            pixel = channels if narrow and all(_is_stem(tasks[k], tensor) for k in readers[tensor]) else BLOCK
            border = borders[height, width]
            pitch = round_up(width + border[1], _PIXEL_ALIGNMENT) if any(border) else width
            grid = Grid(storage[tensor], height, width, pitch * pixel, pixel)
            dies = len(tasks) - 1 if tensor in kept else max(readers[tensor], default=time)
            self._buffers[tensor] = Buffer(tensor, grid, border, tensor in bordered, born=time, dies=dies)
        self.arena_bytes = _place(self, round_up(start, CACHE_LINE)) + _SLACK
        if self.arena_bytes > MAX_ARENA_BYTES:
            raise ModelError(f"the model needs {self.arena_bytes} bytes of working memory; the limit is 2 GiB")

    def __iter__(self) -> Iterator[Buffer]:
        return iter(self._buffers.values())

    def __getitem__(self, tensor: Tensor) -> Buffer:
        return self._buffers[tensor]

    def planes(self, view: View) -> Planes:
        firsts = [(self[tensor], channel // BLOCK) for tensor, channel in view.channels[::BLOCK]]
        origins = np.array([buffer.origin(plane) for buffer, plane in firsts], np.int32)
        return Planes(firsts[0][0].grid, origins, np.array([buffer.zero for buffer, _ in firsts], np.int32))


def _place(buffers: Iterable[Buffer], start: int) -> int:
    """Largest first, each buffer at the lowest offset that is free for all of its life. Returns the end."""
    placed: list[tuple[Buffer, int]] = []
    for buffer, size in sorted(((buffer, buffer.size) for buffer in buffers), key=lambda pair: -pair[1]):
        buffer.offset = start
        alive = [(old.offset, length) for old, length in placed if old.born <= buffer.dies and buffer.born <= old.dies]
        for offset, length in sorted(alive):
            if buffer.offset + size <= offset:
                break
            buffer.offset = max(buffer.offset, offset + length)
        placed.append((buffer, size))
    return max((buffer.offset + size for buffer, size in placed), default=start)
