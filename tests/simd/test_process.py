"""The kernel cache, threads and `fork`. Each case runs in processes of its own."""

import os
import subprocess
import sys
import threading
import time
from dataclasses import dataclass

import numpy as np
import pytest
from support import networks

import visoc
from visoc.base.threads import cpu_quota, thread_budget
from visoc.simd import Pointer, Vec, host_target, i32, loop
from visoc.simd.workers import Row, Run, StepTable

RED = """
import visoc
frame = visoc.Frame.from_buffer(bytes([63] * 4 + [102, 240]), "nv12", (2, 2), color="bt709-limited")
assert frame.to_array("rgb24")[1, 1].tolist() == [255, 1, 0]
"""


def python(code, *arguments, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)], env=os.environ | {k: str(v) for k, v in environment.items()}
    )


def succeeds(code, *arguments, **environment):
    process = python(code, *arguments, **environment)
    try:
        return process.wait(100) == 0
    finally:
        process.kill()


def test_two_processes_fill_the_cache_at_once_and_a_third_needs_no_llvm(tmp_path):
    assert [process.wait(100) for process in [python(RED, VISOC_CACHE=tmp_path) for _ in range(2)]] == [0, 0]
    assert len(list((tmp_path / "kernels").iterdir())) == 1
    assert succeeds(RED + "import sys; assert 'llvmlite.binding' not in sys.modules", VISOC_CACHE=tmp_path)


def test_a_damaged_cache_entry_is_rebuilt(tmp_path):
    assert succeeds(RED, VISOC_CACHE=tmp_path)
    (entry,) = (tmp_path / "kernels").iterdir()
    good = entry.read_bytes()
    for damaged in (b"", good[: len(good) // 2], good[:700] + bytes([good[700] ^ 4]) + good[701:]):
        entry.write_bytes(damaged)
        assert succeeds(RED, VISOC_CACHE=tmp_path)
        assert entry.read_bytes() == good


def test_llvms_own_linker_takes_what_the_loader_does_not():
    assert succeeds("import visoc.simd.loader as loader; loader._FAR_JUMP.clear()" + RED)


def test_an_unwritable_cache_only_costs_time(tmp_path):
    (tmp_path / "file").touch()  # nothing can be made under a file, even by root
    assert succeeds(RED, VISOC_CACHE=tmp_path / "file" / "cache")


def test_importing_the_package_loads_no_heavy_library():
    assert succeeds("import sys, visoc; assert not {'numpy', 'av', 'onnx', 'llvmlite', 'PIL'} & set(sys.modules)")


FORK = """
import gc, os, sys, numpy as np, visoc
frame = visoc.Frame.from_array(np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8), "rgb24")
models = [visoc.load(path, threads=2) for path in sys.argv[1:]]
expected = [model.predict(frame, 0.1).scores for model in models]
children = []
for _ in range(3):
    if not (child := os.fork()):
        same = all(np.array_equal(model.predict(frame, 0.1).scores, scores) for model, scores in zip(models, expected))
        models[0].predict(visoc.Frame.from_array(frame.planes[0], "bgr24"))  # a kernel that the parent never linked
        del models
        gc.collect()
        sys.exit(not same or not len(expected[0]))
    children.append(child)
sys.exit(any(os.waitpid(child, 0)[1] for child in children))
"""


def test_models_go_on_working_after_a_fork(tmp_path, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    (tmp_path / "float.onnx").write_bytes(networks.yolov8())
    visoc.compile(tmp_path / "float.onnx", networks.frames(8), ranges="min-max").save(tmp_path / "int8.onnx")
    assert succeeds(FORK, tmp_path / "int8.onnx", tmp_path / "float.onnx")


@dataclass(frozen=True)
class Successor:
    """Each cell of the next line becomes one more than the sum of this line: right only if every step waited."""

    def emit(self, arena: Pointer, weights: Pointer, scratch: Pointer, part: Vec, parts: Vec):
        line = arena.view(i32) + weights.view(i32)[0] * parts.to(i32)
        (line + parts).atomic_add(part, 1)
        for k in loop(parts):
            (line + parts)[part] += line[k]


def chain(rows, parts, threads):
    table = StepTable(
        [Row(Successor(), 4 * row, parts) for row in range(rows)], np.arange(rows, dtype=i32), host_target()
    )
    arena, expected = np.zeros((rows + 1, parts), i32), [0]
    for _ in range(rows):
        expected.append((expected[-1] * parts + 1) % 2**32)
    return Run(table, range(rows), arena, np.zeros((threads, 64), np.uint8)), arena.view(np.uint32), expected


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_each_step_runs_once_and_after_the_row_before(threads):
    run, arena, expected = chain(300, 7, threads)
    assert run.proceed()
    assert (expected == arena.T).all()


@pytest.mark.parametrize("threads", [1, 3])
def test_a_stopped_run_resumes_where_it_was(threads):
    run, arena, expected = chain(500, 301, threads)
    done, stops = threading.Event(), 0

    def interrupt():
        while not done.wait(0.0005):
            run.stop()

    (stopper := threading.Thread(target=interrupt)).start()
    while not run.proceed():
        stops += 1
    done.set()
    stopper.join()
    assert stops
    assert (expected == arena.T).all()


def test_idle_workers_sleep():
    chain(10, 4, 3)[0].proceed()
    time.sleep(0.05)
    clocks = [time.pthread_getcpuclockid(each.ident) for each in threading.enumerate() if each.name == "visoc-worker"]
    before = sum(map(time.clock_gettime, clocks))
    time.sleep(0.3)
    assert clocks and sum(map(time.clock_gettime, clocks)) - before < 0.1


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "max 100000"}, float("inf")),
        ({"cpu.max": "150000 100000"}, 1.5),
        ({"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000"}, 0.5),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, float("inf")),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
    ],
)
def test_the_containers_quota_is_read(tmp_path, files, cores):
    for name, text in (files | {"membership": "0::/a/b"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(tmp_path, tmp_path / "membership") == cores


def test_the_budget_honours_affinity(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {3}, raising=False)
    assert thread_budget() == thread_budget(8) == 1
    with pytest.raises(visoc.ArgumentError):
        thread_budget(0)


def test_a_target_that_this_cpu_lacks_is_refused(monkeypatch):
    monkeypatch.setenv("VISOC_TARGET", "armv7-neon")
    with pytest.raises(visoc.ArgumentError, match="runs only"):
        host_target()
