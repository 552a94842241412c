"""How each family of detectors reads one cell. Boxes and points are in pixels of the network's input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from visoc.heads.maps import Map
from visoc.simd import Var, Vec, concat, const, f32, i32, iota, loop, select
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


def _best_class(logits: Map, first: int, count: int, y: Vec, x: Vec) -> tuple[Vec, Vec]:
    best, winner = Var(logits.real(first, y, x)), Var(const(0, i32))
    for number in loop(1, count):
        value = logits.real(number + first, y, x)
        better = value > best.value
        best.value, winner.value = select(better, value, best.value), select(better, number.to(i32), winner.value)
    return sigmoid(best.value), winner.value


def _corners(centre: Vec, size: Vec) -> Vec:
    return concat([centre - size * 0.5, centre + size * 0.5])


def _pair(numbers: Sequence[float]) -> Vec:
    return concat([const(number, f32) for number in numbers])


@dataclass
class Detector:
    """One anchor of one level. `cell` and `stride` hold x and y; `maps` are in the order of `roles`."""

    roles: ClassVar[tuple[str, ...]]
    points: ClassVar[int] = 0

    maps: Sequence[Map]
    stride: tuple[float, float]
    number: int
    anchors: Sequence[tuple[float, float]]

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

    def geometry(self, y: Vec, x: Vec, cell: Vec) -> Vec:
        """The box's corners, and then any points."""
        raise NotImplementedError


def _channel_test(logits: Map, channel: int, threshold: Vec) -> Test:
    cutoff = logits.raw_below(_logit_below(threshold))
    return lambda y, x: logits.raw(channel, y, x) >= cutoff


class YoloV8(Detector):
    """Each side's distance from the cell's centre is the mean of a distribution over 16 bins."""

    roles = ("box", "classes")

    @staticmethod
    def classes(channels: Sequence[int], anchors: int) -> int:
        return channels[1] if channels[0] == 4 * BLOCK and not anchors else 0

    def quick_test(self, threshold: Vec) -> Test:
        cutoff = self.maps[1].raw_below(_logit_below(threshold))
        return lambda y, x: self.maps[1].any_reaches(cutoff, y, x)

    def score(self, y: Vec, x: Vec) -> tuple[Vec, Vec]:
        return _best_class(self.maps[1], 0, self.maps[1].channels, y, x)

    def geometry(self, y: Vec, x: Vec, cell: Vec) -> Vec:
        distances = []
        for side in range(4):
            logits = self.maps[0].real(side * BLOCK, y, x, BLOCK)
            weights = exp((logits - logits.fold(Vec.max)).max(-60.0))
            distances.append((weights * iota(BLOCK).to(f32)).fold(Vec.__add__) / weights.fold(Vec.__add__))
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

    def geometry(self, y: Vec, x: Vec, cell: Vec) -> Vec:
        doubled = sigmoid(self.maps[0].reals(self.number * self._length, 4, y, x)) * 2.0
        size = doubled[2:] * doubled[2:] * _pair(self.anchors[self.number])
        return _corners((doubled[:2] + (cell - 0.5)) * _pair(self.stride), size)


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


class UltraFace(Detector):
    """SSD's offsets from priors, with its usual variances, and a softmax over background and face."""

    roles = ("box", "classes")

    @staticmethod
    def classes(channels: Sequence[int], anchors: int) -> int:
        return int(tuple(channels) == (4 * anchors, 2 * anchors))

    def _logit(self, y: Vec, x: Vec) -> Vec:
        return self.maps[1].real(2 * self.number + 1, y, x) - self.maps[1].real(2 * self.number, y, x)

    def quick_test(self, threshold: Vec) -> Test:
        cutoff = _logit_below(threshold)
        return lambda y, x: self._logit(y, x) >= cutoff

    def score(self, y: Vec, x: Vec) -> tuple[Vec, Vec]:
        return sigmoid(self._logit(y, x)), const(0, i32)

    def geometry(self, y: Vec, x: Vec, cell: Vec) -> Vec:
        offsets, prior = self.maps[0].reals(4 * self.number, 4, y, x), _pair(self.anchors[self.number])
        centre = (cell + 0.5) * _pair(self.stride) + offsets[:2] * 0.1 * prior
        return _corners(centre, exp((offsets[2:] * 0.2).clip(-20.0, 20.0)) * prior)


DETECTORS: dict[str, type[Detector]] = {
    "yolov5": YoloV5,
    "yolov8": YoloV8,
    "yolox": YoloX,
    "yunet": YuNet,
    "ultraface": UltraFace,
}
