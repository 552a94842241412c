"""Commands that run models over sources."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import visoc
from visoc.cli import display
from visoc.cli.options import (
    JsonPath,
    LabelFile,
    ModelName,
    PresetName,
    RecipeFile,
    SizeText,
    Threads,
    WeightsFile,
    parse_size,
)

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
    weights: WeightsFile = None,
    recipe: RecipeFile = None,
    threads: Threads = None,
) -> None:
    """Run a model over pictures and video. With neither --json nor --output, JSON Lines go to standard output."""
    from visoc.pipeline.locations import find_listed
    from visoc.pipeline.run import run

    found = find_listed(sources)
    loaded = visoc.load(
        model, preset=preset, size=parse_size(size), labels=labels, weights=weights, recipe=recipe, threads=1
    )
    done = run(
        loaded, found, json=json or (None if output else "-"), output=output, threshold=threshold, threads=threads
    )
    display.summary(done)
    if done.dropped:
        display.log.print(f"{done.dropped} live frame(s) came too fast, and were dropped")
    if done.unreadable:
        display.fail(f"{done.unreadable} file(s) could not be read")


@app.command()
def pipeline(
    file: Annotated[Path, Argument(metavar="FILE.yaml", help="Cameras, with their channels, stages and sinks.")],
    check: Annotated[bool, Option("--check", help="Check the file and load its models, but start nothing.")] = False,
    threads: Threads = None,
) -> None:
    """Run many cameras in one process, until their sources end or Ctrl-C."""
    from visoc.pipeline import read_pipeline

    built = read_pipeline(file, threads=threads)
    if check:
        display.log.print(f"{file} is valid: {', '.join(built.status())}")
        return
    with suppress(*[KeyboardInterrupt] * any(camera.endless for camera in built.cameras)):
        built.run()
    rows = [(name, str(each.frames), str(each.dropped), str(each.reconnects)) for name, each in built.status().items()]
    display.table(("channel", "frames", "dropped", "reconnects"), rows, console=display.log)
    if unreadable := sum(camera.feed.unreadable for camera in built.cameras):
        display.fail(f"{unreadable} file(s) could not be read")
