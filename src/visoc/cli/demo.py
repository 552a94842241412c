"""The command that shows the whole chain."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from visoc.cli import display

app = Typer()


@app.command()
def demo(
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where its files go.")] = Path("visoc-demo"),
) -> None:
    """Find, name and track moving photos in a 1080p clip with an int8 ResNet-18, and time it beside ONNX Runtime."""
    from visoc.tools.demo import run_demo

    report = run_demo(output)
    display.summary(report.summary)
    ours = next(iter(report.milliseconds.values()))
    rows = ((name, f"{ms:.2f}", f"{ms / ours:.2f}x") for name, ms in report.milliseconds.items())
    display.table(("ResNet-18, one thread", "ms", "of visoc's time"), rows)
    display.out.print("Wrote " + ", ".join(map(str, report.files)))
