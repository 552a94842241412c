"""Benchmark tables, each with the machine that it was measured on."""

import platform
from pathlib import Path

from rich.console import Console
from rich.table import Table

from visoc.simd import host_target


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
