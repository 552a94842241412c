"""A quantised model beside its float original, layer by layer."""

import fnmatch
import re
from collections import defaultdict
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from visoc.base.arrays import Array
from visoc.base.errors import ArgumentError, ModelError
from visoc.base.files import atomic_path, file_errors
from visoc.base.progress import track
from visoc.compiler.agreement import relative_error
from visoc.compiler.api import compile, load
from visoc.compiler.importing import import_model, is_quantised
from visoc.compiler.judge import Judge, Verdict
from visoc.compiler.recipes.reading import read_recipe
from visoc.compiler.request import Request
from visoc.compiler.samples import CalibrationData, Store, Tensors, spread
from visoc.compiler.tail import last_tensors
from visoc.graph.operators import WEIGHTED
from visoc.graph.points import Point, find_points
from visoc.heads.result import Result
from visoc.image.frame import Frame
from visoc.runtime.model import Model
from visoc.runtime.network import Network
from visoc.runtime.recipe import Recipe
from visoc.runtime.session import Session
from visoc.tools.profile import profile

_SAMPLES, _PICTURES = 16, 4


@dataclass(frozen=True)
class LayerReport:
    """Errors are RMS, as a share of the float tensor's spread. None where a layer is not quantised.

    `own_error` is what the layer does to exact inputs, by rounding them and its weights. `accumulated_error` is
    what its output has in the whole quantised model.
    """

    name: str
    runs_on: str
    precision: str
    algorithm: str
    shape: str
    milliseconds: float
    own_error: float | None = None
    accumulated_error: float | None = None


@dataclass
class Analysis:
    layers: list[LayerReport]
    verdict: Verdict
    pictures: list[tuple[Frame, Result, Result]] = field(default_factory=list)  # the float result, then ours

    def worst(self, count: int = 5) -> list[LayerReport]:
        return sorted((layer for layer in self.layers if layer.own_error), key=lambda layer: -(layer.own_error or 0))[
            :count
        ]

    def to_json(self) -> dict[str, object]:
        check = asdict(self.verdict) | {"passed": self.verdict.passed}
        return {
            "check": check,
            "worst": [layer.name for layer in self.worst()],
            "layers": [asdict(layer) for layer in self.layers],
        }


def model_pair(
    name: str, original: str | None, sources: list[str], weights: Path | None, threads: int | None, **options: Any
) -> tuple[Model, Model]:
    """A quantised model and its float original. With no `original`, `name` is that, and is compiled on `sources`.

    The options are `preset`, `recipe` and `size`. A recipe, like `weights`, describes the float model.
    """
    if original:
        model = load(name, preset=options["preset"], size=options["size"], threads=threads)
    elif is_quantised(load(name, weights=weights, **options).graph):
        raise ArgumentError(f"{name} is quantised, so name the model that it was made from with --float")
    else:
        model = compile(name, sources, weights=weights, threads=threads, **options)
    shapes = [model.graph.shape(port.name) for port in model.inputs]
    size = model.preprocess.size if model.preprocess else None
    request = Request(original or name, weights, options["preset"], size)
    request = request.over(read_recipe(options["recipe"])) if options["recipe"] else request
    return model, Model(import_model(request, shapes, compiling=True)[0], Recipe(), threads=threads)


class _Comparison:
    """Gives each point's tensor three ways: in float, from exact inputs alone, and in the whole quantised model."""

    def __init__(self, model: Model, original: Model) -> None:
        graph = model.graph
        self.points = [
            p for p in find_points(graph) if original.graph.shape(p.original) == graph.shape(p.quantised) != ()
        ]
        if len(self.points) < 2:
            raise ModelError(
                "the two models share no quantised tensor; give the float model that this one was compiled from"
            )
        names = list(dict.fromkeys(point.original for point in self.points if point.original not in graph.inputs))
        self._float = Session(original.graph.cut(graph.inputs, names), model.threads)
        self._whole = Network(
            graph.cut(graph.inputs, [point.dequantised for point in self.points]), threads=model.threads
        )
        # Every quantiser reads the float model's tensor in place of the layer before it.
        entries = {point.entry: f"{point.original}/exact" for point in self.points}
        nodes = [
            replace(node, inputs=[entries[node], *node.inputs[1:]]) if node in entries else node for node in graph.nodes
        ]
        types = graph.types | {name: graph.types[node.inputs[0]] for node, name in entries.items()}
        made = dict.fromkeys(node.inputs[0] for node in entries if node.inputs[0] not in graph.inputs)
        alone = replace(graph, nodes=nodes, types=types).cut([*graph.inputs, *dict.fromkeys(entries.values())], made)
        self._alone = Session(alone, model.threads, simulate=True)

    def __call__(self, sample: Tensors) -> dict[Point, tuple[Array, Array, Array]]:
        exact = sample | self._float.run(sample)
        alone = sample | self._alone.run(sample | {f"{name}/exact": tensor for name, tensor in exact.items()})
        whole = self._whole.run(sample)
        return {p: (exact[p.original], alone[p.entry.inputs[0]], whole[p.dequantised] / p.factors) for p in self.points}


