import numpy as np
import pytest
from support import caffe
from support.caffe import CaffeNet
from support.caffe_cases import CASES, convolve, pool, softmax
from support.graphs import run_onnxruntime
from support.networks import frames

import visoc
from visoc.engine.plan import Stage


@pytest.mark.parametrize("name", CASES)
def test_each_layer_equals_its_definition(tmp_path, name):
    net = CASES[name].net()
    inputs = list(net.inputs().values())
    expected = CASES[name].definition(*inputs, *net.weights["layer"])
    found = visoc.load(net.save(tmp_path), threads=1).forward(*inputs)
    for ours, theirs in zip(found, expected if isinstance(expected, list) else [expected], strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=1e-4)


def test_the_engine_rounds_pooling_as_caffe_does(tmp_path):
    net = CaffeNet({"data": (1, 3, 7, 10)})
    x, windows = net.conv("data", 3, 4), [(method, 3, 2, pad) for method in ("MAX", "AVE") for pad in (0, 1)]
    for window in windows:
        net.conv(
            net(
                "Pooling", x, settings="pooling_param {{ pool: {} kernel_size: {} stride: {} pad: {} }}".format(*window)
            ),
            4,
            2,
        )
    samples = np.random.default_rng(0).uniform(-1, 1, (24, 3, 7, 10)).astype(np.float32)
    model = visoc.compile(path := net.save(tmp_path), samples, ranges="min-max")
    assert all(isinstance(segment, Stage) for segment in model.network.segments)
    for ours, theirs in zip(model.forward(samples[:1]), visoc.load(path).forward(samples[:1]), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=0.06)


def old_classifier():
    net = CaffeNet({"data": (10, 3, 9, 9)}, old=True)
    x = net("RELU", net.conv("data", 3, 4, 3, name="conv"), tops=["conv"], settings="blobs_lr: 1")
    x = net("POOLING", x, settings="pooling_param { pool: MAX kernel_size: 2 stride: 2 }")
    net("DROPOUT", net.dense(x, 100, 5, name="fc"), tops=["fc"])
    net("SOFTMAX_LOSS", "fc", settings="include { phase: TRAIN }")
    net("SOFTMAX", "fc", name="prob")
    return net


def test_an_old_style_file_with_layers_in_place_and_any_batch(tmp_path):
    net = old_classifier()
    x, model = net.inputs()["data"][:3], visoc.load(net.save(tmp_path))
    (weights, bias), (matrix, offset) = net.weights["conv"], net.weights["fc"]
    maps = np.concatenate([convolve(item[None], weights, pad=(1, 1)) for item in x]) + bias[:, None, None]
    expected = softmax(pool(maps.clip(0), "MAX", 2, 2, 0).reshape(3, -1) @ matrix.T + offset, 1)
    assert [port.name for port in model.outputs] == ["prob"]
    np.testing.assert_allclose(model.forward(x)[0], expected, atol=1e-5)


def test_unpooling_puts_each_maximum_back(tmp_path):
    net = CaffeNet({"data": (1, 2, 5, 6)})
    tops = net("Pooling", "data", settings="pooling_param { kernel_size: 2 stride: 2 }", tops=["pooled", "mask"])
    net("Upsample", *tops, settings="upsample_param { scale: 2 pad_out_h: true }")
    x = net.inputs()["data"]
    largest = pool(x, "MAX", 2, 2, 0).repeat(2, 2).repeat(2, 3)[:, :, :5]
    np.testing.assert_array_equal(visoc.load(net.save(tmp_path)).forward(x)[0], np.where(x == largest, x, 0))


def test_unknown_layers_are_listed_at_once_and_run_once_registered(tmp_path):
    net = CaffeNet({"data": (1, 3, 4, 4)})
    x = net(
        "Wobble", "data", settings="wobble_param { gain: 2.0 axis: [1, 2] mode: FAST inner { on: true } }", blobs=[(4,)]
    )
    net.conv(net("Python", x, settings='python_param { module: "mine" layer: "Halve" }'), 3, 2, name="conv")
    with pytest.raises(visoc.ModelError, match=r"Wobble.*Halve"):
        visoc.load(path := net.save(tmp_path))

    def wobble(inputs, attributes, _):
        assert attributes == {"gain": 2.0, "axis": [1, 2], "mode": "FAST", "inner.on": 1}
        return inputs[0] * attributes["gain"] + inputs[1]

    visoc.register_layer("Wobble", wobble)
    visoc.register_layer("Halve", lambda inputs, *_: inputs[0] / 2)
    x, (weights, bias) = net.inputs()["data"], net.weights["conv"]
    expected = convolve(x + net.weights["layer0"][0] / 2, weights) + bias[:, None, None]
    np.testing.assert_allclose(visoc.load(path).forward(x)[0], expected, atol=1e-5)


