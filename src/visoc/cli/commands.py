"""The commands. Each imports what it needs when it runs, so that `--help` and small jobs start quickly."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

import visoc
from visoc.base.files import atomic_path, check_outputs, check_writable, file_errors
from visoc.cli import display
from visoc.cli.options import JsonPath, LabelFile, ModelName, PresetName, SizeText, Threads, parse_pins, parse_size

app = Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(wanted: bool) -> None:
    if wanted:
        display.out.print(f"visoc {visoc.__version__}")
        raise Exit


@app.callback()
def _visoc(
    _: Annotated[bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    """Decode, scale in YUV, run an exact int8 network, decode its result and encode, on any CPU."""


@app.command()
def compile(
    model: ModelName,
    output: Annotated[Path, Option("--output", "-o", metavar="OUT.onnx", help="The file to write.")],
    calibrate: Annotated[
        list[str] | None,
        Option(metavar="SOURCE", help="A folder, list file or video of typical pictures; or a .npy for each input."),
    ] = None,
    preset: PresetName = None,
    size: SizeText = None,
    labels: LabelFile = None,
    precision: Annotated[
        list[str] | None, Option(metavar="LAYER=int8|int16|float", help="Pin layers, by name or glob.")
    ] = None,
    ranges: Annotated[str, Option(metavar="METHOD", help="auto, min-max, percentile, squared-error or kl.")] = "auto",
    threads: Threads = None,
) -> None:
    """Quantise a model to int8, check it against float, and save it with its recipe."""
    from visoc.tools.describe import describe_model

    check_outputs([output], [model, *(calibrate or ()), *filter(None, [labels])])
    check_writable(output)
    compiled = visoc.compile(
        model,
        calibrate,
        preset=preset,
        size=parse_size(size),
        labels=labels,
        precision=parse_pins(precision),
        ranges=ranges,
        threads=threads,
    )
    compiled.save(output)
    display.facts(describe_model(compiled) | {"saved": str(output)}, display.log)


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


@app.command()
def export(
    model: ModelName,
    target: Annotated[str, Option(metavar="CPU", help="cortex-a53, cortex-a7, cortex-a76, x86-64-v3 or host.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write.")],
    name: Annotated[str | None, Option(metavar="PREFIX", help="Of files and C names; the model's by default.")] = None,
    weights_file: Annotated[bool, Option("--weights-file", help="Keep the weights in a file to map.")] = False,
    cut: Annotated[list[str] | None, Option(metavar="TENSOR", help="End the model at these tensors.")] = None,
    callbacks: Annotated[bool, Option("--callbacks", help="You supply the layers that the engine lacks.")] = False,
    verify: Annotated[Path | None, Option(metavar="PICTURE", help="Build, run, and compare with Python.")] = None,
) -> None:
    """Write a compiled model as a C library for another CPU. This needs no C compiler."""
    from visoc.export.library import export

    exported = export(
        visoc.load(model),
        output,
        target,
        name=name,
        weights_file=weights_file,
        cut=cut or (),
        callbacks=callbacks,
        verify=verify,
    )
    display.facts(exported, display.log)


@app.command()
def info(
    name: Annotated[
        str | None, Argument(metavar="[FILE]", help="A model, picture or video; else this machine.")
    ] = None,
    preset: PresetName = None,
) -> None:
    """Describe a model, a picture, a video or this machine."""
    from visoc.tools.describe import describe

    display.facts(describe(name, preset))


@app.command()
def demo(
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where its files go.")] = Path("visoc-demo"),
) -> None:
    """Compile ResNet-18 from the hub, run it over a 1080p clip, and time it beside ONNX Runtime."""
    from visoc.tools.demo import run_demo

    report = run_demo(output)
    display.summary(report.summary)
    ours = next(iter(report.milliseconds.values()))
    rows = ((name, f"{ms:.2f}", f"{ms / ours:.2f}x") for name, ms in report.milliseconds.items())
    display.table(("ResNet-18, one thread", "ms", "of visoc's time"), rows)
    display.out.print("Wrote " + ", ".join(map(str, report.files)))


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
    check_outputs([path for path in (json, html) if path and path != "-"], [model, original or model, *data.files])
    analysis = analyze(
        *model_pair(model, original, sources, preset, parse_size(size), threads), data, dump or [], dump_to
    )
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
    labels: LabelFile = None,
    json: JsonPath = None,
    threads: Threads = None,
) -> None:
    """Measure top-1 and top-5, or mAP."""
    from visoc.tools.evaluate import evaluate

    check_outputs([json] if json and json != "-" else [], filter(None, [model, annotations, labels]))
    scores = evaluate(
        visoc.load(model, preset=preset, size=parse_size(size), labels=labels, threads=threads), pictures, annotations
    )
    if json:
        display.write_json(json, scores)
    if json != "-":
        display.facts(
            {name: str(value) if name == "pictures" else f"{100 * value:.1f}" for name, value in scores.items()}
        )


@app.command()
def profile(model: ModelName, size: SizeText = None, json: JsonPath = None, threads: Threads = 1) -> None:
    """Time each layer, beside the limit of the core."""
    from visoc.tools.profile import profile

    check_outputs([json] if json and json != "-" else [], [model])
    found = profile(visoc.load(model, size=parse_size(size), threads=threads))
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
