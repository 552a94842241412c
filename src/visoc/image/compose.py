"""Frames put into a canvas."""

import math
from collections.abc import Sequence
from itertools import pairwise

from visoc.base.errors import ArgumentError, check_choice
from visoc.base.limits import Size, check_size
from visoc.image.convert import convert
from visoc.image.frame import Frame, check_frame, check_writable, output_frame
from visoc.image.geometry import fill
from visoc.image.padding import Color
from visoc.image.placement import FITS, Placement, clip_region
from visoc.image.resize import place, roi_resize
from visoc.image.tensor_kernel import INTERPOLATIONS


def paste(
    canvas: Frame,
    frame: Frame,
    box: Sequence[float],
    *,
    roi: Sequence[float] | None = None,
    fit: str = "stretch",
    interpolation: str = "linear",
) -> Placement:
    """Scale a frame, or its region `roi`, into `box` of the canvas. The rest of the canvas stays as it is."""
    check_frame(canvas)
    check_frame(frame)
    check_writable(canvas, "the canvas", frame)
    check_choice("interpolation", interpolation, INTERPOLATIONS)
    check_choice("fit", fit, [name for name in FITS if name != "center-crop"])
    clip_region(box, canvas.size)
    left, top = math.floor(box[0]), math.floor(box[1])
    room = check_size((math.ceil(box[2]) - left, math.ceil(box[3]) - top), "the box's size")
    region, scaled, (x, y), _ = Placement.fit(
        clip_region((0, 0, *frame.size) if roi is None else roi, frame.size), room, fit
    )
    placement = direct = Placement(region, scaled, (left + x, top + y), canvas.size)
    if any(at >= end or at + length <= 0 for at, length, end in zip(direct.offset, scaled, canvas.size, strict=True)):
        return placement  # only the letterbox's margin is on the canvas
    if (frame.format, frame.color) != (canvas.format, canvas.color):
        patch, _ = roi_resize(frame, region, scaled, interpolation, fit="stretch")
        frame, direct = convert(patch, canvas.format, color=canvas.color), direct._replace(region=(0, 0, *scaled))
        interpolation = "linear"
    place(frame, direct, interpolation, canvas)
    return placement


def mosaic(
    frames: Sequence[Frame],
    size: Size,
    *,
    columns: int | None = None,
    interpolation: str = "linear",
    pad: Color = (0, 0, 0),
    out: Frame | None = None,
) -> tuple[Frame, list[Placement]]:
    """A grid of letterboxed frames in the first one's format, and where each lies."""
    if isinstance(frames, Frame) or not len(frames):
        raise ArgumentError("a mosaic needs a list of frames")
    for frame in frames:
        check_frame(frame)
    columns = math.ceil(math.sqrt(len(frames))) if columns is None else columns
    if not isinstance(columns, int) or columns < 1:
        raise ArgumentError(f"columns must be a whole number of at least 1, not {columns!r}")
    canvas, counts = output_frame(out, frames[0], size=check_size(size)), (columns, math.ceil(len(frames) / columns))
    check_writable(canvas, "out", *frames)
    if any(length < 2 * count for length, count in zip(canvas.size, counts, strict=True)):
        raise ArgumentError(f"{counts[0]}x{counts[1]} cells do not fit in {size[0]}x{size[1]} pixels")
    fill(canvas, (0, 0, *canvas.size), pad)
    # Even edges keep one cell's chroma out of the next.
    xs, ys = (
        [length * k // count & -2 for k in range(count)] + [length]
        for length, count in zip(canvas.size, counts, strict=True)
    )
    cells = [(xs[k], top, xs[k + 1], bottom) for top, bottom in pairwise(ys) for k in range(columns)]
    return canvas, [
        paste(canvas, frame, cell, fit="letterbox", interpolation=interpolation)
        for frame, cell in zip(frames, cells, strict=False)
    ]
