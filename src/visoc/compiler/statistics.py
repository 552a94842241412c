"""What the float model's tensors hold on the calibration data. Only sums and extremes are kept."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from visoc.base.arrays import Array
from visoc.base.errors import CalibrationError
from visoc.compiler.samples import Tensors
from visoc.graph.ir import Graph
from visoc.runtime.session import Session

BINS_PER_STEP = 8
HISTOGRAM_REACH = 256  # steps either side of zero
_MOST_PAIRED = 1024  # pixels of one tensor and sample that go into its covariance
_MOST_COUNTED = 1 << 17  # values of one tensor and sample that go into its histogram


@dataclass
class Statistics:
    """For each channel. `usual_peak` is the mean, over the samples, of each one's largest size."""

    low: Array
    high: Array
    mean: Array
    square: Array
    usual_peak: Array

    def with_headroom(self) -> "Statistics":
        """With the range to allow for on other samples.

        A channel that peaks alike in every sample has shown its range. One whose extreme came from a few samples has
        not, so it gets more room, up to the range of the whole tensor.
        """
        room = np.maximum(-self.low, self.high) / np.maximum(self.usual_peak, 1e-30)
        low, high = np.maximum(self.low * room, self.low.min()), np.minimum(self.high * room, self.high.max())
        return replace(self, low=low, high=high)

    @property
    def variance(self) -> Array:
        return np.asarray(np.maximum(self.square - self.mean**2, 0))


class Probe:
    """Runs the float graph and gives the named tensors as (channels, values)."""

    def __init__(self, graph: Graph, names: Iterable[str], threads: int) -> None:
        self._names = list(names)
        self._session = Session(
            graph.cut(graph.inputs, [name for name in self._names if name not in graph.inputs]), threads
        )

    def __call__(self, sample: Tensors) -> Iterator[tuple[str, Array]]:
        tensors = sample | (self._session.run(sample) if self._session.graph.outputs else {})
        for name in self._names:
            tensor = tensors.pop(name)[0]  # the items of a batch are copies of one sample
            yield name, tensor.reshape(len(tensor), -1)


def collect(probe: Probe, samples: Iterable[Tensors]) -> dict[str, Statistics]:
    found: dict[str, Statistics] = {}
    for count, sample in enumerate(samples, 1):
        for name, values in probe(sample):
            low, high = values.min(1).astype(float), values.max(1).astype(float)
            if not np.isfinite(low + high).all():
                raise CalibrationError(f"the float model gives NaN or infinity at {name!r}; check its preprocessing")
            means = np.array(
                [values.mean(1), np.einsum("cv,cv->c", values, values) / values.shape[1], np.maximum(-low, high)]
            )
            old = found.setdefault(name, Statistics(low, high, *means))
            earlier = np.array([old.mean, old.square, old.usual_peak])
            found[name] = Statistics(
                np.minimum(old.low, low), np.maximum(old.high, high), *earlier + (means - earlier) / count
            )
    return found


def covariances(probe: Probe, samples: Iterable[Tensors]) -> dict[str, tuple[Array, int]]:
    """Between each tensor's channels, with the number of pixels that it rests on."""
    sums: dict[str, Array] = {}
    centres: dict[str, Array] = {}  # near the means, or float32 would lose a small spread about a large one
    for number, sample in enumerate(samples):
        for name, values in probe(sample):
            stride = values.shape[1] // _MOST_PAIRED | 1
            some = values[:, number % stride :: stride] - centres.setdefault(name, values.mean(1, keepdims=True))
            rows = np.vstack([some, np.ones_like(some[:1])])  # the row of ones gives the sums and the count too
            sums.setdefault(name, np.zeros((len(rows), len(rows))))[...] += rows @ rows.T
    moments = {name: (total / total[-1, -1], int(total[-1, -1])) for name, total in sums.items()}
    return {
        name: (mean[:-1, :-1] - np.outer(mean[-1, :-1], mean[-1, :-1]), count)
        for name, (mean, count) in moments.items()
    }


def histograms(probe: Probe, samples: Iterable[Tensors], steps: Mapping[str, Array]) -> dict[str, Array]:
    """For each tensor in `steps`, how often each value occurs, counted in its channel's step."""
    bins = 2 * HISTOGRAM_REACH * BINS_PER_STEP
    counts = {name: np.zeros(bins, np.int64) for name in steps}
    for number, sample in enumerate(samples):
        for name, values in probe(sample):
            if name in steps:
                stride = min(values.size // _MOST_COUNTED | 1, values.shape[1])
                places = values[:, number % stride :: stride] * (BINS_PER_STEP / steps[name][:, None]).astype(
                    np.float32
                )
                counts[name] += np.bincount(
                    (places + bins // 2).clip(0, bins - 1).astype(np.intp).ravel(), minlength=bins
                )
    return counts
