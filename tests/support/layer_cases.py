"""One small quantised model for each path through the engine. A case adds nodes to `net` after its input `x`."""

import numpy as np

SAME = {"pads": [1] * 4}
WIDE = {"scale": 0.0004, "zero": np.int16(0)}
CASES = {}


def case(name, shape, build, algorithm=None, **quantisers):
    CASES[name] = shape, build, algorithm, quantisers


def conv(inputs, outputs, size=(1, 1), then=None, **attributes):
    def build(net, x):
        y = net.integer_conv(x, inputs, outputs, size, **attributes)
        return then(net, y) if then else y

    return build


def op(name, *inputs, **attributes):
    return lambda net, x: net(name, x, *inputs, **attributes)


def chain(*builds):
    def build(net, x):
        for each in builds[:-1]:
            x = net.quantised(each(net, x))
        return builds[-1](net, x)

    return build


def _silu(net, x):
    return net.silu(x)


case("pointwise", (24, 5, 23), conv(24, 40, then=_silu), "direct")
case("one channel in and out", (1, 3, 1), conv(1, 1), "direct")
case("seven planes, many inputs", (130, 3, 7), conv(130, 100, then=op("Relu")), "direct", out={"zero": np.uint8(0)})
case("3x3 on a tiny map", (20, 1, 2), conv(20, 17, (3, 3), **SAME), "direct")
case("stem 3x3", (3, 13, 45), conv(3, 16, (3, 3), op("HardSwish"), strides=[2, 2], **SAME), "direct")
case("stem 7x7", (3, 15, 18), conv(3, 33, (7, 7), op("Clip", 0.0, 1.5), strides=[2, 2], pads=[3] * 4), "direct")
case("uneven window", (6, 9, 11), conv(6, 5, (2, 5), strides=[1, 3], pads=[0, 3, 2, 1]), "direct")
case("same padding", (8, 6, 8), conv(8, 8, (4, 4), strides=[2, 2], auto_pad="SAME_LOWER"), "direct")
case(
    "dilated",
    (16, 9, 9),
    conv(16, 16, (3, 3), op("LeakyRelu", alpha=0.1), dilations=[3, 2], pads=[3, 2, 3, 2]),
    "direct",
)
case("grouped", (60, 4, 9), conv(60, 36, (3, 3), group=3, **SAME), "direct")
case("channel multiplier", (10, 5, 5), conv(10, 30, (3, 3), group=10, **SAME), "direct")
case("signed bytes", (16, 6, 6), conv(16, 16, (3, 3), **SAME), into={"zero": np.int8(-128)}, out={"zero": np.int8(5)})
case("16 bits in and out", (20, 4, 9), conv(20, 24, (3, 3), _silu, **SAME), "direct", into=WIDE, out=WIDE)
case("unsigned 16 bits", (5, 4, 5), conv(5, 8), out={"scale": 0.0001, "zero": np.uint16(30000)})
case("16-bit weights", (18, 4, 5), conv(18, 20, dtype=np.int16), "direct")
for size, stride, width in [(3, 1, 19), (3, 2, 18), (5, 1, 7), (5, 2, 23), (7, 1, 3)]:
    shape = 20, 7, width
    layer = conv(20, 20, (size, size), op("Clip", 0.0, 6.0), group=20, strides=[stride] * 2, pads=[size // 2] * 4)
    case(f"depthwise {size}x{size} stride {stride}", shape, layer, "depthwise")
case("depthwise dilated", (16, 8, 13), conv(16, 16, (3, 3), group=16, dilations=[2, 3], pads=[2, 3, 2, 3]), "depthwise")
case("depthwise 16 bits", (9, 5, 10), conv(9, 9, (3, 3), group=9, dtype=np.int16, **SAME), "depthwise", into=WIDE)


def transposed(inputs, outputs, size, group=1, **attributes):
    def build(net, x):
        weights = net.integer_weights((inputs, outputs // group, size, size), axis=1)
        return net("Relu", net("ConvTranspose", x, weights, np.linspace(-1, 1, outputs), group=group, **attributes))

    return build


case("transposed 2x2", (12, 3, 9), transposed(12, 20, 2, strides=[2, 2]), "direct")
case("transposed 3x3", (8, 4, 5), transposed(8, 6, 3, 2, strides=[2, 2], output_padding=[1, 0], **SAME), "direct")
case("transposed with gaps", (16, 3, 3), transposed(16, 16, 2, 16, strides=[3, 1], dilations=[1, 2]), "depthwise")


def _fully_connected(net, x):
    return net("Gemm", net("Flatten", x), net.integer_weights((37, 120)), np.linspace(-1, 1, 37), transB=1)


def _matmul(net, x):
    return net("Add", net("MatMul", net("Reshape", x, [1, -1]), net.integer_weights((50, 9), axis=1)), np.ones(9))


case("fully connected", (20, 2, 3), _fully_connected, "direct")
case("matmul", (50, 1, 1), _matmul, "direct")
case("max pool", (20, 9, 14), op("MaxPool", kernel_shape=[3, 3], strides=[2, 2], **SAME), "largest")
case(
    "max pool, ceil, rescaled",
    (5, 7, 7),
    op("MaxPool", kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
    out={"scale": 0.03},
)
case("global max", (17, 3, 5), op("GlobalMaxPool"), "largest")
case("average pool", (18, 7, 9), op("AveragePool", kernel_shape=[3, 3], strides=[2, 1], **SAME), "mean")
case("average with padding", (4, 6, 6), op("AveragePool", kernel_shape=[3, 2], count_include_pad=1, **SAME), "mean")
case("global average", (40, 7, 7), op("GlobalAveragePool"), "mean", out=WIDE)
_FLOOR = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
case("nearest 2x", (20, 3, 5), op("Resize", "", [1.0, 1, 2, 2], **_FLOOR), "pick")
case("nearest to a size", (3, 5, 7), op("Resize", "", "", [1, 3, 8, 4]), "pick")
case("linear 2x", (18, 4, 5), op("Resize", "", [1.0, 1, 2, 2], mode="linear"), "linear")
_CORNERS = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
case("linear, corners aligned", (2, 4, 5), op("Resize", "", "", [1, 2, 9, 11], **_CORNERS), "linear")
case("strided slice", (5, 6, 9), op("Slice", [1, 0], [9, 9], [2, 3], [2, 2]), "pick")
case("sigmoid", (7, 2, 21), op("Sigmoid"), "elementwise", out={"scale": 1 / 255, "zero": np.uint8(0)})
case("tanh", (7, 2, 3), op("Tanh"), "elementwise", out=WIDE)
case("prelu", (19, 2, 5), conv(19, 19, then=op("PRelu", np.linspace(-1, 2, 19).reshape(-1, 1, 1))), "direct")
case("negative gain after relu", (4, 2, 5), lambda net, x: net("Sub", 1.0, net("Relu", x)), "elementwise")


def _residual(net, x):
    return net("Relu", net("Add", x, net.silu(net.integer_conv(x, 20, 20))))


def _squeeze_excite(net, x):
    gate = net("HardSigmoid", net.integer_conv(net.quantised(net("GlobalAveragePool", x)), 24, 24))
    return net("Mul", net.quantised(gate, 1 / 255, np.uint8(0)), x)


def _split_and_join(net, x):
    first, second = net("Split", x, [10, 23], axis=1, outputs=2)
    other = net.quantised(net.integer_conv(second, 23, 7), zero=np.uint8(3))
    return net.integer_conv(net("Concat", other, first, x, other, axis=1), 57, 16, (3, 3), **SAME)


def _join_scales(net, x):
    return net("Concat", net.quantised(net("Relu", x), 0.02, np.int8(-128)), x, axis=1)


def _join_widths(net, x):
    return net.integer_conv(net("Concat", net.quantised(net("Relu", x), 0.05, np.int16(0)), x, axis=1), 32, 8)


def _shuffle(net, x):
    mixed = net("Transpose", net("Reshape", x, [1, 2, 12, 4, 5]), perm=[0, 2, 1, 3, 4])
    return net.integer_conv(net("Reshape", mixed, [1, 24, 4, 5]), 24, 24, (3, 3), group=24, **SAME)


case(
    "scaled on the way in",
    (19, 2, 5),
    lambda net, x: net(
        "Relu", net.quantised(net("Mul", net.inputs[-1].name, np.linspace(-1, 2, 19).reshape(-1, 1, 1)))
    ),
)


def _quads_beside_others(net, x):
    """Small weights make the input bytes on every x86, so its other readers must take bytes too."""
    small = net.integer_weights((24, 24, 1, 1), values=net.random.integers(-32, 33, (24, 24, 1, 1)))
    total = net.quantised(net("Add", net.silu(net("Conv", x, small)), x))
    total = net.quantised(net("Add", net.integer_conv(x, 24, 24, (3, 3), group=24, **SAME), total))
    return net("Add", net.integer_conv(x, 24, 24, (3, 3), **SAME), total)


case("quads beside other readers", (24, 1, 11), _quads_beside_others, "direct")
case("huge gain", (4, 2, 9), lambda net, x: net("Mul", net("Relu", net("Add", x, 0.01)), 1e12), "elementwise")
case("residual", (20, 3, 11), _residual, "direct")
case("add", (20, 3, 11), lambda net, x: net("Add", net.quantised(net.integer_conv(x, 20, 20), 0.03), x), "elementwise")
case("squeeze and excite", (24, 4, 6), _squeeze_excite, "elementwise")
case("split and join", (33, 3, 6), _split_and_join)
case("join of two scales", (9, 3, 6), _join_scales, "elementwise")
case("join of 8 and 16 bits", (16, 3, 6), _join_widths, "direct")
case("channel shuffle", (24, 4, 5), _shuffle, "depthwise")
# Its buffers reuse each other's memory, so borders must be filled anew.
case("deep chain", (16, 6, 6), chain(*[conv(16, 16, (3, 3), **SAME), conv(16, 48), conv(48, 16, then=_silu)] * 2))


def add_case(net, name, input_name="x"):
    shape, build, _, quantisers = CASES[name]
    y = build(net, net.quantised(net.input([1, *shape], input_name), **quantisers.get("into", {})))
    return net.quantised(y, **quantisers.get("out", {}))


def build_case(net, name):
    """The model, and the step of its output."""
    return net.model(add_case(net, name)), CASES[name][3].get("out", {}).get("scale", 0.05)