def proposals(scores, offsets, width, height):
    """As py-faster-rcnn has them, for the settings of `caffe.PROPOSALS`."""
    boxes, sides = [], [(22, 12), (44, 24), (16, 16), (32, 32)]
    for y, x, number in np.ndindex(*scores.shape[2:], 4):
        shift, growth = np.split(offsets[0, 4 * number : 4 * number + 4, y, x], 2)
        centre, half = np.array([x, y]) * 8 + 4 + shift * sides[number], np.exp(growth) * sides[number] / 2
        box = np.clip([*(centre - half), *(centre + half)], 0, [width - 1, height - 1] * 2)
        boxes += [(scores[0, 4 + number, y, x], box)] * bool(min(box[2:] - box[:2]) + 1 >= 4)

    def area(low, high):
        return (high - low + 1).clip(0).prod()

    def overlap(a, b):
        shared = area(np.maximum(a[:2], b[:2]), np.minimum(a[2:], b[2:]))
        return shared / (area(a[:2], a[2:]) + area(b[:2], b[2:]) - shared)

    kept = []
    for _, box in sorted(boxes, key=lambda pair: -pair[0])[:200]:
        kept += [box] * all(overlap(box, other) <= 0.6 for other in kept)
    return np.array(kept[:20])


def pool_region(features, box, pooling):
    far = np.array([0, 0, 1, 1])
    corners = (np.floor(box + 0.5) + far) / 8 if pooling == "PSROIPooling" else np.floor(box / 8 + 0.5) + far
    bins = (2, 2) if pooling == "PSROIPooling" else (3, 2)
    down, across = np.linspace(*corners[1::2], bins[0] + 1), np.linspace(*corners[::2], bins[1] + 1)
    pooled = np.zeros((4 if pooling == "PSROIPooling" else 16, *bins))
    for y, x in np.ndindex(bins):
        part = features[0, :, int(down[y]) : int(np.ceil(down[y + 1])), int(across[x]) : int(np.ceil(across[x + 1]))]
        if part.size:
            pooled[:, y, x] = part[2 * y + x :: 4].mean((1, 2)) if pooling == "PSROIPooling" else part.max((1, 2))
    return pooled


@pytest.mark.parametrize("pooling", ["ROIPooling", "PSROIPooling"])
def test_a_two_stage_detector_equals_its_definition(tmp_path, pooling):
    net = caffe.two_stage(pooling)
    model = visoc.load(net.save(tmp_path), recipe={"outputs": ["fine", "rpn_scores", "rpn_offsets", "rois", "pooled"]})
    features, scores, offsets, regions, pooled = model.forward(net.inputs()["data"], [[64.0, 96, 1]])
    np.testing.assert_allclose(regions[:, 1:], proposals(scores, offsets, 96, 64), atol=1e-3)
    np.testing.assert_allclose(pooled, [pool_region(features, box, pooling) for box in regions[:, 1:]], atol=1e-5)


def test_py_faster_rcnns_python_layer_is_a_proposal(tmp_path):
    net = caffe.two_stage()
    inputs = net.inputs()["data"], [[64.0, 96, 1]]
    start, end = net.text.index("proposal_param"), net.text.index("0.6 }") + 5
    text = net.text[:start] + "{}" + net.text[end:]
    written = r"'feat_stride': 8 \n'scales': !!python/tuple [2, 4]\n'ratios': [0.5, 1]"
    python = f'python_param {{ module: "rpn" layer: "ProposalLayer" param_str: "{written}" }}'
    found = []
    for kind, settings in (
        ("Proposal", "proposal_param { feat_stride: 8 scale: [2, 4] ratio: [0.5, 1] }"),
        ("Python", python),
    ):
        net.text = text.replace("{}", settings).replace('"Proposal"', f'"{kind}"')
        found.append(visoc.load(net.save(tmp_path)).forward(*inputs)[0])
    np.testing.assert_array_equal(*found)


