"""Cropping, flipping, turning and framing. Samples move, and keep their values wherever chroma's grid allows."""

import operator
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from visoc.base.arrays import ceil_div
from visoc.base.errors import ArgumentError, check_choice
from visoc.base.limits import check_size
from visoc.image.convert import convert
from visoc.image.frame import Frame, check_frame, check_writable, output_frame
from visoc.image.job import pack_planes
from visoc.image.moves import BORDERS, Border, Mirror, Transpose
from visoc.image.padding import Color, color_codes, sample_bytes
from visoc.image.placement import Region, clip_region
from visoc.image.resize import roi_resize
from visoc.simd import link


def _windows(frame: Frame, region: Region) -> list[np.ndarray]:
    """The samples of each plane that a region touches."""
    (x1, y1, x2, y2), layout = region, frame.pixel_format
    if layout.packs_pairs:
        return [frame.planes[0][y1:y2, x1 - x1 % 2 : x2 + x2 % 2]]
    return [
        plane[y1 // part.down : ceil_div(y2, part.down), x1 // part.across : ceil_div(x2, part.across)]
        for plane, part in zip(frame.planes, layout.planes, strict=True)
    ]


def crop(frame: Frame, roi: Sequence[float]) -> Frame:
    """A view of a region, clipped to the frame.

    From an origin between chroma samples, chroma is resampled to stay on its luma, and the result is read-only.
    """
    check_frame(frame)
    x1, y1, x2, y2 = region = clip_region(roi, frame.size)
    planes, (across, down) = _windows(frame, region), frame.pixel_format.subsampling
    if x1 % across or y1 % down:
        resampled = roi_resize(frame, region, (x2 - x1, y2 - y1))[0].planes
        planes = [planes[0], *resampled[1:]] if len(planes) > 1 else list(resampled)
        for plane in planes:
            plane.flags.writeable = False
    return Frame(planes, frame.format, width=x2 - x1).tag_like(frame)


def fill(frame: Frame, roi: Sequence[float], color: Color) -> None:
    """Paint a region, and all chroma that it touches."""
    check_frame(frame)
    check_writable(frame, "the frame")
    samples = sample_bytes(color_codes(color, frame), frame.pixel_format)
    for window, sample in zip(_windows(frame, clip_region(roi, frame.size)), samples, strict=True):
        row = window[0]
        window[...] = np.frombuffer(sample * (row.nbytes // len(sample)), row.dtype).reshape(row.shape)


def _at_full_chroma(operate: Callable[[Frame], Frame], frame: Frame, out: Frame) -> Frame:
    """For moves that the frame's own chroma grid cannot follow."""
    return convert(
        operate(convert(frame, "yuv444p" if frame.pixel_format.dtype == np.uint8 else "yuv444p10le")),
        frame.format,
        out=out,
    )


def _rows(rows: list[int], plane: int, count: int, upward: bool = False) -> tuple[int, int]:
    start, stride = rows[2 * plane : 2 * plane + 2]
    return (start + (count - 1) * stride, -stride) if upward else (start, stride)


def _move(kind: type[Mirror | Transpose], frame: Frame, out: Frame, flips: bool, flips_out: bool = False) -> Frame:
    (rows, sources), new_rows = frame.row_layout(), out.row_layout()[0]
    for k, (source, destination, part) in enumerate(zip(sources, out.planes, frame.pixel_format.planes, strict=True)):
        both = _rows(rows, k, len(source), flips) + _rows(new_rows, k, len(destination), flips_out)
        link(kind(part.step)).call(pack_planes(both), source.shape[1], len(source))
    return out


def _mirror(frame: Frame, out: Frame, flips: bool) -> Frame:
    if frame.pixel_format.packs_pairs:
        planar = convert(frame, "nv16")
        return convert(_mirror(planar, output_frame(None, planar), flips), frame.format, out=out)
    return _move(Mirror, frame, out, flips)


def flip(frame: Frame, out: Frame | None = None) -> Frame:
    """Top for bottom."""
    check_frame(frame)
    out = output_frame(out, frame)
    for source, destination in zip(frame.planes, out.planes, strict=True):
        destination[...] = source[::-1]
    return out


def mirror(frame: Frame, out: Frame | None = None) -> Frame:
    """Left for right."""
    check_frame(frame)
    return _mirror(frame, output_frame(out, frame), flips=False)


def rotate(frame: Frame, degrees: int, out: Frame | None = None) -> Frame:
    """Turned clockwise by a multiple of 90 degrees."""
    check_frame(frame)
    if not isinstance(degrees, int | float | np.number) or degrees % 90:
        raise ArgumentError(f"a frame turns by multiples of 90 degrees, not by {degrees!r}")
    turns, (across, down) = int(degrees) // 90 % 4, frame.pixel_format.subsampling
    out = output_frame(out, frame, size=(frame.size[1], frame.size[0]) if turns % 2 else frame.size)
    if turns % 2 == 0:
        return _mirror(frame, out, flips=True) if turns else convert(frame, frame.format, out=out)
    if across != down:
        return _at_full_chroma(partial(rotate, degrees=degrees), frame, out)
    return _move(Transpose, frame, out, flips=turns == 1, flips_out=turns == 3)


def border(
    frame: Frame, margins: int | Sequence[int], mode: str = "constant", pad: Color = (0, 0, 0), out: Frame | None = None
) -> Frame:
    """The frame inside `margins`: one width, or (left, top, right, bottom). The modes are OpenCV's."""
    check_frame(frame)
    check_choice("border mode", mode, BORDERS)
    try:
        left, top, right, bottom = map(operator.index, margins if isinstance(margins, Sequence) else [margins] * 4)
    except (TypeError, ValueError):
        left = top = right = bottom = -1
    if min(left, top, right, bottom) < 0:
        raise ArgumentError(f"margins are one whole number or four, none of them negative, not {margins!r}")
    layout, samples = frame.pixel_format, sample_bytes(color_codes(pad, frame), frame.pixel_format)
    out = output_frame(out, frame, size=check_size((left + frame.size[0] + right, top + frame.size[1] + bottom)))
    if left % layout.subsampling[0] or top % layout.subsampling[1]:
        return _at_full_chroma(lambda whole: border(whole, margins, mode, pad), frame, out)
    if layout.packs_pairs:
        return convert(border(convert(frame, "nv16"), margins, mode, pad), frame.format, out=out)
    (rows, sources), new_rows = frame.row_layout(), out.row_layout()[0]
    for k, (source, destination, part) in enumerate(zip(sources, out.planes, layout.planes, strict=True)):
        planes = pack_planes(_rows(rows, k, len(source)) + _rows(new_rows, k, len(destination)))
        origin = left // part.across, top // part.down
        link(Border(part.step, mode)).call(planes, *source.shape[1::-1], *origin, *destination.shape[1::-1], samples[k])
    return out
