"""Kernels linked into this process."""

import ctypes
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from visoc.base.progress import track
from visoc.simd.cache import cached_code, stored_code
from visoc.simd.host import llvm
from visoc.simd.kernel import SYMBOL, Kernel, argument_kinds, llvm_lock
from visoc.simd.loader import UnusualObjectError, map_object
from visoc.simd.targets import Target, host_target


class Linked(NamedTuple):
    """A kernel in memory. `call` takes addresses and integers, checks nothing, and releases the GIL."""

    call: Callable[..., int]
    address: int
    memory: Any  # dropping it would unmap the code


_C_TYPES = {"Pointer": ctypes.c_void_p, "Vec": ctypes.c_ssize_t, "Real": ctypes.c_float}
_linked: dict[tuple[Kernel, Target], Linked] = {}


@cache
def _linker() -> Any:
    llvm().initialize_native_target()
    llvm().initialize_native_asmprinter()
    return llvm().create_lljit_compiler()


def _load(code: bytes) -> tuple[int, Any]:
    if sys.platform == "linux":
        with suppress(UnusualObjectError):
            return map_object(code, SYMBOL)
    contents = llvm().JITLibraryBuilder().add_object_img(code).add_current_process()
    library = contents.export_symbol(SYMBOL).link(_linker(), f"library{len(_linked)}")
    return library[SYMBOL], library


def link(kernel: Kernel, target: Target | None = None) -> Linked:
    """The kernel, ready to call. It is linked once and kept for the life of the process."""
    key = kernel, target or host_target()
    if linked := _linked.get(key):
        return linked
    with llvm_lock:
        if key not in _linked:
            address, memory = _load(cached_code(*key))
            arguments = [_C_TYPES[kind] for kind in argument_kinds(kernel.emit)]
            _linked[key] = Linked(ctypes.CFUNCTYPE(ctypes.c_ssize_t, *arguments)(address), address, memory)
        return _linked[key]


def link_all(kernels: Iterable[Kernel], target: Target) -> list[Linked]:
    """Link many kernels, showing progress for those that must be compiled first."""
    wanted = list(kernels)
    new = [kernel for kernel in dict.fromkeys(wanted) if (kernel, target) not in _linked]
    if missing := [kernel for kernel in new if stored_code(kernel, target) is None]:
        for kernel in track(missing, "Building kernels for this CPU"):
            link(kernel, target)
    return [link(kernel, target) for kernel in wanted]
