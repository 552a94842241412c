import logging
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from support import networks
from support.clips import write_clip
from support.graphs import Net, run_onnxruntime
from support.networks import frames, photo

import visoc
from visoc.compiler.clipping import METHODS, kept_fraction
from visoc.compiler.rounding import compensation, round_with_feedback
from visoc.compiler.samples import CalibrationData, Store
from visoc.engine.plan import Stage


def relative_error(model, data, *inputs):
    ours, theirs = model.forward(*inputs)[0], run_onnxruntime(data, *(x.astype(np.float32) for x in inputs))[0]
    return np.sqrt(((ours - theirs) ** 2).mean() / theirs.var())


def bits_of(model):
    return {row.name: row.bits for row in model.network.plan.info if row.multiply_adds}


def test_scores_beside_large_coordinates_survive():
    data = networks.yolov8()
    model = visoc.compile(data, frames(24))
    tensor = model.preprocess(frames(1, 99)[0])[0]
    assert abs(model.forward(tensor)[0] - run_onnxruntime(data, tensor)[0])[0, 4:].max() < 0.02


def test_a_last_concat_of_an_unknown_head_stays_in_float(random):
    net = Net()
    x = net("Relu", net.conv(net.input([1, 3, 8, 8]), 3, 16, 3))
    places, scores = net("Mul", net("Sigmoid", net.conv(x, 16, 4)), 640.0), net("Sigmoid", net.conv(x, 16, 2))
    data, x = net.model(net("Concat", places, scores, axis=1)), random.random((65, 3, 8, 8), np.float32)
    assert abs(visoc.compile(data, x[1:]).forward(x[:1])[0] - run_onnxruntime(data, x[:1])[0])[0, 4:].max() < 0.02


