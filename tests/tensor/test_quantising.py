import itertools

import numpy as np
import onnx
import pytest
from support.guards import guarded

import visoc
from visoc.tensor.layout import Layout
from visoc.tensor.quantising import dequantize, quantize
from visoc.tools.rivals import onnxruntime_runner

DTYPES = ["int8", "uint8", "int16", "uint16", "int32"]
AWKWARD = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e10, -1e10, -0.0, 1e-42, 0.25, 0.75, -0.25]


def along(values, axis, rank):
    return np.reshape(values, [-1 if each == axis else 1 for each in range(rank)])


def defined_quantize(x, scale, zero, axis, dtype):
    with np.errstate(over="ignore"):
        steps = np.nan_to_num(x / along(np.float32(scale), axis, x.ndim))
    whole = np.rint(steps).astype(np.float64) + along(zero, axis, x.ndim)
    return whole.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def defined_dequantize(q, scale, zero, axis):
    return (q.astype(np.int64) - along(zero, axis, q.ndim)).astype(np.float32) * along(np.float32(scale), axis, q.ndim)


def defined_pack(x, fill, order, align=None, block=None, item_stride=None):
    multiples = [(align or {}).get(letter, 1) for letter in "nchw"]
    x = np.pad(x, [(0, -length % by) for length, by in zip(x.shape, multiples, strict=True)], constant_values=fill)
    axes = ["nchw".index(letter) for letter in order]
    if block:
        x = np.pad(x, [(0, 0), (0, -x.shape[1] % block), (0, 0), (0, 0)], constant_values=fill)
        x, axes = np.moveaxis(x.reshape(len(x), -1, block, *x.shape[2:]), 2, -1), [*axes, 4]
    x = x.transpose(axes)
    if item_stride:
        x = np.pad(x.reshape(len(x), -1), [(0, 0), (0, item_stride - x[0].size)], constant_values=fill)
    return x


def scales(random, shape, axis, dtype):
    count = None if axis is None else shape[axis]
    return random.uniform(0.01, 0.1, count), random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, count)


def both_ways(random, x, dtype, axis, side="end", **storage):
    scale, zero = scales(random, x.shape, axis, dtype)
    layout = Layout(x.shape, **storage) if storage else None
    whole = defined_quantize(x, scale, zero, axis, dtype)
    stored = defined_pack(whole, zero if np.ptp(zero) == 0 else 0, **storage) if storage else whole
    q = quantize(x, scale, zero, axis, dtype, guarded(~stored, side), layout=layout)
    np.testing.assert_array_equal(q, stored, f"{x.shape} {axis} {storage}", strict=True)
    real = dequantize(q, scale, zero, axis, guarded(np.full(x.shape, np.nan, np.float32), side), layout=layout)
    np.testing.assert_array_equal(real, defined_dequantize(whole, scale, zero, axis), strict=True)


def noise(random, shape, side="end"):
    return guarded(random.normal(0, 4, shape).astype(np.float32), side)


@pytest.mark.parametrize("dtype", DTYPES)
def test_awkward_values_saturate_and_tie_as_defined(host, random, dtype):
    x = np.concatenate([random.permutation(AWKWARD * 9), np.arange(-70_000, 70_000, 0.25)]).astype(np.float32)
    for zero in (1, np.iinfo(dtype).min, np.iinfo(dtype).max):
        q = quantize(x, 0.5, zero, dtype=dtype)
        np.testing.assert_array_equal(q, defined_quantize(x, 0.5, zero, None, dtype), strict=True)
        np.testing.assert_array_equal(dequantize(~q, 0.3, zero), defined_dequantize(~q, 0.3, zero, None), strict=True)


