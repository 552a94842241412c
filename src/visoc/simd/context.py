"""The function that is being emitted, and the target that it is for."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from visoc.simd.targets import Target

_current: ContextVar[tuple[Any, Target]] = ContextVar("emitting")


@contextmanager
def emitting(ir_builder: Any, for_target: Target) -> Iterator[None]:
    token = _current.set((ir_builder, for_target))
    try:
        yield
    finally:
        _current.reset(token)


def builder() -> Any:
    return _current.get()[0]


def target() -> Target:
    """The target of the kernel that is being emitted."""
    return _current.get()[1]
