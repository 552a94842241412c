"""A vector kernel of your own, compiled for this CPU and submitted to a device: own_kernel.py"""

from dataclasses import dataclass

import numpy as np

import visoc
from visoc.simd import Pointer, Vec, i16, link, loop, target, u8


@dataclass(frozen=True)
class Changed:
    """255 where two planes differ by more than `threshold`, and else 0. A kernel's fields are constants of its code."""

    threshold: int

    def emit(self, first: Pointer, second: Pointer, out: Pointer, count: Vec):
        # This runs once, to write the code: `loop` is a loop on the machine, while a Python loop would unroll.
        def compare(start, lanes):
            difference = abs(first.load(start, lanes).to(i16) - second.load(start, lanes).to(i16))
            out[start] = ((difference - self.threshold).clip(0, 1) * 255).to(u8)

        lanes = 2 * target().lanes
        whole = count - count % lanes
        for start in loop(0, whole, lanes):
            compare(start, lanes)
        for start in loop(whole, count):
            compare(start, 1)


def changed(first, second, threshold):
    """A kernel checks nothing, so its caller must."""
    first, second = (np.ascontiguousarray(plane, np.uint8) for plane in (first, second))
    if first.shape != second.shape:
        raise ValueError("the planes must have the same shape")
    out = np.empty_like(first)
    link(Changed(threshold)).call(first.ctypes.data, second.ctypes.data, out.ctypes.data, out.size)  # frees the GIL
    return out


planes = np.random.default_rng(0).integers(0, 256, (5, 719, 1279), np.uint8)
with visoc.Device() as device:
    tasks = [device.submit(changed, planes[k], planes[k + 1], threshold=40, priority=10) for k in range(4)]
masks = np.stack([task.result() for task in tasks])
print("the same as NumPy:", np.array_equal(masks, 255 * (abs(np.diff(planes.astype(int), axis=0)) > 40)))
