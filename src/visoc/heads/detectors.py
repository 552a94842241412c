"""How each family of detectors reads one cell. Boxes and points are in pixels of the network's input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from visoc.base.limits import Size
from visoc.heads.maps import Map, MapLayout
from visoc.simd import Var, Vec, concat, const, f32, i32, index, iota, loop, select
from visoc.simd.functions import exp, sigmoid, sqrt
from visoc.tensor.blocked import BLOCK

Test = Callable[[Vec, Vec], Vec]


def _logit_below(score: Vec) -> Vec:
    """A logit under all those whose sigmoid reaches `score`, by bisection: kernels have no logarithm."""
    low, high = Var(const(-128, f32)), Var(const(128, f32))
    for _ in loop(14):
        middle = (low.value + high.value) * 0.5
        under = sigmoid(middle) < score * 0.9999
        low.value, high.value = select(under, middle, low.value), select(under, high.value, middle)
    return select(low.value > -128.0, low.value, -3e38)


def _best_logit(logits: Map, first: int, count: int, y: Vec, x: Vec) -> tuple[Vec, Vec]:
    best, winner = Var(logits.real(first, y, x)), Var(const(0, i32))
    for number in loop(1, count):
        value = logits.real(number + first, y, x)
        better = value > best.value
        best.value, winner.value = select(better, value, best.value), select(better, number.to(i32), winner.value)
    return best.value, winner.value


def _best_class(logits: Map, first: int, count: int, y: Vec, x: Vec) -> tuple[Vec, Vec]:
    best, winner = _best_logit(logits, first, count, y, x)
    return sigmoid(best), winner


def _corners(centre: Vec, size: Vec) -> Vec:
    return concat([centre - size * 0.5, centre + size * 0.5])


def _pair(numbers: Sequence[float]) -> Vec:
    return concat([const(number, f32) for number in numbers])


@dataclass(frozen=True)
class Priors:
    """What SSD needs beyond anchors. Priors are cut to the size `inside`, if there is one."""

    offset: float
    inside: Size | None
    variances: tuple[float, ...]
    scoring: str


@dataclass(frozen=True)
class Cells:
    """One level, as its kernel is built for it."""

    maps: tuple[MapLayout, ...]
    anchors: tuple[tuple[float, float], ...]
    stride: tuple[float, float]
    priors: Priors


class Detector:
    """One anchor of one level. `cell` and `stride` hold x and y; `maps` are in the order of `roles`."""

    roles: ClassVar[tuple[str, ...]]
    points: ClassVar[int] = 0

    def __init__(self, maps: Sequence[Map], level: Cells, number: int) -> None:
        self.maps, self.level, self.number = maps, level, number
        self.stride, self.anchors = level.stride, level.anchors

    @staticmethod
    def classes(channels: Sequence[int], anchors: int) -> int:
        """How many classes tensors with these channels hold; 0 if they are not of this family."""
        raise NotImplementedError

    def quick_test(self, threshold: Vec) -> Test:
        """A test on stored values that passes every cell whose score can reach the threshold."""
        raise NotImplementedError

    def score(self, y: Vec, x: Vec) -> tuple[Vec, Vec]:
        """The best score, and its class."""
        raise NotImplementedError

    def class_scores(self, y: Vec, x: Vec) -> Callable[[Vec], Vec]:
        """The score of any class, by its number."""
        raise NotImplementedError

    def geometry(self, y: Vec, x: Vec, cell: Vec) -> Vec:
        """The box's corners, and then any points."""
        raise NotImplementedError


def _channel_test(logits: Map, channel: int, threshold: Vec) -> Test:
    cutoff = logits.raw_below(_logit_below(threshold))
    return lambda y, x: logits.raw(channel, y, x) >= cutoff


