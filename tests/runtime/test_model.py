import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from support import networks
from support.graphs import Net, run_onnxruntime

import visoc
from visoc.engine import plan
from visoc.engine.plan import Stage
from visoc.tools.rivals import quantise_with_onnxruntime

FRAMES = networks.frames(8)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "int8.onnx"
    visoc.compile(networks.yolov8(), FRAMES, ranges="min-max").save(path)
    return path


def test_the_file_is_standard_onnx_with_its_recipe(saved):
    model = onnx.load(saved)
    onnx.checker.check_model(model, full_check=True)
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 21)]
    stored = json.loads({entry.key: entry.value for entry in model.metadata_props}["visoc"])
    assert (stored["format"], stored["recipe"]["labels"]) == (1, ["thing 0", "thing 1", "thing 2"])
    ours = visoc.load(saved)
    tensor = ours.preprocess(FRAMES[0])[0]
    error = abs(ours.forward(tensor)[0] - run_onnxruntime(saved, tensor)[0])[0]
    assert error[:4].max() < 2
    assert error[4:].max() < 0.02
    assert abs(run_onnxruntime(saved, tensor, optimise=True)[0] - ours.forward(tensor)[0])[0, 4:].max() < 0.05


def test_a_file_of_format_1_still_opens_whole():
    path = Path(__file__).parent / "format-1.onnx"
    model = visoc.load(path)
    assert (model.recipe.head.kind, model.recipe.labels[2], model.preprocess.size) == ("yolov8", "thing 2", (96, 64))
    assert all(isinstance(segment, Stage) for segment in model.network.segments)
    scores = run_onnxruntime(path, model.preprocess(FRAMES[0])[0])[0][0, 4:]
    assert model.predict(FRAMES[0]).scores[0] == pytest.approx(scores.max(), abs=0.02)


def test_many_threads_can_share_a_model_that_has_threads_of_its_own(saved, monkeypatch):
    expected = [visoc.load(saved, threads=1).predict(frame, 0.1).boxes for frame in FRAMES]
    monkeypatch.setattr(plan, "_SMALLEST_SHARE_CYCLES", 1)  # so that even these tiny layers are shared
    monkeypatch.setattr("visoc.runtime.model.thread_budget", lambda threads: 3)
    model = visoc.load(saved)
    assert max(row.parts for row in model.network.plan.rows) == 3
    with ThreadPoolExecutor(4) as pool:
        for found, boxes in zip(
            pool.map(lambda frame: model.predict(frame, 0.1), FRAMES * 20), expected * 20, strict=True
        ):
            np.testing.assert_array_equal(found.boxes, boxes)


@pytest.mark.parametrize("batch", [1, 3])
def test_segments_take_turns_with_onnxruntime(random, batch):
    net = Net()
    first = net("Relu", net.conv(net("Abs", net.input([batch, 3, 8, 8])), 3, 8, 3))
    second = net.conv(net("Softplus", net.conv(first, 8, 8)), 8, 8)
    data = net.model(net("Cos", net.conv(net("Add", first, second), 8, 4)), first)
    model = visoc.compile(data, random.normal(0, 1, (32, 3, 8, 8)))
    assert [isinstance(segment, Stage) for segment in model.network.segments] == [False, True, False, True, False]
    x = random.normal(0, 0.7, (batch, 3, 8, 8)).astype(np.float32)
    for ours, theirs in zip(model.forward(x), run_onnxruntime(data, x), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=0.12)


@pytest.mark.parametrize(("per_channel", "activations"), [(True, "QUInt8"), (False, "QInt8"), (True, "QInt8")])
@pytest.mark.parametrize("weights", ["QInt8", "QUInt8"])
def test_another_tools_quantised_model_runs_on_the_engine(tmp_path, monkeypatch, per_channel, activations, weights):
    from onnxruntime import quantization

    if (activations, weights) == ("QInt8", "QUInt8"):
        activations = "QUInt8"  # the one pairing that it refuses to make
    types = {"activation_type": quantization.QuantType[activations], "weight_type": quantization.QuantType[weights]}
    quantise = quantization.quantize_static
    monkeypatch.setattr(
        quantization, "quantize_static", lambda *a, **k: quantise(*a, **k | types | {"per_channel": per_channel})
    )
    original = visoc.load(networks.yolov8())
    tensors = [original.preprocess(frame)[0] for frame in FRAMES]
    quantise_with_onnxruntime(original, tensors, tmp_path / "theirs.onnx")
    model = visoc.load(tmp_path / "theirs.onnx")
    assert all(isinstance(segment, Stage) for segment in model.network.segments[: model.network.body_length])
    expected = run_onnxruntime(tmp_path / "theirs.onnx", tensors[0])[0][0, 4:]
    assert abs(model.forward(tensors[0])[0][0, 4:] - expected).mean() < 0.002
    assert model.predict(FRAMES[0]).scores[0] == pytest.approx(expected.max(), abs=0.02)


def test_a_tail_that_another_tool_quantised_is_decoded_from_before_it(tmp_path):
    original = visoc.load(networks.yolov8())
    whole = visoc.Model(original.graph, original.recipe)
    whole.recipe = SimpleNamespace(head=SimpleNamespace(tensors=original.graph.outputs))  # so nothing counts as tail
    quantise_with_onnxruntime(whole, [original.preprocess(frame)[0] for frame in FRAMES], tmp_path / "theirs.onnx")
    best = visoc.load(tmp_path / "theirs.onnx").predict(FRAMES[0]).scores[0]
    assert best == pytest.approx(original.predict(FRAMES[0]).scores[0], abs=0.03)


