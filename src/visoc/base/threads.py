"""The one thread budget that decoding, kernels and ONNX Runtime share."""

import math
import os
from contextlib import suppress
from pathlib import Path

from visoc.base.errors import ArgumentError
from visoc.base.limits import MAX_THREADS


def cpu_quota(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> float:
    """Cores' worth of time that the container or service may use; infinite without a quota."""
    folders = [cgroups]
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            if line.startswith("0::/"):
                own = Path(line.removeprefix("0::/"))
                folders += [cgroups / folder for folder in (own, *own.parents)]
    version_1 = [cgroups / "cpu/cpu.cfs_quota_us", cgroups / "cpu/cpu.cfs_period_us"]
    cores = math.inf
    for files in [version_1, *([folder / "cpu.max"] for folder in folders)]:
        with suppress(OSError, ValueError):  # no such controller, or "max"
            quota, period = (int(word) for file in files for word in file.read_text().split())
            cores = min(cores, quota / period) if quota > 0 else cores
    return cores


def usable_cpus() -> list[int]:
    """The numbers of the CPUs that this thread may run on."""
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def thread_budget(threads: int | None = None) -> int:
    """How many threads may be busy at once: `threads`, but never more than affinity and quota allow."""
    if threads is not None and (not isinstance(threads, int) or not 1 <= threads <= MAX_THREADS):
        raise ArgumentError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    cores = len(usable_cpus())
    return math.ceil(min(cores, cpu_quota(), threads or cores))
