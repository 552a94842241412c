"""Scaling a frame's planes into those of another frame of the same format."""

from dataclasses import dataclass, replace

from visoc.image.antialias import FILTERS, sample_averaged
from visoc.image.blocks import Span, fill_row, store_pixels
from visoc.image.formats import FORMATS, Component
from visoc.image.halving import can_halve, halve
from visoc.image.job import Job, Planes, Scratch
from visoc.image.linear import resize_bytes, sample_two_taps
from visoc.image.taps import ONE
from visoc.simd import Pointer, Vec, call, index_type, interleave, kernel_address, leave, round_half_even, when

SAMPLE_BYTES = 4  # room for one sample of any plane


@dataclass(frozen=True)
class _ResizePlane:
    part: Component
    interpolation: str

    def emit(
        self, packed_job: Pointer, source: Pointer, destination: Pointer, pad: Pointer, memory: Pointer, capacity: Vec
    ) -> None:
        part, scratch, out = self.part, Scratch(memory, capacity), Planes(destination)
        job, nearest = Job(packed_job, source, (part.across, part.down)), self.interpolation == "nearest"
        with when(pad[SAMPLE_BYTES] > 0):
            for y, start, end in job.margins():
                fill_row(Span(out.row(0, y) + start * part.step, part.step), end - start, pad)
        if part.bits == 8 and self.interpolation in ("linear", "area"):
            with when(can_halve(job, self.interpolation)):
                halve(job, part, out)
                leave()
        averages = self.interpolation in FILTERS
        if part.bits == 8 and not averages:
            resize_bytes(job, part, scratch, nearest, out)
        else:
            channels = [replace(part, offset=offset) for offset in range(0, part.step, part.dtype.itemsize)]
            if averages:
                samples = sample_averaged(job, channels, scratch, self.interpolation)
            else:
                samples = sample_two_taps(job, channels, scratch, nearest)
            for y, x, values in samples:
                whole = [round_half_even(value if averages else value * (1 / ONE)) for value in values]
                codes = [(code.clip(0, 2**part.bits - 1) << part.shift).to(part.dtype) for code in whole]
                store_pixels(
                    [(out.row(0, y) + x * part.step).view(part.dtype)], [interleave(codes)], job.across.end - x
                )


@dataclass(frozen=True)
class Resize:
    """`pads` has a sample for each plane, and after it a byte that says whether to fill the margins with it."""

    format: str
    interpolation: str

    def emit(self, packed_job: Pointer, destination: Pointer, pads: Pointer, memory: Pointer, capacity: Vec) -> None:
        for number, part in enumerate(FORMATS[self.format].planes):
            kernel = kernel_address(_ResizePlane(replace(part, plane=0, offset=0), self.interpolation))
            planes = (each.view(index_type()) + 2 * number for each in (Job.planes_of(packed_job), destination))
            needed = call(kernel, packed_job, *planes, pads + number * (SAMPLE_BYTES + 1), memory, capacity)
            with when(needed > 0):
                leave(needed)
