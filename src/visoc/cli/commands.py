"""Gathers the commands. Each imports what it needs when it runs, so that `--help` and small jobs start quickly."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option, Typer

import visoc
from visoc.base.plugins import run_plugin
from visoc.cli import batch, demo, device, display, media, models, reports, running

app = Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for group in (demo, models, running, batch, media, reports, device):
    app.add_typer(group.app)


def _show_version(wanted: bool) -> None:
    if wanted:
        display.out.print(f"visoc {visoc.__version__}")
        raise Exit


@app.callback()
def _visoc(
    _: Annotated[bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")] = False,
    plugins: Annotated[
        list[Path] | None,
        Option("--plugin", metavar="FILE.py", help="Run this first, to register your own layers and heads."),
    ] = None,
) -> None:
    """Decode, scale in YUV, run an exact int8 network, decode its result and encode, on any CPU."""
    for plugin in plugins or ():
        run_plugin(plugin)
