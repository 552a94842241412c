"""Arrays that end or begin at a page which faults when touched."""

import ctypes
import mmap

import numpy as np

_NO_ACCESS = 0
_libc = ctypes.CDLL(None, use_errno=True)


def guarded(array, side="end"):
    """A copy of `array` with a forbidden page right after its last byte, or right before its first."""
    page = mmap.PAGESIZE
    body = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, body + 2 * page), np.uint8)
    for offset in (0, page + body):
        assert _libc.mprotect(ctypes.c_void_p(memory.ctypes.data + offset), ctypes.c_size_t(page), _NO_ACCESS) == 0
    copy = np.ndarray(array.shape, array.dtype, memory, page + (body - array.nbytes if side == "end" else 0))
    copy[...] = array
    return copy
