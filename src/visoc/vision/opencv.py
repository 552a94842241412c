"""OpenCV, imported on first use, and its complaints as our own errors."""

import re
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any, ParamSpec, TypeVar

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
