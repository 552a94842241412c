"""Between a frame's planes and the one array that NumPy, DLPack and Pillow deal in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from visoc.base.arrays import Array, address
from visoc.base.errors import ArgumentError
from visoc.base.limits import Size
from visoc.image.buffers import stacked_shape
from visoc.image.formats import PixelFormat

if TYPE_CHECKING:
    from PIL import Image


def _as_numpy(array: Any) -> Array:
    if isinstance(array, np.ndarray):
        return array
    if not hasattr(array, "__dlpack__"):
        raise ArgumentError(f"a frame needs a NumPy or DLPack array, not {type(array).__name__}")
    try:
        return np.from_dlpack(array)
    except (BufferError, RuntimeError, TypeError) as error:
        raise ArgumentError(f"the array cannot be viewed from the CPU: {error}") from None


def planes_of_array(given: Any, layout: PixelFormat) -> list[Array]:
    array = _as_numpy(given)
    if layout.packs_bits and array.dtype == np.uint8 and array.shape[2:] == (2,):  # as OpenCV holds them
        array = (array if array.strides[2] == 1 else array.copy()).view(layout.dtype)
    if array.dtype != layout.dtype:
        raise ArgumentError(f"a {layout.name} frame needs an array of {layout.dtype}, not {array.dtype}")
    if len(layout.planes) == 1:
        return [array[..., 0] if array.shape[2:] == (1,) else array]
    shares = math.prod(layout.subsampling)
    size = (array.shape[1], len(array) * shares // (shares + 2)) if array.ndim == 2 else (0, 0)
    if not array.size or array.shape != stacked_shape(layout, size):
        raise ArgumentError(
            f"an array of shape {array.shape} is not {layout.name} planes stacked as (height * {1 + 2 / shares:g}, "
            f"width); use Frame(planes, {layout.name!r}) or Frame.from_buffer"
        )
    return [array[: size[1]], *array[size[1] :].reshape(-1, *layout.plane_shapes(size)[1])]


def array_of_planes(planes: Sequence[Array], layout: PixelFormat, size: Size) -> Array:
    if len(planes) == 1:
        return planes[0].view()
    if not (shape := stacked_shape(layout, size)):
        raise ArgumentError(f"the planes of {size[0]}x{size[1]} {layout.name} do not stack; use planes or to_bytes()")
    first, end = planes[0], address(planes[0])
    for plane in planes:
        if not plane.flags.c_contiguous or plane.base is not first.base or address(plane) != end:
            return np.concatenate([plane.ravel() for plane in planes]).reshape(shape)
        end += plane.nbytes
    writable = all(plane.flags.writeable for plane in planes)
    return np.lib.stride_tricks.as_strided(first, shape, (first[0].nbytes, first.itemsize), writeable=writable)


def array_of_pillow(image: Image.Image) -> tuple[Array, str]:
    """The pixels and their format."""
    if not hasattr(image, "has_transparency_data"):
        raise ArgumentError(f"expected a Pillow image, not {type(image).__name__}")
    if image.mode.startswith("I"):
        return np.asarray(image).clip(0, 65535).astype(np.uint16), "gray16le"
    if image.mode == "F":
        raise ArgumentError("the pixels are floating point, whose range is unknown")
    if image.has_transparency_data:
        mode, format = "RGBA", "rgba"
    else:
        mode, format = ("L", "gray") if image.mode in ("1", "L") else ("RGB", "rgb24")
    return np.asarray(image if image.mode == mode else image.convert(mode)), format
