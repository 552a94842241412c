"""Kernels linked into this process."""

import ctypes
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

from llvmlite import binding as llvm

from visoc.base.progress import track
from visoc.simd.cache import cached_code, stored_code
from visoc.simd.kernel import SYMBOL, Kernel, argument_kinds, llvm_lock
from visoc.simd.targets import Target, host_target


class Linked(NamedTuple):
    """A kernel in memory. `call` takes addresses and integers, checks nothing, and releases the GIL."""

    call: Callable[..., int]
    address: int
    library: Any  # dropping it would unmap the code


_C_TYPES = {"Pointer": ctypes.c_void_p, "Vec": ctypes.c_ssize_t, "Real": ctypes.c_float}
_linked: dict[tuple[Kernel, Target], Linked] = {}


@cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler()


def link(kernel: Kernel, target: Target | None = None) -> Linked:
    """The kernel, ready to call. It is linked once and kept for the life of the process."""
    key = kernel, target or host_target()
    if linked := _linked.get(key):
        return linked
    with llvm_lock:
        if key not in _linked:
            contents = llvm.JITLibraryBuilder().add_object_img(cached_code(*key)).add_current_process()
            library = contents.export_symbol(SYMBOL).link(_linker(), f"library{len(_linked)}")
            arguments = [_C_TYPES[kind] for kind in argument_kinds(kernel.emit)]
            function = ctypes.CFUNCTYPE(ctypes.c_ssize_t, *arguments)(library[SYMBOL])
            _linked[key] = Linked(function, library[SYMBOL], library)
        return _linked[key]


def link_all(kernels: Iterable[Kernel], target: Target) -> list[Linked]:
    """Link many kernels, showing progress for those that must be compiled first."""
    wanted = list(kernels)
    new = [kernel for kernel in dict.fromkeys(wanted) if (kernel, target) not in _linked]
    if missing := [kernel for kernel in new if stored_code(kernel, target) is None]:
        for kernel in track(missing, "Building kernels for this CPU"):
            link(kernel, target)
    return [link(kernel, target) for kernel in wanted]
