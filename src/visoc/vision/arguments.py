"""Checks on numbers. OpenCV makes its own, but some values that pass them crash it."""

import numpy as np
from numpy.typing import ArrayLike

from visoc.base.arrays import Array
from visoc.base.errors import ArgumentError

_WHOLES, _REALS = (int, np.integer), (int, float, np.integer, np.floating)


def finite(values: ArrayLike, what: str, *shapes: tuple[int, ...]) -> Array:
    """As float64, of one of `shapes` if any are given."""
    try:
        array = np.array(values, np.float64)
    except (TypeError, ValueError):
        raise ArgumentError(f"{what} must be numbers, not {values!r}") from None
    if shapes and array.shape not in shapes:
        raise ArgumentError(f"{what} must have the shape {' or '.join(map(str, shapes))}, not {array.shape}")
    if not np.isfinite(array).all():
        raise ArgumentError(f"{what} must be finite")
    return array


def whole(value: int, what: str, low: int, high: int, odd: bool = False) -> int:
    if not isinstance(value, _WHOLES) or not low <= value <= high or (odd and value % 2 == 0):
        kind = "an odd" if odd else "a whole"
        raise ArgumentError(f"{what} must be {kind} number from {low} to {high}, not {value!r}")
    return int(value)


def real(value: float, what: str, low: float, high: float) -> float:
    if not isinstance(value, _REALS) or not low <= value <= high:
        raise ArgumentError(f"{what} must be a number from {low} to {high}, not {value!r}")
    return float(value)
