"""Commands that make and describe models."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import visoc
from visoc.base.files import check_outputs, check_writable
from visoc.cli import display
from visoc.cli.options import LabelFile, ModelName, PresetName, SizeText, Threads, parse_pins, parse_size

app = Typer()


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
