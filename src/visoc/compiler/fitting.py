"""Makes a graph's recipe from a preset and from what the user asks for."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

from visoc.base.errors import ArgumentError, ModelError
from visoc.base.files import PathLike
from visoc.base.limits import Size
from visoc.base.settings import read_lines
from visoc.compiler.binding import bind_head, count_levels
from visoc.compiler.presets import PRESETS, Preset, labels_in_metadata
from visoc.graph.ir import Graph
from visoc.graph.loading import picture_layout, picture_size
from visoc.heads.decoder import count_classes
from visoc.heads.spec import HeadSpec
from visoc.runtime.recipe import Preprocessing, Recipe

_log = logging.getLogger(__name__)

Labels = PathLike | Sequence[str]

_COCO_CLASSES = 80


def _classes(graph: Graph, head: HeadSpec) -> int:
    return count_classes(head, {name: graph.shape(name) for name in head.tensors})


def _bind(graph: Graph, preset: Preset, head: HeadSpec, size: Size) -> HeadSpec | None:
    usual = preset.usual_anchors(count_levels(graph), size) if head.kind == preset.head.kind else ()
    return bind_head(graph, head, size, usual)


def fitting_presets(graph: Graph) -> str:
    """Advice on the presets whose heads can read this graph."""
    size = picture_size(graph)
    names = [name for name, each in PRESETS.items() if name != "raw" and size and _bind(graph, each, each.head, size)]
    names = [name for name in names if name != "ssd" or "ultraface" not in names]  # which is one SSD among many
    if names:
        return f"its outputs fit the preset {' or '.join(names)}"
    return f"the presets are {', '.join(PRESETS)}; raw gives the outputs as they are, and a recipe can give anchors"


def picture_channels(graph: Graph) -> int:
    return (graph.dimensions(graph.inputs[0]) or ())[1 if picture_layout(graph) == "nchw" else 3] or 0


def _preprocessing(graph: Graph, usual: Preprocessing, size: Size, asked: Mapping[str, Any]) -> Preprocessing:
    changes: dict[str, Any] = {"size": size, "layout": picture_layout(graph)}
    if asked.get("layout", changes["layout"]) != changes["layout"]:
        raise ModelError(f"the recipe's layout is {asked['layout']}, but the model's is {changes['layout']}")
    if picture_channels(graph) == 1:
        changes |= {"order": "gray", "mean": sum(usual.mean) / len(usual.mean), "std": sum(usual.std) / len(usual.std)}
    if asked.get("fit", usual.fit) != usual.fit:
        changes["crop_fraction"] = 1
    return usual.changed({**changes, **asked, "size": size})


def _head(graph: Graph, preset: Preset, size: Size, asked: HeadSpec | None) -> HeadSpec:
    """What the user has set replaces the preset's values, and what binding finds."""
    changes = {name: getattr(asked, name) for name in asked.model_fields_set} if asked else {}
    if asked and asked.kind in ("raw", "function") and "kind" in changes:
        return asked
    if changes.get("kind", preset.head.kind) != preset.head.kind:
        own = Preset("", preset.preprocess, HeadSpec(kind=changes["kind"]))
        preset = next((each for each in PRESETS.values() if each.head.kind == changes["kind"]), own)
    head = preset.head.model_copy(update=changes)
    if head.tensors:
        return head
    if not (bound := _bind(graph, preset, head, size)):
        what = (
            f"a {head.kind} head{' with these anchors' * bool(head.levels)}" if asked else f"the preset {preset.name}"
        )
        raise ModelError(f"{what} does not fit this model; {fitting_presets(graph)}")
    unusual = bound.kind == "yolov3" and not head.levels and _classes(graph, bound) != _COCO_CLASSES
    if unusual and not bind_head(graph, head, size):
        _log.warning("using Darknet's anchors for COCO; if the model has its own, give them in a recipe")
    return bound.model_copy(update={name: value for name, value in changes.items() if name not in ("kind", "levels")})


def read_labels(labels: Labels) -> tuple[str, ...]:
    """A list, or a file with a name on each line."""
    if isinstance(labels, Sequence) and not isinstance(labels, str):
        return tuple(map(str, labels))
    if not (names := tuple(read_lines(labels).values())):
        raise ArgumentError(f"{labels} holds no labels; it needs one name on each line")
    return names


def with_labels(graph: Graph, recipe: Recipe, labels: Labels) -> Recipe:
    """SSD's label files often start with the background, which is no class here."""
    names, head = read_labels(labels), recipe.head
    if head.kind in ("ssd", "ultraface"):
        names = names[len(names) == _classes(graph, head) + 1 :]
    elif head.kind == "ssd-table":
        names = tuple(name for name in names if not re.fullmatch("_*background_*", name, re.IGNORECASE))
    return recipe.model_copy(update={"labels": names})


def fit_recipe(graph: Graph, preset: Preset, preprocess: Mapping[str, Any], head: HeadSpec | None) -> Recipe:
    if not (size := picture_size(graph)):
        raise ModelError("a preset or a recipe's preprocessing needs a model whose one input is pictures")
    bound = _head(graph, preset, size, head)
    classes = _classes(graph, bound)
    known = (labels_in_metadata(graph.metadata), *preset.labels)
    # The classes of a head that reads the outputs cannot be counted.
    labels = next((names for names in known if len(names) == classes), ()) if classes else known[0]
    usual, priors = preset.preprocess, [prior for level in bound.levels for prior in level.anchors]
    if preset.name == "ssd" and priors and all(width == height for width, height in priors):
        usual = usual.changed({"fit": "letterbox-top-left"})  # with square priors alone, it never saw stretched shapes
    return Recipe(preprocess=_preprocessing(graph, usual, size, preprocess), head=bound, labels=labels)
