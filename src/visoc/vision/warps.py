"""Operators that move pixels. Chroma takes the same move on its own grid, so it stays where luma is."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from visoc.base.arrays import Array, ceil_div
from visoc.base.errors import ArgumentError
from visoc.base.limits import Size, check_size
from visoc.image.convert import working_format
from visoc.image.formats import PixelFormat
from visoc.image.frame import Frame, check_frame, output_frame
from visoc.image.padding import Color, color_codes, sample_bytes
from visoc.tensor.scales import floats
from visoc.vision.arguments import finite, whole
from visoc.vision.chroma_warp import warp_chroma
from visoc.vision.opencv import checked, constant, cv2
from visoc.vision.planes import Chroma, Operator, apply

INTERPOLATIONS = {"nearest": "INTER_NEAREST", "linear": "INTER_LINEAR", "cubic": "INTER_CUBIC"}
_BORDERS = {
    "constant": "BORDER_CONSTANT",
    "replicate": "BORDER_REPLICATE",
    "reflect": "BORDER_REFLECT",
    "reflect-101": "BORDER_REFLECT_101",
}


@lru_cache(maxsize=256)
def _pads(codes: tuple[int, ...], layout: PixelFormat) -> tuple[list[int], list[int]]:
    """A colour as the channels of the array that OpenCV is handed, and as each component."""
    stored = [code << layout.components[0].shift for code in codes]
    packed = layout.model == "rgb" and len(layout.planes) == 1
    return list(sample_bytes(codes, layout)[0]) if packed else stored, stored


def _warp(
    warp: Callable[..., Array],
    move: Callable[[], Array | tuple[Array, Array]],
    frame: Frame,
    size: Size,
    interpolation: str,
    border: str,
    pad: Color,
    out: Frame | None,
) -> Frame:
    """`warp` takes a source and then OpenCV's usual arguments, from the destination on. `move` is for chroma."""

    def on_luma(source: Array, destination: Array | None) -> Array:
        return warp(source, destination, flags, mode, channels)

    def on_chroma(chroma: Chroma) -> Operator:
        pads, nearest = [components[number] for number in chroma.components], interpolation == "nearest"
        return lambda source, destination: warp_chroma(source, destination, chroma, move(), border, pads, nearest)

    flags, mode = constant("interpolation", interpolation, INTERPOLATIONS), constant("border", border, _BORDERS)
    stand_in = working_format(frame.pixel_format)
    like = output_frame(None, frame, stand_in, (1, 1)) if stand_in else frame
    channels, components = _pads(color_codes(pad, like), like.pixel_format)
    return apply(on_luma, on_chroma, (frame,), out, size)


def _warp_by_matrix(
    matrix: Array,
    frame: Frame,
    size: Size | None,
    interpolation: str,
    border: str,
    pad: Color,
    inverse: bool,
    out: Frame | None,
) -> Frame:
    def warp(source: Array, destination: Array | None, flags: int, *edges: Any) -> Array:
        function = cv2.warpAffine if len(matrix) == 2 else cv2.warpPerspective
        flags |= cv2.WARP_INVERSE_MAP if inverse else 0
        return np.asarray(function(source, matrix, size, destination, flags, *edges))

    check_frame(frame)
    size = frame.size if size is None else check_size(size)
    square = np.array([*matrix.tolist(), (0, 0, 1)][:3])
    invertible, backwards = (True, square) if inverse else cv2.invert(square)
    if not invertible:
        raise ArgumentError("the matrix has no inverse: it flattens the picture")
    return _warp(warp, lambda: backwards, frame, size, interpolation, border, pad, out)


@checked
def warp_affine(
    frame: Frame,
    matrix: ArrayLike,
    size: Size | None = None,
    *,
    interpolation: str = "linear",
    border: str = "constant",
    pad: Color = 0,
    inverse: bool = False,
    out: Frame | None = None,
) -> Frame:
    """`matrix` is 2x3 and takes the source's pixels to the result's, or with `inverse` the other way."""
    return _warp_by_matrix(finite(matrix, "matrix", (2, 3)), frame, size, interpolation, border, pad, inverse, out)


@checked
def warp_perspective(
    frame: Frame,
    matrix: ArrayLike,
    size: Size | None = None,
    *,
    interpolation: str = "linear",
    border: str = "constant",
    pad: Color = 0,
    inverse: bool = False,
    out: Frame | None = None,
) -> Frame:
    """As `warp_affine`, with a 3x3 matrix."""
    return _warp_by_matrix(finite(matrix, "matrix", (3, 3)), frame, size, interpolation, border, pad, inverse, out)


@checked
def remap(
    frame: Frame,
    xs: ArrayLike,
    ys: ArrayLike,
    *,
    interpolation: str = "linear",
    border: str = "constant",
    pad: Color = 0,
    out: Frame | None = None,
) -> Frame:
    """Each pixel of the result comes from (`xs`, `ys`) of the frame. Contiguous float32 maps are not copied."""

    def warp(source: Array, destination: Array | None, flags: int, *edges: Any) -> Array:
        return np.asarray(cv2.remap(source, *maps, flags, destination, *edges))

    check_frame(frame)
    maps = np.ascontiguousarray(floats(xs, "xs")), np.ascontiguousarray(floats(ys, "ys"))
    if maps[0].shape != maps[1].shape or maps[0].ndim != 2:
        raise ArgumentError(
            f"the maps must both have the shape (height, width), not {maps[0].shape} and {maps[1].shape}"
        )
    return _warp(
        warp, lambda: maps, frame, check_size(maps[0].shape[::-1], "the maps' size"), interpolation, border, pad, out
    )


def _pyramid_step(step: Callable[..., Array], frame: Frame, size: Size, out: Frame | None) -> Frame:
    def to_size(across: int, down: int) -> Operator:
        return lambda source, out: step(source, out, (ceil_div(size[0], across), ceil_div(size[1], down)))

    return apply(to_size(1, 1), lambda chroma: to_size(*chroma[:2]), (frame,), out, check_size(size), split=True)


@checked
def pyramid_down(frame: Frame, *, out: Frame | None = None) -> Frame:
    """Blurred and halved."""
    check_frame(frame)
    return _pyramid_step(cv2.pyrDown, frame, (ceil_div(frame.size[0], 2), ceil_div(frame.size[1], 2)), out)


@checked
def pyramid_up(frame: Frame, *, out: Frame | None = None) -> Frame:
    """Doubled and blurred."""
    check_frame(frame)
    return _pyramid_step(cv2.pyrUp, frame, (frame.size[0] * 2, frame.size[1] * 2), out)


def pyramid(frame: Frame, levels: int) -> list[Frame]:
    """The frame itself, and then each level half the one before."""
    check_frame(frame)
    frames = [frame]
    for _ in range(1, whole(levels, "levels", 1, 17)):
        frames.append(pyramid_down(frames[-1]))
    return frames
