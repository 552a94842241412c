"""`visoc.load` and `visoc.compile`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from visoc.base.arrays import release_free_memory
from visoc.base.errors import ArgumentError
from visoc.base.files import PathLike
from visoc.base.limits import Size
from visoc.compiler.fitting import Labels
from visoc.compiler.importing import import_model
from visoc.compiler.request import ModelSource, Request
from visoc.heads.outputs import HeadFunction
from visoc.heads.spec import HeadSpec
from visoc.runtime.model import Model

if TYPE_CHECKING:
    from visoc.compiler.samples import Calibration

RecipeSource = PathLike | Mapping[str, Any]


def _complete(request: Request, recipe: RecipeSource | None, head: HeadFunction | None) -> Request:
    """Arguments win over the recipe."""
    if head is not None:
        if not callable(head):
            raise ArgumentError("head must be a function; a preset or a recipe names the built-in ones")
        request = replace(request, head=HeadSpec.of_function(head))
    if recipe is None:
        return request
    from visoc.compiler.recipes.reading import read_recipe

    return request.over(read_recipe(recipe))


def load(
    source: ModelSource | None = None,
    *,
    weights: PathLike | None = None,
    preset: str | None = None,
    recipe: RecipeSource | None = None,
    size: Size | None = None,
    labels: Labels | None = None,
    head: HeadFunction | None = None,
    threads: int | None = None,
) -> Model:
    """A compiled model, or any ONNX file, Caffe prototxt or hub name as it is. Quantised layers run on the engine.

    A plain model needs a `preset` or a `recipe` for `predict`, unless it names its kind. `size` fixes a free input
    size. `weights` is a caffemodel that is not beside its prototxt. `head(outputs, threshold)` is your own decoding.
    """
    asked = _complete(Request(source, weights, preset, size, labels=labels), recipe, head)
    graph, fitted, asked = import_model(asked)
    model = Model(graph, fitted, threads=threads, made_from=asked.files)
    release_free_memory()
    return model


def compile(
    source: ModelSource | None = None,
    calibrate: Calibration | None = None,
    *,
    weights: PathLike | None = None,
    preset: str | None = None,
    recipe: RecipeSource | None = None,
    size: Size | None = None,
    labels: Labels | None = None,
    head: HeadFunction | None = None,
    precision: Mapping[str, str] | None = None,
    ranges: str | None = None,
    threads: int | None = None,
) -> Model:
    """Quantise a float model, check it on samples that were held back, and raise layers to 16 bits until it passes.

    `calibrate` is a folder, list file, video or list of frames; or an array or `.npy` file for each input.
    `precision` pins layers, by name or glob, to "int8", "int16" or "float". What was done goes to the `visoc` logger.
    A `recipe` may name the model and the calibration data; the other arguments are those of `load`.
    """
    from visoc.compiler.compile import compile_model  # loading a model needs none of this

    request = Request(source, weights, preset, size, labels=labels, precision=precision or {}, ranges=ranges)
    return compile_model(_complete(request, recipe, head), calibrate, threads)
