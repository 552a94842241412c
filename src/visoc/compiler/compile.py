"""The whole way from a float model to a checked, quantised one."""

import fnmatch
import logging
from collections.abc import Mapping
from dataclasses import replace

from visoc.base.errors import ArgumentError, CalibrationError, ModelError, check_choice
from visoc.base.threads import thread_budget
from visoc.compiler.clipping import METHODS
from visoc.compiler.fitting import fitting_presets
from visoc.compiler.importing import import_model, is_quantised
from visoc.compiler.judge import Judge
from visoc.compiler.quantiser import Precision, Quantiser
from visoc.compiler.request import Request
from visoc.compiler.samples import Calibration, CalibrationData, Store, split_held_out
from visoc.compiler.scheme import Scheme
from visoc.compiler.search import Search, Trial
from visoc.compiler.tail import last_tensors
from visoc.graph.custom import is_custom
from visoc.graph.ir import OPSET, Graph, Node
from visoc.graph.loading import picture_layout
from visoc.graph.operators import WEIGHTED
from visoc.runtime.model import Model
from visoc.runtime.recipe import Recipe

_log = logging.getLogger(__name__)

PRECISIONS = ("int8", "int16", "float")


def _pins(scheme: Scheme, precision: Mapping[str, str]) -> tuple[Precision, frozenset[str]]:
    """The precision to start from, and the tensors that the search must leave as they are."""
    layers = [node for group in scheme.groups for node in group.layers]
    chosen: dict[Node, str] = {}
    for pattern, choice in precision.items():
        check_choice("precision", choice, PRECISIONS)
        matched = [node for node in layers if node.label == pattern or fnmatch.fnmatchcase(node.label, pattern)]
        in_float = any(node.kind in WEIGHTED and node.label == pattern for node in scheme.graph.nodes)
        if not matched and not in_float:
            raise ArgumentError(f"no layer with weights is named {pattern!r}; `visoc analyze` lists them")
        chosen |= dict.fromkeys(matched, choice)
    inputs = {node: scheme.channels[node.inputs[0]][0][0] for node in chosen}
    wide = frozenset(inputs[node] for node, choice in chosen.items() if choice == "int16")
    floats = frozenset(node for node, choice in chosen.items() if choice == "float")
    return Precision(wide=wide, floats=floats), frozenset(inputs[node] for node in chosen if node not in floats)


def _report_repair(scheme: Scheme, before: Trial, after: Trial) -> None:
    raised = after.precision.wide - before.precision.wide
    groups = [group for group in scheme.groups if raised.intersection(group.tensors)]
    wide = [name for group in groups for name in [node.label for node in group.layers] or group.tensors]
    floats = [
        node.label for node, role in scheme.engine.items() if role == "weighted" and node in after.precision.floats
    ]
    _log.info("In 8 bits alone the drift was %.1f%%.", 100 * before.verdict.drift)
    if floats:
        _log.warning("left in float, so results are no longer the same bytes on every CPU: %s", ", ".join(floats))
    cost = "" if floats or not before.cycles else f", for an estimated {after.cycles / before.cycles - 1:.0%} more time"
    _log.info("Raised to 16 bits%s: %s", cost, ", ".join(name for name in wide if name not in floats) or "none")


def _quantise(
    graph: Graph, recipe: Recipe, data: CalibrationData, precision: Mapping[str, str], ranges: str, threads: int
) -> Graph:
    reference = Model(graph, recipe, threads=threads)
    ends = recipe.head.tensors or last_tensors(graph)
    with Store() as samples, Store() as expected:
        data.fill(samples, reference)
        calibrating, held_out = split_held_out(len(samples))
        known = reference.preprocess.bounds() if reference.preprocess and not data.arrays else None
        quantiser = Quantiser(graph, ends, samples, calibrating, known, recipe.head.tensors, threads)
        scheme = quantiser.scheme()
        if not any(group.layers for group in scheme.groups):
            raise ModelError("the model has no convolution or fully connected layer that can be quantised")
        search = Search(quantiser, Judge(graph, ends, samples, held_out, expected, reference.decoder, threads), threads)
        start, pinned = _pins(scheme, precision)
        first = search.attempt(replace(start, method="min-max" if ranges == "auto" else ranges))
        trial = search.widen(first, pinned)
        trial = search.best_method(trial) if ranges == "auto" else trial
        if not trial.verdict.passed and not pinned:  # float beside a pinned layer would undo the pin
            trial = search.leave_in_float(trial)
    if trial.precision.wide != start.wide or trial.precision.floats != start.floats:
        _report_repair(scheme, first, trial)
    _log.info(
        "Ranges by %s. Checked against float, with data held back from calibration, %s.",
        trial.precision.method,
        trial.verdict,
    )
    if not trial.verdict.passed:
        if not pinned:
            raise CalibrationError(f"the quantised model is too far from the float one {trial.verdict}")
        _log.warning("with the precisions that you pinned, the model does not pass its check")
    return trial.graph


def compile_model(request: Request, calibrate: Calibration | None, threads: int | None) -> Model:
    check_choice("range method", ranges := request.ranges or "auto", ("auto", *METHODS))
    data = None if calibrate is None else CalibrationData(calibrate)
    graph, recipe, request = import_model(request, data.shapes if data else None, compiling=True)
    if not data and request.calibration and not is_quantised(graph):
        data = CalibrationData(request.calibration())
    if graph.opsets.get("", 0) < OPSET:
        raise ModelError(
            f"ONNX cannot convert this model from opset {graph.opsets.get('')} to {OPSET}; export it again"
        )
    if not recipe.preprocess and picture_layout(graph) and not (data and data.arrays):
        raise ArgumentError(f"the model does not say what kind it is, so name a preset: {fitting_presets(graph)}")
    if is_quantised(graph):
        _log.info("The model is already quantised: it keeps its own integers, and gains the recipe.")
    elif data is None:
        raise ArgumentError("a float model needs calibration data: a folder of pictures, a video or .npy tensors")
    else:
        graph = _quantise(graph, recipe, data, request.precision, ranges, thread_budget(threads))
    if request.read and not request.head and not request.preset and recipe.preprocess and recipe.head.kind == "raw":
        _log.info("The recipe names no head, so the model gives its outputs as they are; %s.", fitting_presets(graph))
    if custom := dict.fromkeys(node.op for node in graph.nodes if is_custom(node)):
        _log.warning("the model has custom layers (%s), so only visoc can run its file", ", ".join(custom))
    return Model(graph, recipe, threads=threads, made_from=[*request.files, *(data.files if data else ())])