def _reports(model: Model, errors: dict[str, list[float]]) -> list[LayerReport]:
    reports: dict[str | int, LayerReport] = {}
    floats = iter(part.graph for part in model.network.segments if isinstance(part, Session))
    for number, row in enumerate(profile(model, rounds=5).layers):
        if row.runs_on != "engine":
            weighted = [node.label for node in next(floats).nodes if node.kind in WEIGHTED and row.name != "float tail"]
            reports[number] = LayerReport(
                ", ".join(weighted) or row.name, row.runs_on, "float", row.algorithm, "", row.milliseconds
            )
        elif earlier := reports.get(row.tensor):  # the border, or another phase
            reports[row.tensor] = replace(earlier, milliseconds=earlier.milliseconds + row.milliseconds)
        elif row.algorithm not in ("dequantise", "decode"):
            precision = f"int{row.bits}"
            reports[row.tensor] = LayerReport(
                row.name,
                row.runs_on,
                precision,
                row.algorithm,
                row.shape,
                row.milliseconds,
                *errors.get(row.tensor, ()),
            )
    return list(reports.values())


def _dump(model: Model, tensors: dict[Point, tuple[Array, Array, Array]], patterns: list[str], folder: Path) -> None:
    names = {row.tensor: row.name for row in model.network.plan.info} if model.network.plan else {}
    for pattern in patterns:
        chosen = [
            p
            for p in tensors
            if any(
                name == pattern or fnmatch.fnmatchcase(name, pattern)
                for name in (p.original, names.get(p.quantised, ""))
            )
        ]
        if not chosen:
            raise ArgumentError(f"no quantised layer is named {pattern!r}")
        for point in chosen:
            stem = re.sub(r"[^\w.-]+", "_", names.get(point.quantised, point.original)).strip("_.")
            path = folder / f"{list(tensors).index(point):03}-{stem[:200]}.npz"
            with file_errors(path, "write"):
                folder.mkdir(parents=True, exist_ok=True)
                with atomic_path(path) as temporary, temporary.open("wb") as file:
                    np.savez(file, float=tensors[point][0], alone=tensors[point][1], quantised=tensors[point][2])


def analyze(model: Model, original: Model, data: CalibrationData, dump: list[str], dump_to: Path) -> Analysis:
    """The layers named in `dump`, or matching them as globs, have their tensors for the first sample saved."""
    if [(port.name, port.shape) for port in model.inputs] != [(port.name, port.shape) for port in original.inputs]:
        raise ModelError("the two models have different inputs; give the float model that this one was compiled from")
    comparison, energies = _Comparison(model, original), defaultdict[str, Array](lambda: np.zeros((2, 2)))
    with Store() as samples, Store() as expected:
        data.fill(samples, model, calibrating=False)
        chosen = spread(range(len(samples)), _SAMPLES)
        for number in track(chosen, "Comparing layers"):
            tensors = comparison(samples[number])
            if number == chosen[0]:
                _dump(model, tensors, dump, dump_to)
            for point, (exact, *others) in tensors.items():
                energies[point.quantised] += [relative_error(exact, other) for other in others]
        ends = model.recipe.head.tensors or last_tensors(original.graph)
        ends = (
            ends if all(model.graph.shape(name) == original.graph.shape(name) for name in ends) else model.graph.outputs
        )
        decoder = model.decoder if ends == model.recipe.head.tensors else None
        judge = Judge(original.graph, ends, samples, chosen, expected, decoder, model.threads)
        verdict = judge(Network(model.graph.cut(model.graph.inputs, ends), threads=model.threads).run)
    errors = {name: np.sqrt(sums[:, 0] / np.maximum(sums[:, 1], 1e-30)).tolist() for name, sums in energies.items()}
    analysis = Analysis(_reports(model, errors), verdict)
    if decoder:
        same_recipe = Model(original.graph, model.recipe, threads=model.threads)
        analysis.pictures = [
            (frame, same_recipe.predict(frame), model.predict(frame)) for frame in data.frames(_PICTURES)
        ]
    return analysis
