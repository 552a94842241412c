"""Ties a preset's head to a graph's last tensors, and proves the tie by experiment.

Names are never read. Roles are tried by channel count and anchors are measured from the graph's own tail. Then
one detection is planted in each level, and the head must decode what the tail does.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from visoc.base.arrays import Array
from visoc.base.errors import ModelError
from visoc.base.limits import Size
from visoc.compiler.tail import QUANTISING, last_tensors, logits_tensor
from visoc.graph.ir import Graph, Node
from visoc.heads.decoder import Decoder, count_classes
from visoc.heads.detectors import DETECTORS
from visoc.heads.spec import HeadSpec, Level
from visoc.runtime.session import Session

_SILENT = -12.0  # a logit that no threshold passes
_TOLERANCE = 0.02


class _Tail:
    """The graph's own decoding, as a table with a row for each cell and anchor: box, then scores."""

    def __init__(self, graph: Graph, names: list[str], kind: str, size: Size) -> None:
        self.shapes, self._kind, self._size = {name: graph.shape(name) for name in names}, kind, size
        part = graph.cut(names, graph.outputs)
        needs = {name for node in part.nodes for name in node.reads()} & set(graph.inputs)
        self._spare = {name: np.zeros(graph.shape(name), np.float32) for name in needs}
        part.inputs += sorted(needs)
        # Where another tool has quantised the tail too, its rounding would hide what the tail means.
        part.nodes = [
            Node("Identity", node.inputs[:1], node.outputs)
            if node.kind in QUANTISING and node.inputs[0] not in part.constants
            else node
            for node in part.nodes
        ]
        self._session = Session(part, 1, simulate=True)

    def filled(self, value: float) -> dict[str, Array]:
        return {name: np.full(shape, value, np.float32) for name, shape in self.shapes.items()}

    def table(self, tensors: dict[str, Array]) -> Array | None:
        """Rows of (cx, cy, w, h, scores...), or None where the outputs have another form."""
        outputs = [array[0] for array in self._session.run(tensors | self._spare).values() if array.ndim == 3]
        if self._kind == "ultraface" and sorted(array.shape[1] for array in outputs) == [2, 4]:
            scores, corners = sorted(outputs, key=lambda array: array.shape[1])
            low, high = corners[:, :2] * self._size, corners[:, 2:] * self._size
            return np.hstack([(low + high) / 2, high - low, scores[:, 1:]])
        if self._kind in ("yolov8", "yolov5", "yolox") and len(outputs) == 1:
            return np.asarray(outputs[0].T if self._kind == "yolov8" else outputs[0])
        return None


def _anchor_count(kind: str, levels: list[list[str]], names: list[str], tail: _Tail, rows: int) -> int:
    if kind == "ultraface":
        return min(tail.shapes[name][1] for name in names) // 2
    cells = sum(int(np.prod(tail.shapes[level[0]][2:])) for level in levels)
    return rows // cells if kind == "yolov5" else 0


