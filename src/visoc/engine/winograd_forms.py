"""Winograd's ways to make several outputs of a three-tap filter from fewer products, all in integers.

Along one axis, `outputs(inputs(d) * (filter @ g))` is `scale` times the true outputs. The transforms take any
values that add and multiply, so the same code emits instructions and gives its own matrices.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Transform = Callable[[Sequence[Any]], list[Any]]


@dataclass(frozen=True)
class Form:
    stride: int
    size: int  # outputs
    scale: int
    filter: tuple[tuple[int, int, int], ...]
    inputs: Transform
    outputs: Transform
    input_cost: int  # instructions
    output_cost: int

    @property
    def span(self) -> int:
        return (self.size - 1) * self.stride + 3

    @property
    def points(self) -> int:
        return len(self.filter)

    @property
    def input_gain(self) -> int:
        """How much larger a value can get in both passes of the input transform."""
        return int(np.abs(self.inputs(list(np.eye(self.span, dtype=int)))).sum(1).max()) ** 2

    @property
    def filter_gain(self) -> int:
        return int(np.abs(self.filter).sum(1).max()) ** 2

    @property
    def shift(self) -> int:
        """The power of two in `scale` squared: these many bits of a 32-bit sum are lost to it."""
        return 2 * ((self.scale & -self.scale).bit_length() - 1)

    @property
    def odd_inverse(self) -> int:
        """Multiplying by this, modulo 2**32, divides exactly by the rest of `scale` squared."""
        return (pow(self.scale**2 >> self.shift, -1, 1 << 32) + (1 << 31)) % (1 << 32) - (1 << 31)


def _inputs_4(d: Sequence[Any]) -> list[Any]:
    a, b, c, e = d[4] - d[2] * 4, d[3] - d[1] * 4, d[4] - d[2], (d[3] - d[1]) * 2
    return [(d[0] - d[2]) * 4 + c, a + b, a - b, c + e, c - e, d[5] - d[3] - e * 2]


def _outputs_4(m: Sequence[Any]) -> list[Any]:
    a, b, c, d = (m[1] + m[2]) * 4, (m[1] - m[2]) * 4, m[3] + m[4], m[3] - m[4]
    return [m[0] * 2 + a + c, b + d * 2, a + c * 4, b + d * 8 + m[5] * 8]


def _inputs_strided(d: Sequence[Any]) -> list[Any]:
    # The even inputs meet the outer taps, as a two-tap filter; the odd ones meet only the middle tap.
    a, b = d[6] - d[2], d[6] - d[4]
    return [(d[0] - d[4]) * 2 + a, b - d[2] * 2, b + (d[2] - d[4]) * 2, a, d[8] - d[4] - a * 2, *d[1::2]]


def _outputs_strided(m: Sequence[Any]) -> list[Any]:
    a, b = m[1] + m[2], m[1] - m[2]
    return [m[0] + a + m[3] + m[5], b + m[3] * 2 + m[6], a + m[3] * 4 + m[7], b + m[3] * 8 + m[4] + m[8]]


FORMS = {
    "F(2,3)": Form(
        1, 2, 2, ((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)),
        lambda d: [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]],
        lambda m: [m[0] + m[1] + m[2], m[1] - m[2] - m[3]], 4, 4,
    ),
    "F(4,3)": Form(
        1, 4, 24, ((3, 0, 0), (-1, -1, -1), (-1, 1, -1), (1, 2, 4), (1, -2, 4), (0, 0, 3)),
        _inputs_4, _outputs_4, 17, 17
    ),
    "F(4,3)/2": Form(
        2, 4, 6, ((3, 0, 0), (-3, 0, -3), (-1, 0, 1), (1, 0, 2), (0, 0, 6), *[(0, 6, 0)] * 4),
        _inputs_strided, _outputs_strided, 13, 15,
    ),
}  # fmt: skip
