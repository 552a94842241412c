"""Folds a layer's float steps into the fewest that give its output's integers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from visoc.base.arrays import Array
from visoc.graph.layers import Step, Tensor

_SMALLEST, _LARGEST = 2.0**-100, 2.0**60  # so that no constant is denormal, and no product infinite


# exp(-x) is close to ((min(SLOPE * x, KNEE) - KNEE)**2 + FLOOR)**32. The three are a minimax fit of SiLU itself.
_SILU_SLOPE, _SILU_KNEE, _SILU_FLOOR = 0.02205135, 0.70968692, 0.49635369


def silu_steps(channels: int) -> list[Step]:
    """SiLU within 5e-4. Both scales fold away."""
    slope, *constants = (np.full(channels, number) for number in (_SILU_SLOPE, _SILU_KNEE, _SILU_FLOOR, 1.0))
    return [Step("scale", (slope,)), Step("silu", tuple(constants)), Step("scale", (1 / slope,))]


def _scaled(steps: list[Step], gain: Array) -> list[Step]:
    """`steps` and then a multiplication, which moves back through them to the first that can absorb it."""
    *earlier, last = steps
    moved = replace(last, constants=tuple(constant * gain for constant in last.constants))
    if last.kind in ("affine", "scale", "multiply"):
        return [*earlier, moved]
    if last.kind == "add" or (last.kind == "clamp" and (gain > 0).all()):
        return [*_scaled(earlier, gain), moved]
    if last.kind == "leaky" and (gain > 0).all():
        return [*_scaled(earlier, gain), last]
    if last.kind == "silu" and (gain > 0).all():
        # With x times t, and the constants to match, the numerator grows by t and the denominator by t**64.
        t, (knee, floor, one) = gain ** (-1 / 63), last.constants
        return [*_scaled(earlier, t), Step("silu", (knee * t, floor * t**2, one * t**64))]
    return [*steps, Step("scale", (gain,))]


def finish_steps(steps: Sequence[Step], output: Tensor) -> tuple[Step, ...] | None:
    """Steps on real values, the first of them affine, as the fewest float32 steps that end in `output`'s units.

    All folding is in float64, so each constant is rounded once. None if a constant is too large to be safe.
    """
    channels, folded = output.shape[0], [steps[0]]
    for step in (*steps[1:], Step("scale", (np.full(channels, 1 / output.scale),))):
        if step.kind in ("affine", "scale") and not np.any(step.constants[1:]):
            folded = _scaled(folded, step.constants[0])
        elif step.kind == "affine" and folded[-1].kind == "affine":
            (gain, offset), (earlier_gain, earlier_offset) = step.constants, folded[-1].constants
            folded[-1] = Step("affine", (earlier_gain * gain, earlier_offset * gain + offset))
        else:
            folded.append(step)
    limits = output.low - output.zero, output.high - output.zero
    bounds = folded.pop().constants if folded[-1].kind == "clamp" else [np.full(channels, limit) for limit in limits]
    folded.append(Step("clamp", tuple(np.clip(bound, *limits) for bound in bounds)))
    if not all(
        (abs(constant) < _LARGEST).all() for step in folded if step.kind != "clamp" for constant in step.constants
    ):
        return None
    return tuple(replace(step, constants=tuple(map(_to_float32, step.constants))) for step in folded)


def _to_float32(constant: Array) -> Array:
    return np.where(abs(constant) < _SMALLEST, 0, constant.clip(-_LARGEST, _LARGEST)).astype(np.float32)
