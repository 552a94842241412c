"""Checks a quantised model against the float one, on samples that it was not calibrated on."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from visoc.base.arrays import Array
from visoc.compiler.agreement import REPORTED, DetectionTally, class_overlaps, relative_error, softmax
from visoc.compiler.samples import Store, Tensors
from visoc.graph.ir import Graph
from visoc.heads.decoder import Decoder
from visoc.heads.result import Result
from visoc.runtime.session import Session

# The drift above which cheap remedies are applied, and the most that passes. docs/accuracy.md explains each.
_DETECTOR_BOUNDS = 0.035, 0.12
_CLASSIFIER_BOUNDS = 0.04, 0.08
_OUTPUT_BOUNDS = 0.025, 0.05

_MOST_CELLS = 1000
_FEWEST_CELLS = 10  # a picture of nothing still has its best cells compared
_SCORE_PER_LOGIT = 0.4  # the share by which a score of 0.6 moves


@dataclass(frozen=True)
class Verdict:
    """`drifts` has, for each sample, the share of the float model's answer that has moved."""

    drifts: list[float]
    drift: float
    goal: float
    limit: float
    detections: DetectionTally | None = None
    agreeing: int | None = None

    @property
    def passed(self) -> bool:
        return self.drift <= self.limit

    @property
    def outcome(self) -> str:
        return "passes" if self.passed else "fails"

    def __str__(self) -> str:
        parts = [f"drift {self.drift:.1%} (limit {self.limit:.0%})"]
        if tally := self.detections:
            parts.append(f"{tally.kept} of {tally.confident} confident detections kept, {tally.added} added")
        elif self.agreeing is not None:
            parts.append(f"the best class agrees on {self.agreeing}")
        return f"on {len(self.drifts)} samples: {'; '.join(parts)}"


def _logits(scores: Array) -> Array:
    bounded = scores.astype(float).clip(1e-9, 0.999)
    return np.asarray(np.log(bounded / (1 - bounded)))


def _moved(expected: Result, found: Result) -> Array:
    """How much of the score in `expected`'s best cells has changed or no longer overlaps; and all of that score."""
    expected = expected[: max(int((expected.scores >= REPORTED).sum()), _FEWEST_CELLS)]
    # By logits, a faint cell shows how far a confident one would move.
    changes = abs(_logits(expected.scores)[:, None] - _logits(found.scores)) * _SCORE_PER_LOGIT
    nearest = (changes + 1 - class_overlaps(expected, found)).min(1, initial=1)
    weights = expected.scores.astype(float) ** 2  # confident detections count most
    return np.array([nearest @ weights, weights.sum()])


class Judge:
    """Compares the tensors `names` with those of the float `graph`. The store keeps the expected ones."""

    def __init__(
        self,
        graph: Graph,
        names: Iterable[str],
        samples: Sequence[Tensors],
        chosen: list[int],
        store: Store,
        decoder: Decoder | None,
        threads: int,
    ) -> None:
        self.names, self._samples, self._chosen, self._expected = list(names), samples, chosen, store
        self._decoder = decoder
        reference = Session(graph.cut(graph.inputs, self.names), threads)
        for number in chosen:
            store.append(reference.run(samples[number]))

    def __call__(self, model: Callable[[Tensors], Tensors], most: int | None = None) -> Verdict:
        pairs = ((self._expected[k], model(self._samples[number])) for k, number in enumerate(self._chosen[:most]))
        if not self._decoder:
            return self._judge_outputs(pairs)
        if self._decoder.spec.kind == "classifier":
            return self._judge_classes(pairs)
        return self._judge_detections(pairs, self._decoder)

    def _judge_outputs(self, pairs: Iterable[tuple[Tensors, Tensors]]) -> Verdict:
        """The relative error of the worst tensor, so that a large one cannot hide a small one's loss."""
        errors, spreads = np.transpose(
            [[relative_error(old[name], new[name]) for name in self.names] for old, new in pairs], (2, 0, 1)
        )
        shares = errors / np.maximum(spreads.mean(0), 1e-30)
        return Verdict(np.sqrt(shares.max(1)).tolist(), float(np.sqrt(shares.mean(0).max())), *_OUTPUT_BOUNDS)

    def _judge_classes(self, pairs: Iterable[tuple[Tensors, Tensors]]) -> Verdict:
        """The share of the probability that goes to other classes."""
        drifts, agreeing = [], 0
        for pair in pairs:
            old, new = (softmax(tensors[self.names[0]][0]) for tensors in pair)
            drifts.append(float(abs(old - new).sum() / 2))
            agreeing += int(old.argmax() == new.argmax())
        return Verdict(drifts, float(np.mean(drifts)), *_CLASSIFIER_BOUNDS, agreeing=agreeing)

    def _judge_detections(self, pairs: Iterable[tuple[Tensors, Tensors]], decoder: Decoder) -> Verdict:
        # Suppression turns the least change into another winner, so drift is measured before it.
        cells, tally, sums = decoder.without_suppression(_MOST_CELLS), DetectionTally(), []
        for pair in pairs:
            tally.add(*(decoder.decode_floats(tensors, REPORTED) for tensors in pair))
            old, new = (cells.decode_floats(tensors, 0) for tensors in pair)
            sums.append(_moved(old, new) + _moved(new, old))
        moved, whole = np.transpose(sums)
        drifts = moved / max(whole.mean(), 1e-60)
        return Verdict(drifts.tolist(), float(drifts.mean()), *_DETECTOR_BOUNDS, tally)
