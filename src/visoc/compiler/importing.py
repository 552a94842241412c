"""From whatever names a model to a graph and its recipe."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from visoc.base.arrays import Array
from visoc.base.errors import ArgumentError, ModelError
from visoc.compiler.binding import SSD_KEY
from visoc.compiler.fitting import fit_recipe, with_labels
from visoc.compiler.hub import import_from_hub, is_hub_name
from visoc.compiler.presets import PRESETS, Preset, preset_in_metadata, preset_named
from visoc.compiler.request import Request
from visoc.graph import region_layers  # noqa: F401 (it registers Proposal and PSROIPooling)
from visoc.graph.ir import OPSET, Graph, Node
from visoc.graph.loading import fix_inputs, import_graph, picture_layout, picture_size, read_onnx
from visoc.graph.names import cut_at
from visoc.graph.passes import canonicalise, widen_pad_axes
from visoc.graph.shapes import infer_and_fold
from visoc.runtime.recipe import Recipe, check_calibrated

_log = logging.getLogger(__name__)

_CAFFE_SUFFIXES = (".prototxt", ".caffemodel")
_CENTRED = "/less_mean_image"


def is_quantised(graph: Graph) -> bool:
    return any(node.kind in ("QuantizeLinear", "DynamicQuantizeLinear") for node in graph.nodes)


def _read(request: Request) -> tuple[Graph, Preset | None, Request]:
    """The graph, the preset that it names itself, and the request with the files that were read."""
    source = request.model
    if source is None:
        raise ArgumentError("name a model, or a recipe that names one")
    suffix = "" if isinstance(source, bytes) else Path(source).suffix.lower()
    if request.weights and (isinstance(source, bytes) or suffix == ".onnx"):
        raise ArgumentError("a file of weights goes only with a Caffe prototxt")
    if not isinstance(source, bytes) and (request.weights or suffix in _CAFFE_SUFFIXES):
        from visoc.compiler.caffe.network import find_files, read_caffe  # compiled models need none of this

        prototxt, weights = find_files(source, request.weights)
        graph, request = read_caffe(prototxt, weights, request.size), replace(request, model=prototxt, weights=weights)
    elif is_hub_name(source):
        return *import_from_hub(str(source), request.size or request.usual_size), request
    else:
        graph = widen_pad_axes(import_graph(read_onnx(source)))
    return graph, PRESETS["ssd"] if SSD_KEY in graph.metadata else preset_in_metadata(graph.metadata), request


def _fix_picture_sizes(graph: Graph) -> None:
    """A two-stage detector's `im_info` input only repeats the size of its picture."""
    readers = graph.consumers()
    for name in graph.inputs[1:]:
        if all(node and node.op == "Proposal" and node.input(2) == name for node in readers[name]):
            graph.inputs.remove(name)
            graph.constants[name] = np.array([[*graph.shape(graph.inputs[0])[2:], 1]], np.float32)


def _subtract(graph: Graph, image: Array) -> None:
    """A mean for each pixel becomes the graph's first layer, unless it is that already."""
    source, centred = graph.inputs[0], graph.inputs[0] + _CENTRED
    if any(centred in name for name in graph.producers()):
        return
    for node in graph.nodes:
        node.inputs = [centred if name == source else name for name in node.inputs]
    graph.nodes.insert(0, Node("Sub", [source, graph.add_constant("mean_image", image)], [centred], name="mean image"))


def _choose_preset(graph: Graph, request: Request, own: Preset | None, stored: Recipe | None) -> Preset | None:
    if request.preset:
        return (
            own if own and own.name == request.preset and is_hub_name(request.model) else preset_named(request.preset)
        )
    if stored and stored.preprocess:
        return Preset("", stored.preprocess, stored.head)
    return (None if stored else own) or (PRESETS["raw"] if request.preprocess is not None or request.head else None)


def _recipe(graph: Graph, request: Request, preset: Preset | None, stored: Recipe | None) -> Recipe:
    if not preset or (stored and not (request.preset or request.preprocess or request.head)):
        return stored or Recipe()
    recipe = fit_recipe(graph, preset, request.preprocess or {}, request.head)
    if stored and not request.preset and stored.head.tensors == recipe.head.tensors:
        recipe = recipe.model_copy(update={"labels": stored.labels})
    if stored and stored.preprocess and recipe.preprocess and is_quantised(graph):
        check_calibrated(stored.preprocess.build(), recipe.preprocess.build())
    if preset.name == "ssd" and not request.preset and not request.preprocess:
        _log.warning("the model does not state its preprocessing, so the ssd preset's is used; a recipe can change it")
    return recipe


def import_model(
    request: Request, shapes: list[tuple[int, ...]] | None = None, *, compiling: bool = False
) -> tuple[Graph, Recipe, Request]:
    """Also gives the request, complete with what depends on the graph.

    `shapes` are those of ready input tensors. A float model that is only loaded keeps its free lengths if it can.
    """
    graph, own, request = _read(request)
    stored = Recipe.from_metadata(graph.metadata)
    preset, size = _choose_preset(graph, request, own, stored), request.size
    if preset:
        _fix_picture_sizes(graph)
    if not (size or shapes or picture_size(graph)) and picture_layout(graph):
        size = request.usual_size or (preset.preprocess.size if preset and preset.name != "raw" else None)
    if compiling or preset or size or is_quantised(graph):
        fix_inputs(graph, size, shapes)
    if (compiling or preset) and not all(map(graph.shape, graph.inputs)):
        raise ArgumentError("the size of the model's input is free; choose one with --size WxH, or size=(w, h)")
    request = request.completed(graph)
    if request.mean_image is not None:
        _subtract(graph, request.mean_image)
    graph = infer_and_fold(cut_at(graph, request.outputs) if request.outputs else graph)
    if not stored and graph.opsets.get("", 0) >= OPSET:
        graph = canonicalise(graph)
    try:
        recipe = _recipe(graph, request, preset, stored)
    except ModelError:
        if compiling or request.preset or request.preprocess or request.head:
            raise
        recipe = Recipe()  # the metadata promised too much, but the model still runs on tensors
    return graph, recipe if request.labels is None else with_labels(graph, recipe, request.labels), request
