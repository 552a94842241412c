"""OpenCV, imported on first use, and its complaints as our own errors."""

import re
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from visoc.base.arrays import Array
from visoc.base.errors import ArgumentError, Error, MissingExtraError, check_choice

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


class _OpenCV:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            module = import_module("cv2")
        except ImportError as error:
            raise MissingExtraError(f"this needs OpenCV ({error}): pip install 'visoc[vision]'") from error
        return vars(self).setdefault(name, getattr(module, name))


cv2: Any = _OpenCV()


def checked(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """OpenCV checks the arguments that it is handed, so its refusal becomes an `ArgumentError`."""

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        try:
            return function(*args, **kwargs)
        except Error:
            raise
        except cv2.error as error:
            reason = re.sub(r"[\s>]+", " ", str(error).partition(" error: ")[2] or str(error)).strip()
            raise ArgumentError(f"OpenCV cannot run {function.__name__} on these arguments: {reason}") from error

    return call


def constant(what: str, name: str, names: dict[str, str]) -> int:
    """The value of the OpenCV constant that one of our names stands for."""
    check_choice(what, name, names)
    return int(getattr(cv2, names[name]))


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
    if not isinstance(value, int | np.integer) or not low <= value <= high or (odd and value % 2 == 0):
        raise ArgumentError(f"{what} must be {'an odd' if odd else 'a whole'} number from {low} to {high}: {value!r}")
    return int(value)
