import tracemalloc

import numpy as np
import pytest
from support import networks
from support.graphs import Net
from support.guards import guarded

import visoc

SCALE, ZERO = np.float32(0.05), 121


def through(channels, height=5, width=19, batch=1, zero=np.uint8(ZERO), before=None):  # noqa: B008
    """A model that gives back its input, rounded to the steps of SCALE."""
    net = Net()
    x = net.input([batch, channels, height, width])
    x = net.quantised(net(before, x) if before else x, SCALE, zero)
    return visoc.load(net.model(net.quantised(net("MaxPool", x, kernel_shape=[1, 1]), SCALE, zero)))


def stem():
    """A first layer of three channels, which the engine stores without padding."""
    net = Net()
    x = net.quantised(net.input([1, 3, 6, 21]), SCALE)
    return visoc.load(net.model(net.quantised(net.integer_conv(x, 3, 18, (3, 3), pads=[1] * 4), SCALE)))


def real(integers, zero=ZERO):
    return (integers.astype(np.float32) - zero) * SCALE


def stored(nchw, layout, channels=None, fill=7):
    if layout == "nchw":
        return nchw.copy()
    padding = 0 if layout == "nhwc" else channels - nchw.shape[1]
    return np.pad(nchw.transpose(0, 2, 3, 1), [(0, 0)] * 3 + [(0, padding)], constant_values=fill)


def test_ports_describe_themselves():
    port = through(20).inputs[0]
    assert (port.name, port.shape, port.dtype, port.layout) == ("x", (1, 20, 5, 19), np.float32, "nchw")
    assert (port.padded_shape, port.integer_dtype, port.scale, port.zero_point) == (
        (1, 5, 19, 32),
        "uint8",
        SCALE,
        ZERO,
    )
    assert [through(channels).outputs[0].padded_shape[3] for channels in (1, 3)] == [1, 4]
    assert str(port) == "x: float32 1x20x5x19; as uint8, scale 0.05 and zero point 121"
    assert through(3, before="Abs").inputs[0].scale is None


@pytest.mark.parametrize("layout", ["nchw", "nhwc", "padded"])
@pytest.mark.parametrize("integers", [False, True])
def test_every_form_goes_in_and_out_where_it_lies(random, host, layout, integers):
    model, q = through(20), random.integers(0, 256, (1, 20, 5, 19), np.uint8)
    given = stored(q if integers else real(q), layout, 32)
    for side in ("start", "end"):
        out = guarded(np.full_like(given, 7), side)
        run = model.bind(
            guarded(given, side), out=out, layout=layout, output_layout=layout, quantized=integers, raw=integers
        )
        assert run()[0] is out
        np.testing.assert_array_equal(out, given)
    assert len(run._forms) == 2, "a buffer was copied"


@pytest.mark.parametrize(
    ("channels", "width", "zero"), [(1, 3, np.int8(-5)), (3, 1, np.int16(300)), (16, 17, np.uint16(9))]
)
@pytest.mark.parametrize("layout", ["nchw", "padded"])
def test_other_integers_and_sizes(random, channels, width, zero, layout):
    model, limits = through(channels, 4, width, 2, zero), np.iinfo(zero.dtype)
    q = random.integers(limits.min, limits.max + 1, (2, channels, 4, width), zero.dtype)
    given = guarded(stored(q, layout, model.inputs[0].padded_shape[3], zero))
    np.testing.assert_array_equal(model.forward(given, layout=layout, quantized=True)[0], real(q, zero))
    np.testing.assert_array_equal(model.forward(real(q, zero), output_layout=layout, raw=True)[0], given)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
def test_views_of_pictures_are_read_in_place(random, host, dtype):
    model, bgr0 = stem(), guarded(random.integers(0, 6, (1, 9, 30, 4)).astype(dtype))
    view = bgr0[:, 3:, 9:, 2::-1]
    run = model.bind(view, layout="nhwc")
    assert "x" in run._forms
    for _ in range(2):
        expected = model.forward(np.ascontiguousarray(view.transpose(0, 3, 1, 2), np.float32))[0]
        np.testing.assert_array_equal(run()[0], expected)
        bgr0[...] = bgr0[:, ::-1].copy()