class YoloV8(Detector):
    """Each side's distance from the cell's centre is the mean of a distribution over 16 bins, or is given as it is."""

    roles = ("box", "classes")

    @staticmethod
    def classes(channels: Sequence[int], anchors: int) -> int:
        return channels[1] if channels[0] in (4, 4 * BLOCK) and not anchors else 0

    def quick_test(self, threshold: Vec) -> Test:
        cutoff = self.maps[1].raw_below(_logit_below(threshold))
        return lambda y, x: self.maps[1].any_reaches(cutoff, y, x)

    def score(self, y: Vec, x: Vec) -> tuple[Vec, Vec]:
        return _best_class(self.maps[1], 0, self.maps[1].channels, y, x)

    def class_scores(self, y: Vec, x: Vec) -> Callable[[Vec], Vec]:
        return lambda number: sigmoid(self.maps[1].real(number, y, x))

    def _distance(self, side: int, y: Vec, x: Vec) -> Vec:
        if self.maps[0].channels == 4:
            return self.maps[0].real(side, y, x)
        logits = self.maps[0].real(side * BLOCK, y, x, BLOCK)
        weights = exp((logits - logits.fold(Vec.max)).max(-60.0))
        return (weights * iota(BLOCK).to(f32)).fold(Vec.__add__) / weights.fold(Vec.__add__)

    def geometry(self, y: Vec, x: Vec, cell: Vec) -> Vec:
        distances = [self._distance(side, y, x) for side in range(4)]
        centre, stride = cell + 0.5, _pair(self.stride)
        return concat([(centre - concat(distances[:2])) * stride, (centre + concat(distances[2:])) * stride])


