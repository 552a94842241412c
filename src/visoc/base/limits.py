"""Sizes past which input is refused. Each is above what cameras and camera models produce."""

import operator

from visoc.base.errors import ArgumentError

MAX_SIDE = 65_535
MAX_PIXELS = 1 << 28  # 268 megapixels
MAX_MODEL_BYTES = (1 << 31) - 1  # what one protobuf message can hold
MAX_ARENA_BYTES = (1 << 31) - 1  # plans hold 32-bit offsets
MAX_THREADS = 1024

Size = tuple[int, int]


def check_size(size: Size, what: str = "size") -> Size:
    """`size` as two Python integers, if it is a usable (width, height)."""
    try:
        width, height = map(operator.index, size)
    except (TypeError, ValueError):
        raise ArgumentError(f"{what} must be two whole numbers (width, height), not {size!r}") from None
    if width < 1 or height < 1:
        raise ArgumentError(f"{what} must be at least 1x1, not {width}x{height}")
    if max(width, height) > MAX_SIDE or width * height > MAX_PIXELS:
        raise ArgumentError(f"{what} {width}x{height} is past the limit of {MAX_SIDE} a side and {MAX_PIXELS} pixels")
    return width, height
