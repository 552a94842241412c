"""Compiled kernels on disk, keyed on all that their code depends on."""

import hashlib
import inspect
from functools import cache
from pathlib import Path

import llvmlite

from visoc.base.store import recall, remember
from visoc.simd.kernel import SYMBOL, Kernel, object_code
from visoc.simd.targets import Target

_PACKAGE = Path(__file__).parents[1]
_KERNEL_PACKAGES = ("base", "simd", "tensor", "image", "heads", "graph", "engine")


@cache
def _own_source() -> bytes:
    files = sorted(file for package in _KERNEL_PACKAGES for file in (_PACKAGE / package).rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


@cache
def _source(kind: type) -> bytes | None:
    """The source that a kind of kernel is made from; None for one typed at a prompt, which is never cached."""
    try:
        return _own_source() + hashlib.sha256(Path(inspect.getfile(kind)).read_bytes()).digest()
    except (OSError, TypeError):
        return None


def _key(kernel: Kernel, target: Target) -> bytes | None:
    source = _source(type(kernel))
    return source and source + repr((kernel, target, llvmlite.__version__)).encode()  # each release has one LLVM


def stored_code(kernel: Kernel, target: Target) -> bytes | None:
    key = _key(kernel, target)
    return recall("kernels", key) if key else None


def cached_code(kernel: Kernel, target: Target) -> bytes:
    """The kernel's object code, from the cache or compiled into it."""
    code = stored_code(kernel, target)
    if code is None:
        code = object_code({SYMBOL: kernel.emit}, target)
        if key := _key(kernel, target):
            remember("kernels", key, code)
    return code