def test_a_two_stage_detector_compiles_and_takes_a_head_of_ones_own(tmp_path):
    def head(outputs, threshold):
        regions, scores = outputs
        return visoc.Result("detections", regions[:, 1:], scores.max(1), scores.argmax(1))

    path, options = caffe.two_stage().save(tmp_path), {"recipe": {"outputs": ["rois", "cls_prob"]}, "head": head}
    visoc.compile(path, frames(8), ranges="min-max", **options).save(tmp_path / "int8.onnx")
    model, frame = visoc.load(tmp_path / "int8.onnx", head=head), frames(1, 20)[0]
    assert isinstance(model.network.segments[0], Stage)
    expected, found = visoc.load(path, **options).predict(frame), model.predict(frame)
    assert len(expected) == 20
    assert (abs(expected.boxes[:, None] - found.boxes).max(2).min(1) < 1).mean() >= 0.7


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({}, "ssd"),
        ({"prior": "clip: true", "classes": 2}, "ssd"),
        (
            {"scoring": "Sigmoid", "classes": 3, "output": "code_type: CENTER_SIZE variance_encoded_in_target: true"},
            "ssd",
        ),
        ({"output": "code_type: CORNER_SIZE"}, "ssd-table"),
    ],
)
def test_the_ssd_head_finds_what_detection_output_does(tmp_path, options, kind):
    model, frame = visoc.load(caffe.ssd(**options).save(tmp_path)), frames(1)[0]
    rows = model.forward(model.preprocess(frame)[0])[0][0, 0]
    rows = rows[np.argsort(-rows[:, 2], kind="stable")]
    boxes = rows[:, 3:].clip(0, 1) * np.tile(frame.size, 2)
    shown, found = (boxes[:, 2:] > boxes[:, :2]).all(1), model.predict(frame, 0.3)
    assert model.recipe.head.kind == kind
    assert len(found) > 20
    np.testing.assert_array_equal(found.classes, rows[shown, 1] - 1)
    np.testing.assert_allclose(found.scores, rows[shown, 2], atol=1e-4)
    np.testing.assert_allclose(found.boxes, boxes[shown], atol=0.02)


def test_a_compiled_ssd_decodes_from_integers_and_is_standard_onnx(tmp_path):
    labels = ["background", "a", "b", "c"]
    visoc.compile(caffe.ssd().save(tmp_path), frames(8), labels=labels, ranges="min-max").save(tmp_path / "int8.onnx")
    model, frame = visoc.load(tmp_path / "int8.onnx"), frames(1, 20)[0]
    found, rows = model.predict(frame), run_onnxruntime(tmp_path / "int8.onnx", model.preprocess(frame)[0])[0][0, 0]
    assert model.direct_head
    assert found.scores[0] == pytest.approx(rows[:, 2].max(), abs=0.02)
    assert found.labels[0] == labels[int(rows[rows[:, 2].argmax(), 1])]


def test_the_weights_are_found_beside_the_prototxt_or_named(tmp_path):
    path = caffe.yolov3().save(tmp_path)
    weights = (tmp_path / "net.caffemodel").rename(tmp_path / "iteration_5000.caffemodel")
    assert visoc.load(path, size=(32, 48)).outputs[0].shape == (1, 21, 3, 2)
    assert visoc.load(weights).inputs[0].shape == (1, 3, 64, 96)
    old_classifier().save(tmp_path, "other")
    with pytest.raises(visoc.MissingFileError, match="--weights"):
        visoc.load(path)
    with pytest.raises(visoc.ModelError, match=r"line 3: layer 'first'.*\(8, 3, 3, 3\).*none of that name"):
        visoc.load(path, weights=tmp_path / "other.caffemodel")
    with pytest.raises(visoc.ArgumentError, match="also an input"):
        visoc.load(path, weights=weights).save(weights)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("num_output", "num_ouput", "line 7: unknown key 'num_ouput'; did you mean 'num_output'"),
        ("convolution_param", "convolution_parm", "did you mean 'convolution_param'|unknown key 'convolution_parm'"),
        ("stride: 2", "stride: two", "line 7: stride takes a whole number"),
        ("stride: 2", "stride: 0", "its stride"),
        ('bottom: "first"', 'bottom: "frist"', "reads 'frist'"),
        ('"ReLU"', '"SoftmaxWithLoss"', "deploy"),
        ("}\n", "\n", "cut short"),
    ],
)
def test_a_fault_in_the_prototxt_is_named(tmp_path, old, new, message):
    net = caffe.yolov3()
    net.text = net.text.replace(old, new, 1)
    with pytest.raises(visoc.ModelError, match=message):
        visoc.load(net.save(tmp_path))


def test_damaged_files_give_our_errors(tmp_path, random):
    path = caffe.ssd().save(tmp_path)
    words, weights = path.read_text().split(), (tmp_path / "net.caffemodel").read_bytes()
    refused = 0
    for _ in range(40):
        changed = list(words)
        changed[random.integers(len(words))] = random.choice([*words[:60], "0", "-1", "1e9", ""])
        path.write_text(" ".join(changed))
        try:
            visoc.load(path, threads=1)
        except visoc.Error:
            refused += 1
    assert refused > 20
    path.write_text(" ".join(words))
    (tmp_path / "net.caffemodel").write_bytes(weights[: len(weights) // 2])
    with pytest.raises(visoc.ModelError, match="cut short"):
        visoc.load(path)
