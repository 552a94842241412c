"""Experiments on a graph's own decoding: values are planted in its last tensors, and its outputs are read."""

from functools import cached_property

import numpy as np

from visoc.base.arrays import Array
from visoc.base.limits import Size
from visoc.compiler.tail import QUANTISING
from visoc.graph.ir import Graph, Node
from visoc.heads.decoder import Decoder, count_classes
from visoc.heads.outputs import TABLE_COLUMNS
from visoc.heads.spec import HeadSpec, Level
from visoc.runtime.session import Session

WITH_PRIORS = ("ssd", "ultraface")
WITH_ANCHORS = ("yolov3", "yolov5")
_SILENT = -12.0  # a logit that no threshold passes
_TOLERANCE = 0.02


def _centred(corners: Array) -> Array:
    return np.concatenate([(corners[..., :2] + corners[..., 2:]) / 2, corners[..., 2:] - corners[..., :2]], -1)


class Tail:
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
        self.chooses_boxes = kind == "yolov8" and any(node.kind in ("TopK", "NonMaxSuppression") for node in part.nodes)

    def filled(self, value: float) -> dict[str, Array]:
        return {name: np.full(shape, value, np.float32) for name, shape in self.shapes.items()}

    def _outputs(self, tensors: dict[str, Array]) -> list[Array]:
        return [array[0] for array in self._session.run(tensors | self._spare).values() if array.ndim == 3]

    def table(self, tensors: dict[str, Array]) -> Array | None:
        """Rows of (cx, cy, w, h, scores...), or None where the outputs have another form."""
        outputs = self._outputs(tensors)
        if self._kind in WITH_PRIORS and len(outputs) == 2 and len(outputs[0]) == len(outputs[1]):
            scores, corners = sorted(outputs, key=lambda array: not np.allclose(array.sum(1), 1, atol=1e-3))
            if corners.shape[1] == 4 and scores.shape[1] > 1:
                return np.hstack([_centred(corners * np.tile(self._size, 2)), scores[:, 1:]])
        if self._kind in ("yolov8", "yolox", *WITH_ANCHORS) and len(outputs) == 1:
            table = outputs[0].T if self._kind == "yolov8" else outputs[0]
            return table if table.shape[1] > 4 or self.chooses_boxes else None
        return None

    @cached_property
    def at_zero(self) -> Array | None:
        """The table when all values are zero, where each box is its anchor. None if boxes are left undecoded."""
        table = self.table(self.filled(0))
        return None if table is None or (self._kind != "yolox" and not table[:, :4].any()) else table

    def measure(self, level: Level, count: int) -> Level:
        """The level with its anchors. Raising one anchor's score in the first cell shows which row that is."""
        scores, boxes = level.tensors[-1], []
        for number in range(count):
            tensors, first = self.filled(0), number * (self.shapes[scores][1] // count)
            tensors[scores][:, first + (1 if self._kind in WITH_PRIORS else 4), 0, 0] = 9
            table = self.table(tensors)
            assert table is not None
            boxes.append(table[table[:, 4].argmax(), :4].astype(float))
        changes = {
            "anchors": tuple((round(width, 3), round(height, 3)) for *_, width, height in np.array(boxes).tolist())
        }
        if self._kind == "ssd":
            changes["stride"] = tuple((boxes[0][:2] * 2).round(4).tolist())
        return level.model_copy(update=changes)

    def _plant(self, spec: HeadSpec, level: Level, classes: int) -> tuple[dict[str, Array], Array]:
        """Tensors with one detection, of the last class at the level's last anchor, and its box values."""
        tensors, kind = self.filled(_SILENT), spec.kind
        for other in spec.levels if kind in WITH_PRIORS else ():
            tensors[other.tensors[1]][:, :: classes + 1] = 0
        cells = [tensors[name][0, :, self.shapes[name][2] // 2, self.shapes[name][3] // 3] for name in level.tensors]
        if kind in WITH_ANCHORS:
            last = cells[0][-5 - classes :]
            cells = [last[:4], last[4:5], last[5:]]
        box = cells[0][-4:] if kind in WITH_PRIORS else cells[0]
        box[:] = np.random.default_rng(0).uniform(-1, 1, box.shape) + 2 * (kind == "yolov8")  # distances are positive
        for number, scores in enumerate(cells[1:3]):
            scores[-1] = 2 + number
        return tensors, box

    def _best(self, tensors: dict[str, Array], classes: int) -> tuple[Array, float, int] | None:
        """The centred box, score and class of the best detection, as the graph decodes it."""
        table, has_objectness = self.table(tensors), self._kind in ("yolox", *WITH_ANCHORS)
        if table is not None and self.chooses_boxes:
            if table.shape[0] != TABLE_COLUMNS["yolo-table"] or not table.size:
                return None
            row = table[:, table[4].argmax()]
            return _centred(row[:4]), row[4], row[5]
        if table is None or table.shape[1] != 4 + has_objectness + classes:
            return None
        scores = table[:, -classes:] * (table[:, 4:5] if has_objectness else 1)
        place, winner = np.unravel_index(scores.argmax(), scores.shape)
        return table[place, :4], scores[place, winner], int(winner)

    def agrees(self, spec: HeadSpec) -> bool:
        """Whether the head decodes what the graph does, for a detection planted in each level."""
        classes, decoder = count_classes(spec, self.shapes), Decoder(spec, self.shapes, self._size)
        for level in spec.levels:
            tensors, planted = self._plant(spec, level, classes)
            found, best = decoder.decode_floats(tensors, 0.5), self._best(tensors, classes)
            if best is None or len(found) != 1:
                return False
            box, score, winner = best
            forms = [_centred(found.boxes[0]), *[planted] * (spec.kind == "yolox")]  # its exports leave boxes undecoded
            if winner != found.classes[0] or abs(score - found.scores[0]) > _TOLERANCE:
                return False
            if not any(np.allclose(box, form, rtol=_TOLERANCE, atol=_TOLERANCE) for form in forms):
                return False
        return True
