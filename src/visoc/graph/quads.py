"""The bound on weights that lets a CPU without dot products multiply bytes exactly.

Such a CPU can add four byte products in 16 bits: those of inputs 0, 1, 4, 5 or of 2, 3, 6, 7 in each eight. The
compiler rounds weights so that no input can overflow such a quad, and the engine checks each layer for itself.
"""

import numpy as np

from visoc.base.arrays import Array

# The most that a quad's positive weights may sum to, and its negative ones.
QUAD_LIMIT = ((1 << 15) - 1) // 255


def quad_of(inputs: Array) -> Array:
    return np.asarray(inputs // 8 * 2 + inputs // 2 % 2)


def largest_quads(weights: Array) -> Array:
    """For each output of (outputs, inputs, ...): the largest sum of one sign within a quad."""
    padded = np.zeros((len(weights), -(-weights.shape[1] // 8) * 8, weights[0, 0].size), np.float32)
    padded[:, : weights.shape[1]] = weights.reshape(*weights.shape[:2], -1)
    members = [padded[:, first::8] for first in (0, 1, 4, 5, 2, 3, 6, 7)]
    sums = [
        sum(np.maximum(sign * member, 0) for member in quad) for sign in (1, -1) for quad in (members[:4], members[4:])
    ]
    return np.asarray(np.max(sums, (0, 2, 3)))
