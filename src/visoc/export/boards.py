"""The CPUs that a model can be exported for, and the tools that build and run programs for each."""

from dataclasses import dataclass, replace

from visoc.base.errors import check_choice
from visoc.simd import TARGETS, Target, host_target


@dataclass(frozen=True)
class Board:
    target: Target
    cross_compiler: str
    emulator: tuple[str, ...]

    @property
    def is_native(self) -> bool:
        """Whether this machine's own compiler links the object."""
        own = host_target().triple
        return self.target.triple == own or (self.target.triple.split("-")[0] == own.split("-")[0] and "linux" in own)


_AARCH64 = "aarch64-linux-gnu-gcc"
_BOARDS = {
    "cortex-a53": Board(TARGETS["neon"], _AARCH64, ("qemu-aarch64", "-cpu", "cortex-a53")),
    "cortex-a76": Board(
        replace(TARGETS["neon-dot"], cpu="cortex-a76"), _AARCH64, ("qemu-aarch64", "-cpu", "cortex-a76")
    ),
    "cortex-a7": Board(TARGETS["armv7-neon"], "arm-linux-gnueabihf-gcc", ("qemu-arm", "-cpu", "cortex-a7")),
    "x86-64-v3": Board(TARGETS["avx2"], "x86_64-linux-gnu-gcc", ("qemu-x86_64", "-cpu", "max")),
}


def board_named(name: str) -> Board:
    check_choice("target", name, (*_BOARDS, "host"))
    return _BOARDS.get(name) or Board(host_target(), "cc", ())