def test_values_beside_a_tie_round_as_their_quotient_does(host, random):
    for scale in np.float32([*random.uniform(0.01, 1, 20), 1e-37, 1e36]):
        ties = (np.arange(-256, 256, dtype=np.float32) + 0.5) * scale
        x = np.zeros((9, 512, 64), np.float32)  # alone in a tile, so that no neighbour forces a division
        x[..., 5] = (ties.view(np.int32) + np.arange(-4, 5, dtype=np.int32)[:, None]).view(np.float32)
        for zero in (-128, 127):
            np.testing.assert_array_equal(quantize(x, scale, zero), defined_quantize(x, scale, zero, None, "int8"))


def test_ties_round_before_the_zero_point_is_added():
    assert quantize([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5], 1, 1).tolist() == [-1, -1, 1, 1, 3, 3]


@pytest.mark.parametrize("side", ["start", "end"])
def test_every_length_stays_inside_its_arrays(host, random, side):
    for length in range(1, 140):
        both_ways(random, noise(random, length, side), "int8", None, side)


def test_each_axis(host, random):
    for shape, axis in itertools.product([(2, 3, 70), (37, 64, 3)], range(3)):
        both_ways(random, noise(random, shape), "uint8", axis)


def test_it_agrees_with_onnx_runtime(random):
    x, (scale, zero) = noise(random, (2, 5, 333)), scales(random, (2, 5), 1, "int8")
    text = f"""<ir_version: 10, opset_import: ["": 21]> pair (float[2, 5, 333] x) => (int8[2, 5, 333] q, float[] y)
        <float[5] s = {{{str(np.float32(scale).tolist())[1:-1]}}}, int8[5] z = {{{str(zero.tolist())[1:-1]}}}>
        {{q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)}}"""
    q, y = onnxruntime_runner(onnx.parser.parse_model(text).SerializeToString(), 1)(x)
    np.testing.assert_array_equal(quantize(x, scale, zero, axis=1), q)
    np.testing.assert_array_equal(dequantize(q, scale, zero, axis=-2), y)


STORAGES = [
    (3, {"order": "nhwc", "align": {"c": 4}}),
    (21, {"order": "nhwc", "align": {"c": 32, "w": 4}}),
    (21, {"order": "nchw", "block": 16}),
    (3, {"order": "nhwc", "item_stride": 5 * 19 * 4}),
    (2, {"order": "nchw", "align": {"w": 32, "h": 2}}),
    (3, {"order": "nhwc", "block": 2}),
]


@pytest.mark.parametrize(("channels", "storage"), STORAGES)
def test_vendor_layouts(host, random, channels, storage):
    for axis, side in ((None, "end"), (1, "start"), (1, "end")):
        both_ways(random, noise(random, (2, channels, 5, 19), side), "int8", axis, side, **storage)


def random_case(random):
    """A view with any strides, and any storage for it."""
    shape = random.choice([1, 2, 3, 4, 5, 17, 33], 4, p=[0.25, 0.15, 0.15, 0.1, 0.1, 0.15, 0.1])
    steps, order = random.choice([1, 1, 1, 1, 1, -1, 2, 3], 4), random.permutation(4)
    memory = noise(random, (shape * abs(steps))[order], random.choice(["start", "end"]))
    x = memory.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    return x, {
        "order": "".join(random.permutation(list("nchw"))),
        "align": {str(letter): int(random.choice([2, 4, 16])) for letter in random.choice(list("nchw"), 2)},
        "block": random.choice([None, None, 2, 4, 16]),
    }


@pytest.mark.parametrize("cases", [25, pytest.param(250, marks=pytest.mark.slow)])
def test_any_strides_to_any_layout(random, cases):
    for _ in range(cases):
        x, storage = random_case(random)
        both_ways(random, x, "int8", random.choice([None, None, 0, 1, 2, 3]), **storage)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
def test_packing_moves_any_element_unchanged(random, dtype):
    for channels, storage in STORAGES[:3]:
        x = guarded(random.uniform(0, 255, (2, channels, 5, 19)).astype(dtype))
        layout = Layout(x.shape, **storage)
        stored = layout.pack(x, fill=7)
        np.testing.assert_array_equal(stored, defined_pack(x, 7, **storage), strict=True)
        np.testing.assert_array_equal(layout.unpack(guarded(stored.ravel())), x, strict=True)


