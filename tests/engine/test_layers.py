import numpy as np
import pytest
from support import arithmetic
from support.graphs import Net, run_onnxruntime
from support.guards import guarded
from support.layer_cases import CASES, build_case

import visoc
from visoc.engine import lowering, winograd
from visoc.engine.plan import Plan, Stage, Workspace
from visoc.engine.winograd_forms import FORMS
from visoc.graph.matching import match_layers
from visoc.graph.passes import fuse_activations


@pytest.fixture(autouse=True)
def dirty_guarded_arenas(monkeypatch):
    """Every arena starts full of noise, and ends at a page that faults."""
    fresh = Plan.workspace

    def workspace(plan, threads, other):
        space, random = fresh(plan, threads), np.random.default_rng(1)
        return Workspace(
            *(guarded(random.integers(0, 256, part.shape, np.uint8)) for part in (space.arena, space.scratch))
        )

    monkeypatch.setattr(Plan, "workspace", workspace)
    monkeypatch.setattr(
        Workspace,
        "fits",
        lambda space, plan, threads: (
            space.arena.size == plan.buffers.arena_bytes and space.scratch.shape == (threads, plan.scratch_bytes)
        ),
    )


def check_against_definition(data, x):
    model = visoc.load(data)
    assert all(isinstance(segment, Stage) for segment in model.network.segments), "a layer fell back to ONNX Runtime"
    expected = arithmetic.run_layers(match_layers(fuse_activations(model.graph)), {"x": x}, model.graph.outputs)[0]
    for side in ("end", "start"):  # the second run meets what the first left in the arena
        found = model.forward(guarded(x, side))[0]
        np.testing.assert_array_equal(found.reshape(expected.shape), expected)
    return found, [row.algorithm for row in model.network.plan.info]


@pytest.mark.parametrize("name", CASES)
def test_each_layer_equals_its_definition(host, random, name):
    shape, _, algorithm, _ = CASES[name]
    data, _ = build_case(Net(), name)
    found, algorithms = check_against_definition(data, random.normal(0, 2, (1, *shape)).astype(np.float32))
    assert found.size < 4 or found.min() < found.max()
    assert algorithm is None or any(each.startswith(algorithm) for each in algorithms)


@pytest.mark.parametrize("name", CASES)
def test_each_layer_agrees_with_onnxruntime_within_rounding(random, name):
    data, step = build_case(Net(), name)
    x = random.normal(0, 2, (1, *CASES[name][0])).astype(np.float32)
    error = abs(visoc.load(data).forward(x)[0] - run_onnxruntime(data, x)[0])
    silu_error = 5e-4
    assert error.max() <= (3 if name == "deep chain" else 1.01) * step + silu_error
    assert error.mean() <= 0.2 * step + silu_error


@pytest.fixture(params=FORMS)
def form(request, monkeypatch):
    """Make the planner take one Winograd form wherever that is exact."""
    monkeypatch.setattr(winograd, "FORMS", {request.param: FORMS[request.param]})
    monkeypatch.setattr(lowering, "direct_cycles", lambda *_: float("inf"))
    return FORMS[request.param]


@pytest.mark.parametrize(("inputs", "outputs", "height", "width"), [(7, 5, 8, 7), (40, 72, 9, 30)])
def test_winograd_equals_the_definition(host, form, random, inputs, outputs, height, width):
    net = Net()
    x = net.quantised(net.input([1, inputs, height, width]))
    y = net.silu(net.integer_conv(x, inputs, outputs, (3, 3), pads=[1] * 4, strides=[form.stride] * 2))
    _, algorithms = check_against_definition(
        net.model(net.quantised(y)), random.normal(0, 3, (1, inputs, height, width)).astype(np.float32)
    )
    assert any(name.startswith("winograd") for name in algorithms)


@pytest.mark.parametrize(("inputs", "exact"), [(112, True), (4200, False)])
def test_winograd_on_the_worst_values_is_exact_or_not_chosen(host, form, inputs, exact):
    net, signs = Net(), np.array([[1, 1, 1], [-1, -1, -1], [1, -1, 1], [-1, 1, -1]])
    kernels = np.where(signs[:, :, None] * signs[0] * signs[:, None, :] ** np.arange(4)[:, None, None] > 0, 127, -128)
    weights = net("DequantizeLinear", kernels[:, None].repeat(inputs, 1).astype(np.int8), 1.0)
    x = net.quantised(net.input([1, inputs, 9, 27]), 1.0, np.uint8(0))
    y = net("Conv", x, weights, pads=[1] * 4, strides=[form.stride] * 2)
    picture = np.full((9, 27), 255, np.float32)
    picture[:, 9:18] *= np.indices((9, 9)).sum(0) % 2  # a checkerboard, and then stripes of two, stress the transforms
    picture[:, 18:] *= np.indices((9, 9)).prod(0) // 2 % 2
    data = net.model(net.quantised(y, inputs * 9.0, np.int16(0)))
    _, algorithms = check_against_definition(data, np.broadcast_to(picture, (1, inputs, 9, 27)))
    assert any(name.startswith("winograd") for name in algorithms) == exact


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_a_6x6_stem_as_winograd_equals_the_definition(host, form, random, channels):
    net, shape = Net(), (1, channels, 18, 23)
    y = net.integer_conv(net.quantised(net.input(shape)), channels, 20, (6, 6), pads=[2, 3, 2, 2], strides=[2, 2])
    _, algorithms = check_against_definition(net.model(net.quantised(y)), random.normal(0, 3, shape).astype(np.float32))
    assert any(name.startswith("winograd") for name in algorithms) == (form.stride == 1)


