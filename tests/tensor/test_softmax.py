import numpy as np
import pytest
from support.arithmetic import exp
from support.guards import guarded

import visoc
from visoc.tensor.softmax import softmax


def defined(x, axis):
    """The very bits: a last axis is summed in up to 16 lanes, and any other in order."""
    last = np.prod(x.shape[axis:]) == x.shape[axis]
    x = np.moveaxis(x, axis, 0)
    powers = x - x.max(0)
    weights = np.where(powers >= -80, exp(powers), np.float32(0))
    lanes = min(16, 2 ** int(np.log2(len(x)))) if last else 1
    whole = len(x) // lanes * lanes
    sums = np.cumsum(weights[:whole].reshape(-1, lanes, *x.shape[1:]), 0)[-1]
    sums[lanes - (len(x) - whole) :] += weights[whole:]
    while len(sums) > 1:
        sums = np.add(*np.split(sums, 2))
    return np.moveaxis(weights * (1 / sums), 0, axis)


@pytest.mark.parametrize("side", ["start", "end"])
def test_every_target_gives_the_defined_bits(host, random, side):
    cases = [((3, n), 1) for n in (1, 2, 3, 15, 16, 17, 1000)] + [((2, 7, n), 1) for n in (3, 64, 70)]
    for shape, axis in cases:
        x = guarded(random.normal(0, 20, shape).astype(np.float32), side)
        result = softmax(x, axis, guarded(np.zeros_like(x), side))
        np.testing.assert_array_equal(result, defined(x, axis), strict=True)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_it_is_near_the_real_formula(random, axis):
    x = random.normal(1000, 5, (70, 21, 100)).astype(np.float32)[::-1]
    weights = np.exp(x.astype(np.float64) - 1000)
    np.testing.assert_allclose(softmax(x, axis), weights / weights.sum(axis, keepdims=True), rtol=2e-5)


@pytest.mark.parametrize(("dtype", "axis"), [("int8", 1), ("uint8", 0), ("int32", 1)])
def test_quantised_values_give_what_their_floats_give(host, random, dtype, axis):
    q = guarded(random.integers(0, 127, (70, 70)).astype(dtype))
    for scale, zero in ((np.float32(0.1), 3), (random.random(70, np.float32), random.integers(0, 9, 70))):
        x = np.moveaxis((np.moveaxis(q, axis, -1).astype(int) - zero).astype(np.float32) * scale, -1, axis)
        np.testing.assert_array_equal(softmax(q, axis, scale=scale, zero_point=zero), defined(x, axis))


def test_masks_give_zero_and_lines_with_no_answer_give_nan(host):
    x = np.float32([[0, -np.inf, 0], [np.nan, 1, 2], [1, 2, np.nan], [1, np.inf, 2], [-np.inf] * 3])
    expected = np.float32([[0.5, 0, 0.5], *[[np.nan] * 3] * 4]).tobytes()
    assert softmax(x).tobytes() == softmax(x.T, 0).T.tobytes() == expected


def test_refusals():
    x = np.zeros((2, 3), np.float32)
    assert softmax(x[:0]).shape == (0, 3)
    for arguments, message in [
        ({"x": x, "axis": 2}, "axis must"),
        ({"x": x, "out": x}, "overlaps"),
        ({"x": x.astype("i1")}, "needs its scale"),
        ({"x": x, "scale": 0.5}, "with a scale"),
        ({"x": x.astype("i1"), "scale": [1, 2]}, "3 steps"),
    ]:
        with pytest.raises(visoc.ArgumentError, match=message):
            softmax(**arguments)
