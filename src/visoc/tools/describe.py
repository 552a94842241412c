"""The facts that `visoc info` shows of a model or of this machine."""

from collections import Counter

from visoc.base.store import cache_folder
from visoc.compiler.fitting import fitting_presets, picture_channels
from visoc.compiler.recipes.own import to_yaml
from visoc.graph.loading import picture_layout, picture_size
from visoc.runtime.model import Model
from visoc.runtime.recipe import Preprocessing, Recipe
from visoc.runtime.session import Session
from visoc.simd import host_target, runnable_targets

_LABELS_SHOWN = 5


def describe_model(model: Model) -> dict[str, str]:
    recipe, network = model.recipe, model.network
    facts = {"inputs": "\n".join(map(str, model.inputs)), "outputs": "\n".join(map(str, model.outputs))}
    if recipe.preprocess:
        shown = recipe.preprocess.model_dump(mode="json", include={"size", "fit", "order", "mean", "std"})
        facts["preprocess"] = ", ".join(f"{name} {value}" for name, value in shown.items())
    facts["head"] = recipe.head.kind if recipe.preprocess else "none: name a preset to run it on pictures"
    if recipe.labels:
        facts["labels"] = f"{len(recipe.labels)}: {', '.join(recipe.labels[:_LABELS_SHOWN])}" + ", ..." * (
            len(recipe.labels) > _LABELS_SHOWN
        )
    if plan := network.plan:
        work = {bits: sum(row.multiply_adds for row in plan.info if row.bits == bits) for bits in (8, 16)}
        facts["engine"] = (
            f"{sum(bool(row.bits) for row in plan.info)} layers for {plan.target.name}; "
            f"{sum(work.values()) / 1e9:.3g} GMAC, "
            f"{work[8] / max(sum(work.values()), 1):.1%} of them in 8 bits\n"
            f"{plan.weights.nbytes / 1e6:.1f} MB of weights, {plan.buffers.arena_bytes / 1e6:.1f} MB of arena"
        )
    body = network.body_length if model.decoder else len(network.segments)
    for title, segments in (
        ("ONNX Runtime", network.segments[:body]),
        ("float tail, for forward only", network.segments[body:]),
    ):
        if kinds := Counter(node.kind for part in segments if isinstance(part, Session) for node in part.graph.nodes):
            facts[title] = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
    return facts


def model_as_yaml(model: Model) -> str:
    """The facts as comments, and then the recipe, which `--recipe` takes back."""
    facts = {name: text for name, text in describe_model(model).items() if name not in ("preprocess", "head")}
    recipe = model.recipe
    if not recipe.preprocess and picture_layout(model.graph):
        facts["recipe"] = f"none, so this one is only a start; {fitting_presets(model.graph)}"
        start = Preprocessing(size=picture_size(model.graph) or (224, 224), layout=str(picture_layout(model.graph)))
        recipe = Recipe(preprocess=start.changed({"order": "gray"} if picture_channels(model.graph) == 1 else {}))
    width = max(map(len, facts))
    lines = [
        f"# {'' if number else name:{width}}  {''.join(filter(str.isprintable, line))}\n"
        for name, text in facts.items()
        for number, line in enumerate(text.splitlines())
    ]
    return "".join(lines) + to_yaml(recipe)


def describe_machine() -> dict[str, str]:
    return {
        "target": host_target().name,
        "can also run": ", ".join(runnable_targets()),
        "kernel cache": str(cache_folder()),
    }
