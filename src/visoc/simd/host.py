"""What this CPU can do. On Linux the answer is remembered, so that a warm start need not load LLVM."""

import ctypes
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

_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20  # from Linux's headers


def llvm() -> Any:
    """llvmlite's binding, loaded on first use."""
    return import_module("llvmlite.binding")


def _fingerprint() -> bytes | None:
    """What the system lists, and what NumPy finds by asking the CPU: under valgrind or qemu the two differ."""
    with suppress(OSError, ImportError, AttributeError):
        listed = set(re.findall(r"^(?:flags|Features).*", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
        found = import_module("numpy._core._multiarray_umath").__cpu_features__
        return repr(
            (
                Path(__file__).stat().st_mtime_ns,
                llvmlite.__version__,
                platform.machine(),
                sys.maxsize,
                sorted(listed),
                found,
            )
        ).encode()
    return None


def _arm_features(triple: str) -> list[str]:
    """LLVM does not report dot products on ARM, so the system is asked."""
    if sys.platform != "linux":
        return ["neon", "dotprod"] if "apple" in triple else ["neon"]
    has_dot_products = ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP)) & _HWCAP_ASIMDDP
    return ["neon", "dotprod"] if has_dot_products else ["neon"]


@cache
def host_cpu() -> tuple[str, frozenset[str]]:
    """This process's triple, and the CPU's features, as LLVM names them."""
    key = _fingerprint()
    if not (answer := key and recall("cpus", key)):
        triple, features = llvm().get_process_triple(), []
        if triple.startswith(("aarch64", "arm64")):
            features = _arm_features(triple)
        elif triple.startswith("x86_64"):
            features = [name for name, present in llvm().get_host_cpu_features().items() if present]
        answer = " ".join([triple, *features]).encode()
        if key:
            remember("cpus", key, answer)
    triple, *features = answer.decode().split()
    return triple, frozenset(features)
