"""Pixel formats, as rows of one table. Every kernel learns a format's layout from here."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np

from visoc.base.arrays import DType, ceil_div
from visoc.base.errors import check_choice
from visoc.base.limits import Size


@dataclass(frozen=True)
class Component:
    """Where the samples of one channel lie. A sample is a byte, or else a field of a little-endian word."""

    plane: int
    offset: int  # bytes from the start of a row to the first sample
    step: int  # bytes from one sample to the next
    across: int = 1  # pixels that one sample covers
    down: int = 1
    bits: int = 8
    shift: int = 0  # of the field in its word

    @property
    def dtype(self) -> DType:
        return np.dtype(np.uint8 if self.bits == 8 else np.uint16)

    @property
    def depth(self) -> int:
        """Its bits once unpacked: short fields widen to a byte."""
        return max(self.bits, 8)


@dataclass(frozen=True, eq=False)
class PixelFormat:
    """Components are in the order of `model`: R, G, B, or Y, Cb, Cr, and then alpha if there is any."""

    name: str
    model: Literal["rgb", "yuv", "gray"]
    components: tuple[Component, ...]

    @cached_property
    def planes(self) -> tuple[Component, ...]:
        """A component of each plane, which gives the plane's step and subsampling."""
        by_plane = {component.plane: component for component in self.components}
        return tuple(by_plane[plane] for plane in sorted(by_plane))

    @cached_property
    def dtype(self) -> DType:
        return self.components[0].dtype

    @cached_property
    def subsampling(self) -> tuple[int, int]:
        """The pixels across and down that share their chroma."""
        return self.components[-1].across, self.components[-1].down

    @cached_property
    def packs_pairs(self) -> bool:
        """Whether luma and subsampled chroma share a plane, whose rows then hold whole pairs of pixels."""
        return self.components[0].step != self.planes[0].step

    @property
    def packs_bits(self) -> bool:
        return self.components[0].bits < 8

    def members(self, plane: int) -> dict[int, Component]:
        """The components that lie in `plane`, by their number."""
        return {number: part for number, part in enumerate(self.components) if part.plane == plane}

    def plane_shapes(self, size: Size) -> tuple[tuple[int, ...], ...]:
        """(rows, samples) for each plane, with a third axis where a sample has several elements."""
        return _plane_shapes(self, size)

    def __reduce__(self) -> tuple[object, ...]:
        return pixel_format, (self.name,)


@lru_cache(maxsize=256)  # every frame asks
def _plane_shapes(layout: PixelFormat, size: Size) -> tuple[tuple[int, ...], ...]:
    if layout.packs_pairs:
        return ((size[1], size[0] + size[0] % 2, 2),)
    shapes = (
        (ceil_div(size[1], part.down), ceil_div(size[0], part.across), part.step // layout.dtype.itemsize)
        for part in layout.planes
    )
    return tuple(shape[:2] if shape[2] == 1 else shape for shape in shapes)


def _packed_rgb(name: str, order: str) -> PixelFormat:
    return PixelFormat(name, "rgb", tuple(Component(0, order.index(c), len(order)) for c in "rgba" if c in order))


def _rgb_word(order: str, widths: str) -> PixelFormat:
    """Fields are named from the most significant bit down."""
    bits = [int(width) for width in widths]
    fields = {c: Component(0, 0, 2, bits=bits[k], shift=sum(bits[k + 1 :])) for k, c in enumerate(order)}
    return PixelFormat(f"{order}{widths}le", "rgb", tuple(fields[c] for c in "rgba" if c in order))


def _planar(name: str, across: int, down: int) -> PixelFormat:
    return PixelFormat(name, "yuv", (Component(0, 0, 1), *(Component(plane, 0, 1, across, down) for plane in (1, 2))))


def _semi_planar(name: str, order: str, across: int, down: int) -> PixelFormat:
    chroma = (Component(1, order.index(c), 2, across, down) for c in "uv")
    return PixelFormat(name, "yuv", (Component(0, 0, 1), *chroma))


def _packed_pairs(order: str) -> PixelFormat:
    chroma = (Component(0, order.index(c), 4, across=2) for c in "uv")
    return PixelFormat(f"{order}422", "yuv", (Component(0, order.index("y"), 2), *chroma))


def _in_words(name: str, layout: PixelFormat, bits: int, shift: int = 0) -> PixelFormat:
    parts = (replace(c, offset=2 * c.offset, step=2 * c.step, bits=bits, shift=shift) for c in layout.components)
    return PixelFormat(name, layout.model, tuple(parts))


_GRAY = PixelFormat("gray", "gray", (Component(0, 0, 1),))
_PLANAR = [_planar("yuv420p", 2, 2), _planar("yuv422p", 2, 1), _planar("yuv440p", 1, 2), _planar("yuv444p", 1, 1)]
_SEMI_PLANAR = {
    ("nv12", "nv21", "p010le"): (2, 2),
    ("nv16", "nv61", "p210le"): (2, 1),
    ("nv24", "nv42", "p410le"): (1, 1),
}

FORMATS = {
    row.name: row
    for row in (
        _GRAY,
        *(_in_words(f"gray{bits}le", _GRAY, bits) for bits in (10, 16)),
        _packed_rgb("rgb24", "rgb"),
        _packed_rgb("bgr24", "bgr"),
        *(_packed_rgb(order, order) for order in ("rgba", "bgra", "argb", "abgr", "rgb0", "bgr0", "0rgb", "0bgr")),
        *(_rgb_word(order, widths) for widths in ("565", "555", "444") for order in ("rgb", "bgr")),
        *(_rgb_word(order, widths) for widths in ("4444", "1555") for order in ("argb", "abgr")),
        PixelFormat("gbrp", "rgb", tuple(Component("gbr".index(c), 0, 1) for c in "rgb")),
        *_PLANAR,
        *(_in_words(f"{layout.name}10le", layout, 10) for layout in _PLANAR),
        *(
            layout
            for (cb_first, cr_first, deep), grid in _SEMI_PLANAR.items()
            for layout in (
                _semi_planar(cb_first, "uv", *grid),
                _semi_planar(cr_first, "vu", *grid),
                _in_words(deep, _semi_planar(deep, "uv", *grid), 10, shift=6),
            )
        ),
        *map(_packed_pairs, ("yuyv", "yvyu", "uyvy", "vyuy")),
    )
}


def pixel_format(name: str) -> PixelFormat:
    if not isinstance(name, str) or name not in FORMATS:
        check_choice("pixel format", name, FORMATS)
    return FORMATS[name]
