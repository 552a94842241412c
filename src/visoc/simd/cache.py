"""Compiled kernels on disk, per user. A damaged entry is rebuilt, and an unwritable cache only costs time."""

import hashlib
import inspect
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs
from llvmlite import binding as llvm

from visoc.base.files import write_bytes
from visoc.simd.kernel import SYMBOL, Kernel, object_code
from visoc.simd.targets import Target

_PACKAGE = Path(__file__).parents[1]
_KERNEL_PACKAGES = ("base", "simd", "tensor", "image", "heads", "engine")
_DIGEST_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    return Path(os.environ.get("VISOC_CACHE") or platformdirs.user_cache_path("visoc"))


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


def _entry(kernel: Kernel, target: Target) -> Path | None:
    source = _source(type(kernel))
    if source is None:
        return None
    key = hashlib.sha256(source + repr((kernel, target, llvm.llvm_version_info)).encode()).hexdigest()
    return cache_folder() / "kernels" / key[:40]


def _seal(entry: Path, code: bytes) -> bytes:
    # One flipped bit can abort the linker or give wrong answers. The name is sealed in, against mixed-up files.
    return hashlib.sha256(entry.name.encode() + code).digest()


def stored_code(kernel: Kernel, target: Target) -> bytes | None:
    entry = _entry(kernel, target)
    with suppress(OSError):
        if entry:
            data = entry.read_bytes()
            if data[:_DIGEST_BYTES] == _seal(entry, data[_DIGEST_BYTES:]):
                return data[_DIGEST_BYTES:]
    return None


def cached_code(kernel: Kernel, target: Target) -> bytes:
    """The kernel's object code, from the cache or compiled into it."""
    code = stored_code(kernel, target)
    if code is None:
        code = object_code({SYMBOL: kernel.emit}, target)
        if entry := _entry(kernel, target):
            with suppress(OSError):
                entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                write_bytes(entry, _seal(entry, code) + code)
    return code
