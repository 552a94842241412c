"""Commands that run a model over sources."""

from typing import Annotated

from typer import Argument, Option, Typer

import visoc
from visoc.cli import display
from visoc.cli.options import JsonPath, LabelFile, ModelName, PresetName, SizeText, Threads, parse_size

app = Typer()


@app.command()
def run(
    model: ModelName,
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="Pictures, folders, videos or stream addresses.")],
    preset: PresetName = None,
    json: JsonPath = None,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="PATH", help="An annotated .mp4, picture or folder.")
    ] = None,
    threshold: Annotated[float, Option(metavar="S", help="A detection's least score.")] = 0.25,
    size: SizeText = None,
    labels: LabelFile = None,
    threads: Threads = None,
) -> None:
    """Run a model over pictures and video. With neither --json nor --output, JSON Lines go to standard output."""
    from visoc.codec.sources import find_sources
    from visoc.pipeline.run import run

    found = find_sources(sources)
    loaded = visoc.load(model, preset=preset, size=parse_size(size), labels=labels, threads=1)
    done = run(
        loaded, found, json=json or (None if output else "-"), output=output, threshold=threshold, threads=threads
    )
    display.summary(done)
    if done.unreadable:
        display.fail(f"{done.unreadable} file(s) could not be read")
