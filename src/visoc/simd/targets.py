"""The instruction sets that kernels compile for, and the choice among them."""

import os
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from visoc.base.errors import ArgumentError, check_choice
from visoc.simd.host import host_cpu


@dataclass(frozen=True)
class Target:
    """What a kernel may know of the machine: its tiling and packing follow from these fields alone."""

    name: str
    family: Literal["x86", "aarch64", "arm", "portable"]  # whose instructions the primitives name
    triple: str
    cpu: str
    features: tuple[str, ...]
    lanes: int  # of 32 bits
    registers: int
    byte_dot: Literal["uint8", "int8"] | None = None  # the activations that a 4-way 8-bit dot product takes
    word_depth: int = 2  # 16-bit products that one instruction sums into a lane
    window: int = 16  # bytes that one `lookup` can reach across

    def __hash__(self) -> int:
        return hash(self.name)  # every call of an operator looks one up

    @property
    def adds_byte_pairs(self) -> bool:
        """Whether `dot8` is quicker than multiplying words."""
        return self.lanes >= 8 and not self.byte_dot

    def emulated(self) -> "Target":
        """The same widths, tiles and packing in portable primitives, so that any host can run them."""
        return replace(self, family="portable", triple=host_cpu()[0], cpu="", features=())


def _x86(name: str, features: str, lanes: int, byte_dot: Literal["uint8"] | None = None, window: int = 16) -> Target:
    return Target(
        name,
        "x86",
        "x86_64-unknown-linux-gnu",
        "x86-64-v3",
        tuple(features.split()),
        lanes,
        2 * lanes,
        byte_dot,
        window=window,
    )


_AVX2 = "avx2 bmi bmi2 fma f16c lzcnt movbe"
_AVX512 = f"{_AVX2} avx512f avx512bw avx512dq avx512vl"
_AARCH64 = "aarch64-unknown-linux-gnu"

# Best first.
TARGETS = {
    target.name: target
    for target in (
        _x86("avx512-vbmi", f"{_AVX512} avx512vnni avx512vbmi", 16, "uint8", window=64),
        _x86("avx512-vnni", f"{_AVX512} avx512vnni", 16, "uint8"),
        _x86("avx-vnni", f"{_AVX2} avxvnni", 8, "uint8"),
        _x86("avx512", _AVX512, 16),
        _x86("avx2", _AVX2, 8),
        Target("neon-dot", "aarch64", _AARCH64, "generic", ("neon", "dotprod"), 4, 32, "int8", word_depth=1),
        Target("neon", "aarch64", _AARCH64, "cortex-a53", ("neon",), 4, 32, word_depth=1),
        Target("armv7-neon", "arm", "armv7-unknown-linux-gnueabihf", "cortex-a7", ("neon",), 4, 16, word_depth=1),
        Target("portable", "portable", host_cpu()[0], "", (), 4, 16),
    )
}


@cache
def runnable_targets() -> dict[str, Target]:
    """The targets that this CPU can run, best first."""
    triple, present = host_cpu()
    family = {"x86_64": "x86", "aarch64": "aarch64", "arm64": "aarch64"}.get(triple.split("-")[0])
    return {
        name: replace(target, triple=triple)
        for name, target in TARGETS.items()
        if target.family in (family, "portable") and present.issuperset(target.features)
    }


def host_target() -> Target:
    """The best target for this CPU, or the one that `VISOC_TARGET` names."""
    runnable = runnable_targets()
    name = os.environ.get("VISOC_TARGET") or next(iter(runnable))
    if name not in runnable:
        check_choice("VISOC_TARGET", name, TARGETS)
        raise ArgumentError(f"VISOC_TARGET is {name}, but this CPU runs only {', '.join(runnable)}")
    return runnable[name]
