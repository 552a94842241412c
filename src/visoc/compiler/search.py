"""Finds the cheapest precision at which a model passes its check."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from visoc.base.progress import showing, track
from visoc.compiler.clipping import METHODS
from visoc.compiler.judge import Judge, Verdict
from visoc.compiler.quantiser import Precision, Quantiser
from visoc.compiler.scheme import Group
from visoc.graph.ir import Graph
from visoc.runtime.network import Network
from visoc.runtime.session import Session

_CLEARLY_BETTER = 0.9  # clipping risks more on other data than a few samples show, so it must earn its place
_HARM_SAMPLES = 8


@dataclass(frozen=True)
class Trial:
    precision: Precision
    graph: Graph
    verdict: Verdict
    cycles: float


class Search:
    def __init__(self, quantiser: Quantiser, judge: Judge, threads: int) -> None:
        self._quantiser, self._judge, self._threads = quantiser, judge, threads

    def attempt(self, precision: Precision) -> Trial:
        graph = self._quantiser.write(precision)
        network = Network(graph.cut(graph.inputs, self._judge.names), threads=self._threads)
        cycles = sum(row.cycles for row in network.plan.info) if network.plan else 0
        return Trial(precision, graph, self._judge(network.run), cycles)

    def best_method(self, start: Precision) -> Trial:
        best = self.attempt(replace(start, method="min-max"))
        bar = best.verdict.drift * _CLEARLY_BETTER
        for method in track([name for name in METHODS if name != "min-max"], "Trying ways to choose ranges"):
            if (trial := self.attempt(replace(start, method=method))).verdict.drift < bar:
                best, bar = trial, trial.verdict.drift
        return best

    def harms(self, precision: Precision) -> dict[Group, Verdict]:
        """What each group does to the results when it alone is quantised."""
        found = {}
        for group, graph in self._quantiser.write_each_alone(precision):
            session = Session(graph.cut(graph.inputs, self._judge.names), self._threads, simulate=True)
            found[group] = self._judge(session.run, _HARM_SAMPLES)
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

    def _multiply_adds(self, group: Group) -> Iterator[int]:
        graph = self._quantiser.graph
        for node in group.layers:
            pixels = graph.shape(node.inputs[0] if node.kind == "ConvTranspose" else node.output)[2:] or (1, 1)
            yield graph.constants[node.inputs[1]].size * pixels[0] * pixels[1]

    def repair(self, trial: Trial, pinned: frozenset[str]) -> Trial:
        """Widen the groups that do most harm for their cost; and where all of that fails, leave layers in float."""
        start = trial.precision
        harms = {
            group: verdict.drift**2 for group, verdict in self.harms(start).items() if pinned.isdisjoint(group.tensors)
        }
        costs = {group: sum(self._multiply_adds(group)) for group in harms}
        overhead = sum(costs.values()) / max(len(costs), 1) / 4 + 1  # a layer costs more than its products
        order = sorted(harms, key=lambda group: -harms[group] / (costs[group] + overhead))
        if not order:
            return trial
        for _ in track([0], "Raising layers to 16 bits"):
            with showing(None):
                trial = self._shortest_passing(
                    len(order), lambda n: replace(start, wide=start.wide | {g.tensors[0] for g in order[:n]})
                )
        if trial.verdict.passed or pinned:  # float beside a pinned layer would undo the pin
            return trial
        wide = replace(trial.precision, wide=trial.precision.wide | {name for group in order for name in group.tensors})
        scheme, left = self._quantiser.scheme(wide.floats), self.harms(wide)
        worst = sorted(left, key=lambda group: -left[group].drift)
        return self._shortest_passing(
            len(worst),
            lambda n: replace(wide, floats=wide.floats.union(*(scheme.touching(group) for group in worst[:n]))),
        )
