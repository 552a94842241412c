"""A picture: views of its planes, and what their bytes mean."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from visoc.base.arrays import Array, address, aligned_empty, ceil_div
from visoc.base.errors import ArgumentError, check_choice
from visoc.base.limits import Size, check_size
from visoc.image.color import COLORS, default_color
from visoc.image.formats import pixel_format

_BYTE = np.dtype(np.uint8)


class Frame:
    """Planes in any pixel format. A frame never copies its planes, and keeps them alive.

    `color` is the matrix and range of a YUV frame, such as "bt709-limited", and None for any other.
    `siting` says where subsampled chroma lies across: "left" as in video, or "center" as in JPEG.
    `time` is in seconds, or None for a still.
    """

    __slots__ = ("_rows", "color", "pixel_format", "planes", "siting", "size", "time")

    def __init__(
        self,
        planes: Sequence[Array],
        format: str,
        *,
        color: str | None = None,
        siting: str = "left",
        time: float | None = None,
    ) -> None:
        self.pixel_format = pixel_format(format)
        if not planes or not all(isinstance(plane, np.ndarray) and plane.dtype == _BYTE for plane in planes):
            raise ArgumentError("a frame's planes must be NumPy arrays of uint8")
        shapes = tuple(plane.shape for plane in planes)
        if len(shapes[0]) < 2:
            raise ArgumentError(f"a {format} frame needs rows and columns, not an array of shape {shapes[0]}")
        self.size = check_size((shapes[0][1], shapes[0][0]), "a frame's size")
        if shapes != (expected := self.pixel_format.plane_shapes(self.size)):
            raise ArgumentError(f"a {format} frame needs planes of shape {expected}, not {shapes}")
        if color is not None:
            check_choice("color", color, COLORS)
        check_choice("siting", siting, ("left", "center"))
        self.planes = tuple(plane.view() for plane in planes)  # views of our own: their shapes cannot be changed
        self.color = (color or default_color(self.size[1])) if self.pixel_format.model == "yuv" else None
        self.siting, self.time = siting, time
        self._rows: list[int] | None = None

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
        try:
            memory = np.frombuffer(data, _BYTE)
        except (TypeError, ValueError, BufferError) as error:
            raise ArgumentError(f"a frame needs one contiguous buffer of bytes: {error}") from None
        first = layout.planes[0]
        if (stride is not None and stride < size[0] * first.step) or (rows is not None and rows < size[1]):
            raise ArgumentError(f"stride {stride} or rows {rows} is too small for {size[0]}x{size[1]} {format}")
        places, start, end = [], 0, 0
        for plane, shape in zip(layout.planes, layout.plane_shapes(size), strict=True):
            row_bytes = shape[1] * plane.step
            pitch = max(row_bytes, ceil_div((stride or 0) * plane.step, plane.across * first.step))
            places.append((shape, start, (pitch, plane.step, 1)[: len(shape)]))
            end = start + (shape[0] - 1) * pitch + row_bytes
            start += pitch * ceil_div(rows or size[1], plane.down)
        # Spare bytes in a buffer that was called tight mean padding that we were not told of.
        if len(memory) < end or (len(memory) > end and stride is None and rows is None):
            raise ArgumentError(
                f"{size[0]}x{size[1]} {format} takes {end} bytes, but the buffer has {len(memory)}; "
                "check the size and format, and give stride and rows if it is padded"
            )
        planes = [np.ndarray(shape, _BYTE, memory, offset, strides) for shape, offset, strides in places]
        return cls(planes, format, color=color, siting=siting, time=time)

    @classmethod
    def from_array(
        cls, array: Array, format: str, *, color: str | None = None, siting: str = "left", time: float | None = None
    ) -> Frame:
        """View (height, width, bytes) for packed formats, (height, width) for grey, or 4:2:0 stacked as in OpenCV."""
        layout = pixel_format(format)
        if not isinstance(array, np.ndarray) or array.dtype != _BYTE:
            raise ArgumentError(f"a frame needs an array of uint8, not {getattr(array, 'dtype', type(array).__name__)}")
        planes = [array[..., 0] if format == "gray" and array.shape[2:] == (1,) else array]
        if len(layout.planes) > 1:
            if layout.planes[1].down != 2 or array.ndim != 2 or array.shape[0] % 3 or array.shape[1] % 2:
                raise ArgumentError(
                    f"an array of shape {array.shape} is not 4:2:0 stacked as (height * 3 / 2, width); "
                    f"use Frame(planes, {format!r}) or Frame.from_buffer"
                )
            height, width = array.shape[0] // 3 * 2, array.shape[1]
            planes = [array[:height], *array[height:].reshape(-1, *layout.plane_shapes((width, height))[1])]
        return cls(planes, format, color=color, siting=siting, time=time)

    @classmethod
    def empty(
        cls, format: str, size: Size, *, color: str | None = None, siting: str = "left", time: float | None = None
    ) -> Frame:
        """A new frame with undefined pixels."""
        total = sum(math.prod(shape) for shape in pixel_format(format).plane_shapes(check_size(size)))
        return cls.from_buffer(aligned_empty((total,), _BYTE), format, size, color=color, siting=siting, time=time)

    @property
    def format(self) -> str:
        return self.pixel_format.name

    def components(self) -> list[Array]:
        """A two-dimensional view of each channel: R, G, B or Y, Cb, Cr, and then alpha."""
        parts = self.pixel_format.components
        return [
            self.planes[part.plane][..., part.offset] if part.step > 1 else self.planes[part.plane] for part in parts
        ]

    def with_planes(self, planes: Sequence[Array]) -> Frame:
        """Other pixels, with this frame's format, tags and time."""
        return Frame(planes, self.format, color=self.color, siting=self.siting, time=self.time)

    def copy(self) -> Frame:
        """A writable frame with planes of its own."""
        return self.with_planes([plane.copy() for plane in self.planes])

    def to_bytes(self) -> bytes:
        """The planes one after another, without padding."""
        return b"".join(plane.tobytes() for plane in self.planes)

    def to_array(self, format: str = "rgb24") -> Array:
        """The pixels as "rgb24", "bgr24" or "gray". This is a view if the frame already has that format."""
        from visoc.image.preprocess import to_array  # it builds on this module

        return self.planes[0] if format == self.format and len(self.planes) == 1 else to_array(self, format)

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

    def __reduce__(self) -> tuple[Any, ...]:
        # Addresses mean nothing in a copy or in another process.
        return _restore, (self.planes, self.format, self.color, self.siting, self.time)

    def __repr__(self) -> str:
        return f"<Frame {self.size[0]}x{self.size[1]} {' '.join(filter(None, (self.format, self.color)))}>"


def _restore(planes: Sequence[Array], format: str, color: str | None, siting: str, time: float | None) -> Frame:
    return Frame(planes, format, color=color, siting=siting, time=time)


def check_frame(frame: object) -> None:
    if not isinstance(frame, Frame):
        raise ArgumentError(
            f"expected a visoc.Frame, not {type(frame).__name__}; "
            'use visoc.read_image(path) or visoc.Frame.from_array(array, "rgb24")'
        )
