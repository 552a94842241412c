"""Operators on each pixel's own level: thresholds, tables, and arithmetic on two frames."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from visoc.base.arrays import Array
from visoc.base.errors import check_choice
from visoc.image.frame import Frame
from visoc.vision.arguments import finite, real, whole
from visoc.vision.opencv import checked, constant, cv2
from visoc.vision.planes import Chroma, ChromaRule, Operator, apply, in_levels

_THRESHOLDS = {
    "binary": "THRESH_BINARY",
    "binary-inverse": "THRESH_BINARY_INV",
    "truncate": "THRESH_TRUNC",
    "to-zero": "THRESH_TOZERO",
    "to-zero-inverse": "THRESH_TOZERO_INV",
}
_BITWISE = ("and", "or", "xor")


@checked
def threshold(
    frame: Frame, level: float | None = None, mode: str = "binary", value: int = 255, *, out: Frame | None = None
) -> Frame:
    """OpenCV's five modes, which split above `level`. Without one, Otsu's method finds it in the luma."""
    in_levels(frame)
    code = constant("mode", mode, _THRESHOLDS) | (cv2.THRESH_OTSU if level is None else 0)

    split, bright = 0 if level is None else real(level, "level", -1, 255), whole(value, "value", 0, 255)

    def operate(source: Array, destination: Array | None) -> Array:
        return cv2.threshold(source, split, bright, code, destination)[1]  # type: ignore[no-any-return]

    return apply(operate, "neutral", (frame,), out, rgb="luma" if level is None else "colors")


def _look_up(table: Array, chroma: ChromaRule, frame: Frame, out: Frame | None) -> Frame:
    in_levels(frame)
    return apply(lambda source, destination: cv2.LUT(source, table, destination), chroma, (frame,), out, rgb="colors")


@lru_cache(maxsize=64)
def _band_table(low: int, high: int, values: tuple[int | None, ...]) -> Array:
    table = np.arange(256, dtype=np.uint8)
    for band, value in zip(np.split(table, [low + 1, high + 1]), values, strict=True):
        if value is not None:
            band[:] = value
    return table


@checked
def threshold_bands(
    frame: Frame,
    low: int,
    high: int,
    below: int | None = 0,
    between: int | None = 255,
    above: int | None = 0,
    *,
    out: Frame | None = None,
) -> Frame:
    """A value for the levels up to `low`, for those up to `high`, and for the rest. None leaves a band as it is."""
    values = tuple(
        None if value is None else whole(value, "a band's value", 0, 255) for value in (below, between, above)
    )
    return _look_up(
        _band_table(whole(low, "low", 0, 255), whole(high, "high", low, 255), values), "neutral", frame, out
    )


@checked
def lookup(frame: Frame, table: ArrayLike, *, out: Frame | None = None) -> Frame:
    """Each level of luma, or of red, green and blue, replaced by its entry among 256."""
    if not (isinstance(table, np.ndarray) and table.dtype == np.uint8 and table.shape == (256,)):
        table = np.rint(finite(table, "table", (256,))).clip(0, 255).astype(np.uint8)
    return _look_up(np.asarray(table), "keep", frame, out)


@checked
def equalize(frame: Frame, *, out: Frame | None = None) -> Frame:
    """Luma with its histogram spread over 0 to 255."""
    in_levels(frame)
    return apply(cv2.equalizeHist, "keep", (frame,), out, rgb="luma")


def _weighted(weights: tuple[float, float], offset: float) -> Operator:
    return lambda a, b, destination: cv2.addWeighted(a, weights[0], b, weights[1], offset, destination)


def _combine(operate: Operator, weights: tuple[float, float], a: Frame, b: Frame, out: Frame | None) -> Frame:
    def on_chroma(chroma: Chroma) -> Operator:
        return _weighted(weights, chroma.neutral * (1 - sum(weights)))

    return apply(operate, on_chroma, (a, b), out, rgb="colors")


@checked
def blend(a: Frame, b: Frame, weights: tuple[float, float] = (0.5, 0.5), *, out: Frame | None = None) -> Frame:
    """`a` times the first weight, plus `b` times the second."""
    first, second = finite(weights, "weights", (2,)).tolist()
    return _combine(_weighted((first, second), 0), (first, second), a, b, out)


@checked
def add(a: Frame, b: Frame, *, out: Frame | None = None) -> Frame:
    return _combine(cv2.add, (1, 1), a, b, out)


@checked
def subtract(a: Frame, b: Frame, *, out: Frame | None = None) -> Frame:
    return _combine(cv2.subtract, (1, -1), a, b, out)


@checked
def difference(a: Frame, b: Frame, *, out: Frame | None = None) -> Frame:
    """The absolute difference."""
    return apply(cv2.absdiff, "neutral", (a, b), out, rgb="colors")


@checked
def bitwise(a: Frame, b: Frame, operation: str, *, out: Frame | None = None) -> Frame:
    """For masks: `operation` is "and", "or" or "xor"."""
    check_choice("operation", operation, _BITWISE)
    return apply(getattr(cv2, f"bitwise_{operation}"), "neutral", (a, b), out, rgb="colors")
