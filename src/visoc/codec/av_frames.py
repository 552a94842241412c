"""Between PyAV's frames and ours."""

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from visoc.base.arrays import Array
from visoc.base.limits import Size, check_size
from visoc.image.color import default_color
from visoc.image.formats import FORMATS
from visoc.image.frame import Frame

# FFmpeg's AVColorSpace numbers. Its primaries and transfer numbers for BT.709 and BT.601 are the same ones.
_MATRICES = {1: "bt709", 5: "bt601", 6: "bt601", 9: "bt2020"}
MATRIX_NUMBERS = {name: number for number, name in _MATRICES.items()}
_SWSCALE_MATRICES = {"bt709": Colorspace.ITU709, "bt601": Colorspace.ITU601, "bt2020": Colorspace.BT2020}


def color_range(color: str) -> ColorRange:
    return ColorRange.JPEG if color.endswith("full") else ColorRange.MPEG


def _planes(picture: av.VideoFrame, format: str) -> list[Array]:
    """Views with each plane's own stride. They keep the picture alive."""
    layout = FORMATS[format]
    shapes = layout.plane_shapes((picture.width, picture.height))
    return [
        np.ndarray(shape, np.uint8, np.asarray(plane), 0, (plane.line_size, part.step, 1)[: len(shape)])
        for plane, part, shape in zip(picture.planes, layout.planes, shapes, strict=True)
    ]


def _nearest_format(picture: av.VideoFrame) -> str:
    if picture.format.is_rgb or picture.format.has_palette:
        return "rgb24"
    if len(picture.format.components) < 3:
        return "gray"
    return "yuv420p" if picture.format.components[1].height < picture.height else "yuv444p"


def from_av(picture: av.VideoFrame, time: float | None, from_jpeg: bool, reformatter: VideoReformatter) -> Frame:
    """An upright, read-only frame. It shares the picture's memory unless that must be converted or turned."""
    check_size((picture.width, picture.height), "a frame's size")
    format, turns = picture.format.name.replace("yuvj", "yuv"), round(picture.rotation / 90) % 4
    full = picture.color_range == ColorRange.JPEG or picture.format.name.startswith("yuvj")
    matrix = _MATRICES.get(picture.colorspace) or (
        "bt601" if from_jpeg else default_color(picture.height).split("-")[0]
    )
    color = f"{matrix}-{'full' if full else 'limited'}"
    if format not in FORMATS or (format == "yuv422p" and turns % 2) or any(p.line_size < 0 for p in picture.planes):
        format, levels = _nearest_format(picture), color_range(color)
        if format == picture.format.name:  # stored bottom row first, which PyAV cannot expose as a buffer
            format = "bgr24" if format == "rgb24" else "yuv444p"
        picture = reformatter.reformat(
            picture, format=format, src_color_range=levels, dst_color_range=levels, threads=1
        )
    planes = _planes(picture, format)
    if turns:
        planes = [np.ascontiguousarray(np.rot90(plane, turns)) for plane in planes]
    for plane in planes:
        plane.flags.writeable = False  # the decoder predicts later frames from these
    return Frame(planes, format, color=color, siting="center" if from_jpeg else "left", time=time)


def to_av(frame: Frame, size: Size, color: str, reformatter: VideoReformatter) -> av.VideoFrame:
    """The frame as 4:2:0 in `color`, at `size`. One odd row or column is repeated, where more would be scaled."""
    extra = (
        [0, 0]
        if any(not 0 <= new - old <= 1 for new, old in zip(size, frame.size, strict=True))
        else np.subtract(size, frame.size)
    )
    picture = av.VideoFrame(frame.size[0] + extra[0], frame.size[1] + extra[1], frame.format)
    for source, copy in zip(frame.planes, _planes(picture, frame.format), strict=True):
        rows, columns = source.shape[:2]
        copy[:rows, :columns] = source
        copy[:rows, columns:], copy[rows:] = source[:, -1:], copy[rows - 1 : rows]
        copy[rows:, columns:] = source[-1:, -1:]
    if (frame.format, frame.color, (picture.width, picture.height)) == ("yuv420p", color, size):
        return picture
    own = frame.color or f"{color.split('-')[0]}-full"
    return reformatter.reformat(
        picture,
        *size,
        "yuv420p",
        _SWSCALE_MATRICES[own.split("-")[0]],
        _SWSCALE_MATRICES[color.split("-")[0]],
        src_color_range=color_range(own),
        dst_color_range=color_range(color),
        threads=1,
    )
