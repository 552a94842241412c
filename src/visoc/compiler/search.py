"""Finds the cheapest precision at which a model passes its check."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from visoc.base.progress import track
from visoc.compiler.clipping import METHODS
from visoc.compiler.judge import Judge, Verdict
from visoc.compiler.quantiser import Precision, Quantiser
from visoc.compiler.scheme import Group
from visoc.graph.ir import Graph
from visoc.runtime.network import Network
from visoc.runtime.session import Session

_HARM_SAMPLES = 8
_LARGE_HARM = 0.015  # of the harm that is left
_CHEAP = 0.06  # of all the multiply-adds


@dataclass(frozen=True)
class Trial:
    precision: Precision
    graph: Graph
    verdict: Verdict
    cycles: float

    def clearly_beats(self, other: "Trial") -> bool:
        """By more than chance, sample for sample. Clipping risks more on other data than a few samples show."""
        gains = np.subtract(other.verdict.drifts, self.verdict.drifts)
        doubt = gains.std(ddof=1) / math.sqrt(len(gains)) if len(gains) > 3 else math.inf
        return bool(gains.mean() > max(3 * doubt, other.verdict.drift / 10))


class Search:
    def __init__(self, quantiser: Quantiser, judge: Judge, threads: int) -> None:
        self._quantiser, self._judge, self._threads = quantiser, judge, threads

    def attempt(self, precision: Precision) -> Trial:
        graph = self._quantiser.write(precision)
        network = Network(graph.cut(graph.inputs, self._judge.names), threads=self._threads)
        cycles = sum(row.cycles for row in network.plan.info) if network.plan else 0
        return Trial(precision, graph, self._judge(network.run), cycles)

    def best_method(self, best: Trial) -> Trial:
        for method in track([name for name in METHODS if name != best.precision.method], "Trying other ranges"):
            if (trial := self.attempt(replace(best.precision, method=method))).clearly_beats(best):
                best = trial
        return best

    def _harms(self, precision: Precision) -> dict[Group, float]:
        """What each group does when it alone is quantised. Independent drifts add as squares."""
        found = {}
        for group, graph in self._quantiser.write_each_alone(precision):
            session = Session(graph.cut(graph.inputs, self._judge.names), self._threads, simulate=True)
            found[group] = self._judge(session.run, _HARM_SAMPLES).drift ** 2
        return found

    def _shortest_passing(self, count: int, precision_for: Callable[[int], Precision]) -> Trial:
        """The trial with the fewest of `count` changes that passes, or else the one with all."""
        failing, length = 0, 1
        while not (best := self.attempt(precision_for(length))).verdict.passed:
            if length >= count:
                return best
            failing, length = length, min(2 * length, count)
        while length - failing > 1:
            middle = (failing + length) // 2
            if (trial := self.attempt(precision_for(middle))).verdict.passed:
                best, length = trial, middle
            else:
                failing = middle
        return best

    def _multiply_adds(self, group: Group) -> int:
        graph = self._quantiser.graph
        maps = (graph.shape(node.inputs[0] if node.kind == "ConvTranspose" else node.output) for node in group.layers)
        return sum(
            graph.constants[node.inputs[1]].size * math.prod(shape[2:])
            for node, shape in zip(group.layers, maps, strict=True)
        )

    def widen(self, trial: Trial, pinned: frozenset[str]) -> Trial:
        """Raise to 16 bits the groups that do much harm and cost little; then, until it passes, the next worst."""
        if trial.verdict.drift <= trial.verdict.goal:
            return trial
        harms = self._harms(trial.precision)
        costs = {group: self._multiply_adds(group) for group in harms}
        overhead = sum(costs.values()) / len(costs) / 4  # a layer costs more than its products
        order = [group for group in harms if pinned.isdisjoint(group.tensors)]
        order.sort(key=lambda group: -harms[group] / (costs[group] + overhead))

        def with_wide(groups: list[Group]) -> Precision:
            return replace(trial.precision, wide=trial.precision.wide.union(*(group.tensors for group in groups)))

        cheap: list[Group] = []
        left, budget = sum(harms.values()), _CHEAP * sum(costs.values())
        enough = left * (trial.verdict.goal / trial.verdict.drift) ** 2
        for group in order:
            if left > enough and costs[group] <= budget and harms[group] > _LARGE_HARM * left:
                cheap.append(group)
                left, budget = left - harms[group], budget - costs[group]
        trial = self.attempt(with_wide(cheap)) if cheap else trial
        rest = [group for group in order if group not in cheap]
        return (
            self._shortest_passing(len(rest), lambda n: with_wide(rest[:n]))
            if rest and not trial.verdict.passed
            else trial
        )

    def leave_in_float(self, trial: Trial) -> Trial:
        """The last resort, where 16 bits everywhere are not enough."""
        start, harms = trial.precision, self._harms(trial.precision)
        scheme, worst = self._quantiser.scheme(start.floats), sorted(harms, key=lambda group: -harms[group])
        return self._shortest_passing(
            len(worst), lambda n: replace(start, floats=start.floats.union(*map(scheme.touching, worst[:n])))
        )
