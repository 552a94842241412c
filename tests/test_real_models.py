"""Real models and pictures, where they are at hand."""

import numpy as np
import pytest
from support.graphs import run_onnxruntime

import visoc
from visoc.compiler.agreement import DetectionTally

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("file", "preset"),
    [
        ("yolov8n/yolov8n.onnx", None),
        ("yolov5n/yolov5n.onnx", None),
        ("yolox_nano/yolox_nano.onnx", "yolox"),
        ("yunet/yunet_n_dynamic.onnx", "yunet"),
    ],
)
def test_default_int8_keeps_the_confident_detections(real_data, tmp_path, file, preset):
    source, pictures = real_data / "models/onnx" / file, sorted((real_data / "coco/images").iterdir())
    visoc.compile(source, pictures[::4], preset=preset).save(tmp_path / "int8.onnx")
    original, model, tally = visoc.load(source, preset=preset), visoc.load(tmp_path / "int8.onnx"), DetectionTally()
    for frame in (visoc.read_image(path) for number, path in enumerate(pictures) if number % 4):
        tally.add(original.predict(frame), model.predict(frame))
    assert tally.confident > 200
    assert tally.kept >= 0.97 * tally.confident
    tensor = model.preprocess(frame)[0]
    for ours, theirs in zip(
        model.forward(tensor), run_onnxruntime(tmp_path / "int8.onnx", tensor, optimise=True), strict=True
    ):
        assert np.abs(ours - theirs).mean() < 0.1 * theirs.std() + 0.01


def test_a_face_is_where_other_detectors_find_it(real_data):
    frame = next(visoc.read_video(real_data / "video/Zhling_1280x720.264"))
    found = visoc.load(real_data / "models/onnx/ultraface/version-RFB-320.onnx", preset="ultraface").predict(frame, 0.7)
    np.testing.assert_allclose(found.boxes, [[552, 328, 712, 530]], atol=20)
