import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import networks
from support.graphs import Net
from support.layer_cases import CASES, add_case

import visoc
from visoc.engine import lowering, plan, winograd
from visoc.engine.winograd_forms import FORMS
from visoc.export.boards import board_named
from visoc.export.library import export
from visoc.graph.points import find_points
from visoc.runtime.network import Network

BOARDS = ["cortex-a53", "cortex-a76", "cortex-a7", "x86-64-v3"]
# valgrind knows no AVX-512, nor every ARM extension.
PLAIN = "x86-64-v3" if platform.machine() == "x86_64" else "cortex-a53"


def need(*programs):
    if missing := [name for name in programs if not shutil.which(name)]:
        pytest.skip(f"needs {', '.join(missing)}")


def need_board(name):
    board = board_named(name)
    need(*(["cc"] if board.is_native else [board.cross_compiler]), *board.emulator[:1])


def shell(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def picture(tmp_path_factory):
    Image.fromarray(networks.photo(7, (203, 131))).save(path := tmp_path_factory.mktemp("picture") / "a.png")
    return path


@pytest.fixture(scope="module")
def finder():
    return visoc.compile(networks.yolov8(), networks.frames(16), labels=["a", '*/ "b" ??/', "c"], ranges="min-max")


@pytest.fixture(scope="module")
def custom():
    net = Net()
    middle = net("Max", net("Abs", net.conv(net.input([1, 3, 6, 6], "in */ #error"), 3, 8, 3)), 0.25)
    return visoc.compile(net.model(net.conv(middle, 8, 4, 3)), np.random.default_rng(0).random((16, 3, 6, 6)))


def check_client(folder, finder, custom, target, compiler, *runner):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "_SMALLEST_SHARE_CYCLES", 1)  # so that threads share even these tiny layers
        export(finder, folder / "finder", target, name="finder")
    export(custom, folder / "custom", target, name="custom", callbacks=True, weights_file=True)
    flags = "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-pthread", "-I."
    shell(*compiler, *flags, Path(__file__).with_name("client.c"), "finder/finder.o", "custom/custom.o", cwd=folder)
    inner = find_points(finder.graph)[1]
    lines = [line.split() for line in shell(*runner, "./a.out", inner.original, cwd=folder).splitlines()]
    printed = {name: np.array([float.fromhex(number) for number in numbers], np.float32) for name, *numbers in lines}

    place = np.arange(160 * 77).reshape(77, 160)
    planes = (
        (place * place // 977).astype(np.uint8)[:, :151],
        (place // 5).astype(np.uint8)[:39, :152].reshape(39, 76, 2),
    )
    frame = visoc.Frame(planes, "nv12", color="bt709-full")
    for name in ("hooked", "threaded"):
        np.testing.assert_array_equal(printed[name], finder.predict(frame, 0.2).boxes.ravel())
    stored = Network(finder.graph.cut(["x"], [inner.dequantised])).run({"x": finder.preprocess(frame)[0]})
    np.testing.assert_allclose(printed["inner"], (stored[inner.dequantised] / inner.factors).ravel(), rtol=1e-6)
    x = (np.arange(108, dtype=np.float32) % 13 / 13).reshape(1, 3, 6, 6)
    np.testing.assert_array_equal(printed["custom"], custom.forward(x)[0].ravel())


def test_two_models_in_one_program_with_threads_hooks_callbacks_and_errors(tmp_path, finder, custom):
    need("cc")
    check_client(tmp_path, finder, custom, "host", ["cc"])


@pytest.mark.slow
@pytest.mark.parametrize("way", ["valgrind", "musl", "32 bits"])
def test_the_same_program_under_valgrind_with_musl_and_on_armv7(tmp_path, finder, custom, way):
    target, compiler, runner = {
        "valgrind": (PLAIN, ["cc"], ["valgrind", "-q", "--error-exitcode=9", "--leak-check=full"]),
        "musl": (PLAIN, ["musl-gcc", "-static"], []),
        "32 bits": ("cortex-a7", ["arm-linux-gnueabihf-gcc", "-static"], ["qemu-arm", "-cpu", "cortex-a7"]),
    }[way]
    need(compiler[0], *runner[:1])
    check_client(tmp_path, finder, custom, target, compiler, *runner)


@pytest.mark.parametrize("target", ["host", *(pytest.param(name, marks=pytest.mark.slow) for name in BOARDS)])
@pytest.mark.parametrize("kind", [*networks.DETECTORS, "imagenet", "raw"])
def test_each_head_gives_pythons_bytes(tmp_path, picture, target, kind):
    need_board(target)
    data = {**networks.DETECTORS, "imagenet": networks.classifier, "raw": networks.yolov8}[kind]()
    model = visoc.compile(data, networks.frames(8), preset=kind, ranges="min-max")
    assert export(model, tmp_path, target, verify=picture)["verified"].startswith("identical to Python")


@pytest.mark.slow
@pytest.mark.parametrize("target", BOARDS)
@pytest.mark.parametrize("half", [0, 1])
def test_every_layer_gives_pythons_bytes_on_real_instructions(tmp_path, picture, target, half):
    need_board(target)
    net = Net()
    model = visoc.load(net.model(*(add_case(net, name, f"x{k}") for k, name in enumerate(list(CASES)[half::2]))))
    assert "verified" in export(model, tmp_path, target, verify=picture)


@pytest.mark.slow
@pytest.mark.parametrize("target", BOARDS)
@pytest.mark.parametrize("form", FORMS)
def test_winograd_gives_the_direct_bytes_on_real_instructions(tmp_path, picture, monkeypatch, target, form):
    need_board(target)
    net, x = Net(), (1, 40, 13, 18)
    y = net.integer_conv(net.quantised(net.input(x)), 40, 24, (3, 3), pads=[1] * 4, strides=[FORMS[form].stride] * 2)
    monkeypatch.setattr(winograd, "FORMS", {})
    model = visoc.load(net.model(net.quantised(y)))
    monkeypatch.setattr(winograd, "FORMS", {form: FORMS[form]})
    monkeypatch.setattr(lowering, "direct_cycles", lambda *_: float("inf"))
    assert "verified" in export(model, tmp_path, target, verify=picture)
    assert b"winograd" in (tmp_path / "model.o").read_bytes()


@pytest.mark.parametrize("target", BOARDS)
def test_the_object_needs_almost_nothing_and_has_no_state(tmp_path, finder, target):
    need("readelf")
    export(finder, tmp_path, target, name="finder")
    symbols = [
        line.split() for line in shell("readelf", "-sW", "finder.o", cwd=tmp_path).splitlines() if "GLOBAL" in line
    ]
    assert {name for *_, section, name in symbols if section == "UND"} <= {"memcpy", "memset", "sched_yield"}
    assert all(name.startswith("finder_") for *_, section, name in symbols if section != "UND")
    assert " WA " not in shell("readelf", "-SW", "finder.o", cwd=tmp_path)


@pytest.mark.slow
def test_the_build_files_work_and_the_check_notices_a_changed_weight(tmp_path, finder):
    need("make", "cmake", "c++")
    export(finder, tmp_path, "host", name="finder", weights_file=True)
    assert "identical to Python" in shell(
        "make", "check", "CFLAGS=-std=c99 -Wall -Wextra -pedantic -Werror", cwd=tmp_path
    )
    shell("c++", "-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only", "-xc++", "finder.h", cwd=tmp_path)
    shell("cmake", "-B", "build", cwd=tmp_path)
    shell("cmake", "--build", "build", cwd=tmp_path)
    (tmp_path / "a.nv12").write_bytes(bytes(range(96)))
    assert "ms a frame" in shell("build/finder_example", "a.nv12", "8", "8", cwd=tmp_path)
    weights = np.memmap(tmp_path / "finder.weights", np.uint8)
    stem_end = 64 + finder.network.plan.rows[3].weights_offset  # after the import, its border, and the first layer
    weights[stem_end - 256 : stem_end] ^= 0x10
    weights.flush()
    assert (
        b"differ" in subprocess.run(["./example", "--check", "finder.vector"], cwd=tmp_path, capture_output=True).stderr
    )


def test_layers_that_the_engine_lacks_are_listed_with_a_cut_that_works(tmp_path, custom):
    with pytest.raises(visoc.ModelError, match=r"Abs1 \(Abs\), Max2 \(Max\).*--cut t0_0, or .*--callbacks"):
        export(custom, tmp_path / "out", "cortex-a53")
    with pytest.raises(visoc.ModelError, match="visoc compile"):
        export(visoc.load(networks.yolov8()), tmp_path / "out", "host")
    assert not (tmp_path / "out").exists()
    export(custom, tmp_path, "cortex-a53", cut=["t0_0"])
    assert 'Output 0: "t0_0" 1x8x6x6' in (tmp_path / "model.h").read_text()


def test_an_edited_example_is_not_replaced(tmp_path, custom):
    (tmp_path / "example.c").write_text("mine")
    export(custom, tmp_path, "host", callbacks=True)
    assert (tmp_path / "example.c").read_text() == "mine"
