"""The kernels that decode: each writes records of floats, best first, and returns how many.

A record is the score, the class, and for a detector the box and any points.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from visoc.heads.detectors import DETECTORS, Cells, Detector
from visoc.heads.maps import Map, MapLayout
from visoc.heads.ranking import Ranking
from visoc.simd import Pointer, Real, Var, Vec, concat, const, f32, i32, index, iota, loop, repeat_while, select, when
from visoc.simd.functions import exp
from visoc.tensor.blocked import BLOCK, count_planes

SCORE, CLASS, BOX, POINTS = 0, 1, 2, 6
_KEY_BYTES = 8
_FAINTEST = 1e-30  # scores below this could be denormal, which ARMv7 flushes
# A box's other classes count from this score, which at most four of them can reach after a softmax.
_RUNNER_UP, _RUNNERS_UP_PER_CELL = 0.2, 4


@dataclass(frozen=True)
class Classify:
    logits: MapLayout
    most: int = 5
    record_length = 2

    @property
    def scratch_bytes(self) -> int:
        return count_planes(self.logits.channels) * BLOCK * (_KEY_BYTES + 4)

    def emit(self, base: Pointer, bindings: Pointer, least: Real, scratch: Pointer, out: Pointer) -> Vec:
        logits, count = Map(self.logits, base, bindings, 0), self.logits.channels
        ranking, weights = Ranking(scratch), (scratch + count * _KEY_BYTES).view(f32)
        largest, total = Var(const(-3e38, f32, BLOCK)), Var(const(0, f32, BLOCK))
        for first in loop(0, count, BLOCK):
            real = iota(BLOCK) + first.to(i32) < count
            largest.value = select(real, logits.real(first, 0, 0, BLOCK), largest.value).max(largest.value)
        peak = largest.value.fold(Vec.max)
        for first in loop(0, count, BLOCK):
            weight = exp((logits.real(first, 0, 0, BLOCK) - peak).max(-60.0))
            weights[first] = weight
            total.value += select(iota(BLOCK) + first.to(i32) < count, weight, 0.0)
        for number in loop(count):
            ranking.add(weights[number])
        ranking.close()
        for place in loop(min(self.most, count)):
            best = ranking.take_best()
            out.view(f32)[place * self.record_length] = concat(
                [weights[best] / total.value.fold(Vec.__add__), best.to(f32)]
            )
        return index(min(self.most, count))


def _overlap_exceeds(a: Vec, b: Vec, iou: float) -> Vec:
    def area(low: Vec, high: Vec) -> Vec:
        return (high - low).max(0.0).fold(Vec.__mul__)

    shared = area(a[:2].max(b[:2]), a[2:].min(b[2:]))
    return shared > (area(a[:2], a[2:]) + area(b[:2], b[2:]) - shared) * iou


@dataclass(frozen=True)
class Detect:
    """Only cells whose stored integers pass the threshold are decoded. Suppression is greedy, within each class."""

    kind: str
    levels: tuple[Cells, ...]
    iou: float
    most: int
    runners_up: int  # the classes that a box may have beside its best

    @property
    def record_length(self) -> int:
        return POINTS + 2 * DETECTORS[self.kind].points

    @property
    def _cells(self) -> int:
        grids = ((level.maps[0].grid, max(len(level.anchors), 1)) for level in self.levels)
        return sum(grid.height * grid.width * anchors for grid, anchors in grids)

    @property
    def _capacity(self) -> int:
        return self._cells * (1 + min(self.runners_up, _RUNNERS_UP_PER_CELL))

    @property
    def scratch_bytes(self) -> int:
        return self._capacity * (_KEY_BYTES + 4 * self.record_length)

    def _detectors(self, base: Pointer, bindings: Pointer) -> Iterator[Detector]:
        for place, level in enumerate(self.levels):
            maps = [Map(layout, base, bindings, place * len(level.maps) + k) for k, layout in enumerate(level.maps)]
            yield from (DETECTORS[self.kind](maps, level, number) for number in range(max(len(level.anchors), 1)))

    def _classes(self, detector: Detector, y: Vec, x: Vec, threshold: Vec, spare: Var) -> Iterator[tuple[Vec, Vec]]:
        """Each score of a cell that counts, with its class. `spare` is the room that is left for runners-up."""
        best, winner = detector.score(y, x)
        with when(best >= threshold):
            if not self.runners_up:
                yield best, winner
                return
            score_of = detector.class_scores(y, x)
            for number in loop(self.runners_up + 1):
                score, wins = score_of(number), number.to(i32).equals(winner)
                with when(wins | ((score >= threshold) & (score > _RUNNER_UP) & (spare.value > 0))):
                    spare.value -= index(~wins)
                    yield score, number.to(i32)

    def emit(self, base: Pointer, bindings: Pointer, least: Real, scratch: Pointer, out: Pointer) -> Vec:
        threshold, length = least.max(_FAINTEST), self.record_length
        ranking, candidates = Ranking(scratch), (scratch + self._capacity * _KEY_BYTES).view(f32)
        spare = Var(index(self._capacity - self._cells))
        for detector in self._detectors(base, bindings):
            passes, grid = detector.quick_test(threshold), detector.maps[0].grid
            for y in loop(grid.height):
                for x in loop(grid.width):
                    with when(passes(y, x)):
                        for score, winner in self._classes(detector, y, x, threshold, spare):
                            record = candidates + ranking.count.value * length
                            record[SCORE], record[CLASS] = score, winner.to(f32)
                            record[BOX] = detector.geometry(y, x, concat([x.to(f32), y.to(f32)]))
                            ranking.add(score)
        ranking.close()

        results, kept = out.view(f32), Var(index(0))
        with repeat_while(lambda: (ranking.count.value > 0) & (kept.value < self.most)):
            record, dropped = candidates + ranking.take_best() * length, Var(index(0))
            for number in loop(kept.value) if self.iou < 1 else ():
                better = results + number * length
                with when(better[CLASS].equals(record[CLASS])):
                    dropped.value |= index(_overlap_exceeds(better.load(BOX, 4), record.load(BOX, 4), self.iou))
            results[kept.value * length] = record.load(0, length)
            kept.value += 1 - dropped.value
        return kept.value
