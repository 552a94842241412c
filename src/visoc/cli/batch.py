"""The command for archives."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import visoc
from visoc.cli import display
from visoc.cli.options import LabelFile, ModelName, PresetName, RecipeFile, SizeText, WeightsFile, parse_size

app = Typer()


@app.command()
def batch(
    model: ModelName,
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="Pictures, videos and folders of them.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The job's folder. A rerun resumes in it.")],
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster: HOST:PORT or auto.")] = None,
    workers: Annotated[
        int | None, Option("--workers", "--threads", metavar="N", help="At most this many; one a core by default.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Discard the folder's earlier results.")] = False,
    threshold: Annotated[float, Option(metavar="S", help="A detection's least score.")] = 0.25,
    preset: PresetName = None,
    recipe: RecipeFile = None,
    weights: WeightsFile = None,
    size: SizeText = None,
    labels: LabelFile = None,
) -> None:
    """Run a model over an archive, on all cores or on a cluster, into DIR/results.jsonl."""
    from visoc.pipeline.batch import batch, find_archive
    from visoc.pipeline.batch_store import FAILURES, RESULTS

    found = find_archive(sources)
    loaded = visoc.load(
        model, preset=preset, recipe=recipe, weights=weights, size=parse_size(size), labels=labels, threads=1
    )
    done = batch(loaded, found, output, threshold=threshold, ray=ray, workers=workers, overwrite=overwrite)
    earlier = f", {done.resumed} of them from an earlier run" * bool(done.resumed)
    display.log.print(f"{done.frames} frame(s) in {output / RESULTS}{earlier}; {done.seconds:.1f} s")
    if done.failures:
        display.fail(f"{len(done.failures)} file(s) could not be read; see {output / FAILURES}")
