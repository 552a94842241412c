"""A colour as the bytes of a frame's samples."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from visoc.base.errors import ArgumentError
from visoc.image.color import default_color, encode_color
from visoc.image.formats import PixelFormat
from visoc.image.frame import Frame


class Raw(tuple[int, ...]):
    """A colour given as a frame's own integers, such as `Raw(16, 128, 128)`. A missing alpha is opaque."""

    def __new__(cls, *values: int) -> "Raw":
        return super().__new__(cls, values)

    def __getnewargs__(self) -> tuple[int, ...]:
        return tuple(self)


Color = float | Sequence[float] | Raw


def _raw_codes(values: tuple[float, ...], layout: PixelFormat) -> tuple[int, ...]:
    highest = [2**part.bits - 1 for part in layout.components]
    fits = all(value in range(top + 1) for value, top in zip(values, highest, strict=False))
    if not fits or len(values) not in (len(highest), len(highest[:3])):
        raise ArgumentError(f"raw {layout.name} values are whole numbers up to {tuple(highest)}, not {values}")
    return (*map(int, values), *highest[len(values) :])


@lru_cache(maxsize=256)
def _codes(values: tuple[float, ...], raw: bool, layout: PixelFormat, tag: str) -> tuple[int, ...]:
    if raw:
        return _raw_codes(values, layout)
    if len(values) not in (1, 3, 4) or not all(0 <= value <= 255 for value in values):
        raise ArgumentError(f"a colour is a grey level or (red, green, blue), each from 0 to 255, not {values}")
    levels = (*(values * 3 if len(values) == 1 else values), 255)
    if layout.model != "rgb":
        return encode_color(levels[:3], layout.model, layout.components[0].depth, tag)
    return tuple(
        round(level * (2**part.bits - 1) / 255) for level, part in zip(levels, layout.components, strict=False)
    )


def color_codes(color: Color, frame: Frame) -> tuple[int, ...]:
    """The integer of each of the frame's components, for its matrix and range."""
    try:
        values = tuple(map(float, color if isinstance(color, Sequence | np.ndarray) else (color,)))
    except (TypeError, ValueError):
        raise ArgumentError(f"a colour is a grey level or (red, green, blue), not {color!r}") from None
    return _codes(values, isinstance(color, Raw), frame.pixel_format, frame.color or default_color(frame.size[1]))


@lru_cache(maxsize=256)
def sample_bytes(codes: tuple[int, ...], layout: PixelFormat) -> tuple[bytes, ...]:
    """One sample of each plane."""
    samples = []
    for number, plane in enumerate(layout.planes):
        elements = np.full(plane.step // layout.dtype.itemsize, 0xFF * (layout.dtype.itemsize == 1), layout.dtype)
        for k, part in layout.members(number).items():
            own = elements[part.offset // elements.itemsize :: part.step // elements.itemsize]
            own[:] = codes[k] if part.bits == 8 else own | codes[k] << part.shift
        samples.append(elements.tobytes())
    return tuple(samples)
