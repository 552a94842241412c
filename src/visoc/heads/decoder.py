"""A head, checked against its tensors and ready to turn them into results."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np

from visoc.base.arrays import Array, address
from visoc.base.errors import ArgumentError, ModelError
from visoc.base.limits import Size
from visoc.heads.detectors import DETECTORS, Cells, Priors
from visoc.heads.kernels import BOX, CLASS, POINTS, SCORE, Classify, Detect
from visoc.heads.maps import BINDING, MapLayout, blocked_floats
from visoc.heads.result import Result
from visoc.heads.spec import HeadSpec
from visoc.image.placement import Placement
from visoc.simd import Target, link


def count_classes(spec: HeadSpec, shapes: Mapping[str, tuple[int, ...]]) -> int:
    """How many classes the head reads from tensors of these shapes, batch first; 0 if it cannot read them."""
    counts = set()
    for level in spec.levels:
        found = [shapes.get(name, ()) for name in level.tensors]
        if spec.kind == "classifier":
            fits = len(spec.tensors) == 1 and len(found[0]) in (2, 4) and set(found[0][2:]) <= {1}
            counts.add(found[0][1] if fits else 0)
        elif spec.kind in DETECTORS and len(found) == len(DETECTORS[spec.kind].roles):
            fits = all(len(shape) == 4 and all(shape) and shape[2:] == found[0][2:] for shape in found)
            fits &= spec.kind not in ("ssd", "ultraface") or spec.background == 0
            counts.add(DETECTORS[spec.kind].classes([shape[1] for shape in found], len(level.anchors)) if fits else 0)
        else:
            return 0
    return counts.pop() if len(counts) == 1 else 0


class Decoder:
    def __init__(
        self,
        spec: HeadSpec,
        shapes: Mapping[str, tuple[int, ...]],
        input_size: Size,
        labels: Sequence[str] = (),
        target: Target | None = None,
    ) -> None:
        classes = count_classes(spec, shapes)
        if not classes:
            found = ", ".join(f"{name} {shapes.get(name, ())}" for name in spec.tensors)
            raise ModelError(f"a {spec.kind} head cannot read these tensors: {found or 'none'}")
        if labels and len(labels) != classes:
            raise ModelError(f"the model has {classes} classes, but there are {len(labels)} labels")
        self.spec, self._input_size, self._target = spec, input_size, target
        self.labels = np.array(labels or [str(number) for number in range(classes)])

    def without_suppression(self, most: int) -> "Decoder":
        """A decoder of the best `most` cells, however they overlap."""
        twin = copy.copy(self)
        twin.spec = self.spec.model_copy(update={"iou": 1.0, "max_detections": most})
        return twin

    def kernel(self, layouts: Sequence[MapLayout]) -> Classify | Detect:
        spec, remaining = self.spec, iter(layouts)
        if spec.kind == "classifier":
            return Classify(layouts[0])
        levels = []
        for level in spec.levels:
            maps = tuple(next(remaining) for _ in level.tensors)
            width, height = self._input_size
            stride = level.stride or (width / maps[0].grid.width, height / maps[0].grid.height)
            priors = Priors(level.offset, self._input_size if level.clip else None, spec.variances, spec.scoring)
            levels.append(Cells(maps, level.anchors, stride, priors))
        runners_up = len(self.labels) - 1 if spec.multi_label else 0
        return Detect(spec.kind, tuple(levels), spec.iou, spec.max_detections, runners_up)

    def decode(
        self, kernel: Classify | Detect, base: int, bindings: Array, threshold: float, placement: Placement | None
    ) -> Result:
        """Decode maps that lie at offsets from `base`."""
        if not 0 <= threshold <= 1:
            raise ArgumentError(f"threshold must be from 0 to 1, not {threshold}")
        scratch, records = (
            np.empty(kernel.scratch_bytes, np.uint8),
            np.empty((kernel.most, kernel.record_length), np.float32),
        )
        count = link(kernel, self._target).call(base, address(bindings), threshold, address(scratch), address(records))
        records = records[:count]
        scores, classes = records[:, SCORE].copy(), records[:, CLASS].astype(np.int32)
        if isinstance(kernel, Classify):
            return Result("classes", scores=scores, classes=classes, labels=self.labels[classes])
        boxes, points = records[:, BOX:POINTS], records[:, POINTS:].reshape(count, DETECTORS[kernel.kind].points, 2)
        found = Result("detections", boxes, scores, classes, self.labels[classes], points if points.shape[1] else None)
        return found.in_source(placement) if placement else found.visible()

    def decode_floats(
        self, tensors: Mapping[str, Array], threshold: float, placement: Placement | None = None
    ) -> Result:
        """Decode the first item of float tensors. Without a placement, boxes are in pixels of the input."""
        arrays, layouts = zip(*(blocked_floats(tensors[name][0]) for name in self.spec.tensors), strict=True)
        bindings = np.array([(address(array), 1, 0) for array in arrays], BINDING)
        return self.decode(self.kernel(layouts), 0, bindings, threshold, placement)
