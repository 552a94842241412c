"""From whatever names a model to a graph and its recipe."""

import os
from collections.abc import Sequence

from visoc.base.errors import ArgumentError, ModelError
from visoc.base.files import PathLike, read_text
from visoc.base.limits import Size
from visoc.compiler.binding import bind_head
from visoc.compiler.hub import import_from_hub, is_hub_name
from visoc.compiler.presets import PRESETS, Preset, labels_in_metadata, preset_in_metadata, preset_named
from visoc.graph.ir import OPSET, Graph
from visoc.graph.loading import fix_inputs, import_graph, picture_layout, picture_size, read_onnx
from visoc.graph.passes import canonicalise
from visoc.graph.shapes import infer_and_fold
from visoc.heads.decoder import count_classes
from visoc.runtime.recipe import Recipe

ModelSource = PathLike | bytes
Labels = PathLike | Sequence[str]


def files_among(*given: object) -> list[PathLike]:
    return [item for item in given if isinstance(item, str | os.PathLike)]


def is_quantised(graph: Graph) -> bool:
    return any(node.kind in ("QuantizeLinear", "DynamicQuantizeLinear") for node in graph.nodes)


def _read_labels(labels: Labels) -> tuple[str, ...]:
    """A list, or a file with a name on each line."""
    if isinstance(labels, Sequence) and not isinstance(labels, str):
        return tuple(map(str, labels))
    names = tuple(line.strip() for line in read_text(labels).splitlines() if line.strip())
    if not names:
        raise ArgumentError(f"{labels} holds no labels; it needs one name on each line")
    return names


def fitting_presets(graph: Graph) -> str:
    """Advice on the presets whose heads can read this graph."""
    size = picture_size(graph)
    names = [name for name, preset in PRESETS.items() if name != "raw" and size and bind_head(graph, preset.head, size)]
    if names:
        return f"its outputs fit the preset {' or '.join(names)}"
    return f"the presets are {', '.join(PRESETS)}; raw gives the outputs as they are"


def _recipe(graph: Graph, preset: Preset) -> Recipe:
    size, layout = picture_size(graph), picture_layout(graph)
    if not size or not layout:
        raise ModelError(f"the preset {preset.name} needs a model whose one input is pictures")
    if not (head := bind_head(graph, preset.head, size)):
        raise ModelError(f"the preset {preset.name} does not fit this model; {fitting_presets(graph)}")
    changes: dict[str, object] = {"size": size, "layout": layout}
    if graph.shape(graph.inputs[0])[1 if layout == "nchw" else 3] == 1:
        mean, std = preset.preprocess.mean, preset.preprocess.std
        changes |= {"order": "gray", "mean": (sum(mean) / len(mean),), "std": (sum(std) / len(std),)}
    classes = count_classes(head, {name: graph.shape(name) for name in head.tensors})
    labels = next((names for names in (labels_in_metadata(graph.metadata), preset.labels) if len(names) == classes), ())
    return Recipe(preprocess=preset.preprocess.model_copy(update=changes), head=head, labels=labels)


def import_model(
    source: ModelSource,
    preset: str | None = None,
    size: Size | None = None,
    labels: Labels | None = None,
    shapes: list[tuple[int, ...]] | None = None,
    *,
    compiling: bool = False,
) -> tuple[Graph, Recipe]:
    """`shapes` are those of ready input tensors. A float model that is only loaded keeps its free lengths if it can."""
    if is_hub_name(source):
        graph, own = import_from_hub(str(source), size)
        recipe = _recipe(graph := canonicalise(graph), own if preset in (None, own.name) else preset_named(str(preset)))
    else:
        graph = import_graph(read_onnx(source))
        stored = None if preset else Recipe.from_metadata(graph.metadata)
        chosen = preset_named(preset) if preset else None if stored else preset_in_metadata(graph.metadata)
        if chosen and chosen.name != "raw" and not (size or shapes or picture_size(graph)) and picture_layout(graph):
            size = chosen.preprocess.size
        if compiling or chosen or size or is_quantised(graph):
            fix_inputs(graph, size, shapes)
        graph = infer_and_fold(graph)
        if (compiling or chosen) and not all(map(graph.shape, graph.inputs)):
            raise ArgumentError("the size of the model's input is free; choose one with --size WxH, or size=(w, h)")
        if not stored and graph.opsets.get("", 0) >= OPSET:
            graph = canonicalise(graph)
        try:
            recipe = stored or (_recipe(graph, chosen) if chosen else Recipe())
        except ModelError:
            if preset or compiling:
                raise
            recipe = Recipe()  # the metadata promised too much, but the model still runs on tensors
    return graph, recipe if labels is None else recipe.model_copy(update={"labels": _read_labels(labels)})
