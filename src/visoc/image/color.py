"""Colour tags, and the matrices that they stand for. A matrix has one more column than inputs: the offset."""

from functools import cache

import numpy as np

from visoc.base.arrays import Array

# The weights of red and blue in luma, from each ITU-R recommendation.
_LUMA_WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}
COLORS = tuple(f"{matrix}-{levels}" for matrix in _LUMA_WEIGHTS for levels in ("limited", "full"))
LAST_STANDARD_DEFINITION_LINE = 576


def default_color(height: int) -> str:
    """What players assume of untagged video."""
    return "bt709-limited" if height > LAST_STANDARD_DEFINITION_LINE else "bt601-limited"


@cache
def _rgb_to_yuv(color: str) -> Array:
    """4x4, on (R, G, B, 1) in levels of 0 to 255."""
    matrix, levels = color.split("-")
    red, blue = _LUMA_WEIGHTS[matrix]
    luma = np.array([red, 1 - red - blue, blue])
    black, luma_span, chroma_span = (16, 219, 224) if levels == "limited" else (0, 255, 255)
    result = np.eye(4)
    result[0] = *(luma * luma_span / 255), black
    result[1] = *((np.array([0, 0, 1]) - luma) / (2 - 2 * blue) * chroma_span / 255), 128
    result[2] = *((np.array([1, 0, 0]) - luma) / (2 - 2 * red) * chroma_span / 255), 128
    return result


def color_matrix(source: str, destination: str, color: str) -> Array:
    """From the components of one model ("rgb", "yuv" or "gray") to another's. `color` tags the YUV side.

    Grey is luma at full range: a YUV frame's own, or BT.601's of RGB.
    """
    forward = _rgb_to_yuv(color)
    to_rgb = {"rgb": np.eye(4), "yuv": np.linalg.inv(forward), "gray": np.array([[1, 0], [1, 0], [1, 0], [0, 1]])}
    luma_of = f"{color.split('-')[0]}-full" if source == "yuv" else "bt601-full"
    from_rgb = {"rgb": np.eye(4)[:3], "yuv": forward[:3], "gray": _rgb_to_yuv(luma_of)[:1]}
    # Rounding makes exact zeros of the terms that cancel, so kernels can leave them out.
    return np.asarray(np.round(from_rgb[destination] @ to_rgb[source], 10))


def convert_color(rgb: tuple[float, ...], model: str, color: str) -> Array:
    """One RGB colour as the components of `model`."""
    return np.asarray(color_matrix("rgb", model, color) @ (*rgb, 1))


def code_matrix(model: str, depth: int, color: str) -> Array:
    """Square, from a format's integers to levels of 0 to 255. Limited range shifts, where full range stretches."""
    count = 1 if model == "gray" else 3
    gain = 2.0 ** (8 - depth) if model == "yuv" and color.endswith("limited") else 255 / (2**depth - 1)
    result = np.diag([*[gain] * count, 1])
    if model == "yuv":
        result[1:3, 3] = 128 - gain * 2 ** (depth - 1)
    return result


def encode_color(rgb: tuple[float, ...], model: str, depth: int, color: str) -> tuple[int, ...]:
    """One RGB colour as a format's integers."""
    codes = np.linalg.solve(code_matrix(model, depth, color), (*convert_color(rgb, model, color), 1))[:-1]
    return tuple(round(code) for code in codes.clip(0, 2**depth - 1))
