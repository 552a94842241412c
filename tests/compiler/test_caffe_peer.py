"""Against OpenCV 4's Caffe reader, and on real models."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import caffe
from support.caffe_cases import CASES
from support.networks import frames

import visoc
from visoc.compiler.agreement import DetectionTally

pytestmark = pytest.mark.slow

YOLO = "mobilenetv2_yolov3_nano_voc/MobileNetV2-YOLOv3-Nano-voc"
ANCHORS = "26,48, 67,84, 72,175, 189,126, 137,236, 265,259"
DETECTORS = {
    "retinaface_ssd/deploy": {"preset": "ssd"},
    "ultraface_rfb320/RFB-320": {"preset": "ultraface"},
    YOLO: {"preset": "yolov3", "preprocess": {"std": 256}, "head": {"anchors": ANCHORS}},
}
MTCNN = {f"mtcnn/det{k}": {"preprocess": {"mean": 127.5, "std": 128}} for k in (1, 2, 3)}


@pytest.fixture
def compare(tmp_path):
    """Runs a model here and in OpenCV. `layers` name those that make the outputs."""
    if not (python := os.environ.get("VISOC_OPENCV4")):
        pytest.skip("set VISOC_OPENCV4 to a Python that has OpenCV 4")

    def run(model, inputs, layers=None):
        producers, job = model.graph.producers(), tmp_path / "job.npz"
        layers = layers or [producers[port.name].name for port in model.outputs]
        np.savez(job, files=[str(file) for file in model.made_from[:2]], layers=layers, **inputs)
        subprocess.run([python, Path(__file__).parents[1] / "support/opencv_caffe.py", job], check=True)
        for ours, theirs in zip(model.forward(*inputs.values()), np.load(job).values(), strict=False):
            assert ours.shape == theirs.shape
            np.testing.assert_allclose(ours, theirs, atol=1e-3)

    return run


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.opencv])
def test_each_layer_agrees(compare, tmp_path, name):
    net = CASES[name].net()
    compare(visoc.load(net.save(tmp_path)), net.inputs(), ["layer"])


@pytest.mark.parametrize("options", [{}, {"prior": "clip: true"}, {"output": "code_type: CORNER"}, {"classes": 7}])
def test_ssd_agrees(compare, tmp_path, options):
    net = caffe.ssd(**options)
    if "output" in options:  # so that no box is turned inside out, which runtimes suppress in different ways
        net.text = net.text.replace("variance: 0.", "variance: 0.00").replace("threshold: 0.3", "threshold: 0.6")
    model = visoc.load(net.save(tmp_path))
    compare(model, {"data": model.preprocess(frames(1)[0])[0]})


@pytest.mark.parametrize("pooling", ["ROIPooling", "PSROIPooling"])
def test_a_two_stage_detector_agrees(compare, tmp_path, pooling):
    net = caffe.two_stage(pooling)
    net.text = net.text.replace("min_size: 4", "min_size: 1")  # OpenCV drops no small boxes
    compare(visoc.load(net.save(tmp_path)), net.inputs() | {"im_info": np.float32([[64, 96, 1]])})


@pytest.fixture
def face(real_data):
    with visoc.read_video(real_data / "video/Zhling_1280x720.264") as video:
        return next(video)


@pytest.mark.parametrize("name", DETECTORS | MTCNN)
def test_real_models_agree(compare, real_data, face, name):
    model = visoc.load(real_data / f"models/caffe/{name}.prototxt", recipe=(DETECTORS | MTCNN)[name])
    layers = [port.name for port in model.outputs] if name == YOLO else None
    compare(model, {model.inputs[0].name: model.preprocess(face)[0]}, layers)


@pytest.mark.parametrize("name", DETECTORS)
def test_real_detectors_keep_their_confident_detections(real_data, name):
    path, pictures = real_data / f"models/caffe/{name}.prototxt", sorted((real_data / "coco/images").iterdir())
    model = visoc.compile(path, pictures[::4], recipe=DETECTORS[name])
    original, tally = visoc.load(path, recipe=DETECTORS[name]), DetectionTally()
    for frame in (visoc.read_image(path) for number, path in enumerate(pictures) if number % 4):
        tally.add(original.predict(frame), model.predict(frame))
    print(name, tally)
    assert model.direct_input and model.direct_head
    assert tally.confident > 20
    assert tally.kept >= 0.97 * tally.confident


@pytest.fixture(scope="module")
def crops(real_data):
    """Each face in the pictures, and as many regions beside one."""
    finder, found = visoc.load(real_data / "models/caffe/ultraface_rfb320/RFB-320.prototxt", preset="ultraface"), []
    for frame in map(visoc.read_image, sorted((real_data / "coco/images").iterdir())):
        for box in finder.predict(frame, 0.5).boxes:
            found += [(frame, box), (frame, box / 2)]
    return found


@pytest.mark.parametrize("name", MTCNN)
def test_mtcnn_keeps_its_confident_faces(real_data, crops, name):
    original = visoc.load(path := real_data / f"models/caffe/{name}.prototxt", recipe=MTCNN[name])
    samples = np.concatenate([original.preprocess(frame, roi=box)[0] for frame, box in crops]).swapaxes(2, 3)
    calibrating = np.arange(len(samples)) % 8 < 2
    models = original, visoc.compile(path, samples[calibrating])
    expected, found = (model.forward(samples[~calibrating])[-1][:, 1].ravel() for model in models)
    print(name, (expected >= 0.5).sum(), (found[expected >= 0.5] >= 0.25).sum())
    assert (expected >= 0.5).sum() > 30
    assert (found[expected >= 0.5] >= 0.25).mean() >= 0.97
