"""Rounds weights one input at a time, and lets the inputs still to come make up for each error.

Inputs are correlated, so much of one weight's error can be cancelled by its neighbours'. This is the method of GPTQ
(Frantar and others, 2022), on the covariance of a layer's input channels.
"""

import numpy as np

from visoc.base.arrays import Array
from visoc.graph.quads import QUAD_LIMIT, quad_of

_LEAST_DAMPING = 0.02


def compensation(covariance: Array, observations: int) -> Array:
    """Row j says how much of each earlier input's rounding error goes into the weights of input j."""
    variances = np.diag(covariance)
    # With few observations for so many channels, much of the covariance is chance.
    damping = (variances + variances.mean() * _LEAST_DAMPING + 1e-30) * (_LEAST_DAMPING + len(variances) / observations)
    backwards = np.linalg.cholesky((covariance + np.diag(damping))[::-1, ::-1])[::-1, ::-1]
    return np.ascontiguousarray((backwards / np.diag(backwards)).T, np.float32)


def round_with_feedback(weights: Array, feedback: Array, steps: Array, limit_quads: bool) -> Array:
    """`weights` are (inputs, sums), in units of their integers; `steps` are the inputs' own."""
    exact, steps = np.ascontiguousarray(weights, np.float32), steps.astype(np.float32)
    rounded, errors = np.empty_like(exact), np.empty_like(exact)
    room = np.full((2, len(exact) // 4 + 2, exact.shape[1]), QUAD_LIMIT if limit_quads else np.inf, np.float32)
    for j, quad in enumerate(quad_of(np.arange(len(exact)))):
        wanted = np.rint(exact[j] + feedback[j, :j] @ errors[:j] * steps[j])
        rounded[j] = np.minimum(np.maximum(wanted, -room[0, quad]), room[1, quad]).clip(-127, 127)
        room[:, quad] -= np.maximum([-rounded[j], rounded[j]], 0)
        errors[j] = (exact[j] - rounded[j]) / steps[j]
    return rounded