def test_horizons_published_strides():
    layout = Layout((1, 3, 212, 212), align={"h": 32, "w": 32})
    assert [2 * stride for stride in layout.strides] == [301056, 100352, 448, 2]


def test_a_channels_last_tensor_gains_a_channel_stride(random):
    x = noise(random, (1, 9, 11, 3))
    q = quantize(x, 0.1, -3, layout=Layout(x.shape, axes="nhwc", align={"c": 4}))
    np.testing.assert_array_equal(q[..., :3], defined_quantize(x, 0.1, -3, None, "int8"))
    assert (q[..., 3] == -3).all()


def test_shifts_are_powers_of_two():
    assert quantize([[1.25, -3], [1.25, -3]], shift=np.uint8([2, 0]), axis=0).tolist() == [[5, -12], [1, -3]]
    assert dequantize(np.int32([4096, -6144]), shift=12).tolist() == [1, -1.5]


def test_odd_arrays(random):
    assert quantize(1.5, 0.5).shape == () and quantize(np.zeros((0, 3)), [1, 2, 3], axis=1).shape == (0, 3)
    x = noise(random, 40)
    unaligned = np.zeros(40, "u1,f4")["f1"]
    unaligned[:] = x
    for form in (x.astype(">f4"), x.astype(np.float64), unaligned, x.tolist(), np.broadcast_to(x, (3, 40))):
        assert (quantize(form, 0.1) == defined_quantize(x, 0.1, 0, None, "int8")).all()


X = np.zeros((1, 2, 3, 4), np.float32)
REFUSALS = [
    *((lambda bad=bad: quantize(X, bad), "scale must") for bad in (0.0, -1.0, np.nan, np.inf, 1e-60, 1e60, "1")),
    (lambda: dequantize(X.astype("i1"), [1, 0], axis=1), "scale must"),
    (lambda: quantize(X, [1, 2]), "give the axis"),
    (lambda: quantize(X, [1, 2], axis=2), "axis 2 has 3"),
    (lambda: quantize(X, 1.0, axis=4), "axis must"),
    (lambda: quantize(X, 1.0, 128), "fit int8"),
    (lambda: quantize(X, 1.0, 0.5), "whole"),
    (lambda: quantize(X, 1.0, dtype="int4"), "dtype must"),
    (lambda: quantize(X), "either"),
    (lambda: quantize(X, 1.0, shift=1), "either"),
    (lambda: quantize(X, shift=0.5), "shift must"),
    (lambda: quantize(X, 1.0, out=np.zeros(3, "i1")), "out must"),
    (lambda: quantize(X, 1.0, dtype="int32", out=X.view("i4")), "overlaps"),
    (lambda: quantize(X, 1.0, layout="nhwc"), "visoc.Layout"),
    (lambda: dequantize(X, 1.0), "q must"),
    (lambda: dequantize(np.zeros(23, "i1"), 1.0, layout=Layout(X.shape)), "24 elements.*has 23"),
    (lambda: Layout((1, 2, 4, 3)).pack(X), "shape"),
    (lambda: Layout(X.shape).pack(X.astype("u1"), fill=256), "fill"),
    (lambda: Layout(X.shape, "nhw"), "rearrange"),
    (lambda: Layout((2, 3)), "one letter"),
    (lambda: Layout(X.shape, align={"c": 0}), "alignment"),
    (lambda: Layout(X.shape, item_stride=23), "at least 24"),
    (lambda: Layout(X.shape, align={"w": 1 << 40}), "limit"),
]


@pytest.mark.parametrize(("call", "message"), REFUSALS)
def test_refusals(call, message):
    with pytest.raises(visoc.ArgumentError, match=message):
        call()
