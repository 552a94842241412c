"""What this CPU can do. LLVM knows; on Linux its answer is remembered, so that a warm start need not load it."""

import platform
import re
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import llvmlite

from visoc.base.store import recall, remember


def llvm() -> Any:
    """llvmlite's binding, loaded on first use."""
    return import_module("llvmlite.binding")


def _fingerprint() -> bytes | None:
    """What the system lists, and what NumPy finds by asking the CPU: under valgrind or qemu the two differ."""
    with suppress(OSError, ImportError, AttributeError):
        listed = set(re.findall(r"^(?:flags|Features).*", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
        found = import_module("numpy._core._multiarray_umath").__cpu_features__
        return repr((llvmlite.__version__, platform.machine(), sys.maxsize, sorted(listed), found)).encode()
    return None


@cache
def host_cpu() -> tuple[str, frozenset[str]]:
    """This process's triple, and the CPU's features, as LLVM names them."""
    key = _fingerprint()
    if not (answer := key and recall("cpus", key)):
        triple, features = llvm().get_process_triple(), ["neon", "dotprod"]  # Apple's chips, where LLVM lists none
        if not triple.startswith("arm64-apple"):
            features = [name for name, present in llvm().get_host_cpu_features().items() if present]
        answer = " ".join([triple, *features]).encode()
        if key:
            remember("cpus", key, answer)
    triple, *features = answer.decode().split()
    return triple, frozenset(features)
