"""Pixel formats, as rows of one table. Every kernel learns a format's layout from here."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

from visoc.base.arrays import ceil_div
from visoc.base.errors import check_choice
from visoc.base.limits import Size


@dataclass(frozen=True)
class Component:
    """Where the samples of one channel lie."""

    plane: int
    offset: int  # bytes from the start of a row to the first sample
    step: int  # bytes from one sample to the next
    across: int = 1  # pixels that one sample covers
    down: int = 1


@dataclass(frozen=True)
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

    def plane_shapes(self, size: Size) -> tuple[tuple[int, ...], ...]:
        """(rows, samples) for each plane, with a third axis where a sample has several bytes."""
        return _plane_shapes(self.name, size)


@lru_cache(maxsize=256)  # every frame asks
def _plane_shapes(format: str, size: Size) -> tuple[tuple[int, ...], ...]:
    shapes = (
        (ceil_div(size[1], part.down), ceil_div(size[0], part.across), part.step) for part in FORMATS[format].planes
    )
    return tuple(shape[:2] if shape[2] == 1 else shape for shape in shapes)


def _packed_rgb(name: str, order: str) -> PixelFormat:
    return PixelFormat(name, "rgb", tuple(Component(0, order.index(c), len(order)) for c in "rgba" if c in order))


def _planar(name: str, across: int, down: int) -> PixelFormat:
    return PixelFormat(name, "yuv", (Component(0, 0, 1), *(Component(plane, 0, 1, across, down) for plane in (1, 2))))


def _semi_planar(name: str, order: str, across: int, down: int) -> PixelFormat:
    return PixelFormat(
        name, "yuv", (Component(0, 0, 1), *(Component(1, order.index(c), 2, across, down) for c in "uv"))
    )


FORMATS = {
    row.name: row
    for row in (
        PixelFormat("gray", "gray", (Component(0, 0, 1),)),
        _packed_rgb("rgb24", "rgb"),
        _packed_rgb("bgr24", "bgr"),
        *(_packed_rgb(order, order) for order in ("rgba", "bgra", "argb", "abgr", "rgb0", "bgr0")),
        _planar("yuv420p", 2, 2),
        _planar("yuv422p", 2, 1),
        _planar("yuv444p", 1, 1),
        _semi_planar("nv12", "uv", 2, 2),
        _semi_planar("nv21", "vu", 2, 2),
    )
}


def pixel_format(name: str) -> PixelFormat:
    check_choice("pixel format", name, FORMATS)
    return FORMATS[name]
