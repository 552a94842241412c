"""Side-by-side timing. Machines are noisy, so rivals take turns and each keeps its best round."""

import platform
import time
from pathlib import Path

from rich.console import Console
from rich.table import Table

from visoc.simd import host_target


def race(rivals, rounds=15, seconds=0.04):
    """Each rival's best milliseconds for one call."""
    calls = {}
    for name, rival in rivals.items():
        rival()
        start = time.perf_counter()
        rival()
        calls[name] = max(1, int(seconds / (time.perf_counter() - start)))
    best = dict.fromkeys(rivals, float("inf"))
    for _ in range(rounds):
        for name, rival in rivals.items():
            rival()  # brings its data back into the cache
            start = time.perf_counter()
            for _ in range(calls[name]):
                rival()
            best[name] = min(best[name], (time.perf_counter() - start) / calls[name] * 1e3)
    return best


def machine():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine())
    return f"{name}, target {host_target().name}"


def show(title, header, rows):
    table = Table(*header, title=f"{title} ({machine()})", title_justify="left")
    for row in rows:
        table.add_row(*(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row))
    Console(width=160).print(table)
