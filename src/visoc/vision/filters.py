"""Operators on each pixel's neighbourhood. Sizes count pixels of luma, and are scaled down for chroma."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from visoc.base.arrays import Array, output_array
from visoc.base.errors import ArgumentError
from visoc.image.frame import Frame, check_frame
from visoc.vision.arguments import finite, real, whole
from visoc.vision.opencv import checked, constant, cv2
from visoc.vision.planes import Chroma, Operator, apply, in_levels, luma_of

_MAX_WINDOW = 1023
_WIDEST_IN_INT16 = 5  # a derivative over 7 pixels can overflow it
_MAX_SIGMA = _MAX_WINDOW // 8
_SHAPES = {"rectangle": "MORPH_RECT", "ellipse": "MORPH_ELLIPSE", "cross": "MORPH_CROSS"}
_MORPHS = {name: f"MORPH_{name.upper()}" for name in ("erode", "dilate", "open", "close")}
_MORPH_EDGES = {name: f"MORPH_{name.upper()}" for name in ("gradient", "tophat", "blackhat")}
_ANY_MORPH = _MORPHS | _MORPH_EDGES


def _shrunk(size: int, chroma: Chroma) -> tuple[int, int]:
    """A window on chroma. It is odd, so that it moves nothing."""
    return size // chroma.across | 1, size // chroma.down | 1


@checked
def box_blur(frame: Frame, size: int = 3, *, out: Frame | None = None) -> Frame:
    """The mean of a square."""

    def blur(window: tuple[int, int]) -> Operator:
        return lambda source, destination: cv2.blur(source, window, destination)

    whole(size, "size", 1, _MAX_WINDOW)
    return apply(blur((size, size)), lambda chroma: blur(_shrunk(size, chroma)), (frame,), out)


@checked
def gaussian_blur(
    frame: Frame, size: int | None = None, sigma: float | None = None, *, out: Frame | None = None
) -> Frame:
    """Either of `size` and `sigma` follows from the other, as in OpenCV. With neither, the size is 5."""

    def blur(window: tuple[int, int], across: float, down: float) -> Operator:
        return lambda source, destination: cv2.GaussianBlur(source, window, across, destination, down)

    def on_chroma(chroma: Chroma) -> Operator:
        return blur(_shrunk(side, chroma) if side else (0, 0), spread / chroma.across, spread / chroma.down)

    spread = 0 if sigma is None else real(sigma, "sigma", 0, _MAX_SIGMA)
    side = (0 if spread else 5) if size is None else whole(size, "size", 1, _MAX_WINDOW, odd=True)
    return apply(blur((side, side), spread, spread), on_chroma, (frame,), out)


@checked
def median_blur(frame: Frame, size: int = 3, *, out: Frame | None = None) -> Frame:
    def blur(side: int) -> Operator:
        return lambda source, destination: cv2.medianBlur(source, side, destination)

    whole(size, "size", 1, 255, odd=True)
    return apply(blur(size), lambda chroma: blur(min(_shrunk(size, chroma))), (frame,), out, split=size > 5)


@checked
def bilateral_blur(
    frame: Frame, size: int = 5, sigma_levels: float = 30, sigma_pixels: float = 3, *, out: Frame | None = None
) -> Frame:
    """Smooths, but not across steps of much more than `sigma_levels`."""

    def blur(step: int) -> Operator:
        def operate(source: Array, destination: Array | None) -> Array:
            if source.shape[2:] in ((), (3,)):
                return np.asarray(cv2.bilateralFilter(source, size // step | 1, levels, pixels / step, destination))
            # OpenCV takes one channel or three: chroma gains a blank one, and a fourth is left as it is.
            parts = list(cv2.split(source))
            first = min(part.offset for part in frame.pixel_format.components[:3]) if len(parts) == 4 else 0
            three = cv2.merge([*parts, np.zeros_like(parts[0])][first : first + 3])
            parts[first : first + 3] = cv2.split(operate(three, None))
            return np.asarray(cv2.merge(parts[: source.shape[2]], destination))

        return operate

    in_levels(frame)
    whole(size, "size", 1, 63, odd=True)
    levels, pixels = real(sigma_levels, "sigma_levels", 0.1, 1e6), real(sigma_pixels, "sigma_pixels", 0.1, 1e6)
    return apply(blur(1), lambda chroma: blur(max(chroma.across, chroma.down)), (frame,), out)


def _onto_grid(taps: int, step: int) -> Array:
    """Shares each tap between its two nearest on a coarser grid, which keeps a kernel's sum and its centre of mass."""
    places = (np.arange(taps) - taps // 2) / step
    reach = np.ceil(-places[0])
    return np.asarray(np.maximum(0, 1 - abs(np.arange(-reach, reach + 1)[:, None] - places)))


@checked
def filter2d(frame: Frame, kernel: ArrayLike, offset: float = 0, *, out: Frame | None = None) -> Frame:
    """Correlate with `kernel`, whose anchor is its centre, and add `offset`."""

    def correlate(taps: Array, delta: float) -> Operator:
        return lambda source, destination: cv2.filter2D(source, -1, taps, destination, delta=delta)

    def on_chroma(chroma: Chroma) -> Operator:
        down, across = map(_onto_grid, weights.shape, (chroma.down, chroma.across))
        return correlate(down @ weights @ across.T, chroma.neutral * (1 - weights.sum()))

    weights = finite(kernel, "kernel")
    if weights.ndim != 2 or not 0 < min(weights.shape) <= max(weights.shape) <= _MAX_WINDOW:
        raise ArgumentError(f"kernel must have 1 to {_MAX_WINDOW} rows and columns, not the shape {weights.shape}")
    check_frame(frame)
    delta = float(finite(offset, "offset", ())) * 2 ** frame.pixel_format.components[0].shift
    return apply(correlate(weights, delta), on_chroma, (frame,), out, split=True, rgb="colors")


@lru_cache(maxsize=16)
def _element(shape: str, side: int) -> Array:
    return np.asarray(cv2.getStructuringElement(constant("shape", shape, _SHAPES), (side, side)))


@checked
def morphology(
    frame: Frame,
    operation: str,
    size: int = 3,
    shape: str | Array = "rectangle",
    iterations: int = 1,
    *,
    out: Frame | None = None,
) -> Frame:
    """Erode, dilate, open, close, gradient, tophat or blackhat. `shape` may also be a mask of the neighbours."""
    code, side = constant("operation", operation, _ANY_MORPH), whole(size, "size", 1, _MAX_WINDOW)
    whole(iterations, "iterations", 1, _MAX_WINDOW)
    element = _element(shape, side) if isinstance(shape, str) else (finite(shape, "shape") != 0).view(np.uint8)

    def operate(source: Array, destination: Array | None) -> Array:
        return np.asarray(cv2.morphologyEx(source, code, element, destination, (-1, -1), iterations))

    return apply(operate, "keep" if operation in _MORPHS else "neutral", (frame,), out, rgb="colors")


def erode(frame: Frame, size: int = 3, shape: str | Array = "rectangle", *, out: Frame | None = None) -> Frame:
    return morphology(frame, "erode", size, shape, out=out)


def dilate(frame: Frame, size: int = 3, shape: str | Array = "rectangle", *, out: Frame | None = None) -> Frame:
    return morphology(frame, "dilate", size, shape, out=out)


def _magnitude(derive: Operator, size: int, scale: float, frame: Frame, out: Frame | None) -> Frame:
    def operate(source: Array, destination: Array | None) -> Array:
        return np.asarray(cv2.convertScaleAbs(derive(source, depth), destination, factor))

    in_levels(frame)
    factor = real(scale, "scale", 0, 1e6)
    depth = cv2.CV_16S if whole(size, "size", 1, 31, odd=True) <= _WIDEST_IN_INT16 else cv2.CV_32F
    return apply(operate, "neutral", (frame,), out, rgb="colors")


@checked
def sobel(
    frame: Frame, dx: int = 1, dy: int = 0, size: int = 3, scale: float = 1, *, out: Frame | None = None
) -> Frame:
    """The magnitude of a derivative, times `scale`. `gradients` keeps the signs."""
    return _magnitude(lambda source, depth: cv2.Sobel(source, depth, dx, dy, ksize=size), size, scale, frame, out)


@checked
def laplacian(frame: Frame, size: int = 1, scale: float = 1, *, out: Frame | None = None) -> Frame:
    """The magnitude of the Laplacian, times `scale`."""
    return _magnitude(lambda source, depth: cv2.Laplacian(source, depth, ksize=size), size, scale, frame, out)


@checked
def gradients(frame: Frame, size: int = 3, *, out: Array | None = None) -> Array:
    """Sobel's derivatives of luma across and down, as int16 of shape (2, height, width)."""
    levels = luma_of(frame)
    out = output_array(out, (2, *levels.shape), np.dtype(np.int16), levels)
    for axis, plane in enumerate(out):
        cv2.Sobel(levels, cv2.CV_16S, 1 - axis, axis, plane, whole(size, "size", 1, _WIDEST_IN_INT16, odd=True))
    return out


@checked
def canny(frame: Frame, low: float = 50, high: float = 150, size: int = 3, *, out: Frame | None = None) -> Frame:
    """The edges of luma: 255 on 0."""
    in_levels(frame)
    real(high, "high", real(low, "low", 0, 1e6), 1e6)
    return apply(lambda source, edges: cv2.Canny(source, low, high, edges, size), "neutral", (frame,), out, rgb="luma")
