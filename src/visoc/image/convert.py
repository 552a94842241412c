"""From one pixel format, matrix or range to another."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from visoc.base.errors import ArgumentError, check_choice
from visoc.image.color import COLORS, code_matrix, color_matrix, default_color
from visoc.image.conversion import MATRIX_DEPTH, Convert, pack_matrix
from visoc.image.formats import PixelFormat, pixel_format
from visoc.image.frame import Frame, check_frame, output_frame
from visoc.image.job import call_with_scratch, pack_planes
from visoc.simd import Target, host_target, link


@lru_cache(maxsize=1024)
def _prepare(
    old: PixelFormat, new: PixelFormat, color: str, new_color: str, centered: bool, target: Target
) -> tuple[Callable[..., int], bytes]:
    levels = color_matrix(old.model, new.model, color if old.model == "yuv" else new_color)
    if old.model == new.model == "yuv":
        levels = color_matrix("rgb", "yuv", new_color) @ np.vstack([color_matrix("yuv", "rgb", color), (0, 0, 0, 1)])
    depth, new_depth = old.components[0].depth, new.components[0].depth
    identity = np.eye(levels.shape[1])
    # YUV changes its depth by the matrix, because its black and its zero chroma must stay in place.
    rescales = depth == new_depth or "yuv" not in (old.model, new.model)
    kept = tuple(rescales and bool(np.isclose(row, identity[:-1], atol=1e-6).all(1).any()) for row in levels)
    new_depth = min(new_depth, MATRIX_DEPTH)
    codes = np.vstack([levels, identity[-1]]) @ code_matrix(old.model, depth, color)
    matrix = np.linalg.solve(code_matrix(new.model, new_depth, new_color), codes)[:-1]
    terms = tuple(tuple(np.flatnonzero(abs(row[:-1]) > 1e-6).tolist()) for row in levels)
    neutral = np.array([0, 1, 1] if old.model == "yuv" else [0] * (len(identity) - 1)) << depth - 1
    kernel = Convert(old.name, new.name, terms, kept, centered and max(old.subsampling[0], new.subsampling[0]) > 1)
    return link(kernel, target).call, pack_matrix(matrix, neutral, depth, new_depth)


def convert(frame: Frame, format: str, *, color: str | None = None, out: Frame | None = None) -> Frame:
    """The frame in another pixel format, and with another matrix or range if `color` is given.

    YUV keeps its tag. YUV made from RGB takes that of `out`, or else the usual one for its height.
    """
    check_frame(frame)
    layout = pixel_format(format)
    if color is not None:
        check_choice("color", color, COLORS)
        if layout.model != "yuv":
            raise ArgumentError(f"color is the result's tag, and {format} has none; tag the frame when you make it")
    color = color or frame.color or getattr(out, "color", None) or default_color(frame.size[1])
    out = output_frame(out, frame, format)
    if layout.model == "yuv" and color != frame.color:
        out.retag(color, frame.siting, frame.time)
    centered = frame.siting == "center"
    kernel, matrix = _prepare(frame.pixel_format, layout, frame.color or color, color, centered, host_target())
    rows, _alive = frame.row_layout()
    call_with_scratch(kernel, pack_planes(rows), pack_planes(out.row_layout()[0]), matrix, *frame.size)
    return out


def working_format(layout: PixelFormat) -> str | None:
    """For a format whose channels share bytes or pairs of pixels: a plain one that holds it without loss."""
    return "nv16" if layout.packs_pairs else "rgba" if layout.packs_bits else None
