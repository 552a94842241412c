"""One pass from a frame to a tensor: sample, colour, normalise, quantise, pack."""

import itertools
import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from visoc.base.arrays import Array, DType
from visoc.image.antialias import FILTERS, sample_averaged
from visoc.image.blocks import store_pixels
from visoc.image.formats import FORMATS
from visoc.image.job import Job, Scratch
from visoc.image.linear import sample_two_taps
from visoc.image.taps import ONE
from visoc.simd import Pointer, Vec, f32, i32, interleave, loop, quantize_lanes, target

INTERPOLATIONS = ("nearest", "linear", *FILTERS)


@dataclass(frozen=True)
class Quantisation:
    """`round(x / scale) + zero`, kept from `low` to `high`."""

    scale: float
    zero: int
    low: int
    high: int


def pack_constants(
    interpolation: str, matrix: Array, bounds: Array, pad: Array, quantisation: Quantisation | None
) -> bytes:
    """For each channel: a row of `matrix` (gains, then offset), the `bounds` to clip to, and the padding's value."""
    q = quantisation or Quantisation(1, 0, 0, 0)
    gains = np.zeros((len(matrix), 3))
    gains[:, : matrix.shape[1] - 1] = matrix[:, :-1] / (1 if interpolation in FILTERS else ONE)
    channels = np.column_stack([gains, matrix[:, -1], bounds, pad]).astype(np.float32)
    return struct.pack("fiii", q.scale, q.zero, q.low, q.high) + channels.tobytes()


_HEADER, _PER_CHANNEL = 4, 7
_OFFSET, _LOW, _HIGH, _PAD = range(3, 7)


@dataclass(frozen=True)
class TensorKernel:
    """`terms` lists, for each output channel, the components that it depends on. Strides count elements."""

    format: str
    interpolation: str
    terms: tuple[tuple[int, ...], ...]
    dtype: DType
    interleaved: bool
    alike: bool  # all channels are normalised the same, so they share constants and some fit in registers

    def emit(
        self,
        packed_job: Pointer,
        constants: Pointer,
        out: Pointer,
        row_stride: Vec,
        plane_stride: Vec,
        memory: Pointer,
        capacity: Vec,
    ) -> None:
        job, scratch, lanes = Job(packed_job), Scratch(memory, capacity), target().lanes
        scale, (zero, low, high) = constants.view(f32)[0], (constants.view(i32)[k] for k in (1, 2, 3))
        channels = [
            [constants.view(f32)[_HEADER + channel * _PER_CHANNEL + k] for k in range(_PER_CHANNEL)]
            for channel in range(len(self.terms))
        ]
        from_luma = FORMATS[self.format].model == "yuv" and all(0 in terms for terms in self.terms)
        for channel, k in itertools.product(channels * self.alike, (_LOW, _HIGH, *[0] * from_luma)):
            channel[k] = channels[0][k]
        step = len(self.terms) if self.interleaved else 1

        def pack(values: Sequence[Vec]) -> list[Vec]:
            if self.dtype != f32:
                values = [quantize_lanes(value, scale, zero, low, high).to(self.dtype) for value in values]
            return [interleave(values)] if self.interleaved else list(values)

        def store(y: Vec, x: Vec, end: Vec, packed: Sequence[Vec]) -> None:
            places = [out.view(self.dtype) + (y * row_stride + x * step + plane_stride * k) for k in range(len(packed))]
            store_pixels(places, packed, end - x)

        used = sorted({component for terms in self.terms for component in terms})
        components = [FORMATS[self.format].components[k] for k in used]
        if self.interpolation in FILTERS:
            samples = sample_averaged(job, components, scratch, self.interpolation)
        else:
            samples = sample_two_taps(job, components, scratch, nearest=self.interpolation == "nearest")
        for y, x, values in samples:
            mixed = []
            for channel, terms in zip(channels, self.terms, strict=True):
                total = channel[_OFFSET].splat(lanes)
                for component in terms:
                    total += values[used.index(component)] * channel[component]
                mixed.append(total.clip(channel[_LOW], channel[_HIGH]))
            store(y, x, job.across.end, pack(mixed))

        padding = pack([channel[_PAD].splat(lanes) for channel in channels])
        for y, start, end in job.margins():
            for x in loop(start, end, lanes):
                store(y, x, end, padding)
