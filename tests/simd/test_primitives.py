import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
from support import arithmetic

from visoc import simd
from visoc.simd import Pointer, f32, functions, i8, i16, i32, u8, u16

COUNT = 4096


@dataclass(frozen=True)
class Map:
    """Applies `function` to a vector of lanes from each input in turn."""

    name: str
    function: Callable
    inputs: tuple

    def emit(self, a: Pointer, b: Pointer, out: Pointer):
        lanes = simd.target().lanes
        for k in simd.loop(0, COUNT, lanes):
            loaded = [p.view(t).load(k * n, lanes * n) for p, (t, n) in zip((a, b), self.inputs, strict=False)]
            result = self.function(*loaded)
            out.view(result.dtype)[k * (result.lanes // lanes)] = result


@pytest.fixture
def apply(target, monkeypatch):
    monkeypatch.setattr(simd.cache, "_source", lambda _: None)  # a function has no lasting repr to key on

    def run(function, dtype, *arrays, per_lane=1):
        out = np.empty(COUNT * per_lane, dtype)
        kernel = Map("map", function, tuple((array.dtype, array.size // COUNT) for array in arrays))
        simd.link(kernel, target).call(arrays[0].ctypes.data, arrays[-1].ctypes.data, out.ctypes.data)
        return out

    return run


def extremes(random, dtype, count):
    """Random values, half of them at the ends of their range."""
    ends = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.where(random.random(count) < 0.5, random.choice(ends, count), random.integers(*ends, count)).astype(dtype)


@pytest.mark.parametrize(("left", "right", "depth"), [(u8, i8, 4), (i8, i8, 4), (i16, i16, 2), (i16, i16, 1)])
def test_dot_products_are_exact(apply, random, left, right, depth):
    a, b = extremes(random, left, COUNT * depth), extremes(random, right, COUNT * depth)
    found = apply(lambda a, b: simd.dot(simd.const(7, i32, a.lanes // depth), a, b), i32, a, b)
    np.testing.assert_array_equal(found, ((a.astype(np.int64) * b).reshape(-1, depth).sum(1) + 7).astype(i32))


@pytest.mark.parametrize("tables", [1, 2])
def test_lookup_picks_within_each_window(apply, target, random, tables):
    data = random.integers(0, 256, COUNT * 4 * tables, u8)
    picks = random.integers(0, target.window * tables, COUNT * 2, u16)
    found = apply(lambda a, b: simd.lookup(a.split(a.lanes // tables), b), u16, data, picks | 0x8000, per_lane=2)
    runs = data.reshape(-1, tables, target.lanes * 4 // target.window, target.window).swapaxes(1, 2)
    expected = np.take_along_axis(runs.reshape(-1, tables * target.window), picks.reshape(-1, target.window // 2), 1)
    np.testing.assert_array_equal(found, expected.ravel())


@pytest.mark.parametrize(
    ("dtype", "parts", "zero"), [(u8, 4, 200), (i8, 4, -128), (u8, 2, 3), (u8, 1, 255), (i16, 2, -999)]
)
def test_narrowing_saturates(apply, random, dtype, parts, zero):
    values = (random.normal(0, 1, COUNT * parts) * 10 ** random.uniform(1, 7, COUNT * parts)).astype(i32)
    found = apply(
        lambda a: simd.narrow(a.split(a.lanes // parts), simd.const(zero, i32), dtype), dtype, values, per_lane=parts
    )
    np.testing.assert_array_equal(found, (values + zero).clip(np.iinfo(dtype).min, np.iinfo(dtype).max))


def test_words_multiply_and_narrow_as_defined(apply, random):
    a, b = extremes(random, i16, 2 * COUNT), extremes(random, i16, 2 * COUNT).clip(-32767)
    np.testing.assert_array_equal(apply(simd.multiply_high, i16, a, b, per_lane=2), (a.astype(i32) * b + 2**14) >> 15)
    words = random.integers(-300, 600, 4 * COUNT, i16)
    found = apply(lambda both: simd.narrow_words(*both.split(both.lanes // 2)), u8, words, per_lane=4)
    np.testing.assert_array_equal(found, words.clip(0, 255))


def test_rearranging_picks_from_any_register(apply, target, random):
    data, order = random.integers(0, 256, 12 * COUNT, u8), random.integers(0, 12 * target.lanes, 4 * target.lanes)
    found = apply(lambda a: simd.rearrange(a.split(a.lanes // 3), order.tolist())[0], u8, data, per_lane=4)
    np.testing.assert_array_equal(found, data.reshape(-1, 12 * target.lanes)[:, order].ravel())


def test_rounding_is_half_to_even(apply):
    values = np.arange(-COUNT // 2, COUNT // 2, dtype=f32) / 4
    np.testing.assert_array_equal(apply(simd.round_half_even, i32, values), np.rint(values))


@pytest.mark.parametrize(
    ("name", "true", "tolerance"),
    [("exp", np.exp, {"rtol": 6e-6}), ("sigmoid", lambda x: 1 / (1 + np.exp(-x)), {"rtol": 6e-6})],
)
def test_approximations_equal_their_definitions_and_keep_their_bounds(apply, name, true, tolerance):
    x = (np.linspace(-1, 1, COUNT) ** 3 * 80).astype(f32)
    found = apply(getattr(functions, name), f32, x)
    np.testing.assert_array_equal(found, getattr(arithmetic, name)(x))
    np.testing.assert_allclose(found, true(x.astype(float)), **tolerance)


def test_types_are_checked_while_emitting(apply):
    with pytest.raises(TypeError, match="cannot combine"):
        apply(lambda a, b: a + b, i32, np.zeros(COUNT, i32), np.zeros(COUNT, f32))
    with pytest.raises(TypeError, match="use `when` or `select`"):
        apply(lambda a: a if a > 0 else -a, i32, np.zeros(COUNT, i32))


INSTRUCTIONS = {
    "avx512-vbmi": r"vpdpbusd.*zmm vpdpwssd.*zmm vpermb",
    "avx512-vnni": r"vpdpbusd.*zmm vpdpwssd.*zmm vpshufb.*zmm",
    "avx-vnni": r"vpdpbusd.*ymm vpdpwssd.*ymm",
    "avx512": r"vpmaddwd.*zmm vpmaddubsw.*zmm",
    "avx2": r"vpmaddwd.*ymm vpmaddubsw.*ymm vpshufb.*ymm vpackssdw vpmulhrsw",
    "neon-dot": r"sdot.*4b\[ smlal.*h\[ tbl",
    "neon": r"smlal.*h\[ tbl fcvtns sqrdmulh st3",
    "armv7-neon": r"vmlal.s16 vtbl vqrdmulh",
}
_LIST_ASSEMBLY = """
import sys, visoc
from support.graphs import Net
from support.layer_cases import build_case
from visoc.graph.passes import fuse_activations
from visoc.graph.segments import split_graph
from visoc.engine.plan import Plan
from visoc.image.conversion import Convert
from visoc.image.resize_kernel import Resize
from visoc.simd import TARGETS, assembly
target, preprocess = TARGETS[sys.argv[1]], visoc.Preprocess((8, 8))
kernels = [preprocess.kernel("nv12", "bt709-limited", preprocess.destination)[0]]
kernels += [Convert("nv12", "rgb24", ((0, 2), (0, 1, 2), (0, 1)), (False,) * 3, False), Resize("gray", "linear")]
for name in ("pointwise", "16 bits in and out", "depthwise 3x3 stride 1", "quads beside other readers"):
    tasks = split_graph(fuse_activations(visoc.load(build_case(Net(), name)[0]).graph))[0].tasks
    kernels += [row.kernel for row in Plan([tasks], (), target, 1).rows]
print(*(assembly(kernel, target) for kernel in kernels))
"""


@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_each_target_emits_its_instructions_and_never_fuses(name, request):
    # In a process of its own: LLVM aborts on an instruction that a target lacks.
    command = [sys.executable, "-c", _LIST_ASSEMBLY, name]
    text = subprocess.run(
        command, cwd=request.config.rootpath / "tests", capture_output=True, text=True, check=True
    ).stdout
    assert [pattern for pattern in INSTRUCTIONS[name].split() if not re.search(pattern, text)] == []
    assert not re.search(r"\b(vfn?m(add|sub)|fml[as]\b|fmadd|vfm[as]\.)", text)
    assert set(re.findall(r"^\s(?:callq?|bl)\s+([\w.]+)", text, re.MULTILINE)) <= {
        "memcpy",
        "memset",
        "_resizeplane",
        "._resizeplane",
    }