class YoloV5(Detector):
    """One tensor holds, for each anchor: the box, objectness and the classes."""

    roles = ("all",)

    @staticmethod
    def classes(channels: Sequence[int], anchors: int) -> int:
        return max(channels[0] // anchors - 5, 0) if anchors and channels[0] % anchors == 0 else 0

    @property
    def _length(self) -> int:
        return self.maps[0].channels // len(self.anchors)

    def quick_test(self, threshold: Vec) -> Test:
        return _channel_test(self.maps[0], self.number * self._length + 4, threshold)

    def score(self, y: Vec, x: Vec) -> tuple[Vec, Vec]:
        first = self.number * self._length
        best, winner = _best_class(self.maps[0], first + 5, self._length - 5, y, x)
        return sigmoid(self.maps[0].real(first + 4, y, x)) * best, winner

    def class_scores(self, y: Vec, x: Vec) -> Callable[[Vec], Vec]:
        logits, first = self.maps[0], self.number * self._length
        return lambda number: sigmoid(logits.real(first + 4, y, x)) * sigmoid(logits.real(number + (first + 5), y, x))

    def geometry(self, y: Vec, x: Vec, cell: Vec) -> Vec:
        doubled = sigmoid(self.maps[0].reals(self.number * self._length, 4, y, x)) * 2.0
        size = doubled[2:] * doubled[2:] * _pair(self.anchors[self.number])
        return _corners((doubled[:2] + (cell - 0.5)) * _pair(self.stride), size)


class YoloV3(YoloV5):
    """Darknet's: a centre stays within its cell, and a size grows exponentially."""

    def geometry(self, y: Vec, x: Vec, cell: Vec) -> Vec:
        box = self.maps[0].reals(self.number * self._length, 4, y, x)
        size = exp(box[2:].clip(-20.0, 20.0)) * _pair(self.anchors[self.number])
        return _corners((sigmoid(box[:2]) + cell) * _pair(self.stride), size)


class YoloX(Detector):
    roles: ClassVar[tuple[str, ...]] = ("box", "objectness", "classes")

    @staticmethod
    def classes(channels: Sequence[int], anchors: int) -> int:
        return channels[2] if tuple(channels[:2]) == (4, 1) and not anchors else 0

    def quick_test(self, threshold: Vec) -> Test:
        return _channel_test(self.maps[1], 0, threshold)

    def score(self, y: Vec, x: Vec) -> tuple[Vec, Vec]:
        best, winner = _best_class(self.maps[2], 0, self.maps[2].channels, y, x)
        return sigmoid(self.maps[1].real(0, y, x)) * best, winner

    def class_scores(self, y: Vec, x: Vec) -> Callable[[Vec], Vec]:
        return lambda number: sigmoid(self.maps[1].real(0, y, x)) * sigmoid(self.maps[2].real(number, y, x))

    def geometry(self, y: Vec, x: Vec, cell: Vec) -> Vec:
        box, stride = self.maps[0].reals(0, 4, y, x), _pair(self.stride)
        return _corners((box[:2] + cell) * stride, exp(box[2:].clip(-20.0, 20.0)) * stride)


class YuNet(YoloX):
    """YOLOX's boxes with five landmarks, scored by the geometric mean."""

    roles = (*YoloX.roles, "points")
    points = 5

    @staticmethod
    def classes(channels: Sequence[int], anchors: int) -> int:
        return int(tuple(channels) == (4, 1, 1, 10) and not anchors)

    def quick_test(self, threshold: Vec) -> Test:
        return super().quick_test(threshold * threshold)

    def score(self, y: Vec, x: Vec) -> tuple[Vec, Vec]:
        product, winner = super().score(y, x)
        return sqrt(product), winner

    def geometry(self, y: Vec, x: Vec, cell: Vec) -> Vec:
        points = [(self.maps[3].reals(2 * k, 2, y, x) + cell) * _pair(self.stride) for k in range(self.points)]
        return concat([*super().geometry(y, x, cell).split(2), *points])


class Ssd(Detector):
    """Offsets from priors. Each prior's first logit is the background's."""

    roles = ("box", "classes")

    @staticmethod
    def classes(channels: Sequence[int], anchors: int) -> int:
        return channels[1] // anchors - 1 if anchors and channels[0] == 4 * anchors and not channels[1] % anchors else 0

    @property
    def _logits(self) -> range:
        length = self.maps[1].channels // len(self.anchors)
        return range(self.number * length, (self.number + 1) * length)

    def _best(self, y: Vec, x: Vec) -> tuple[Vec, Vec]:
        return _best_logit(self.maps[1], self._logits[1], len(self._logits) - 1, y, x)

    def quick_test(self, threshold: Vec) -> Test:
        cutoff = _logit_below(threshold)
        if self.level.priors.scoring == "sigmoid":
            return lambda y, x: self._best(y, x)[0] >= cutoff
        # The other classes can only lower what the best has against the background alone.
        return lambda y, x: self._best(y, x)[0] - self.maps[1].real(self._logits[0], y, x) >= cutoff

    def class_scores(self, y: Vec, x: Vec) -> Callable[[Vec], Vec]:
        logits, first = self.maps[1], self._logits[0]
        if self.level.priors.scoring == "sigmoid":
            return lambda number: sigmoid(logits.real(number + (first + 1), y, x))
        peak, total = self._best(y, x)[0].max(logits.real(first, y, x)), Var(const(0, f32))

        def weight(channel: Vec) -> Vec:
            return exp((logits.real(channel, y, x) - peak).max(-60.0))

        for channel in loop(first, self._logits.stop):
            total.value += weight(channel)
        return lambda number: weight(number + (first + 1)) / total.value

    def score(self, y: Vec, x: Vec) -> tuple[Vec, Vec]:
        winner = self._best(y, x)[1]
        return self.class_scores(y, x)(index(winner)), winner

    def geometry(self, y: Vec, x: Vec, cell: Vec) -> Vec:
        priors = self.level.priors
        centre, size = (cell + priors.offset) * _pair(self.stride), _pair(self.anchors[self.number])
        if priors.inside:
            corners = _corners(centre, size).max(0.0).min(_pair(priors.inside * 2))
            centre, size = (corners[:2] + corners[2:]) * 0.5, corners[2:] - corners[:2]
        offsets = self.maps[0].reals(4 * self.number, 4, y, x) * _pair(priors.variances)
        return _corners(centre + offsets[:2] * size, exp(offsets[2:].clip(-20.0, 20.0)) * size)


class UltraFace(Ssd):
    @staticmethod
    def classes(channels: Sequence[int], anchors: int) -> int:
        return int(Ssd.classes(channels, anchors) == 1)


DETECTORS: dict[str, type[Detector]] = {
    "yolov3": YoloV3,
    "yolov5": YoloV5,
    "yolov8": YoloV8,
    "yolox": YoloX,
    "yunet": YuNet,
    "ssd": Ssd,
    "ultraface": UltraFace,
}
