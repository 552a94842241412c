"""`visoc.load` and `visoc.compile`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from visoc.base.arrays import release_free_memory
from visoc.base.limits import Size
from visoc.compiler.importing import Labels, ModelSource, files_among, import_model
from visoc.runtime.model import Model

if TYPE_CHECKING:
    from visoc.compiler.samples import Calibration


def load(
    source: ModelSource,
    *,
    preset: str | None = None,
    size: Size | None = None,
    labels: Labels | None = None,
    threads: int | None = None,
) -> Model:
    """A compiled model, or any ONNX file or hub name as it is. Quantised layers run on the engine.

    A plain model needs a `preset` for `predict`, unless its metadata names its kind. `size` fixes a free input size.
    """
    graph, recipe = import_model(source, preset, size, labels)
    model = Model(graph, recipe, threads=threads, made_from=files_among(source, labels))
    release_free_memory()
    return model


def compile(
    source: ModelSource,
    calibrate: Calibration | None = None,
    *,
    preset: str | None = None,
    size: Size | None = None,
    labels: Labels | None = None,
    precision: Mapping[str, str] | None = None,
    ranges: str = "auto",
    threads: int | None = None,
) -> Model:
    """Quantise a float model, check it on samples that were held back, and raise layers to 16 bits until it passes.

    `calibrate` is a folder, list file, video or list of frames; or an array or `.npy` file for each input.
    `precision` pins layers, by name or glob, to "int8", "int16" or "float". What was done goes to the `visoc` logger.
    """
    from visoc.compiler.compile import compile_model  # loading a model needs none of this

    return compile_model(source, calibrate, preset, size, labels, precision or {}, ranges, threads)