def test_wrong_inputs_are_refused(saved):
    model = visoc.load(saved)
    for inputs in (
        [np.zeros((1, 3, 64, 95))],
        [np.zeros((3, 64, 96))],
        [],
        ["text"],
        [np.zeros((0, 3, 64, 96))],
        [1.0],
    ):
        with pytest.raises(visoc.ArgumentError, match="input"):
            model.forward(*inputs)
    with pytest.raises(visoc.ArgumentError, match="threshold"):
        model.predict(FRAMES[0], float("nan"))
    with pytest.raises(visoc.ArgumentError, match="also an input"):
        model.save(saved)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda stored: stored.update(format=2), "upgrade visoc"),
        (lambda stored: stored["recipe"]["preprocess"].update(size=[960, 640]), "the model takes"),
        (lambda stored: stored["recipe"]["head"]["levels"][0]["tensors"].reverse(), "cannot read these tensors"),
        (
            lambda stored: stored["recipe"]["head"]["levels"][0].update(tensors=["x", "nothing"]),
            "cannot read these tensors",
        ),
        (lambda stored: stored["recipe"]["labels"].pop(), "3 classes"),
        (lambda stored: stored["recipe"].update(code="print(1)"), "damaged"),
        (lambda stored: stored.clear(), "damaged"),
    ],
)
def test_a_recipe_that_does_not_fit_is_refused_at_load(saved, edit, message):
    model = onnx.load(saved)
    entry = next(entry for entry in model.metadata_props if entry.key == "visoc")
    edit(stored := json.loads(entry.value))
    entry.value = json.dumps(stored)
    with pytest.raises(visoc.ModelError, match=message):
        visoc.load(model.SerializeToString())


@pytest.mark.parametrize("seed", range(6))
def test_a_damaged_file_loads_and_runs_or_gives_our_error(saved, seed):
    good, random, refused = np.fromfile(saved, np.uint8), np.random.default_rng(seed), 0
    for _ in range(25):
        data = good.copy()
        data[random.integers(0, len(data), 2)] = random.integers(0, 256, 2)
        try:
            model = visoc.load(data.tobytes())
            model.forward(np.zeros((1, 3, 64, 96)))
            model.predict(FRAMES[0])
        except visoc.Error:
            refused += 1
    assert refused


def test_a_flipped_bit_among_the_weights_is_refused(saved):
    data = bytearray(saved.read_bytes())
    data[data.index(max((tensor.raw_data for tensor in onnx.load(saved).graph.initializer), key=len)) + 9] ^= 1
    with pytest.raises(visoc.ModelError, match="checksum"):
        visoc.load(bytes(data))


@pytest.mark.parametrize("location", ["../weights", "{outside}", "link", "missing", "short"])
def test_external_data_must_be_whole_and_inside_the_models_folder(tmp_path, location):
    net = Net()
    model = onnx.load_from_string(net.model(net("Add", net.input([4]), np.ones(4))))
    (tmp_path / "weights").write_bytes(model.graph.initializer[0].raw_data)
    (folder := tmp_path / "model").mkdir()
    (folder / "link").symlink_to(tmp_path / "weights")
    (folder / "short").write_bytes(bytes(12))
    onnx.external_data_helper.set_external_data(
        model.graph.initializer[0], location.format(outside=tmp_path / "weights")
    )
    model.graph.initializer[0].ClearField("raw_data")
    (folder / "a.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(visoc.ModelError, match="damaged" if location == "short" else "keeps in other files"):
        visoc.load(folder / "a.onnx")


@pytest.mark.parametrize(
    ("name", "start", "vendor"), [("a.wk", b"", "HiSilicon"), ("a.HBM", b"", "Horizon"), ("a", b"IMOD", "Ascend")]
)
def test_a_vendors_binary_says_to_bring_its_source(tmp_path, name, start, vendor):
    (tmp_path / name).write_bytes(start + bytes(range(256)))
    with pytest.raises(visoc.ModelError, match=f"{vendor}.*bring the ONNX or Caffe"):
        visoc.load(tmp_path / name)


def _reading(net, op, *inputs, **attributes):
    return net(op, net.input([1, 4, 6, 6]), *inputs, **attributes)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda net: _reading(net, "Conv", np.ones((8, 3, 1, 1))), "take 3 channels, but its input has 4"),
        (lambda net: _reading(net, "Conv", np.ones((7, 2, 1, 1)), group=2), "cannot form 2 group"),
        (lambda net: _reading(net, "Conv", np.ones((8, 4, 1, 1)), kernel_shape=[3, 3]), "kernel_shape"),
        (lambda net: _reading(net, "ConvTranspose", np.ones((4, 8, 1, 1)), np.ones(4)), "8 channels, but a bias"),
        (lambda net: net("Gemm", _reading(net, "Flatten"), np.ones((144, 5)), np.ones(4)), "bias of shape"),
        (lambda net: _reading(net, "QuantizeLinear", np.ones(3)), "3 scales for the axis 1"),
        (lambda net: _reading(net, "QuantizeLinear", np.ones(4), np.zeros(2, np.uint8)), "zero points of shape"),
        (lambda net: _reading(net, "QuantizeLinear", np.full(4, np.nan)), "must be finite"),
        (lambda net: net.quantised(net("Relu", net.quantised(net.input([1 << 24, 4, 6, 6])))), "2 GiB"),
    ],
)
def test_layers_that_do_not_fit_together_are_refused_at_load(build, message):
    net = Net()
    with pytest.raises(visoc.ModelError, match=message):
        visoc.load(net.model(build(net)))
