"""Sizes past which input is refused. Each is above what cameras and camera models produce."""

import numbers
import operator

from visoc.base.errors import ArgumentError, MediaError

MAX_SIDE = 65_535
MAX_PIXELS = 1 << 28  # 268 megapixels
MAX_VIDEO_PIXELS = 1 << 27  # 16K video has 133 megapixels
MAX_MODEL_BYTES = (1 << 31) - 1  # what one protobuf message can hold
MAX_ARENA_BYTES = (1 << 31) - 1  # plans hold 32-bit offsets
MAX_THREADS = 1024
MAX_RATE = 10_000  # frames a second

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


def check_video_size(size: Size, name: str) -> None:
    """A decoder holds up to 17 frames, so video has a limit of its own."""
    if size[0] * size[1] > MAX_VIDEO_PIXELS:
        raise MediaError(
            f"cannot read {name}: its size {size[0]}x{size[1]} is past the limit of {MAX_VIDEO_PIXELS} pixels for video"
        )


def check_rate(rate: float) -> float:
    if not (isinstance(rate, numbers.Real) and 0.001 <= rate <= MAX_RATE):
        raise ArgumentError(f"rate must be from 0.001 to {MAX_RATE} frames a second, not {rate!r}")
    return float(rate)
