import numpy as np
import onnx
import pytest
from support import networks
from support.graphs import Net, run_onnxruntime

import visoc
from visoc.engine.plan import Stage


def _batch_norm(net, x):
    statistics = [net.random.uniform(0.5, 2, 6) for _ in range(4)]
    return net(
        "Div",
        net("Sub", 1.0, net("BatchNormalization", net.conv(x, 4, 6, 3), *statistics)),
        np.arange(1.0, 7).reshape(6, 1, 1),
    )


def _focus(net, x):
    parts = [net("Slice", net("Slice", x, [y], [99], [2], [2]), [k], [99], [3], [2]) for k in (0, 1) for y in (0, 1)]
    return net.conv(net("Concat", *parts, axis=1), 16, 5, 3)


def _ramp(net, x):
    return net("Clip", net("Add", x, 3.0), 0.0, 6.0)


def _gemm(net, x):
    return net("Gemm", net("Flatten", x), net.random.normal(0, 1, (192, 3)), [[1.0, 2, 3]], alpha=0.5, beta=2.0)


def _computed_shape(net, x):
    first = net("Gather", net("Shape", x), [0])
    return net("MatMul", net("Reshape", net("Identity", x), net("Concat", first, [-1], axis=0)), np.ones((192, 2)))


REWRITES = {
    "batch norm": (_batch_norm, ["Conv"]),
    "focus": (_focus, ["Conv"]),
    "space to depth": (lambda net, x: net.conv(net("SpaceToDepth", x, blocksize=2), 16, 5, 3), ["Conv"]),
    "padding": (lambda net, x: net.conv(net("Pad", x, [0, 0, 1, 0, 0, 0, 2, 3]), 4, 5, 3, 2), ["Conv"]),
    "other padding": (lambda net, x: net.conv(net("Pad", x, [0, 0, 1, 0, 0, 0, 2, 3], 1.0), 4, 5), ["Pad", "Conv"]),
    "silu": (lambda net, x: net("Mul", net("Sigmoid", x), x), ["Silu"]),
    "hard swish": (lambda net, x: net("Mul", x, net("HardSigmoid", x, alpha=1 / 6)), ["HardSwish"]),
    "not hard swish": (lambda net, x: net("Mul", x, net("HardSigmoid", x)), ["HardSigmoid", "Mul"]),
    "hard swish, divided last": (lambda net, x: net("Div", net("Mul", x, _ramp(net, x)), 6.0), ["HardSwish"]),
    "hard swish, divided first": (lambda net, x: net("Mul", net("Mul", _ramp(net, x), 1 / 6), x), ["HardSwish"]),
    "gemm": (_gemm, ["Flatten", "Gemm"]),
    "computed shape": (_computed_shape, ["Reshape", "Gemm"]),
    "mean": (lambda net, x: net("ReduceMean", x, [-1, 2], keepdims=0), ["GlobalAveragePool", "Flatten"]),
}


@pytest.mark.parametrize("name", REWRITES)
def test_rewrites_keep_the_results(random, name):
    net, (build, kinds) = Net(), REWRITES[name]
    data, x = net.model(build(net, net.input([1, 4, 6, 8]))), random.normal(0, 3, (1, 4, 6, 8)).astype(np.float32)
    model = visoc.load(data)
    assert [node.kind for node in model.graph.nodes] == kinds
    np.testing.assert_allclose(model.forward(x)[0], run_onnxruntime(data, x)[0], atol=1e-4)


def test_an_opset_9_model_with_a_free_size_compiles():
    net = Net(opset=9)
    x = net("Clip", net.conv(net.input(["n", 3, "h", "w"]), 3, 8, 3), min=0.0, max=6.0)
    data = net.model(net.conv(net("Slice", net("Upsample", x, [1.0, 1, 2, 2]), starts=[2], ends=[7], axes=[1]), 5, 2))
    with pytest.raises(visoc.ArgumentError, match="--size"):
        visoc.compile(data, networks.frames(8), preset="raw")
    model = visoc.compile(data, networks.frames(8), preset="raw", size=(20, 12))
    assert all(isinstance(segment, Stage) for segment in model.network.segments)
    batch = np.concatenate([model.preprocess(frame)[0] for frame in networks.frames(3)])
    np.testing.assert_allclose(model.forward(batch)[0], run_onnxruntime(data, batch)[0], atol=0.05)
    assert visoc.load(data).forward(np.zeros((2, 3, 5, 7)))[0].shape == (2, 2, 10, 14)


def test_a_float16_model_runs_in_float32(random):
    net, weights = Net(opset=17), random.normal(0, 1, (2, 3, 1, 1)).astype(np.float16)
    y = net("Conv", net.input([1, 3, 4, 4], element=onnx.TensorProto.FLOAT16), weights)
    x = random.random((1, 3, 4, 4), np.float32)
    found = visoc.load(net.model(net("Add", y, net("Cast", [3], to=onnx.TensorProto.FLOAT16)))).forward(x)[0]
    np.testing.assert_allclose(found, np.einsum("oi,niyx->noyx", weights[..., 0, 0].astype(float), x) + 3, rtol=1e-5)


def test_branches_and_operators_that_only_onnxruntime_knows(random):
    net = Net()
    y = net("Gelu", net.conv(net.input([1, 3, 4, 4]), 3, 3), domain="com.microsoft")
    result = onnx.helper.make_tensor_value_info("result", 1, None)
    branches = {
        name: onnx.helper.make_graph([onnx.helper.make_node(op, [y], ["result"])], name, [], [result])
        for name, op in (("then_branch", "Neg"), ("else_branch", "Abs"))
    }
    data = net.model(net("If", net("Greater", net("ReduceSum", "x", keepdims=0), 0.0), **branches))
    for x in random.normal(0, 1, (4, 1, 3, 4, 4)).astype(np.float32):
        np.testing.assert_allclose(visoc.load(data).forward(x)[0], run_onnxruntime(data, x)[0], atol=1e-6)


def test_weights_in_other_files_load_only_from_the_models_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    onnx.save(
        onnx.load_from_string(networks.classifier()), folder / "a.onnx", save_as_external_data=True, location="weights"
    )
    x = np.ones((1, 3, 32, 32), np.float32)
    np.testing.assert_allclose(
        visoc.load(folder / "a.onnx").forward(x)[0], run_onnxruntime(networks.classifier(), x)[0], atol=1e-5
    )
    model = onnx.load(folder / "a.onnx", load_external_data=False)
    (folder / "weights").rename(tmp_path / "weights")
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            entry.value = "../weights" if entry.key == "location" else entry.value
    (folder / "a.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(visoc.ModelError, match="other files"):
        visoc.load(folder / "a.onnx")
