"""YOLOv3, SSD from ONNX, exports that choose their own boxes, and users' heads."""

import numpy as np
import pytest
from support import caffe, networks
from support.caffe_cases import sigmoid
from support.graphs import Net, run_onnxruntime
from support.networks import ANCHORS, SIZE, frames

import visoc

FRAME = visoc.Frame.from_array(networks.photo(0, (2 * SIZE[0], 2 * SIZE[1])), "rgb24")


def assert_finds(found, boxes, scores, classes, threshold):
    """`boxes` are in pixels of the input, which is half the size of the frame."""
    boxes = (2 * boxes).clip(0, FRAME.size * 2)
    rows = [k for k in np.argsort(-scores) if scores[k] >= threshold and (boxes[k, 2:] > boxes[k, :2]).all()]
    assert len(rows) > 5
    np.testing.assert_array_equal(found.classes, classes[rows])
    np.testing.assert_allclose(found.scores, scores[rows], atol=1e-4)
    np.testing.assert_allclose(found.boxes, boxes[rows], atol=0.05)


@pytest.mark.parametrize(
    "head", [{"anchors": np.ravel(ANCHORS).tolist()}, {"levels": [{"anchors": a} for a in ANCHORS[::-1]]}]
)
def test_yolov3_equals_darknets_decoding(tmp_path, head):
    model = visoc.load(caffe.yolov3().save(tmp_path), preset="yolov3", recipe={"head": head | {"iou": 1}})
    rows = []
    for output, anchors, stride in zip(model.forward(model.preprocess(FRAME)[0])[::-1], ANCHORS, (8, 16), strict=True):
        for number, y, x in np.ndindex(3, *output.shape[2:]):
            cell = output[0, 7 * number : 7 * number + 7, y, x]
            centre, half = (sigmoid(cell[:2]) + np.array([x, y])) * stride, np.exp(cell[2:4]) * anchors[number] / 2
            rows.append([*centre - half, *centre + half, sigmoid(cell[4]) * sigmoid(cell[5:].max()), cell[5:].argmax()])
    rows = np.array(rows)
    assert_finds(model.predict(FRAME, 0.4), rows[:, :4], rows[:, 4], rows[:, 5], 0.4)


def test_a_model_without_anchors_is_told_what_fits(tmp_path, caplog):
    path = caffe.yolov3().save(tmp_path)
    for preset in ("yolov5", "yolov8", "ssd"):
        with pytest.raises(visoc.ModelError, match=f"{preset} does not fit.*fit the preset yolov3$"):
            visoc.load(path, preset=preset)
    with pytest.raises(visoc.ModelError, match="with these anchors does not fit"):
        visoc.load(path, recipe={"head": {"kind": "yolov3", "anchors": [1, 2, 3, 4, 5, 6]}})
    with pytest.raises(visoc.ModelError, match=r"fit the preset ssd$"):
        visoc.load(caffe.ssd().save(tmp_path, "ssd"), preset="yolov3")
    assert not caplog.text
    visoc.load(path, preset="yolov3")
    assert "Darknet's anchors" in caplog.text


@pytest.mark.parametrize("classes", [3, 5])
def test_an_ssd_from_onnx_gives_each_class_that_scores(classes):
    data = networks.ultraface(classes)
    model = visoc.load(data, preset="ssd", recipe={"head": {"iou": 1}, "preprocess": {"mean": 127, "std": 128}})
    scores, corners = (output[0] for output in run_onnxruntime(data, model.preprocess(FRAME)[0]))
    boxes = (corners * np.tile(SIZE, 2)).repeat(classes, 0)
    assert_finds(model.predict(FRAME, 0.3), boxes, scores[:, 1:].ravel(), np.resize(range(classes), len(boxes)), 0.3)


@pytest.mark.parametrize(
    ("options", "iou"), [({}, 1), ({"bins": 1}, 1), ({"bins": 1, "classes": 4}, 1), ({"suppressing": True}, 0.6)]
)
def test_an_export_that_chooses_its_boxes_is_decoded_from_its_maps(options, iou):
    data = networks.end_to_end(**options)
    model = visoc.load(data)
    rows = run_onnxruntime(data, model.preprocess(FRAME)[0])[0][0]
    threshold = max(float(rows[:, 4].min()) + 1e-3, 0.25)
    assert (model.recipe.head.kind, model.recipe.head.iou) == ("yolov8", iou)
    assert_finds(model.predict(FRAME, threshold), rows[:, :4], rows[:, 4], rows[:, 5], threshold)


def test_such_an_export_compiles_to_a_head_on_integers():
    model = visoc.compile(networks.end_to_end(bins=1), frames(8), ranges="min-max")
    rows = model.forward(model.preprocess(FRAME)[0])[0][0]
    assert model.direct_head
    np.testing.assert_allclose(model.predict(FRAME).scores[0], rows[0, 4], atol=1e-4)


ROWS = np.array([[10, 20, 30, 40, 0.5, 1], [0, 0, 9, 3, 0.8, 0], [40, 30, 50, 60, 0.9, 0], [10, 20, 30, 40, 0.1, 1]])


def table_model():
    net = Net()
    nothing = net("Mul", net("ReduceMean", net.conv(net.input([1, 3, 64, 64]), 3, 2), keepdims=0), 0.0)
    return net.model(net("Add", ROWS[None], nothing))


def own_head(outputs, threshold):
    rows = outputs[0][0]
    return visoc.Result("detections", rows[:, :4], rows[:, 4], rows[:, 5], points=rows[:, None, :2])


@pytest.mark.parametrize("head", [None, own_head])
def test_a_table_of_boxes_maps_back_through_the_letterbox(head):
    model = visoc.load(table_model(), preset="yolov8", labels=["a", "b"], head=head)
    found = model.predict(visoc.Frame.from_array(networks.photo(0, (128, 96)), "rgb24"))
    assert found.boxes.tolist() == [[80, 44, 100, 96], [20, 24, 60, 64]]  # the second row lies in the padding
    assert [row["label"] for row in found.to_json()["detections"]] == ["a", "b"]
    assert not head or found.points.tolist() == [[[80, 44]], [[20, 24]]]


def test_a_file_holds_only_the_name_of_a_head(tmp_path):
    visoc.load(table_model(), head=own_head).save(tmp_path / "model.onnx")
    with pytest.raises(visoc.ModelError, match=r"'own_head'.*register_head"):
        visoc.load(tmp_path / "model.onnx").predict(FRAME)
    visoc.register_head("rows", own_head)
    assert len(visoc.load(tmp_path / "model.onnx", recipe={"head": {"function": "rows"}}).predict(FRAME)) == 3


@pytest.mark.parametrize("returned", [None, visoc.Result("detections", np.zeros((2, 4)), np.ones(3))])
def test_a_head_that_returns_something_else_is_named(returned):
    with pytest.raises(visoc.ModelError, match="the head '<lambda>' must"):
        visoc.load(table_model(), head=lambda *_: returned).predict(FRAME)