@pytest.mark.parametrize(
    "change", [lambda x: x.astype(">f4"), np.asfortranarray, lambda x: x.repeat(2, 3)[..., ::2], np.ndarray.tolist]
)
def test_what_kernels_cannot_reach_is_converted(random, change):
    x = real(random.integers(0, 256, (1, 3, 5, 19)))
    out = np.zeros((1, 3, 5, 38), np.float32)[..., ::-2]
    through(3).forward(change(x), out=out)
    np.testing.assert_array_equal(out, x)


def test_a_bound_call_allocates_no_tensor():
    model = through(16, 128, 128)
    run = model.bind(np.zeros((1, 128, 128, 16), np.uint8), layout="nhwc", quantized=True)
    run()
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 128 * 128


def test_batches_several_ports_and_layers_outside_the_engine(random):
    net = Net()
    a, b = (net.quantised(net.input([1, 4, 3, 3], name), SCALE) for name in "ab")
    total = net.quantised(net("Add", a, b), 2 * SCALE)
    flipped = net("Neg", total)
    again = net.quantised(net("Relu", net.quantised(flipped, 2 * SCALE)), 2 * SCALE)
    model = visoc.load(net.model(total, flipped, again))
    q = random.integers(70, 180, (2, 5, 4, 3, 3), np.uint8) | 1  # so that the sums need no rounding
    outputs = model.forward(
        stored(q[0], "nhwc"), real(q[1]), layout=["nhwc", None], quantized=[True, False], raw=[True, False, False],
        output_layout=["nhwc", None, "nchw"],
    )  # fmt: skip
    np.testing.assert_array_equal(outputs[0], stored(q.sum(0) // 2, "nhwc"))
    np.testing.assert_allclose(outputs[1], -real(q).sum(0), atol=1e-5)
    np.testing.assert_allclose(outputs[2], np.maximum(-real(q).sum(0), 0), atol=1e-5)


def test_a_float_model_with_free_lengths_takes_the_same_options(random):
    net = Net()
    model, x = visoc.load(net.model(net("Neg", net.input([1, 3, None, None])))), random.random((2, 4, 5, 3), np.float32)
    out = np.zeros_like(x)
    assert model.forward(x, layout="nhwc", output_layout="nhwc", out=out)[0] is out
    np.testing.assert_array_equal(out, -x)
    np.testing.assert_array_equal(model.forward(x, layout="nhwc")[0], -x.transpose(0, 3, 1, 2))


def test_a_bound_frame_is_preprocessed_anew_and_scales_may_differ_by_channel():
    model = visoc.compile(networks.classifier(softmax=False), networks.frames(8), preset="imagenet", ranges="min-max")
    pixels = np.zeros((90, 120, 4), np.uint8)
    run = model.bind(visoc.Frame.from_array(pixels, "bgr0"))
    for seed in (20, 21):
        pixels[..., 2::-1] = networks.photo(seed)
        tensor = model.preprocess(networks.frames(1, seed)[0])[0]
        np.testing.assert_array_equal(run()[0], model.forward(tensor)[0])
    inner = model.until(model.tensor_names[1])
    port, integers = inner.outputs[0], inner.forward(tensor, raw=True)[0]
    assert port.scale.shape == (16, 1, 1)
    np.testing.assert_array_equal(
        (integers.astype(np.float32) - port.zero_point) * port.scale, inner.forward(tensor)[0]
    )


X = np.zeros((1, 3, 5, 19), np.float32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layout": "hwc"}, "did you mean 'nhwc'"),
        ({"layout": "nhwc"}, r"has the shape \(1, 3, 5, 19\), not"),
        ({"layout": ["nchw", "nchw"]}, "needs 1 value"),
        ({"quantized": True}, "array of uint8"),
        ({"quantised": True}, "did you mean 'quantized'"),
        ({"out": X}, "overlaps"),
        ({"out": X[:, :2].copy()}, r"must be float32 \(1, 3, 5, 19\)"),
        ({"out": X.copy(), "raw": True}, "must be uint8"),
        ({"out": np.broadcast_to(X, X.shape)}, "writable"),
        ({"out": np.zeros((1, 5, 19, 2), "f"), "output_layout": "padded"}, "padded shape"),
    ],
)
def test_buffers_that_do_not_fit_are_refused(options, message):
    with pytest.raises(visoc.ArgumentError, match=message):
        through(3).bind(X, **options)


def test_a_port_outside_the_engine_has_no_integers():
    with pytest.raises(visoc.ArgumentError, match="no integer form"):
        through(3, before="Abs").forward(X.astype(np.uint8), quantized=True)