@pytest.mark.parametrize(("weight", "fits"), [(32, True), (-32, True), (33, False)])
def test_quads_are_used_only_where_the_worst_input_fits(host, weight, fits):
    net, weights = Net(), np.zeros((17, 20, 1, 1), np.int8)
    weights[:, [2, 3, 6, 7, 16, 17]] = weight
    y = net("Conv", net.quantised(net.input([1, 20, 2, 7]), 1.0, np.uint8(0)), net("DequantizeLinear", weights, 1.0))
    found, algorithms = check_against_definition(
        net.model(net.quantised(y, 2.0, np.int16(0))), np.full((1, 20, 2, 7), 255, np.float32)
    )
    assert (found == 6 * 255 * weight).all()
    assert any("quads" in name for name in algorithms) == (fits and host.adds_byte_pairs)


def test_silu_keeps_its_stated_bound():
    net, x = Net(), np.arange(-32768, 32768, dtype=np.float32).reshape(1, 1, 256, 256) / 1024
    positive_part = net.quantised(net("Neg", net("Relu", net.input(x.shape))), 1 / 1024, np.int16(0))
    small_rest = net("Add", net.silu(net.quantised("x", 1 / 1024, np.int16(0))), positive_part)
    model = visoc.load(net.model(net.quantised(small_rest, 1e-5, np.int16(0))))
    assert any(row.algorithm == "elementwise" for row in model.network.plan.info)
    assert abs(model.forward(x)[0] + x.clip(0) - x / (1 + np.exp(-x.astype(float)))).max() < 5e-4


def test_pairs_of_products_never_saturate(host):
    net = Net()
    weights = net("DequantizeLinear", np.full((1, 64, 1, 1), 127, np.int8), 1.0)
    y = net("Conv", net.quantised(net.input([1, 64, 1, 1]), 1.0, np.uint8(0)), weights, [-2_072_000.0])
    found = visoc.load(net.model(net.quantised(y, 1.0, np.int16(0)))).forward(np.full((1, 64, 1, 1), 255))[0]
    assert found.item() + 2_072_000 == 2_072_640


@pytest.mark.parametrize("through", ["input", "layer"])
def test_ties_round_to_even_before_the_zero_point_is_added(host, through):
    net = Net()
    x = net.input([1, 1, 1, 9])
    first = net.quantised(x, 1.0, np.int8(1)) if through == "input" else net.quantised(x, 0.5, np.int8(0))
    data = net.model(
        net.quantised(net("Mul", first, 2.0), 2.0, np.int8(1))
        if through == "layer"
        else net.quantised(net("Clip", first), 1.0, np.int8(1))
    )
    model = visoc.load(data)
    found = (
        model.forward([[[[-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, np.nan, 3e9, -np.inf]]]])[0]
        / (2 if through == "layer" else 1)
        + 1
    )
    assert model.network.plan
    assert found.ravel().tolist() == [-1, -1, 1, 1, 3, 3, 1, *([127, -128] if through == "input" else [65, -63])]


@pytest.mark.parametrize("layer", ["Conv", "AveragePool"])
def test_padding_is_a_real_zero(host, layer):
    net = Net()
    x = net.quantised(net.input([1, 16, 5, 5]), zero=np.int8(-128))
    if layer == "Conv":
        y = net.integer_conv(x, 16, 16, (3, 3), pads=[1] * 4)
    else:
        y = net(layer, x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)
    found = visoc.load(net.model(net.quantised(y))).forward(np.zeros((1, 16, 5, 5)))[0]
    assert (found == found[..., 2:3, 2:3]).all()


def test_sums_that_could_overflow_are_left_to_onnxruntime():
    net = Net()
    weights = net("DequantizeLinear", np.full((1, 600, 1, 1), 127, np.int8), 1.0)
    y = net("Conv", net.quantised(net.input([1, 600, 1, 1]), 1.0, np.int16(0)), weights)
    found = visoc.load(net.model(net.quantised(y, 1e5, np.int16(0)))).forward(np.full((1, 600, 1, 1), 32767))[0]
    assert found.item() == pytest.approx(600 * 127 * 32767, rel=1e-4)


@pytest.mark.parametrize("seed", range(25))
def test_random_convolutions_equal_the_definition(seed):
    net = Net(seed)
    random, groups = net.random, int(net.random.choice([1, 1, 1, 2, 5, 21]))
    inputs, outputs = (groups * int(random.integers(1, max(2, 50 // groups))) for _ in range(2))
    size, strides, dilations = random.integers(1, [[6], [4], [3]], (3, 2)).tolist()
    shape = 1, inputs, *((np.array(size) - 1) * dilations + random.integers(1, 34, 2)).tolist()
    options = {"strides": strides, "dilations": dilations, "pads": random.integers(0, 4, 4).tolist(), "group": groups}
    y = net.integer_conv(net.quantised(net.input(shape)), inputs, outputs, size, **options)
    data, x = net.model(net.quantised(y)), random.normal(0, 3, shape).astype(np.float32)
    found, _ = check_against_definition(data, x)
    assert abs(found - run_onnxruntime(data, x)[0]).max() < 0.051
