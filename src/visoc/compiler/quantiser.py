"""Calibrates a float graph once, and then writes it quantised in any number of ways."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from visoc.base.arrays import Array
from visoc.base.progress import track
from visoc.compiler.clipping import kept_fraction
from visoc.compiler.equalise import Steps, equalise, uniform_steps
from visoc.compiler.rounding import compensation
from visoc.compiler.samples import Tensors, spread
from visoc.compiler.scheme import Group, Scheme
from visoc.compiler.statistics import Probe, collect, covariances, histograms
from visoc.compiler.writer import Choice, Observed, write_quantised
from visoc.graph.ir import Graph, Node

_HISTOGRAM_SAMPLES = 32
_EARLY_SHRINK = 16  # a stride of 4
_PLENTY_OF_VALUES = 50_000


@dataclass(frozen=True)
class Precision:
    """`wide` tensors have 16 bits, with all of their group and the weights that they meet."""

    method: str = "min-max"
    wide: frozenset[str] = frozenset()
    floats: frozenset[Node] = frozenset()


class Quantiser:
    """`ends` are the last tensors to quantise. `input_bounds` is the range that a recipe gives pictures."""

    def __init__(
        self,
        graph: Graph,
        ends: Collection[str],
        samples: Sequence[Tensors],
        chosen: list[int],
        input_bounds: Array | None,
        head_tensors: Collection[str],
        threads: int,
    ) -> None:
        self.graph, self._ends, self._samples, self._chosen, self._threads = graph, ends, samples, chosen, threads
        self._input_bounds, self._head_tensors = input_bounds, set(head_tensors)
        self._observed = Observed()
        self._statistics = self._observed.statistics
        self._histograms: dict[str, Array] = {}
        self._schemes: dict[frozenset[Node], Scheme] = {}
        self._steps: dict[tuple[Group, int, int], dict[str, Steps]] = {}

    def _read(self, numbers: list[int], description: str) -> Iterator[Tensors]:
        return (self._samples[number] for number in track(numbers, description))

    def scheme(self, floats: frozenset[Node] = frozenset()) -> Scheme:
        if floats not in self._schemes:
            scheme = self._schemes[floats] = Scheme(self.graph, self._ends, floats)
            if new := [name for name in scheme.quantised if name not in self._statistics]:
                seen = collect(Probe(self.graph, new, self._threads), self._read(self._chosen, "Calibrating"))
                pixels = {name: height * width for name, (_, height, width) in scheme.quantised.items()}
                # The largest maps hold edges and textures, whose whole range a few pictures show.
                plenty = max(max(pixels.values()) / _EARLY_SHRINK, _PLENTY_OF_VALUES / len(self._chosen))
                self._statistics |= {
                    name: each if pixels[name] >= plenty else each.with_headroom() for name, each in seen.items()
                }
            self._find_feedback(scheme)
        return self._schemes[floats]

    def _find_feedback(self, scheme: Scheme) -> None:
        dense = (
            node
            for group in scheme.groups
            for node in group.layers
            if node.kind == "Conv" and node.attributes.get("group", 1) == 1
        )
        names = dict.fromkeys(node.inputs[0] for node in dense if scheme.shapes[node.inputs[0]][1:] != (1, 1))
        if new := [name for name in names if name not in self._observed.feedback]:
            samples = self._read(spread(self._chosen, _HISTOGRAM_SAMPLES), "Correlating channels")
            found = covariances(Probe(self.graph, new, self._threads), samples)
            self._observed.feedback |= {name: compensation(*found.pop(name)) for name in new}

    def _full_range(self, scheme: Scheme, group: Group, bits: int, weight_bits: int) -> dict[str, Steps]:
        if (group, bits, weight_bits) not in self._steps:
            steps = equalise(scheme, group, self._statistics, bits, weight_bits)
            # Preprocessing and the heads take one scale for a tensor, with no factors.
            for name in self._head_tensors.union(self.graph.inputs).intersection(group.tensors):
                low, high = self._statistics[name].low, self._statistics[name].high
                if name in self.graph.inputs and self._input_bounds is not None:
                    low, high = (np.resize(end, len(low)) for end in self._input_bounds.T)
                steps[name] = uniform_steps(low, high, bits)
            self._steps[group, bits, weight_bits] = steps
        return self._steps[group, bits, weight_bits]

    def _choose(self, scheme: Scheme, precision: Precision) -> dict[Group, Choice]:
        choices = {}
        for group in scheme.groups:
            wide = not precision.wide.isdisjoint(group.tensors)
            cheap = scheme.only_leaves(group) or all(scheme.quantised[name][1:] == (1, 1) for name in group.tensors)
            weight_bits = 16 if wide else 8
            choices[group] = Choice(
                self._full_range(scheme, group, 16 if wide or cheap else 8, weight_bits), weight_bits
            )
        if precision.method == "min-max":
            return choices
        sources = {name: scheme.copies.get(name, name) for name in scheme.quantised}
        narrow = {name: each for choice in choices.values() for name, each in choice.tensors.items() if each.bits == 8}
        clippable = {
            name: each for name, each in narrow.items() if sources[name] == name and name not in self.graph.inputs
        }
        if new := {name: each.steps for name, each in clippable.items() if name not in self._histograms}:
            samples = self._read(spread(self._chosen, _HISTOGRAM_SAMPLES), "Counting values")
            self._histograms |= histograms(Probe(self.graph, new, self._threads), samples, new)
        kept = {
            name: kept_fraction(precision.method, self._histograms[name], each.zero) for name, each in clippable.items()
        }
        return {
            group: replace(
                choice,
                tensors={
                    name: replace(each, steps=each.steps * kept.get(sources[name], 1))
                    for name, each in choice.tensors.items()
                },
            )
            for group, choice in choices.items()
        }

    def write(self, precision: Precision) -> Graph:
        scheme = self.scheme(precision.floats)
        return write_quantised(scheme, self._choose(scheme, precision), self._observed)

    def write_each_alone(self, precision: Precision) -> Iterator[tuple[Group, Graph]]:
        """For each group, the float graph with only that group quantised."""
        scheme = self.scheme(precision.floats)
        for group, choice in track(self._choose(scheme, precision).items(), "Measuring each layer's harm"):
            yield group, write_quantised(scheme, {group: choice}, self._observed)
