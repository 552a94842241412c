"""The facts that `visoc info` shows of a model or of this machine."""

from collections import Counter

from visoc.base.store import cache_folder
from visoc.compiler.api import load
from visoc.runtime.model import Model, Port
from visoc.runtime.session import Session
from visoc.simd import host_target, runnable_targets
from visoc.tools.describe_media import describe_media

_LABELS_SHOWN = 5


def _ports(ports: list[Port]) -> str:
    shapes = ("x".join("?" if length is None else str(length) for length in port.shape or (None,)) for port in ports)
    return "\n".join(f"{port.name}: {port.dtype or '?'} {shape}" for port, shape in zip(ports, shapes, strict=True))


def describe_model(model: Model) -> dict[str, str]:
    recipe, network = model.recipe, model.network
    facts = {"inputs": _ports(model.inputs), "outputs": _ports(model.outputs)}
    if recipe.preprocess:
        facts["preprocess"] = ", ".join(
            f"{name} {value}" for name, value in recipe.preprocess.model_dump(mode="json").items()
        )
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


def describe(name: str | None, preset: str | None = None) -> dict[str, str]:
    """With no name, this machine."""
    if name is None:
        return {
            "target": host_target().name,
            "can also run": ", ".join(runnable_targets()),
            "kernel cache": str(cache_folder()),
        }
    return describe_media(name) or describe_model(load(name, preset=preset))
