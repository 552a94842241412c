"""Commands that make and describe models."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import visoc
from visoc.base.files import check_outputs, check_writable
from visoc.cli import display
from visoc.cli.options import (
    LabelFile,
    ModelName,
    PresetName,
    RecipeFile,
    SizeText,
    Threads,
    WeightsFile,
    parse_pins,
    parse_size,
)

app = Typer()


@app.command()
def compile(
    output: Annotated[Path, Option("--output", "-o", metavar="OUT.onnx", help="The file to write.")],
    model: Annotated[
        str | None, Argument(metavar="[MODEL]", help="An ONNX file, a Caffe prototxt or a hub name; or the recipe's.")
    ] = None,
    calibrate: Annotated[
        list[str] | None,
        Option(metavar="SOURCE", help="A folder, list file or video of typical pictures; or a .npy for each input."),
    ] = None,
    weights: WeightsFile = None,
    preset: PresetName = None,
    recipe: RecipeFile = None,
    size: SizeText = None,
    labels: LabelFile = None,
    precision: Annotated[
        list[str] | None, Option(metavar="LAYER=int8|int16|float", help="Pin layers, by name or glob.")
    ] = None,
    ranges: Annotated[
        str | None, Option(metavar="METHOD", help="auto, the default; min-max, percentile, squared-error or kl.")
    ] = None,
    threads: Threads = None,
) -> None:
    """Quantise a model to int8, check it against float, and save it with its recipe."""
    from visoc.tools.describe import describe_model

    check_outputs([output], [*(calibrate or ()), *filter(None, [model, weights, recipe, labels])])
    check_writable(output)
    compiled = visoc.compile(
        model,
        calibrate,
        weights=weights,
        preset=preset,
        recipe=recipe,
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
    weights: WeightsFile = None,
    preset: PresetName = None,
    recipe: RecipeFile = None,
    size: SizeText = None,
    labels: LabelFile = None,
) -> None:
    """Describe a model, a picture, a video or this machine. A model's recipe is YAML that --recipe takes back."""
    from visoc.tools.describe_media import describe_media

    if name is not None and (facts := describe_media(name)):
        display.facts(facts)
        return
    from visoc.tools.describe import describe_machine, model_as_yaml  # media need none of its imports

    if name is None and recipe is None:
        display.facts(describe_machine())
    else:
        model = visoc.load(name, weights=weights, preset=preset, recipe=recipe, size=parse_size(size), labels=labels)
        sys.stdout.buffer.write(model_as_yaml(model).encode())  # UTF-8 in any locale, so that it reads back
