"""Ties a head to a graph's last tensors, and proves the tie by experiment.

Names are never read. Roles are tried by channel count and anchors are measured from the graph's own tail. Then
one detection is planted in each level, and the head must decode what the tail does.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from pydantic import ValidationError

from visoc.base.errors import ModelError
from visoc.base.limits import Size
from visoc.compiler.planting import WITH_ANCHORS, WITH_PRIORS, Tail
from visoc.compiler.tail import last_tensors, logits_tensor
from visoc.graph.ir import Graph
from visoc.heads.decoder import count_classes
from visoc.heads.detectors import DETECTORS
from visoc.heads.outputs import TABLE_COLUMNS
from visoc.heads.spec import HeadSpec, Level

SSD_KEY = "visoc.ssd"  # in a graph's metadata: the head that its DetectionOutput stands for
_MOST_CHOSEN_ROWS = 1000  # a longer table holds all of a detector's cells


def _spread(given: Sequence[Level], count: int) -> list[Level]:
    """Levels of anchors for `count` grids, finest first: small anchors go to fine grids. One list is split evenly."""
    if len(given) == 1 and given[0].anchors and len(given[0].anchors) % count == 0:
        parts = np.reshape(given[0].anchors, (count, -1, 2)).tolist()
        given = [given[0].model_copy(update={"anchors": tuple(map(tuple, part))}) for part in parts]
    if len(given) != count or not all(level.anchors for level in given):
        return []
    return sorted(given, key=lambda level: float(np.prod(level.anchors, 1).mean()))


def _readings(head: HeadSpec, names: list[str], given: Level | None, tail: Tail) -> Iterator[Level]:
    """Each way to give one level's tensors their roles that their channels allow."""
    for order in itertools.permutations(names):
        count = len(given.anchors) if given else tail.shapes[order[0]][1] // 4 if head.kind in WITH_PRIORS else 0
        if not given and head.kind in WITH_ANCHORS and tail.at_zero is not None:
            count = len(tail.at_zero) // sum(math.prod(shape[2:]) for shape in tail.shapes.values())
        level = (given or Level(anchors=((1, 1),) * count)).model_copy(update={"tensors": order})
        if count_classes(head.model_copy(update={"levels": (level,)}), tail.shapes):
            yield tail.measure(level, count) if count and not given else level


def _as_the_tail_chooses(graph: Graph, head: HeadSpec) -> HeadSpec:
    """An export that gives final boxes either suppresses them itself, or was trained to need no suppression."""
    for node in graph.nodes:
        if node.kind == "NonMaxSuppression":
            iou = graph.constants.get(node.input(3), np.array(head.iou)).item()
            return head.model_copy(update={"iou": round(min(max(iou, 0), 1), 6)})
    return head.model_copy(update={"iou": 1.0, "multi_label": True})


def _detector_bindings(graph: Graph, head: HeadSpec, size: Size, usual: Sequence[Level]) -> Iterator[HeadSpec]:
    names, roles = last_tensors(graph), len(DETECTORS[head.kind].roles)
    by_size = defaultdict(list)
    for name in names:
        by_size[graph.shape(name)[2:]].append(name)
    levels = [by_size[key] for key in sorted(by_size, reverse=True)]
    if not names or any(len(key) != 2 for key in by_size) or any(len(level) != roles for level in levels):
        return
    tail, given = Tail(graph, names, head.kind, size), list[Level]()
    decodes = tail.chooses_boxes or tail.at_zero is not None
    wanted = head.levels or (() if decodes else usual)
    needs_anchors = head.kind in (*WITH_ANCHORS, *WITH_PRIORS) and (wanted or not decodes)
    if needs_anchors and not (given := _spread(wanted, len(levels))):
        return
    if tail.chooses_boxes:
        head = _as_the_tail_chooses(graph, head)
    choices = [list(_readings(head, level, own, tail)) for level, own in itertools.zip_longest(levels, given)]
    # Without a decoded output there is nothing to compare with, so the channel counts must leave no doubt.
    certain = head.kind == "yunet" or all(len(readings) == 1 for readings in choices)
    undecoded = certain and (len(graph.outputs) > 1 or given)
    for combination in itertools.product(*choices):
        spec = head.model_copy(update={"levels": combination})
        if count_classes(spec, tail.shapes) and (tail.agrees(spec) if decodes else undecoded):
            yield spec


def count_levels(graph: Graph) -> int:
    return len({graph.shape(name)[2:] for name in last_tensors(graph)})


def _gives_table(graph: Graph, kind: str) -> bool:
    dimensions = graph.dimensions(graph.outputs[0]) or ()
    if len(dimensions) != (3 if kind == "yolo-table" else 4) or dimensions[-1] != TABLE_COLUMNS[kind]:
        return False
    return len(graph.outputs) == 1 or kind == "ssd-table"


def _stated_ssd(graph: Graph) -> HeadSpec:
    try:
        return HeadSpec.model_validate_json(graph.metadata[SSD_KEY])
    except ValidationError:
        raise ModelError("the model's description of its DetectionOutput is damaged") from None


def bind_head(graph: Graph, head: HeadSpec, size: Size, usual: Sequence[Level] = ()) -> HeadSpec | None:
    """`head` with its tensors and anchors filled in, or None if it does not fit this graph.

    The `usual` anchors serve where neither the head nor the graph has any.
    """
    if head.kind in ("raw", "function"):
        return head
    if head.kind in TABLE_COLUMNS:
        return head if _gives_table(graph, head.kind) else None
    if head.kind == "classifier":
        logits = logits_tensor(graph)
        return head.model_copy(update={"levels": (Level(tensors=(logits,)),)}) if logits else None
    if SSD_KEY in graph.metadata and not head.levels:
        return _stated_ssd(graph) if head.kind == "ssd" else None
    try:
        if bound := next(_detector_bindings(graph, head, size, usual), None):
            return bound
    except ModelError:  # a tail that cannot run on planted values is not one that we know
        pass
    if head.kind != "yolov8" or not _gives_table(graph, "yolo-table"):
        return None
    rows = (graph.dimensions(graph.outputs[0]) or ())[1] or 0
    others = (bind_head(graph, HeadSpec(kind=kind), size) for kind in ("yolov3", "yolov5", "yolox"))
    return HeadSpec(kind="yolo-table") if rows <= _MOST_CHOSEN_ROWS and not any(others) else None
