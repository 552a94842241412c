"""A picture: views of its planes, and what their bytes mean."""

from __future__ import annotations

import operator
from collections.abc import Sequence, Sized
from typing import TYPE_CHECKING, Any

import numpy as np

from visoc.base.arrays import CACHE_LINE, Array, address, aligned_empty
from visoc.base.errors import ArgumentError, check_choice
from visoc.base.limits import Size, check_size
from visoc.image import exchange
from visoc.image.buffers import BufferLayout, aligned_layout, buffer_layout
from visoc.image.color import COLORS, default_color
from visoc.image.formats import PixelFormat, pixel_format

if TYPE_CHECKING:
    import av
    from PIL import Image

_BYTE = np.dtype(np.uint8)
_DMA_ALIGNMENT = 128  # of a first byte, as the strictest of the vendors asks


def _check_tags(color: str | None, siting: str) -> None:
    if color is not None:
        check_choice("color", color, COLORS)
    check_choice("siting", siting, ("left", "center"))


class Frame:
    """Planes in any pixel format. A frame never copies its planes, and keeps them alive.

    `color` is the matrix and range of a YUV frame, such as "bt709-limited", and None for any other.
    `color_is_assumed` says that it was never given, and is only the usual one for the height.
    `siting` says where subsampled chroma lies across: "left" as in video, or "center" as in JPEG.
    `time` is in seconds, or None for a still.
    `width` is needed only for packed 4:2:2 of an odd width, whose plane has a spare column.
    """

    __slots__ = ("_extent", "_rows", "color", "color_is_assumed", "pixel_format", "planes", "siting", "size", "time")

    def __init__(
        self,
        planes: Sequence[Array],
        format: str,
        *,
        color: str | None = None,
        siting: str = "left",
        time: float | None = None,
        width: int | None = None,
    ) -> None:
        layout = pixel_format(format)
        if not isinstance(planes, Sequence) or not planes:
            raise ArgumentError("a frame takes a list of planes; for one array, use Frame.from_array")
        if not all(isinstance(plane, np.ndarray) and plane.dtype == layout.dtype for plane in planes):
            raise ArgumentError(f"the planes of a {format} frame must be NumPy arrays of {layout.dtype}")
        shapes = tuple(plane.shape for plane in planes)
        if len(shapes[0]) < 2:
            raise ArgumentError(f"a {format} frame needs rows and columns, not an array of shape {shapes[0]}")
        size = check_size((width or shapes[0][1], shapes[0][0]), "a frame's size")
        if shapes != (expected := layout.plane_shapes(size)):
            raise ArgumentError(f"a {format} frame needs planes of shape {expected}, not {shapes}")
        _check_tags(color, siting)
        # Views of our own: their shapes cannot be changed.
        self.pixel_format, self.size, self.planes = layout, size, tuple(plane.view() for plane in planes)
        self._rows: list[int] | None = None
        self._extent: tuple[int, int] | None = None
        self.retag(color, siting, time)

    def retag(self, color: str | None, siting: str, time: float | None) -> Frame:
        """Set tags that are known to be valid."""
        self.color = (color or default_color(self.size[1])) if self.pixel_format.model == "yuv" else None
        self.color_is_assumed, self.siting, self.time = color is None, siting, time
        return self

    def tag_like(self, other: Frame) -> Frame:
        self.retag(other.color, other.siting, other.time).color_is_assumed = other.color_is_assumed
        return self

    @classmethod
    def over(cls, memory: Array, start: int, layout: PixelFormat, size: Size, places: BufferLayout) -> Frame:
        """The quick way to a frame, for callers that have checked everything. It must then be given its tags."""
        frame, first = cls.__new__(cls), address(memory) + start
        frame.pixel_format, frame.size, frame.planes = layout, size, places.views(layout, memory, start)
        frame._rows = [number for _, at, strides in places.planes for number in (first + at, strides[0])]
        frame._extent = first, first + places.end
        return frame

    @classmethod
    def from_buffer(
        cls,
        data: Any,
        format: str,
        size: Size,
        *,
        stride: int | None = None,
        rows: int | None = None,
        color: str | None = None,
        siting: str = "left",
        time: float | None = None,
    ) -> Frame:
        """View a buffer whose planes follow each other.

        `stride` is the bytes in a row of the first plane, and `rows` is its rows, padding included.
        """
        layout, size = pixel_format(format), check_size(size)
        _check_tags(color, siting)
        try:
            memory = np.frombuffer(data, _BYTE)
            stride, rows = (None if count is None else operator.index(count) for count in (stride, rows))
        except (TypeError, ValueError, BufferError) as error:
            raise ArgumentError(f"a frame needs one contiguous buffer, and a whole stride and rows: {error}") from None
        places = buffer_layout(layout, size, stride, rows)
        # Spare bytes in a buffer that was called tight mean padding that we were not told of.
        if len(memory) < places.end or (len(memory) > places.end and stride is None and rows is None):
            raise ArgumentError(
                f"{size[0]}x{size[1]} {format} takes {places.end} bytes, but the buffer has {len(memory)}; "
                "check the size and format, and give stride and rows if it is padded"
            )
        return cls.over(memory, 0, layout, size, places).retag(color, siting, time)

    @classmethod
    def from_array(
        cls, array: Any, format: str, *, color: str | None = None, siting: str = "left", time: float | None = None
    ) -> Frame:
        """View a NumPy or DLPack array: (height, width, bytes), (height, width), or YUV planes stacked as in OpenCV."""
        return cls(exchange.planes_of_array(array, pixel_format(format)), format, color=color, siting=siting, time=time)

    @classmethod
    def empty(
        cls,
        format: str,
        size: Size,
        *,
        align: int | tuple[int, int] = 1,
        color: str | None = None,
        siting: str = "left",
        time: float | None = None,
    ) -> Frame:
        """A new frame with undefined pixels. `align` rounds up its stride in bytes, or its (stride, rows)."""
        layout, size = pixel_format(format), check_size(size)
        _check_tags(color, siting)
        places = aligned_layout(layout, size, align)
        return cls.over(aligned_empty((places.length,), _BYTE, _DMA_ALIGNMENT), 0, layout, size, places).retag(
            color, siting, time
        )

    @staticmethod
    def from_pillow(image: Image.Image) -> Frame:
        """A copy, as Pillow does not share its memory. Grey and alpha are kept, and all else becomes RGB."""
        return Frame.from_array(*exchange.array_of_pillow(image))

    @staticmethod
    def from_av(picture: av.VideoFrame) -> Frame:
        """View a PyAV frame, with its colour tags and time."""
        from visoc.image.pyav import from_av

        return from_av(picture)

    @property
    def format(self) -> str:
        return self.pixel_format.name

    @property
    def strides(self) -> tuple[int, ...]:
        """The bytes from one row to the next, in each plane."""
        return tuple(plane.strides[0] for plane in self.planes)

    def components(self) -> list[Array]:
        """A two-dimensional view of each channel: R, G, B or Y, Cb, Cr, and then alpha."""
        layout, views = self.pixel_format, []
        if layout.packs_bits:
            raise ArgumentError(f"the channels of {self.format} share their bytes; convert the frame to rgb24 first")
        for part in layout.components:
            plane, item = self.planes[part.plane], layout.dtype.itemsize
            if plane.ndim == 3:
                sample, element = divmod(part.offset // item, plane.shape[2])
                plane = plane[:, sample :: part.step // item // plane.shape[2], element][:, : self.size[0]]
            views.append(plane)
        return views

    def with_planes(self, planes: Sequence[Array]) -> Frame:
        """Other pixels, with this frame's format, tags and time."""
        width = self.size[0] if planes[0].shape[1:] == self.planes[0].shape[1:] else None
        return Frame(planes, self.format, width=width).tag_like(self)

    def adopt(self, planes: tuple[Array, ...], size: Size) -> Frame:
        """`with_planes` without its checks, for new arrays that are known to fit `size`."""
        frame = object.__new__(Frame)
        frame.pixel_format, frame.size, frame.planes = self.pixel_format, size, planes
        frame._rows = frame._extent = None
        return frame.tag_like(self)

    def copy(self) -> Frame:
        """A writable frame with planes of its own."""
        copy = output_frame(None, self)
        for plane, own in zip(copy.planes, self.planes, strict=True):
            plane[...] = own
        return copy

    def to_bytes(self) -> bytes:
        """The planes one after another, without padding."""
        return b"".join(plane.tobytes() for plane in self.planes)

    def to_array(self, format: str = "rgb24") -> Array:
        """The pixels as `from_array` takes them. This is a view where the frame's format and layout allow."""
        from visoc.image.convert import convert  # it builds on this module

        frame = self if format == self.format else convert(self, format)
        return exchange.array_of_planes(frame.planes, frame.pixel_format, frame.size)

    def to_pillow(self) -> Image.Image:
        """A grey, RGB or RGBA picture. Pillow shares the memory of grey and `rgba` frames."""
        from PIL import Image

        layout = self.pixel_format
        if layout.model == "gray":
            return Image.fromarray(self.to_array("gray" if self.format == "gray" else "gray16le"))
        return Image.fromarray(self.to_array("rgba" if len(layout.components) == 4 else "rgb24"))

    def to_av(self, *, copy: bool = False) -> av.VideoFrame:
        """A PyAV frame with the same colour tags. Unless `copy` is set, it shares the memory where PyAV can."""
        from visoc.image.pyav import to_av

        return to_av(self, copy)

    def row_layout(self) -> tuple[list[int], tuple[Array, ...]]:
        """For kernels: each plane's address and row stride, and the arrays to keep alive meanwhile.

        A plane whose rows are not contiguous, such as a mirrored view, is copied.
        """
        if self._rows is not None:
            return self._rows, self.planes
        planes = tuple(plane if plane[0].flags.c_contiguous else np.ascontiguousarray(plane) for plane in self.planes)
        rows = [number for plane in planes for number in (address(plane), plane.strides[0])]
        if all(used is own for used, own in zip(planes, self.planes, strict=True)):
            self._rows = rows
        return rows, planes

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.to_array(self.format), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.to_array(self.format).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.planes[0].__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        # Addresses mean nothing in a copy or in another process.
        return _restore, (
            self.planes,
            self.format,
            self.size[0],
            self.color_is_assumed,
            self.color,
            self.siting,
            self.time,
        )

    def _repr_png_(self) -> bytes | None:
        return self.to_pillow()._repr_png_()

    def __repr__(self) -> str:
        return f"<Frame {self.size[0]}x{self.size[1]} {' '.join(filter(None, (self.format, self.color)))}>"


def _restore(planes: Sequence[Array], format: str, width: int, color_is_assumed: bool, *tags: Any) -> Frame:
    frame = Frame(planes, format, width=width).retag(*tags)
    frame.color_is_assumed = color_is_assumed
    return frame


def check_frame(frame: object) -> None:
    if not isinstance(frame, Frame):
        raise ArgumentError(
            f"expected a visoc.Frame, not {type(frame).__name__}; "
            'use visoc.read_image(path) or visoc.Frame.from_array(array, "rgb24")'
        )


def check_writable(frame: Frame, name: str, *inputs: Frame) -> None:
    """Refuse a frame that a kernel could not safely fill while it reads `inputs`."""
    if frame._rows is None and not all(plane[0].flags.c_contiguous for plane in frame.planes):
        raise ArgumentError(f"the rows of {name} must be contiguous")
    for plane in frame.planes:
        if not plane.flags.writeable:
            raise ArgumentError(f"{name} is read-only; use its copy()")
    for source in inputs:
        # Frames that were made whole know their extents, which spares a look at each pair of planes.
        own, other = frame._extent, source._extent
        if own and other and (own[1] <= other[0] or other[1] <= own[0]):
            continue
        if any(np.shares_memory(plane, read) for plane in frame.planes for read in source.planes):
            raise ArgumentError(f"{name} overlaps the input")


def output_frame(out: Frame | None, like: Frame, format: str | None = None, size: Size | None = None) -> Frame:
    """A new frame, or the caller's `out` once it is known to be safe to fill. Either takes the tags of `like`."""
    layout, size = pixel_format(format) if format else like.pixel_format, size or like.size
    if out is None:
        places = buffer_layout(layout, size)
        memory = np.empty(places.length + CACHE_LINE, _BYTE)
        out = Frame.over(memory, -address(memory) % CACHE_LINE, layout, size, places)
    elif not isinstance(out, Frame) or out.pixel_format is not layout or out.size != size:
        given = repr(out) if isinstance(out, Frame) else type(out).__name__
        raise ArgumentError(f"out must be a {size[0]}x{size[1]} {layout.name} frame, not {given}")
    else:
        check_writable(out, "out", like)
    return out.tag_like(like)


def frames_for(frames: Frame | Sequence[Frame], rois: Sized) -> Sequence[Frame]:
    """The frame of each region, where one frame may stand for all."""
    if not isinstance(rois, Sized):
        raise ArgumentError(f"expected a list of regions, not {type(rois).__name__}")
    if not isinstance(frames, list | tuple):
        check_frame(frames)
        return [frames] * len(rois)  # type: ignore[list-item]
    if len(frames) != len(rois):
        raise ArgumentError(f"give one frame, or one for each region: there are {len(frames)} and {len(rois)}")
    for frame in frames:
        check_frame(frame)
    return frames
