"""Runs an operator on arrays over the planes of a frame, in the frame's own format."""

from collections.abc import Callable
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from visoc.base.arrays import Array
from visoc.base.errors import ArgumentError
from visoc.base.limits import Size
from visoc.image.convert import convert, working_format
from visoc.image.formats import FORMATS, PixelFormat
from visoc.image.frame import Frame, check_frame, check_writable, output_frame
from visoc.vision.opencv import cv2

# As OpenCV's functions do, it takes its sources and then a destination or None, and returns its result.
Operator = Callable[..., Array]

_GRAY = FORMATS["gray"]


class Chroma(NamedTuple):
    """Sample (i, j) of some chroma lies at pixel (i * across + left, j * down + top)."""

    across: int
    down: int
    left: float
    top: float
    neutral: int
    components: tuple[int, ...]  # in the order of the plane's channels: 1 for Cb, and 2 for Cr

    def to_pixels(self) -> Array:
        return np.array([[self.across, 0, self.left], [0, self.down, self.top], [0, 0, 1]])


ChromaRule = Callable[[Chroma], Operator] | Literal["keep", "neutral"]


def luma(frame: Frame) -> Frame:
    """A grey frame of a YUV frame's luma, its levels unchanged and if it can be a view; or of RGB's BT.601 luma."""
    check_frame(frame)
    layout = frame.pixel_format
    if layout.name == "gray":
        return frame
    if layout.model == "rgb":
        return convert(frame, "gray")
    samples, part = frame.components()[0], layout.components[0]
    if part.bits > 8:
        samples = (samples >> part.bits + part.shift - 8).astype(np.uint8)
    return Frame([samples], "gray", time=frame.time)


def luma_of(frame: Frame) -> Array:
    check_frame(frame)
    layout = frame.pixel_format
    return frame.planes[0] if layout.components[0].step == 1 and layout.model != "rgb" else luma(frame).planes[0]


def luma_pair(first: Frame, second: Frame) -> tuple[Array, Array]:
    """Of two frames of one size, at the same levels."""
    pair = luma_of(first), luma_of(second)
    if first.size != second.size:
        raise ArgumentError(f"the two frames must have one size, not {first!r} and {second!r}")
    return pair if first.color == second.color else (first.to_array("gray"), second.to_array("gray"))


@cache
def _chroma(layout: PixelFormat, siting: str, plane: int) -> Chroma:
    members, part = layout.members(plane), layout.planes[plane]
    left = (part.across - 1) / 2 if siting == "center" else 0
    components = tuple(sorted(members, key=lambda number: members[number].offset))
    return Chroma(part.across, part.down, left, (part.down - 1) / 2, 1 << part.bits + part.shift - 1, components)


def _fill(destination: Array, result: Array) -> None:
    if result is not destination:
        destination[...] = result


def _apply_to_chroma(rule: ChromaRule, split: bool, sources: tuple[Frame, ...], out: Frame) -> None:
    for number, destination in enumerate(out.planes[1:], 1):
        chroma, planes = _chroma(out.pixel_format, out.siting, number), [source.planes[number] for source in sources]
        if rule == "keep":
            destination[...] = planes[0]
        elif rule == "neutral":
            destination.fill(chroma.neutral)
        elif split and destination.ndim == 3:
            _fill(destination, cv2.merge([rule(chroma)(part, None) for part in cv2.split(planes[0])], destination))
        else:
            _fill(destination, rule(chroma)(*planes, destination))


def _fit_bits(out: Frame) -> None:
    """OpenCV saturates to 16 bits, and knows nothing of a format's spare ones."""
    part = out.pixel_format.components[0]
    highest = (1 << part.bits) - 1 << part.shift
    for plane in out.planes:
        if part.shift:
            np.bitwise_and(np.minimum(plane, highest) + (1 << part.shift - 1), highest, out=plane)
        else:
            np.minimum(plane, highest, out=plane)


def _check_alike(frame: Frame, other: Frame, out: Frame | None) -> None:
    check_frame(other)
    if other.pixel_format is not frame.pixel_format or other.size != frame.size or other.color != frame.color:
        raise ArgumentError(f"the frames must have one size, format and colour, not {frame!r} and {other!r}")
    if isinstance(out, Frame):
        check_writable(out, "out", other)


def apply(
    operate: Operator,
    chroma: ChromaRule,
    sources: tuple[Frame, ...],
    out: Frame | None,
    size: Size | None = None,
    split: bool = False,
    rgb: Literal["all", "colors", "luma"] = "all",
) -> Frame:
    """`operate` on luma, grey or RGB, and for chroma the operator that `chroma` gives.

    `split` hands interleaved chroma over one component at a time: much of OpenCV is slow on two channels, or refuses.
    `rgb` says what is worked on in an RGB frame: all its channels, all but alpha, or its luma.
    """
    check_frame(frame := sources[0])
    layout, planes = frame.pixel_format, frame.planes[:1]
    if len(sources) > 1:
        _check_alike(frame, sources[1], out)
        planes += sources[1].planes[:1]
    if layout is _GRAY and out is None:  # the quickest operators take only some 40 microseconds at 1080p
        return frame.adopt((operate(*planes, None),), size or frame.size)

    out = output_frame(out, frame, None, size)
    stand_in, color = working_format(layout), None
    if rgb == "luma" and layout.model == "rgb":
        stand_in, color = "yuv444p", "bt601-full"
    if stand_in or out.planes[0].strides[0] < 0:  # OpenCV writes only downwards
        plain = tuple(convert(source, stand_in, color=color) for source in sources) if stand_in else sources
        convert(apply(operate, chroma, plain, None, size, split, rgb), layout.name, out=out)
    elif layout.model == "rgb" and len(out.planes) > 1:
        cv2.split(operate(*(cv2.merge(source.components()) for source in sources), None), out.components())
    else:
        _fill(out.planes[0], operate(*planes, out.planes[0]))
        _apply_to_chroma(chroma, split, sources, out)
        if layout.components[0].bits == 10:
            _fit_bits(out)
    if rgb != "all" and len(layout.components) == 4 and not layout.packs_bits:
        cv2.mixChannels(frame.planes, out.planes, [layout.components[3].offset] * 2)
    return out


def in_levels(frame: Frame) -> None:
    """Refuse a deep frame, for an operator whose arguments or results are levels of 0 to 255."""
    check_frame(frame)
    if frame.pixel_format.components[0].bits > 8:
        raise ArgumentError(f"this operator works on 8 bits, and the frame is {frame.format}; use visoc.convert first")
