"""The tensor operators beside NumPy and ONNX Runtime. One thread; each side writes into old memory where it can."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from tables import show

from visoc.tensor.layout import Layout
from visoc.tensor.pillars import PRESETS, pillars
from visoc.tensor.quantising import dequantize, quantize
from visoc.tensor.softmax import softmax
from visoc.tools.rivals import race

F = np.float32
RANDOM = np.random.default_rng(0)


def onnx_runtime(body, x, out, **constants):
    """A graph from `x` to `y`, bound to both arrays so that it copies and allocates nothing."""
    graph = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g (float x) => (float y) {{{body}}}')
    for value, array in ((graph.graph.input[0], x), (graph.graph.output[0], out)):
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, kind, array.shape))
    graph.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "cpu", 0, out.dtype, out.shape, out.ctypes.data)
    return lambda: session.run_with_iobinding(binding)


def row(name, x, out, ours, numpy, runtime):
    source, copied = np.ones((2, (x.nbytes + out.nbytes) // 2), np.uint8)
    ms = race({"visoc": ours, "numpy": numpy, "ort": runtime, "copy": lambda: np.copyto(copied, source)}, 5, 0.01)
    return name, "x".join(map(str, x.shape)), ms["visoc"], *(ms[k] / ms["visoc"] for k in ("numpy", "ort", "copy"))


def quantising(shape, axis=None, order=None):
    x = RANDOM.standard_normal(shape, F)
    count = () if axis is None else shape[axis]
    scale, zero = F(RANDOM.uniform(0.01, 0.02, count)), np.full(count, 3, np.int8)[()]
    spread = [-1 if each == axis else 1 for each in range(len(shape))]
    steps, zeros = scale.reshape(spread), F(zero).reshape(spread)
    layout, turn = (Layout(shape, order), (0, 2, 3, 1)) if order else (None, range(len(shape)))
    q, work, real = quantize(x, scale, zero, axis, layout=layout), np.empty_like(x), np.empty_like(x)
    plain = q.transpose(np.argsort(turn))

    def numpy_quantize():
        np.add(np.rint(np.divide(x, steps, out=work), out=work), zeros, out=work)
        np.copyto(plain, work.clip(-128, 127, out=work), casting="unsafe")

    there, back = (f"{name}Linear<axis={axis or 0}>" for name in ("Quantize", "Dequantize"))
    there = f"t = {there}(x, s, z) y = Transpose<perm=[0,2,3,1]>(t)" if order else f"y = {there}(x, s, z)"
    back = f"t = Transpose<perm=[0,3,1,2]>(x) y = {back}(t, s, z)" if order else f"y = {back}(x, s, z)"
    name = "quantize" + ("" if axis is None else f" along {axis}") + (f", {order}" if order else "")
    yield row(
        name,
        x,
        q,
        lambda: quantize(x, scale, zero, axis, out=q, layout=layout),
        numpy_quantize,
        onnx_runtime(there, x, q, s=scale, z=zero),
    )
    yield row(
        f"de{name}",
        q,
        real,
        lambda: dequantize(q, scale, zero, axis, real, layout=layout),
        lambda: np.multiply(np.subtract(plain, zeros, out=real), steps, out=real),
        onnx_runtime(back, q, real, s=scale, z=zero),
    )


def softmaxing(shape, axis):
    x, out = RANDOM.standard_normal((2, *shape), F)

    def numpy():
        np.exp(np.subtract(x, x.max(axis, keepdims=True), out=out), out=out)
        np.divide(out, out.sum(axis, keepdims=True), out=out)

    runtime = onnx_runtime(f"y = Softmax<axis={axis}>(x)", x, out)
    return row(f"softmax along {axis}", x, out, lambda: softmax(x, axis, out), numpy, runtime)


def numpy_pillars(cloud, grid, scale):
    """The same features, by sorting."""
    ranges = np.array([grid.x, grid.y, grid.z, grid.intensity, (0, 1)])
    low, high = F(ranges.T)
    inside = np.logical_and.reduce([(cloud[:, k] >= low[k]) & (cloud[:, k] < high[k]) for k in range(3)])
    cloud = cloud[inside]
    x, y = (((cloud[:, k] - low[k]) / F(grid.cell[k])).astype(np.int32).clip(0, grid.size[k] - 1) for k in range(2))
    cells = y * grid.size[0] + x
    order = np.sort(cells.astype(np.int64) << 32 | np.arange(len(cells))) & 0xFFFFFFFF  # faster than a stable argsort
    starts = np.flatnonzero(np.diff(cells[order], prepend=-1))
    counts, firsts = np.diff(starts, append=len(order)), np.argsort(order[starts])
    ranks = np.empty_like(firsts)
    ranks[firsts] = np.arange(len(firsts))
    pillar, place = np.repeat(ranks, counts), np.arange(len(order)) - np.repeat(starts, counts)
    kept = (pillar < grid.max_pillars) & (place < grid.max_points)
    values = (cloud[order[kept]] - low) / F(np.diff(ranges)[:, 0])
    features = np.zeros(grid.shape, np.int8 if scale else F)
    features[0, :, place[kept], pillar[kept]] = np.rint(values / F(scale)).clip(-128, 127) if scale else values
    first = order[starts[firsts[: grid.max_pillars]]]
    return features, np.stack([y[first], x[first]], 1)


def lidar(scale):
    sweep = np.fromfile(Path(os.environ["VISOC_TEST_DATA"]) / "lidar/nuscenes.pcd.bin", F).reshape(-1, 5)
    cloud = np.concatenate([sweep + F([0.3 * k, 0.1 * k, 0, 0, 0]) for k in range(9)])[:300_000]
    rivals = {
        "visoc": lambda: pillars(cloud, "nuscenes", scale=scale),
        "numpy": lambda: numpy_pillars(cloud, PRESETS["nuscenes"], scale),
    }
    np.testing.assert_array_equal(rivals["visoc"]()[0], rivals["numpy"]()[0])
    ms = race(rivals, 8)
    return f"pillars, {'int8' if scale else 'float'}", "300000x5", ms["visoc"], ms["numpy"] / ms["visoc"], "", ""


def tiny_calls():
    x = RANDOM.standard_normal((1, 3, 2, 4), F)
    q, scales, layout = quantize(x, 0.1), F([1, 2, 3]), Layout(x.shape, "nhwc", align={"c": 4})
    calls = {
        "quantize": lambda: quantize(x, 0.1, 3),
        "quantize along an axis, to a layout": lambda: quantize(x, scales, 3, 1, layout=layout),
        "dequantize": lambda: dequantize(q, 0.1, 3),
        "pack": lambda: layout.pack(x),
        "softmax": lambda: softmax(x),
    }
    return [(name, ms * 1e3) for name, ms in race(calls, 5, 0.01).items()]


def main(_options):
    pictures = [(1, 3, 480, 640), (1, 3, 1080, 1920), (1, 3, 2160, 3840), (1, 3, 720, 1280)]
    cases = [(shape,) for shape in pictures] + [(pictures[1], 1), ((1, 480, 640, 3), 3), ((1, 80, 80, 255), 3)]
    cases += [(pictures[1], None, "nhwc"), ((1, 144, 80, 80), 1, "nhwc")]
    rows = [each for case in cases for each in quantising(*case)]
    rows += [softmaxing(*case) for case in (((64, 1000), 1), ((4420, 2), 1), ((8732, 21), 1), ((1, 19, 256, 512), 1))]
    rows += [lidar(None), lidar(1 / 128)]
    show("Tensors", ["operator", "input", "visoc ms", "x NumPy", "x ONNX Runtime", "of a copy's speed"], rows)
    show("Tiny calls", ["operator", "microseconds"], tiny_calls())
