"""Checks a quantised model against the float one, on samples that it was not calibrated on."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from visoc.compiler.agreement import REPORTED, DetectionTally, class_overlaps, relative_error, softmax
from visoc.compiler.samples import Store, Tensors
from visoc.graph.ir import Graph
from visoc.heads.decoder import Decoder
from visoc.heads.result import Result
from visoc.runtime.session import Session

# The most drift that passes. docs/accuracy.md gives the measurements behind each.
_DETECTOR_LIMIT = 0.07
_CLASSIFIER_LIMIT = 0.06
_OUTPUT_LIMIT = 0.05
_FAINT = 0.1
_MOST_CELLS = 1000
_FEW_DETECTIONS = 20  # with less score than this in all, drift is chance, and the tensors must speak instead


@dataclass
class Verdict:
    """`drift` is the share of the float model's answer that has moved; `noise` is the worst tensor's relative error."""

    samples: int = 0
    drift: float = 0.0
    limit: float = _OUTPUT_LIMIT
    noise: float = 0.0
    detections: DetectionTally | None = None
    agreeing: int | None = None
    noises: dict[str, float] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return self.drift <= self.limit

    @property
    def outcome(self) -> str:
        return "passes" if self.passed else "fails"

    def __str__(self) -> str:
        if self.detections and self.detections.confident:
            tally = self.detections
            found = f"{tally.kept} of {tally.confident} confident detections kept, {tally.added} added"
        elif self.agreeing is not None:
            found = f"the best class agrees on {self.agreeing}"
        else:
            found = f"relative error {self.noise:.1%}"
        return f"on {self.samples} samples: {found}; drift {self.drift:.1%} (limit {self.limit:.0%})"


def _moved(expected: Result, found: Result) -> tuple[float, float]:
    """Of the score in `expected`'s reported detections: how much has changed or no longer overlaps, and all of it."""
    expected = expected[expected.scores >= REPORTED]
    if not len(expected) or not len(found):
        return float(expected.scores.sum()), float(expected.scores.sum())
    overlap, scores = class_overlaps(expected, found), expected.scores[:, None]
    change = np.minimum(abs(found.scores - scores) + scores * (1 - overlap), scores)
    return float(change.min(1).sum()), float(scores.sum())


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
        self._classifies = decoder is not None and decoder.spec.kind == "classifier"
        self._decoder = None if self._classifies else decoder
        reference = Session(graph.cut(graph.inputs, self.names), threads)
        for number in chosen:
            store.append(reference.run(samples[number]))

    def __call__(self, model: Callable[[Tensors], Tensors], most: int | None = None) -> Verdict:
        verdict = Verdict(
            detections=DetectionTally() if self._decoder else None, agreeing=0 if self._classifies else None
        )
        energies, moved = np.zeros((len(self.names), 2)), np.zeros(2)
        for place, number in enumerate(self._chosen[:most]):
            expected, found = self._expected[place], model(self._samples[number])
            verdict.samples += 1
            energies += [relative_error(expected[name], found[name]) for name in self.names]
            if self._decoder and verdict.detections:
                verdict.detections.add(*(self._decoder.decode_floats(each, REPORTED) for each in (expected, found)))
                # Suppression turns the least change into another winner, so drift is measured before it.
                cells = self._decoder.without_suppression(_MOST_CELLS)
                before, after = (cells.decode_floats(each, _FAINT) for each in (expected, found))
                moved += np.add(_moved(before, after), _moved(after, before)) / 2
            elif verdict.agreeing is not None:
                old, new = (softmax(tensors[self.names[0]][0]) for tensors in (expected, found))
                verdict.agreeing += int(old.argmax() == new.argmax())
                moved += abs(old - new).sum() / 2, 1
        noises = np.sqrt(energies[:, 0] / np.maximum(energies[:, 1], 1e-30))
        verdict.noises, verdict.noise = dict(zip(self.names, noises.tolist(), strict=True)), float(noises.max())
        if self._classifies or moved[1] >= _FEW_DETECTIONS:
            verdict.drift, verdict.limit = (
                moved[0] / moved[1],
                _CLASSIFIER_LIMIT if self._classifies else _DETECTOR_LIMIT,
            )
        else:
            verdict.drift = verdict.noise
        return verdict
