"""The step of each channel of each quantised tensor.

One step for a whole tensor rounds its small channels away. A step of its own for each channel moves the spread into
the next layer's weights, whose small ones are then rounded away. Between the two, each group of tensors takes the
mix with the least predicted noise in the layers that read it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from visoc.base.arrays import Array
from visoc.compiler.scheme import Channels, Group, Scheme
from visoc.compiler.statistics import Statistics
from visoc.compiler.weights import Filters

_MIXES = (0, 0.25, 0.5, 0.625, 0.75, 0.875, 1)
_HEADROOM_16 = 2  # sixteen bits can spare one for values that calibration did not see
_WIDEST_SPREAD = 1000
_SMALLEST_STEP = 1e-12


@dataclass(frozen=True)
class Steps:
    """A channel holds `round(x / step) + zero`: as uint8, or as int16 with a zero of 0."""

    steps: Array
    zero: int
    bits: int

    @property
    def largest(self) -> int:
        return 1 << 15 if self.bits == 16 else max(self.zero, 255 - self.zero)


def finest_steps(low: Array, high: Array, bits: int) -> Steps:
    """The zero, and the least step for each channel, that reach from `low` to `high`."""
    below, above = np.maximum(-low, 0), np.maximum(high, 0)
    alive = below + above > _SMALLEST_STEP
    if not alive.any():
        return Steps(np.full(len(low), 2.0 ** (1 - bits)), 128 * (bits == 8), bits)
    if bits == 16:
        steps, zero = np.maximum(below, above) * _HEADROOM_16 / 32767, 0
    else:
        zeros = np.arange(int(below.any()), 256 - int(above.any()))[:, None]
        choices = np.maximum(below / np.maximum(zeros, 1), above / np.maximum(255 - zeros, 1))
        best = choices.sum(1).argmin()
        steps, zero = choices[best], int(zeros[best, 0])
    # A channel that slept through calibration may wake later.
    steps = np.where(alive, steps, np.median(steps[alive]))
    return Steps(np.maximum(steps, max(steps.max() / _WIDEST_SPREAD, _SMALLEST_STEP)), zero, bits)


def uniform_steps(low: Array, high: Array, bits: int) -> Steps:
    whole = finest_steps(low.min(keepdims=True), high.max(keepdims=True), bits)
    return replace(whole, steps=whole.steps.repeat(len(low)))


def gather(channels: Channels, values: Mapping[str, Array]) -> Array:
    return np.array([values[name][channel] for name, channel in channels])


class _Reader:
    """Predicts the noise that quantising adds to a layer's outputs, as a share of their variance."""

    def __init__(self, filters: Filters, channels: Channels, variances: Mapping[str, Array], weight_bits: int) -> None:
        self._channels, self._filters, self._levels = channels, filters, 127 if weight_bits == 8 else 1023
        self._peaks, self._energy = abs(filters.values).max(3), np.square(filters.values).sum(3)
        self._variance = filters.by_input(gather(channels, variances))[..., 0]
        signal = (self._energy * self._variance).sum(2)
        self._signal = signal + signal.mean() * 0.01 + 1e-30

    def noise(self, all_steps: Mapping[str, Array]) -> float:
        steps = self._filters.by_input(gather(self._channels, all_steps))[..., 0]
        weight_steps = (self._peaks * steps).max(2) / self._levels
        from_weights = weight_steps**2 * (self._variance / steps**2).sum(2) * self._filters.values.shape[3]
        return float((((self._energy * steps**2).sum(2) + from_weights) / self._signal).mean())


def equalise(
    scheme: Scheme, group: Group, statistics: Mapping[str, Statistics], bits: int, weight_bits: int
) -> dict[str, Steps]:
    seen = {name: statistics[scheme.copies.get(name, name)] for name in group.tensors}
    finest = {name: finest_steps(each.low, each.high, bits) for name, each in seen.items()}
    coarsest = max(each.steps.max() for each in finest.values())
    variances = {name: statistics[name].variance for name in group.tensors}
    readers = [
        _Reader(Filters(scheme.graph, node, len(channels)), channels, variances, weight_bits)
        for node in group.layers
        if (channels := scheme.channels[node.inputs[0]])
    ]

    def mixed(mix: float) -> dict[str, Array]:
        return {name: each.steps**mix * coarsest ** (1 - mix) for name, each in finest.items()}

    best = mixed(min(reversed(_MIXES), key=lambda mix: sum(reader.noise(mixed(mix)) for reader in readers)))
    return {name: replace(each, steps=best[name]) for name, each in finest.items()}
