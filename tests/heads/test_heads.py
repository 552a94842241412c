import numpy as np
import pytest
from support import arithmetic, networks
from support.graphs import run_onnxruntime
from support.networks import DETECTORS, SIZE, frames

import visoc
from visoc.engine.plan import Stage
from visoc.heads.decoder import Decoder
from visoc.heads.spec import HeadSpec, Level

F = np.float32


def corners(centres, sizes):
    return np.hstack([centres - sizes / 2, centres + sizes / 2])


def cells(stride):
    return np.indices((SIZE[1] // stride, SIZE[0] // stride))[::-1].reshape(2, -1).T


def usual_decoding(kind, outputs):
    """Boxes, scores for each class and points, as each family's own scripts read the model's outputs."""
    grid, strides = np.vstack([cells(8), cells(16)]), np.repeat([8, 16], [96, 24])[:, None]
    tables = [output[0] for output in outputs]
    if kind == "yolov8":
        return corners(tables[0].T[:, :2], tables[0].T[:, 2:4]), tables[0].T[:, 4:], None
    if kind == "ultraface":
        return tables[1] * np.tile(SIZE, 2), tables[0][:, 1:], None
    if kind == "yunet":
        first, second, box, points = (np.vstack(tables[k::4]) for k in range(4))
        points = (points.reshape(-1, 5, 2) + grid[:, None]) * strides[:, None]
        return corners((box[:, :2] + grid) * strides, np.exp(box[:, 2:]) * strides), np.sqrt(first * second), points
    centres, sizes = tables[0][:, :2], tables[0][:, 2:4]
    boxes = (
        corners(centres, sizes) if kind == "yolov5" else corners((centres + grid) * strides, np.exp(sizes) * strides)
    )
    return boxes, tables[0][:, 5:] * tables[0][:, 4:5], None


def suppress(boxes, scores, classes, threshold, iou):
    kept, areas = [], (boxes[:, 2:] - boxes[:, :2]).prod(1)
    for row in np.argsort(-scores, kind="stable"):
        shared = (
            (np.minimum(boxes[row, 2:], boxes[kept, 2:]) - np.maximum(boxes[row, :2], boxes[kept, :2])).clip(0).prod(1)
        )
        if (
            scores[row] >= threshold
            and not ((shared > (areas[kept] + areas[row] - shared) * F(iou)) & (classes[kept] == classes[row])).any()
        ):
            kept.append(row)
    return kept


@pytest.mark.parametrize("kind", DETECTORS)
def test_predict_equals_the_usual_decoding_of_the_outputs(kind):
    data = DETECTORS[kind]()
    model, frame = visoc.load(data, preset=kind), frames(1)[0]
    tensor, placement = model.preprocess(frame)
    boxes, scores, points = usual_decoding(kind, run_onnxruntime(data, tensor))
    threshold = float(np.quantile(scores.max(1), 0.7001))
    kept = suppress(boxes, scores.max(1), scores.argmax(1), threshold, model.recipe.head.iou)
    scale, offset = np.tile(np.divide(frame.size, placement.scaled), 2), np.tile(placement.offset, 2)
    expected = ((boxes - offset) * scale).clip(0, frame.size * 2)
    kept = [row for row in kept if (expected[row, 2:] > expected[row, :2]).all()]
    found = model.predict(frame, threshold)
    assert len(kept) > 3
    assert found.classes.tolist() == scores.argmax(1)[kept].tolist()
    np.testing.assert_allclose(found.scores, scores.max(1)[kept], atol=1e-4)
    np.testing.assert_allclose(found.boxes, expected[kept], atol=0.02)
    if points is not None:
        np.testing.assert_allclose(found.points, points[kept] * scale[:2], atol=0.02)


@pytest.fixture(scope="module", params=[*DETECTORS, "imagenet"])
def compiled(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model.onnx"
    data = DETECTORS.get(request.param, networks.classifier)()
    visoc.compile(data, frames(8), preset=request.param, ranges="min-max").save(path)
    model, frame = visoc.load(path), frames(1, 50)[0]
    return path, frame, model.predict(frame, 0.2), model.forward(model.preprocess(frame)[0])


def test_results_are_the_same_bytes_on_every_target_and_thread_count(compiled, host):
    path, frame, expected, outputs = compiled
    model = visoc.load(path, threads=1)
    found = model.predict(frame, 0.2)
    assert len(found) > 0
    assert model.direct_input and model.direct_head
    for name in ("boxes", "scores", "classes", "points"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))
    for ours, theirs in zip(model.forward(model.preprocess(frame)[0]), outputs, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_integers_decode_as_their_floats_do_and_the_tail_as_in_onnxruntime(compiled):
    path, frame, found, outputs = compiled
    model = visoc.load(path)
    assert all(isinstance(segment, Stage) for segment in model.network.segments)
    (tensor, placement), names = model.preprocess(frame), model.recipe.head.tensors
    with model.network.workspaces() as spaces:
        last = model.network.run_in(spaces, {"x": tensor}, model.network.schedule(names))
    from_floats = model.decoder.decode_floats(last, 0.2, placement)
    np.testing.assert_array_equal(found.scores, from_floats.scores)
    np.testing.assert_array_equal(found.boxes, from_floats.boxes)
    tail = model.graph.cut(names, model.graph.outputs).to_onnx().SerializeToString()
    for ours, theirs in zip(outputs, run_onnxruntime(tail, *(last[name] for name in names)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=2e-4)


@pytest.mark.parametrize("threshold", [0, 0.3, 1])
def test_detection_equals_its_definition_with_ties_going_by_index(host, random, threshold):
    shapes = {"box": (1, 4, 5, 7), "object": (1, 1, 5, 7), "classes": (1, 19, 5, 7)}
    tensors = {name: random.integers(-2, 3, shape).astype(F) for name, shape in shapes.items()}  # full of ties
    tensors["object"][0, 0, 2, 2] = tensors["classes"][0, 18, 2, 2] = 99
    spec = HeadSpec(kind="yolox", levels=(Level(tensors=tuple(shapes)),), iou=0.3, max_detections=12)
    found = Decoder(spec, shapes, (56, 40)).decode_floats(tensors, threshold)
    box, objectness, logits = (tensor[0].reshape(-1, 35).T for tensor in tensors.values())
    centres, halves = (
        (box[:, :2] + np.indices((5, 7), F)[::-1].reshape(2, -1).T) * F(8),
        arithmetic.exp(box[:, 2:]) * F(4),
    )
    boxes, scores = (
        np.hstack([centres - halves, centres + halves]),
        arithmetic.sigmoid(objectness[:, 0]) * arithmetic.sigmoid(logits.max(1)),
    )
    kept = suppress(boxes, scores, logits.argmax(1), threshold, 0.3)[:12]
    assert len(kept) == {0: 12, 0.3: 12, 1: 1}[threshold]
    np.testing.assert_array_equal(found.boxes, boxes[kept])
    np.testing.assert_array_equal(found.scores, scores[kept])
    np.testing.assert_array_equal(found.classes, logits.argmax(1)[kept])


@pytest.mark.parametrize("classes", [2, 16, 1000])
def test_classification_equals_its_definition(host, random, classes):
    logits = random.integers(-90, -70, (1, classes)).astype(F)  # below the zeros that fill the last plane
    spec = HeadSpec(kind="classifier", levels=(Level(tensors=("logits",)),))
    found = Decoder(spec, {"logits": logits.shape}, (8, 8)).decode_floats({"logits": logits}, 0.25)
    weights = arithmetic.exp(logits[0] - logits.max())
    total = sum(np.pad(weights, (0, -classes % 16)).reshape(-1, 16))
    while len(total) > 1:
        total = total[: len(total) // 2] + total[len(total) // 2 :]
    best = np.argsort(-logits[0], kind="stable")[:5]
    np.testing.assert_array_equal(found.classes, best)
    np.testing.assert_array_equal(found.scores, weights[best] / total)


@pytest.mark.parametrize("softmax", [False, True])
def test_a_classifier_gives_probabilities_with_or_without_its_own_softmax(softmax):
    model, frame = visoc.load(networks.classifier(softmax=softmax), preset="imagenet"), frames(1)[0]
    expected = run_onnxruntime(networks.classifier(), model.preprocess(frame)[0])[0][0]
    np.testing.assert_allclose(model.predict(frame).scores, np.sort(expected)[:-6:-1], atol=1e-5)


def test_roles_with_equal_channel_counts_are_told_apart_and_anchors_are_measured():
    model = visoc.load(networks.yolov8(classes=64))
    producers = model.graph.producers()
    for level in model.recipe.head.levels:  # the generator gives class logits, and only them, a bias near -1
        box, scores = (model.graph.constants[producers[name].inputs[2]].mean() for name in level.tensors)
        assert (round(box), round(scores)) == (0, -1)
    levels = visoc.load(networks.yolov5(), preset="yolov5").recipe.head.levels
    assert [list(level.anchors) for level in levels] == networks.ANCHORS


@pytest.mark.parametrize(
    ("made", "asked"), [("yolov8", "yolov5"), ("yolov5", "yolox"), ("yolox", "imagenet"), ("ultraface", "yolov8")]
)
def test_a_preset_that_does_not_fit_suggests_one_that_does(made, asked):
    with pytest.raises(visoc.ModelError, match=f"{asked} does not fit.*fit the preset {made}$"):
        visoc.load(DETECTORS[made](), preset=asked)


def test_results_can_be_filtered_and_written_as_json():
    found = visoc.load(networks.yolov8()).predict(frames(1)[0], 0.1)
    label = found.labels[0]
    chosen = found[found.labels == label]
    assert 0 < len(chosen) == len(chosen.boxes) == (found.classes == found.classes[0]).sum()
    first = chosen.to_json()["detections"][0]
    assert first == {
        "box": pytest.approx(found.boxes[0], abs=0.01),
        "score": pytest.approx(found.scores[0], abs=1e-5),
        "class": int(label[-1]),
        "label": label,
    }