def test_equalising_saves_small_channels_through_joins_pools_and_sums(random):
    net, sizes = Net(), np.logspace(-1.5, 1, 16).reshape(1, 16, 1, 1)
    x = net("Relu", net("Mul", net.conv(net.input([1, 4, 8, 8]), 4, 16), sizes))
    pooled = net("Resize", net("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), "", [1.0, 1, 2, 2])
    halves = net("Split", net("Add", x, pooled), [8, 8], axis=1, outputs=2)
    weights = random.normal(0, 1, (8, 32, 1, 1)) / np.concatenate([sizes[:, 8:], sizes, sizes[:, :8]], 1)
    data = net.model(net("Conv", net("Concat", halves[1], pooled, halves[0], axis=1), weights))
    model = visoc.compile(data, random.random((32, 4, 8, 8)), precision={"*": "int8"})
    assert set(bits_of(model).values()) == {8}
    # With one step for all channels, the smallest would have under one level each.
    assert relative_error(model, data, random.random((1, 4, 8, 8))) < 0.03


def test_the_bias_takes_up_the_mean_error_of_the_weights(random):
    net, weights = Net(), np.full((4, 200, 1, 1), 0.003)  # under half a step of the one large weight
    weights[:, 0] = 1
    data, x = net.model(net("Conv", net.input([1, 200, 4, 4]), weights)), random.random((17, 200, 4, 4), np.float32)
    model = visoc.compile(data, x[1:], precision={"*": "int8"})
    assert abs((model.forward(x[:1])[0] - run_onnxruntime(data, x[:1])[0]).mean()) < 0.02  # uncorrected: 0.3


def test_rounding_errors_cancel_between_correlated_inputs_and_quads_fit(random):
    shared = random.normal(0, 1, (32, 2)) @ random.normal(0, 1, (2, 5000))
    x, weights = shared + random.normal(0, 0.1, shared.shape), random.normal(0, 15, (32, 50))
    rounded = round_with_feedback(weights, compensation(np.cov(x), 5000), np.ones(32), limit_quads=True)
    assert ((rounded - weights).T @ x).std() < 0.5 * ((np.rint(weights) - weights).T @ x).std()
    quads = round_with_feedback(weights * 5, np.zeros((32, 32), np.float32), np.ones(32), True).reshape(4, 2, 2, 2, 50)
    assert max(quads.clip(0).sum((1, 3)).max(), -quads.clip(None, 0).sum((1, 3)).min()) * 255 == 32640


def test_odd_depthwise_channels_neither_wrap_nor_vanish(random):
    net, weights = Net(), np.array([1e-7, 0, 10]).reshape(3, 1, 1, 1) * np.ones((3, 3))
    y = net("Conv", net.input([1, 3, 6, 6]), weights, [5.0, 0, 0], group=3, pads=[1] * 4)
    data, x = (
        net.model(net("Conv", net("Relu", y), np.eye(3).reshape(3, 3, 1, 1))),
        random.random((17, 3, 6, 6), np.float32),
    )
    model = visoc.compile(data, x[1:])
    file = model.graph.to_onnx().SerializeToString()
    for found in (model.forward(x[:1])[0], run_onnxruntime(file, x[:1])[0]):
        np.testing.assert_allclose(found[0, :2], np.broadcast_to([[[5]], [[0]]], (2, 6, 6)), atol=0.05)
        np.testing.assert_allclose(found[0, 2], run_onnxruntime(data, x[:1])[0][0, 2], atol=0.6)


def _needs_wide_layer(offset):
    """The middle layer reads a small signal on top of a large offset."""
    net = Net()
    x = net("Relu", net.conv(net("Relu", net.conv(net.input([1, 4, 8, 8]), 4, 16)), 16, 8))
    riding = net("Relu", net("Conv", x, np.eye(8).reshape(8, 8, 1, 1), np.full(8, offset)))
    middle = net("Conv", riding, np.eye(8).reshape(8, 8, 1, 1), np.full(8, -offset))
    return net.model(net.conv(net("Relu", middle), 8, 4)), f"Conv{middle[1:].split('_')[0]}"


def test_only_the_harmful_layer_is_raised_and_named(random, caplog):
    (data, layer), x = _needs_wide_layer(150.0), random.random((33, 4, 8, 8))
    with caplog.at_level(logging.INFO, "visoc"):
        model = visoc.compile(data, x[1:])
    assert [name for name, bits in bits_of(model).items() if bits == 16] == [layer]
    assert f"more time: {layer}" in caplog.text
    assert relative_error(model, data, x[:1]) < 0.05


def test_float_is_the_last_resort(random, caplog):
    (data, layer), x = _needs_wide_layer(40000.0), random.random((33, 4, 8, 8))
    model = visoc.compile(data, x[1:])
    assert layer not in bits_of(model)
    assert "left in float" in caplog.text
    assert relative_error(model, data, x[:1]) < 0.05


def test_pins_are_obeyed_and_a_bad_one_is_reported(random, caplog):
    data, layer = _needs_wide_layer(150.0)
    pins = {layer: "int8", "Conv0": "float", "Conv2": "int16", "Conv8": "int8"}
    model = visoc.compile(data, random.random((16, 4, 8, 8)), precision=pins)
    assert (bits_of(model)[layer], bits_of(model)["Conv2"], "Conv0" in bits_of(model)) == (8, 16, False)
    assert "does not pass" in caplog.text
    with pytest.raises(visoc.ArgumentError, match="no layer"):
        visoc.compile(data, random.random((16, 4, 8, 8)), precision={"Conv99": "int8"})


@pytest.mark.parametrize("method", METHODS)
def test_range_methods_clip_a_rare_outlier_but_not_a_full_range(random, method):
    def histogram(values):
        return np.histogram(values, 4096, (-256, 256))[0]

    rare = kept_fraction(method, histogram([*abs(random.normal(0, 20, 3_000_000)), 255]), 0)
    assert rare == 1 if method == "min-max" else 0.25 <= rare < 0.6
    assert kept_fraction(method, histogram(random.uniform(0, 255, 100_000)), 0) > 0.97
    assert visoc.compile(networks.classifier(), frames(16), preset="imagenet", ranges=method).network.plan


def test_mobile_layers_all_stay_in_the_engine(random):
    net = Net()
    x = net("PRelu", net.conv(net.input([1, 3, 12, 12]), 3, 24, 3), np.full((24, 1, 1), 0.2))
    x = net("Reshape", net("Transpose", net("Reshape", x, [1, 2, 12, 12, 12]), perm=[0, 2, 1, 3, 4]), [1, 24, 12, 12])
    x = net("Sigmoid", net.conv(net("Relu", net.conv(x, 24, 24, 5, group=24)), 24, 12, group=2, gain=4))
    deep = net(
        "Concat",
        net("SpaceToDepth", x, blocksize=2),
        net("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2]),
        axis=1,
    )
    x = net("ConvTranspose", net.conv(deep, 60, 8), random.normal(0, 0.3, (8, 6, 4, 4)), strides=[2, 2], pads=[1] * 4)
    data = net.model(net.conv(net("Resize", net("LeakyRelu", x), "", [1.0, 1, 2, 2], mode="linear"), 6, 2, 3))
    model = visoc.compile(data, random.normal(0, 1, (32, 3, 12, 12)))
    assert all(isinstance(segment, Stage) for segment in model.network.segments)
    assert relative_error(model, data, random.normal(0, 1, (1, 3, 12, 12))) < 0.06


def test_several_inputs_calibrate_from_npy_files(tmp_path, random):
    net = Net()
    joined = net("Concat", net.input(["n", 5], "a"), net.input(["n", 7], "b"), axis=1)
    data = net.model(
        net("MatMul", net("Relu", net("MatMul", joined, random.normal(0, 1, (12, 20)))), random.normal(0, 1, (20, 9)))
    )
    for name, width in (("a", 5), ("b", 7)):
        np.save(tmp_path / name, random.random((40, width)))
    model = visoc.compile(data, [tmp_path / "a.npy", tmp_path / "b.npy"])
    assert relative_error(model, data, random.random((6, 5)), random.random((6, 7))) < 0.03
    with pytest.raises(visoc.CalibrationError, match="needs numbers of shape"):
        visoc.compile(data, [tmp_path / "b.npy", tmp_path / "a.npy"])


def test_a_model_with_one_output_value_stays_on_the_engine(random):
    net = Net()
    data = net.model(
        net.conv(net("GlobalAveragePool", net("Relu", net.conv(net.input([1, 3, 8, 8]), 3, 8))), 8, 1, bias=1)
    )
    model = visoc.compile(data, random.random((16, 3, 8, 8)))
    assert len(bits_of(model)) == 2
    x = random.random((1, 3, 8, 8), np.float32)
    assert model.forward(x)[0] == pytest.approx(run_onnxruntime(data, x)[0], abs=0.01)


def test_one_input_takes_its_samples_from_any_number_of_arrays(tmp_path, random):
    net, x = Net(), random.random((20, 3, 4, 4), np.float32)
    data = net.model(net.conv(net.input([1, 3, 4, 4]), 3, 8))
    for number, sample in enumerate(x):
        np.save(tmp_path / str(number), sample[None] if number % 2 else sample)
    files = {
        visoc.compile(data, source).graph.to_onnx().SerializeToString() for source in (x, [x[:7], x[7:]], tmp_path)
    }
    assert len(files) == 1


def test_pictures_may_come_channels_last():
    net = Net()
    data = net.model(net.conv(net("Transpose", net.input([1, 12, 10, 3]), perm=[0, 3, 1, 2]), 3, 4, 3))
    model, frame = visoc.compile(data, frames(16), preset="raw"), visoc.Frame.from_array(photo(1, (10, 12)), "rgb24")
    expected = run_onnxruntime(data, frame.planes[0][None] / np.float32(255))[0]
    np.testing.assert_allclose(model.predict(frame).outputs[0], expected, atol=0.03)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "pictures").mkdir()
    for seed in range(16):
        Image.fromarray(photo(seed)).save(tmp_path / "pictures" / f"{seed}.png")
    return tmp_path / "pictures"


def test_a_folder_a_list_and_frames_give_the_same_file(folder, tmp_path):
    lines = "\r\n".join(f"pictures\\{seed}.png " for seed in range(16))
    (tmp_path / "list.txt").write_bytes(f"# from Windows\r\n{lines}\r\n\r\n".encode("utf-8-sig"))
    for number, source in enumerate([folder, tmp_path / "list.txt", iter(frames(16))]):
        visoc.compile(networks.yolov8(), source).save(tmp_path / f"{number}.onnx")
    assert len({path.read_bytes() for path in tmp_path.glob("*.onnx")}) == 1


def test_calibration_sees_the_tensor_that_inference_sees(tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", [photo(seed) for seed in range(16)])
    model = visoc.compile(networks.yolov8(), clip, ranges="min-max")
    with Store() as samples, model.network.workspaces() as spaces:
        CalibrationData(clip).fill(samples, model)
        tensors = model.network.run_in(spaces, samples[5], model.network.schedule(model.recipe.head.tensors))
    frame = list(visoc.read_video(clip))[5]
    expected = model.decoder.decode_floats(tensors, 0.1, model.preprocess(frame)[1])
    assert len(expected)
    np.testing.assert_array_equal(model.predict(frame, 0.1).boxes, expected.boxes)


@pytest.mark.parametrize(
    ("pictures", "message"),
    [
        ([np.full((9, 20, 3), level, np.uint8) for level in range(20)], "20 blank"),
        ([photo(0)] * 20, "19 repeated"),
        (
            [photo(0) ^ np.random.default_rng(k).integers(0, 2, (90, 120, 3), np.uint8) for k in range(20)],
            "19 repeated",
        ),
        ([photo(0), photo(1)], "too few"),
    ],
)
def test_useless_calibration_data_is_refused(pictures, message):
    with pytest.raises(visoc.CalibrationError, match=message):
        visoc.compile(networks.yolov8(), [visoc.Frame.from_array(picture, "rgb24") for picture in pictures])


_PEAK_MEMORY = """
import resource, sys, visoc
visoc.compile(sys.argv[1], [sys.argv[2] + f"/{k}.bmp" for k in range(int(sys.argv[3]))], preset="raw", ranges="min-max")
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_the_number_of_pictures(tmp_path):
    net = Net()
    (tmp_path / "a.onnx").write_bytes(
        net.model(net.conv(net("Relu", net.conv(net.input([1, 3, 384, 384]), 3, 4)), 4, 4))
    )
    for seed in range(1000):
        Image.fromarray(photo(seed, (16, 16))).save(tmp_path / f"{seed}.bmp")
    command = [sys.executable, "-c", _PEAK_MEMORY, tmp_path / "a.onnx", tmp_path]
    few, many = (
        int(subprocess.run([*command, count], capture_output=True, check=True).stdout) for count in ("10", "1000")
    )
    assert many < few + 20_000  # kB; the samples alone would be 230 MB
