"""NumPy helpers that every kernel's caller needs."""

import ctypes
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from visoc.base.errors import ArgumentError

Array = NDArray[Any]
DType = np.dtype[Any]

CACHE_LINE = 64


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def address(array: Array) -> int:
    """Where an array's first element lies. The first way is four times as fast, but not every array allows it."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type,unused-ignore]
    except (TypeError, ValueError, BufferError):
        return array.ctypes.data


def aligned_empty(shape: tuple[int, ...], dtype: DType, alignment: int = CACHE_LINE) -> Array:
    """An array that starts on a cache line, so that no vector store straddles two."""
    size = dtype.itemsize
    for length in shape:
        size *= length
    memory = np.empty(size + alignment, np.uint8)
    return np.ndarray(shape, dtype, memory, -address(memory) % alignment)


def release_free_memory() -> None:
    """Give back what large temporary arrays have left in glibc's heap. Other allocators do so by themselves."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def output_array(out: Array | None, shape: tuple[int, ...], dtype: DType, *inputs: Array) -> Array:
    """A new array, or the caller's `out` once it is known to be safe for a kernel to fill."""
    if out is None:
        return aligned_empty(shape, dtype)
    if not isinstance(out, np.ndarray) or out.shape != shape or out.dtype != dtype:
        given = f"{out.dtype} {out.shape}" if isinstance(out, np.ndarray) else type(out).__name__
        raise ArgumentError(f"out must be a {dtype} array of shape {shape}, not {given}")
    if not (out.flags.c_contiguous and out.flags.writeable):
        raise ArgumentError("out must be writable and C-contiguous")
    if any(np.may_share_memory(out, array) for array in inputs):
        raise ArgumentError("out overlaps the input")
    return out
