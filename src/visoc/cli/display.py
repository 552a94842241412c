"""Results go to standard output; progress, logs and errors to standard error. Users' text is never read as markup."""

from __future__ import annotations

import json
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table

from visoc.base.files import PathLike, write_bytes

if TYPE_CHECKING:
    from visoc.pipeline.run import Summary

_PIPED_WIDTH = 200
_LABELS_SHOWN = 8

out = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _PIPED_WIDTH)
log = Console(markup=False, emoji=False, highlight=False, stderr=True, soft_wrap=True)
_columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
_bars = Progress(*_columns, console=log, transient=True, redirect_stdout=False, refresh_per_second=4)
_announced: set[str] = set()


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix, style = {logging.WARNING: ("warning: ", "yellow"), logging.ERROR: ("error: ", "red")}.get(
            record.levelno, ("", None)
        )
        log.print(prefix + record.getMessage(), style=style)


def install_logging() -> None:
    logger = logging.getLogger("visoc")
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.INFO)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # or it logs each retry


def fail(message: str) -> NoReturn:
    if _bars.live.is_started:
        _bars.stop()
    log.print(f"error: {message}", style="red")
    sys.exit(1)


def progress(items: Iterable[Any], description: str, total: int | None) -> Iterator[Any]:
    """A bar on a terminal. Elsewhere, one line for each kind of work that gets under way."""
    if not log.is_terminal:
        for count, item in enumerate(items):
            if count == 2 and description not in _announced:
                _announced.add(description)
                log.print(f"{description}...")
            yield item
        return
    task = _bars.add_task(description, total=total)
    _bars.start()
    try:
        for item in items:
            yield item
            _bars.advance(task)
    finally:
        _bars.remove_task(task)
        if not _bars.tasks:
            _bars.stop()


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1, console: Console = out) -> None:
    columns = [
        Column(name, justify="left" if k < text_columns else "right", overflow="fold") for k, name in enumerate(header)
    ]
    shown = Table(
        *columns, box=box.SIMPLE_HEAD if any(header) else None, show_header=any(header), show_edge=False, pad_edge=False
    )
    for row in rows:
        shown.add_row(*row)
    console.print(shown, soft_wrap=False)


def facts(named: Mapping[str, str], console: Console = out) -> None:
    table(("", ""), named.items(), 2, console)


def write_json(path: PathLike, value: object) -> None:
    text = json.dumps(value, indent=1) + "\n"
    if str(path) == "-":
        sys.stdout.write(text)
    else:
        write_bytes(path, text.encode())


def summary(done: Summary) -> None:
    log.print(f"{done.frames} frame(s) in {done.seconds:.2f} s: {done.frames / done.seconds:.1f} frames/s")
    rows = ((stage, f"{seconds / done.frames * 1e3:.2f}") for stage, seconds in done.stages.items())
    table(("stage", "ms a frame"), rows, console=log)
    if done.labels:
        log.print(
            "Found: " + ", ".join(f"{label} ({count})" for label, count in done.labels.most_common(_LABELS_SHOWN))
        )
