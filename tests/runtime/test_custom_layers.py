import logging

import numpy as np
import pytest
from support.custom_layers import finished
from support.graphs import Net, run_onnxruntime

import visoc
from visoc.graph import custom
from visoc.graph.custom import register_layer


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(custom, "_registry", dict(custom._registry))


def sandwich(standard=False, opset=21, domain="ai.visoc"):
    """Two convolutions about `gain * |x| + 1`, which is a custom layer or its definition in standard operators."""
    net = Net(opset=opset)
    x = net.conv(net.input([1, 3, 8, 8]), 3, 8, 3)
    x = (
        net("Add", net("Mul", net("Abs", x), 0.5), 1.0)
        if standard
        else net("Rectify", x, gain=0.5, how="full", domain=domain)
    )
    return finished(net, net.conv(x, 8, 4), domain=domain)


def rectify(inputs, attributes, data):
    assert attributes["how"] == "full"
    return attributes["gain"] * abs(inputs[0].astype(float)) + data


@pytest.mark.parametrize(("opset", "domain"), [(21, "ai.visoc"), (13, "ai.visoc"), (13, "com.example")])
def test_a_custom_layer_runs_in_float_with_its_attributes_and_data(random, opset, domain):
    register_layer("Rectify", rectify, data=1, domain=domain)
    x = random.normal(0, 1, (1, 3, 8, 8)).astype(np.float32)
    model = visoc.load(sandwich(opset=opset, domain=domain))
    register_layer("Rectify", rectify, data=100, domain=domain)  # changes only later loads
    np.testing.assert_allclose(model.forward(x)[0], run_onnxruntime(sandwich(True), x)[0], atol=1e-5)
    assert model.graph.opsets[""] == 21


def test_it_is_calibrated_through_and_saved(random, tmp_path, caplog):
    register_layer("Rectify", rectify, data=1)
    with caplog.at_level(logging.WARNING):
        visoc.compile(sandwich(), random.normal(0, 1, (32, 3, 8, 8))).save(tmp_path / "a.onnx")
    assert "only visoc can run" in caplog.text
    model, x = visoc.load(tmp_path / "a.onnx"), random.normal(0, 0.8, (1, 3, 8, 8)).astype(np.float32)
    assert [getattr(part, "runs_on", "engine") for part in model.network.segments] == ["engine", "Python", "engine"]
    np.testing.assert_allclose(model.forward(x)[0], run_onnxruntime(sandwich(True), x)[0], atol=0.06)


def test_a_missing_layer_is_named_at_load():
    with pytest.raises(visoc.ModelError, match=r"Rectify \(layer 'Rectify1'\).*register_layer"):
        visoc.load(sandwich())


def test_lengths_may_vary_and_there_may_be_several_outputs():
    net = Net()
    kept, count = net("Positive", net.input([6]), [1.0], outputs=2, domain="ai.visoc")
    data = finished(net, net("Neg", kept), count)

    def positive(inputs, attributes, data):
        return inputs[0][inputs[0] > inputs[1]], (inputs[0] > inputs[1]).sum()

    register_layer("Positive", positive)
    with pytest.raises(visoc.ModelError, match="shapes="):
        visoc.load(data).forward(np.arange(6))
    register_layer("Positive", positive, shapes=lambda shapes, attributes: [(None,), ()])
    assert [part.tolist() for part in visoc.load(data).forward(np.arange(6))] == [[-2, -3, -4, -5], 4]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, *_: x[0][..., :4], "gave the shape"),
        (lambda *_: None, "must return 1"),
        (lambda x, *_: x * 2, "must return 1"),
    ],
)
def test_a_wrong_output_never_reaches_the_next_layer(function, message):
    register_layer("Rectify", function, shapes=lambda shapes, attributes: shapes)
    with pytest.raises(visoc.ModelError, match=message):
        visoc.load(sandwich()).forward(np.zeros((1, 3, 8, 8)))


def test_a_layers_own_error_reaches_the_caller_with_its_name():
    register_layer("Rectify", lambda *_: 1 / 0)
    with pytest.raises(visoc.ModelError, match=r"tried on zeros.*ZeroDivisionError"):
        visoc.load(sandwich())
    register_layer("Rectify", lambda *_: 1 / 0, shapes=lambda shapes, attributes: shapes)
    with pytest.raises(ZeroDivisionError, match="in the custom layer 'Rectify1'"):
        visoc.load(sandwich()).forward(np.zeros((1, 3, 8, 8)))


def test_a_standard_operator_cannot_be_replaced():
    with pytest.raises(visoc.ArgumentError, match="standard"):
        register_layer("Relu", rectify, domain="")