def _measure_anchors(kind: str, names: list[str], count: int, tail: _Tail) -> tuple[tuple[float, float], ...]:
    """With all box values zero, a box has its anchor's size. Raising one anchor's score shows which row that is."""
    anchors = []
    scores = min(names, key=lambda name: tail.shapes[name][1])
    for number in range(count):
        tensors = tail.filled(0)
        tensors[scores][:, number * (tail.shapes[scores][1] // count) + (4 if kind == "yolov5" else 1), 0, 0] = 9
        table = tail.table(tensors)
        assert table is not None
        width, height = table[table[:, 4].argmax(), 2:4]
        anchors.append((round(float(width), 3), round(float(height), 3)))
    return tuple(anchors)


def _plant(spec: HeadSpec, level: Level, tail: _Tail, classes: int) -> tuple[dict[str, Array], Array]:
    """Tensors with one detection, of the last class at the level's last anchor, and its box values."""
    tensors, kind = tail.filled(_SILENT), spec.kind
    if kind == "ultraface":
        for other in spec.levels:
            tensors[other.tensors[1]][:, ::2] = 0
    cells = [tensors[name][0, :, tail.shapes[name][2] // 2, tail.shapes[name][3] // 3] for name in level.tensors]
    if kind == "yolov5":
        last = cells[0][-5 - classes :]
        cells = [last[:4], last[4:5], last[5:]]
    box = cells[0][-4:] if kind == "ultraface" else cells[0]
    box[:] = np.random.default_rng(0).uniform(-1, 1, box.shape)
    for number, scores in enumerate(cells[1:3]):
        scores[-1] = 2 + number
    return tensors, box


def _agrees(spec: HeadSpec, tail: _Tail, size: Size) -> bool:
    classes, decoder = count_classes(spec, tail.shapes), Decoder(spec, tail.shapes, size)
    has_objectness = spec.kind in ("yolov5", "yolox")
    for level in spec.levels:
        tensors, planted = _plant(spec, level, tail, classes)
        found, table = decoder.decode_floats(tensors, 0.5), tail.table(tensors)
        if table is None or len(found) != 1 or table.shape[1] != 4 + has_objectness + classes:
            return False
        scores = table[:, -classes:] * (table[:, 4:5] if has_objectness else 1)
        row, winner = np.unravel_index(scores.argmax(), scores.shape)
        corners = found.boxes[0]
        centred = np.concatenate([(corners[:2] + corners[2:]) / 2, corners[2:] - corners[:2]])
        forms = [centred, planted] if spec.kind == "yolox" else [centred]  # YOLOX's exports leave boxes undecoded
        if winner != found.classes[0] or abs(scores[row, winner] - found.scores[0]) > _TOLERANCE:
            return False
        if not any(np.allclose(table[row, :4], form, rtol=_TOLERANCE, atol=_TOLERANCE) for form in forms):
            return False
    return True


def _detector_bindings(graph: Graph, head: HeadSpec, size: Size) -> Iterator[HeadSpec]:
    names, roles = last_tensors(graph), len(DETECTORS[head.kind].roles)
    by_size = defaultdict(list)
    for name in names:
        by_size[graph.shape(name)[2:]].append(name)
    levels = [by_size[key] for key in sorted(by_size, reverse=True)]
    if not names or any(len(key) != 2 for key in by_size) or any(len(level) != roles for level in levels):
        return
    tail = _Tail(graph, names, head.kind, size)
    table = tail.table(tail.filled(0))
    if table is None and head.kind in ("yolov5", "ultraface"):
        return  # only the tail knows the anchors
    if table is not None and table.shape[1] < 5:
        return
    choices = []
    for level in levels:
        count = _anchor_count(head.kind, levels, level, tail, 0 if table is None else len(table))
        orders = [Level(tensors=order, anchors=((1, 1),) * count) for order in itertools.permutations(level)]
        orders = [order for order in orders if count_classes(head.model_copy(update={"levels": (order,)}), tail.shapes)]
        anchors = _measure_anchors(head.kind, level, count, tail) if orders else ()
        choices.append([order.model_copy(update={"anchors": anchors}) for order in orders])
    # Without a decoded output there is nothing to compare with, so the channel counts must leave no doubt.
    undecoded = len(graph.outputs) > 1 and (head.kind == "yunet" or all(len(orders) == 1 for orders in choices))
    for combination in itertools.product(*choices):
        spec = head.model_copy(update={"levels": combination})
        if count_classes(spec, tail.shapes) and (undecoded if table is None else _agrees(spec, tail, size)):
            yield spec


def bind_head(graph: Graph, head: HeadSpec, size: Size) -> HeadSpec | None:
    """`head` with its tensors and anchors filled in, or None if it does not fit this graph."""
    if head.kind == "raw":
        return head
    if head.kind == "classifier":
        logits = logits_tensor(graph)
        return head.model_copy(update={"levels": (Level(tensors=(logits,)),)}) if logits else None
    try:
        return next(_detector_bindings(graph, head, size), None)
    except ModelError:  # a tail that cannot run on planted values is not one that we know
        return None
