"""How much of a tensor's observed range to keep. Clipping rare values buys finer steps for the common ones."""

from collections.abc import Callable

import numpy as np

from visoc.base.arrays import Array
from visoc.compiler.statistics import BINS_PER_STEP, HISTOGRAM_REACH

_VALUES = (np.arange(2 * HISTOGRAM_REACH * BINS_PER_STEP) + 0.5) / BINS_PER_STEP - HISTOGRAM_REACH
_FRACTIONS = np.linspace(1, 0.25, 31)
_PERCENTILE = 99.999


def _clipped(fraction: float, zero: int) -> Array:
    return np.asarray(_VALUES.clip((-zero - 0.5) * fraction, (255.5 - zero) * fraction))


def _percentile(counts: Array, fraction: float, zero: int) -> float:
    lost = counts[_clipped(fraction, zero) != _VALUES].sum() / counts.sum()
    return fraction if lost <= 1 - _PERCENTILE / 100 else np.inf


def _squared_error(counts: Array, fraction: float, zero: int) -> float:
    rounded = counts[abs(_VALUES) > 1 / BINS_PER_STEP].sum()  # a zero, as ReLU makes, is exact at any step
    return float(counts @ (_clipped(fraction, zero) - _VALUES) ** 2 + rounded * fraction**2 / 12)


def _divergence(counts: Array, fraction: float, zero: int) -> float:
    """Kullback-Leibler, from the clipped values to what their quantised form can tell of them."""
    counts = np.where(abs(_VALUES) > 1, counts, 0)  # the spike at zero would decide alone
    inside = np.flatnonzero(_clipped(fraction, zero) == _VALUES)
    kept = counts[inside].astype(float)
    real = kept.copy()
    real[[0, -1]] += counts[: inside[0]].sum(), counts[inside[-1] + 1 :].sum()
    level = np.rint(_VALUES[inside] / fraction + zero).astype(int).clip(0, 255)
    told = (np.bincount(level, kept) / np.maximum(np.bincount(level, real > 0), 1))[level]
    present = real > 0
    p, q = real[present] / max(real.sum(), 1), np.maximum(told[present], 1e-3) / max(kept.sum(), 1)
    return float(p @ np.log(p / q))


METHODS: dict[str, Callable[[Array, float, int], float]] = {
    "min-max": lambda counts, fraction, zero: -fraction,
    "percentile": _percentile,
    "squared-error": _squared_error,
    "kl": _divergence,
}


def kept_fraction(method: str, counts: Array, zero: int) -> float:
    """The factor for the steps of an 8-bit tensor whose values have the histogram `counts`."""
    return float(min(_FRACTIONS, key=lambda fraction: METHODS[method](counts, fraction, zero)))
