"""Commands that measure a model."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import visoc
from visoc.base.files import atomic_path, check_outputs, file_errors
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
def analyze(
    model: ModelName,
    sources: Annotated[
        list[str], Argument(metavar="SOURCE...", help="Pictures, a video or .npy tensors to compare on.")
    ],
    original: Annotated[
        str | None,
        Option(
            "--float", metavar="MODEL", help="The float original. Without it, MODEL is float and is compiled first."
        ),
    ] = None,
    preset: PresetName = None,
    weights: WeightsFile = None,
    recipe: RecipeFile = None,
    size: SizeText = None,
    json: JsonPath = None,
    html: Annotated[Path | None, Option(metavar="PATH", help="Write one self-contained page.")] = None,
    dump: Annotated[list[str] | None, Option(metavar="LAYER", help="Save a layer's tensors; globs work.")] = None,
    dump_to: Annotated[Path, Option(metavar="DIR", help="Where they go.")] = Path("tensors"),
    threads: Threads = None,
) -> None:
    """Show each layer's place, precision, error and time, the worst five first."""
    from visoc.compiler.samples import CalibrationData
    from visoc.tools.analysis import analyze, model_pair
    from visoc.tools.report_page import COLUMNS, cells, render_page

    data = CalibrationData(sources)
    outputs = [path for path in (json, html) if path and path != "-"]
    check_outputs(outputs, filter(None, [model, original, weights, recipe, *data.files]))
    pair = model_pair(model, original, sources, weights, threads, preset=preset, recipe=recipe, size=parse_size(size))
    check_outputs(outputs, pair[0].made_from)
    analysis = analyze(*pair, data, dump or [], dump_to)
    if html:
        with atomic_path(html) as temporary, file_errors(html, "write"):
            temporary.write_text(render_page(analysis, Path(model).name), encoding="utf-8", errors="replace")
    if json:
        display.write_json(json, analysis.to_json())
    if json != "-":
        display.out.print(f"It {analysis.verdict.outcome} its check {analysis.verdict}.")
        for title, layers in (("The five worst layers", analysis.worst()), ("Every layer", analysis.layers)):
            display.out.print(f"\n{title}", style="bold")
            display.table(COLUMNS, map(cells, layers), 5)


@app.command("eval")
def evaluate(
    model: ModelName,
    pictures: Annotated[Path, Argument(metavar="FOLDER", help="Class folders, or a detector's pictures.")],
    annotations: Annotated[Path | None, Option(metavar="PATH", help="COCO JSON, or a folder of YOLO labels.")] = None,
    preset: PresetName = None,
    size: SizeText = None,
    weights: WeightsFile = None,
    recipe: RecipeFile = None,
    labels: LabelFile = None,
    json: JsonPath = None,
    threads: Threads = None,
) -> None:
    """Measure top-1 and top-5, or mAP."""
    from visoc.tools.evaluate import evaluate

    loaded = visoc.load(
        model, weights=weights, preset=preset, recipe=recipe, size=parse_size(size), labels=labels, threads=threads
    )
    check_outputs([json] if json and json != "-" else [], filter(None, [annotations, *loaded.made_from]))
    scores = evaluate(loaded, pictures, annotations)
    if json:
        display.write_json(json, scores)
    if json != "-":
        display.facts(
            {name: str(value) if name == "pictures" else f"{100 * value:.1f}" for name, value in scores.items()}
        )


@app.command()
def profile(
    model: ModelName,
    weights: WeightsFile = None,
    recipe: RecipeFile = None,
    size: SizeText = None,
    json: JsonPath = None,
    trace: Annotated[Path | None, Option(metavar="PATH", help="Write a Chrome trace of five runs.")] = None,
    threads: Threads = 1,
) -> None:
    """Time each layer, beside the limit of the core."""
    from visoc.tools.profile import profile, traced

    loaded = visoc.load(model, weights=weights, recipe=recipe, size=parse_size(size), threads=threads)
    check_outputs([path for path in (json, trace) if path and path != "-"], loaded.made_from)
    found = profile(loaded)
    if trace:
        traced(loaded).save(trace)
    if json:
        display.write_json(json, asdict(found))
    if json == "-":
        return
    total = sum(layer.milliseconds for layer in found.layers)
    rows = (
        (
            layer.name,
            layer.algorithm,
            layer.shape,
            str(layer.bits or ""),
            f"{layer.milliseconds:.3f}",
            f"{layer.milliseconds / total:.1%}",
            f"{layer.gmac_per_second:.0f}" * bool(layer.multiply_adds),
            f"{layer.share_of_limit:.0%}" * bool(layer.multiply_adds),
            f"{layer.weight_bytes / 1e3:.0f}",
        )
        for layer in found.layers
    )
    display.table(("layer", "algorithm", "output", "bits", "ms", "of time", "GMAC/s", "of limit", "kB"), rows, 3)
    display.out.print()
    display.facts(found.totals())
