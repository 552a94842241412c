"""Bringing a frame into the form that a file holds."""

from visoc.base.limits import Size
from visoc.image.convert import convert
from visoc.image.formats import pixel_format
from visoc.image.frame import Frame
from visoc.image.geometry import border
from visoc.image.resize import resize


def at_full_chroma(frame: Frame) -> Frame:
    return convert(frame, "yuv444p" if frame.pixel_format.dtype.itemsize == 1 else "yuv444p10le")


def conform(frame: Frame, format: str, color: str, size: Size) -> Frame:
    """The frame in `format` with chroma sited as in video, and in `color` if that is YUV. It is not copied needlessly.

    One missing row or column is repeated; any other size is scaled to.
    """
    layout, missing = pixel_format(format), (size[0] - frame.size[0], size[1] - frame.size[1])
    if frame.siting != "left" and layout.subsampling[0] > 1:
        frame = at_full_chroma(frame) if frame.pixel_format.subsampling[0] > 1 else frame.with_planes(frame.planes)
        frame.siting = "left"
    if any(missing):
        frame = (
            border(frame, (0, 0, *missing), "replicate") if {*missing} <= {0, 1} else resize(frame, size, "linear-aa")
        )
    tag = color if layout.model == "yuv" else None
    return frame if (frame.format, frame.color) == (format, tag) else convert(frame, format, color=tag)
