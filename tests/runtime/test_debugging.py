import json
import weakref

import numpy as np
import pytest
from support import networks
from support.caffe import two_stage
from support.custom_layers import finished
from support.graphs import Net, run_onnxruntime

import visoc
from visoc.runtime import arenas

FRAMES = networks.frames(8)
X = np.random.default_rng(1).normal(0, 0.7, (1, 3, 8, 8)).astype(np.float32)


def layered():
    """A model that leaves the engine in its middle, with a way round that stays inside; and its tensors."""
    net = Net()
    first = net("Relu", net.conv(net.input([1, 3, 8, 8]), 3, 8, 3))
    outside = net("Softplus", net.conv(first, 8, 8))
    last = net.conv(net("Add", first, net.conv(outside, 8, 8)), 8, 4)
    return net, first, outside, last


@pytest.fixture(scope="module")
def model():
    net, *_, last = layered()
    return visoc.compile(net.model(last), np.random.default_rng(0).normal(0, 1, (32, 3, 8, 8)))


@pytest.fixture(scope="module")
def detector():
    return visoc.compile(networks.yolov8(), FRAMES, ranges="min-max")


def test_every_inner_tensor_can_be_read_by_its_name(model):
    net, first, *_ = layered()
    names = [node.output[0] for node in net.nodes]
    assert model.tensor_names == names
    for name, found, expected in zip(
        names, model.until(*names).forward(X), run_onnxruntime(net.model(*names), X), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=0.12, err_msg=name)
    by_layer = model.until("Relu1")
    assert ([port.name for port in by_layer.outputs], len(by_layer.segments)) == ([first], 1)
    with pytest.raises(visoc.ArgumentError, match="did you mean 't1_0'"):
        model.until("t1_00")


def test_so_can_those_that_are_joined_and_split(detector):
    original, names = visoc.load(networks.yolov8()), detector.tensor_names
    assert sorted(names) == sorted(original.tensor_names)
    pairs = zip(*(model.until(*names).forward(FRAMES[0]) for model in (detector, original)), strict=True)
    assert max(np.linalg.norm(found - exact) / np.linalg.norm(exact) for found, exact in pairs) < 0.1


def test_segments_are_listed_and_run_one_by_one(model):
    _, _, outside, last = layered()
    assert [segment.runs_on for segment in model.segments] == ["engine", "ONNX Runtime", "engine"]
    assert (model.segments[1].layers, [port.name for port in model.segments[2].inputs]) == (["Softplus3"], [outside])
    steps = model.start(X)
    for segment in model.segments:
        model.forward(-X)  # another call between the steps must not disturb them
        made = steps.run(segment)
    np.testing.assert_array_equal(made[last], model.forward(X)[0])
    for number, feeds, message in [
        (2, None, "run once each"),
        (3, None, "0 to 2"),
        (1, {"other": X}, "not 'other'"),
        (2, {outside: X}, r"shape \(1, 8, 8, 8\)"),
    ]:
        with pytest.raises(visoc.ArgumentError, match=message):
            steps.run(number, feeds)
    with pytest.raises(visoc.ArgumentError, match="run the segment that makes it"):
        model.start(X).run(1)


def test_boxes_can_be_fed_to_a_segment_that_pools_regions():
    def build(fed):
        net = Net()
        features = net.quantised(net("Relu", net.quantised(net.input([1, 3, 8, 8]))))
        boxes = net.input([None, 5], "boxes") if fed else net("Whole", features, domain="ai.visoc")
        return finished(net, net("MaxRoiPool", features, boxes, pooled_shape=[2, 2]))

    visoc.register_layer("Whole", lambda *_: np.array([[0.0, 0, 0, 7, 7]]), shapes=lambda *_: [(None, 5)])
    model, boxes = visoc.load(build(False)), np.array([[0, 1, 1, 4, 6], [0, 3, 0, 7, 3]], np.float32)
    backbone, proposal, pooling = model.segments
    steps = model.start(X)
    steps.run(backbone)
    (pooled,) = steps.run(pooling, {proposal.outputs[0].name: boxes}).values()
    np.testing.assert_array_equal(pooled, run_onnxruntime(build(True), X, boxes)[0])


def test_a_two_stage_detector_takes_fewer_boxes_than_it_would_propose(tmp_path, random):
    model = visoc.load(two_stage().save(tmp_path))
    inputs = random.normal(0, 1, (1, 3, 64, 96)), [[64, 96, 1]]
    boxes = model.until("rois").forward(*inputs)[0][[2, 0]]
    steps = model.start(*inputs)
    for segment in model.segments:
        if segment.layers != ["rois"]:
            steps.run(segment, {port.name: boxes for port in segment.inputs if port.name == "rois"})
    for port, whole in zip(model.outputs, model.forward(*inputs), strict=True):
        np.testing.assert_allclose(steps.tensors[port.name][:2], whole[[2, 0]], atol=1e-5)


def test_many_regions_give_results_in_pixels_of_the_source(detector):
    rois = np.array([[0, 0, 60, 50], [30, 20, 120, 90], [50, 10, 70, 80]])
    for (x1, y1, x2, y2), found in zip(rois, detector.predict(FRAMES[0], 0.1, rois=rois), strict=True):
        alone = detector.predict(visoc.Frame.from_array(FRAMES[0].planes[0][y1:y2, x1:x2], "rgb24"), 0.1)
        assert len(alone)
        np.testing.assert_array_equal(found.scores, alone.scores)
        np.testing.assert_allclose(found.boxes, alone.boxes + np.tile([x1, y1], 2), atol=1e-3)
    assert detector.predict(FRAMES[0], rois=[]) == []
    for wrong in ({"rois": rois[0]}, {"rois": rois, "roi": rois[0]}, {"rois": 3}, {"rois": [(500, 0, 600, 9)]}):
        with pytest.raises(visoc.ArgumentError, match="region"):
            detector.predict(FRAMES[0], **wrong)


def test_a_trace_nests_layers_in_segments_in_models_in_tasks(model, tmp_path):
    expected = model.forward(X)
    with visoc.Device(cores=1) as device, visoc.Trace() as trace:
        np.testing.assert_array_equal(device.submit(model.forward, X, priority=3).result(), expected)
    model.forward(X)
    totals = [sum(trace.totals(level).values()) for level in ("task", "model", "segment", "layer")]
    assert totals == sorted(totals, reverse=True)
    assert set(trace.totals("segment", by="runs_on")) == {"engine", "ONNX Runtime"}
    assert set(trace.totals("layer")) == {name for part in model.segments[::2] for name in part.layers}
    trace.save(tmp_path / "trace.json")
    thread, *events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    *inner, task = events
    assert (thread["args"], task["name"], task["args"]) == ({"name": "visoc-core-0"}, "Model.forward", {"priority": 3})
    assert all(task["ts"] <= event["ts"] <= task["dur"] - event["dur"] for event in inner)
    assert [event["cat"] for event in inner].count("segment") == 3


def test_models_that_take_turns_share_one_arena_and_closing_frees_it(model, detector):
    other = visoc.Model(detector.graph, detector.recipe)
    arenas.free_idle()
    for _ in range(2):
        model.forward(X), other.predict(FRAMES[0]), detector.predict(FRAMES[0])
    (arena,) = (weakref.ref(space.arena) for space in arenas._idle)
    assert model.memory.arena < arena().size <= other.memory.arena
    weights = weakref.ref(other.network.plan.weights)
    other.close()
    assert arena() is weights() is None
    assert len(detector.predict(FRAMES[0], 0.1))
