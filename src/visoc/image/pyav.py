"""Between PyAV's frames and ours, as they are: nothing is converted or turned."""

from contextlib import suppress

import av
import numpy as np
from av.video.reformatter import ColorRange

from visoc.base.arrays import Array
from visoc.base.errors import ArgumentError
from visoc.image.color import default_color
from visoc.image.formats import FORMATS, PixelFormat
from visoc.image.frame import Frame

# FFmpeg's AVColorSpace numbers. Its primaries and transfer numbers for BT.709 and BT.601 are the same ones.
_MATRICES = {1: "bt709", 5: "bt601", 6: "bt601", 9: "bt2020"}
MATRIX_NUMBERS = {name: number for number, name in _MATRICES.items()}


def color_range(color: str) -> ColorRange:
    return ColorRange.JPEG if color.endswith("full") else ColorRange.MPEG


def color_of(picture: av.VideoFrame, from_jpeg: bool = False) -> str:
    """The picture's tag, with what players assume where it has none."""
    full = picture.color_range == ColorRange.JPEG or picture.format.name.startswith("yuvj")
    usual = "bt601" if from_jpeg else default_color(picture.height).split("-")[0]
    return f"{_MATRICES.get(picture.colorspace, usual)}-{'full' if full else 'limited'}"


def viewable_format(picture: av.VideoFrame) -> PixelFormat | None:
    """None if we lack the format, or if its rows are stored bottom first, which PyAV cannot expose as a buffer."""
    upward = any(plane.line_size < 0 for plane in picture.planes)
    return None if upward else FORMATS.get(picture.format.name.replace("yuvj", "yuv"))


def _planes(picture: av.VideoFrame, layout: PixelFormat) -> list[Array]:
    """Views with each plane's own stride. They keep the picture alive."""
    item, views = layout.dtype.itemsize, []
    for plane, shape in zip(picture.planes, layout.plane_shapes((picture.width, picture.height)), strict=True):
        strides = (plane.line_size, shape[2] * item, item) if len(shape) == 3 else (plane.line_size, item)
        views.append(np.ndarray(shape, layout.dtype, np.asarray(plane), 0, strides))
    return views


def from_av(picture: av.VideoFrame) -> Frame:
    """The planes are read-only, because a decoder predicts later frames from them."""
    if not isinstance(picture, av.VideoFrame):
        raise ArgumentError(f"expected an av.VideoFrame, not {type(picture).__name__}")
    if not (layout := viewable_format(picture)):
        raise ArgumentError(f"this {picture.format.name} frame cannot be viewed; call its reformat() first")
    planes = _planes(picture, layout)
    for plane in planes:
        plane.flags.writeable = False
    time = picture.time if picture.time_base else None
    return Frame(planes, layout.name, color=color_of(picture), time=time, width=picture.width)


def _shared(frame: Frame) -> av.VideoFrame | None:
    if all(plane.strides[0] > 0 for plane in frame.planes):
        with suppress(ValueError, TypeError, BufferError, NotImplementedError):  # PyAV takes only some layouts
            if len(frame.planes) == 1:
                return av.VideoFrame.from_numpy_buffer(frame.planes[0], frame.format)
            return av.VideoFrame.from_dlpack(frame.planes, frame.format, *frame.size)
    return None


def to_av(frame: Frame, copy: bool) -> av.VideoFrame:
    if frame.format not in av.video.format.names:
        raise ArgumentError(f"FFmpeg has no {frame.format}; convert the frame first")
    picture = None if copy else _shared(frame)
    if picture is None:
        picture = av.VideoFrame(*frame.size, frame.format)
        for plane, own in zip(_planes(picture, frame.pixel_format), frame.planes, strict=True):
            plane[...] = own
    if frame.color:
        picture.colorspace, picture.color_range = MATRIX_NUMBERS[frame.color.split("-")[0]], color_range(frame.color)
    return picture
