"""Claims on cores, shared weights, Ctrl-C, exit and `fork`."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.cameras import wait_until
from support.graphs import Net

import visoc
from visoc.base.threads import usable_cpus
from visoc.runtime import sharing
from visoc.runtime.claims import core_holders

PATIENCE = 60


@pytest.fixture
def start():
    """Starts Python on some code, and waits for its first line."""
    started = []

    def python(code, *arguments):
        command = [sys.executable, "-uc", f"import os, sys, time, numpy, visoc\n{code}", *map(str, arguments)]
        started.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE))
        assert started[-1].stdout.readline(), started[-1].stderr.read()
        return started[-1]

    yield python
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture(scope="module")
def heavy(tmp_path_factory):
    """The file of a model with half a megabyte of weights."""
    net, path = Net(), tmp_path_factory.mktemp("heavy") / "heavy.onnx"
    path.write_bytes(net.model(net.quantised(net.integer_conv(net.quantised(net.input([1, 512, 4, 4])), 512, 1024))))
    return path


def test_a_claim_is_listed_and_a_crash_releases_it(start):
    # Its child lives on until the pipe closes, and must not keep the claim.
    holder = start("device = visoc.Device(cores=1)\nif not os.fork(): print('open')\nsys.stdin.read()", "secret")
    first, *others = usable_cpus()
    listing = subprocess.run([sys.executable, "-m", "visoc", "cores", "--json", "-"], capture_output=True, check=True)
    listed = {row["cpu"]: row["holder"] for row in json.loads(listing.stdout)}
    assert (listed[first]["process"], listed[first]["resident_bytes"] > 1e7) == (holder.pid, True)
    assert b"secret" not in listing.stdout
    with pytest.raises(visoc.DeviceError, match=f"CPU {first} by process {holder.pid}"):
        visoc.Device(cores=len(others) + 1)
    assert list(core_holders()) == [first]
    with visoc.Device(cores=[first], exclusive=False), visoc.Device(exclusive=bool(others)) as device:
        assert (first in device.cpus) != bool(others)
    holder.kill()
    holder.wait(PATIENCE)
    with visoc.Device(cores=[first]):
        assert core_holders()[first].process == os.getpid()
    assert not core_holders()


BUSY = """
model, x = visoc.load(sys.argv[1]), numpy.zeros((1, 512, 4, 4), "f")
def repeat():
    while True: model.forward(x)
def load(device):
    return [device.submit(job, timeout=9999) for job in [repeat, lambda: time.sleep(9999)] + [repeat] * 500]
"""


@pytest.mark.parametrize(
    "code",
    [
        "with visoc.Device() as device: tasks = load(device); print(); tasks[-1].result()",
        "with visoc.Device() as device: load(device); print()",
        "print(); repeat()",
    ],
)
def test_ctrl_c_ends_endless_work(start, heavy, code):
    process = start(f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler){BUSY}{code}", heavy)
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == -signal.SIGINT
    assert process.stderr.read().splitlines()[-1] == b"KeyboardInterrupt"


def test_the_interpreter_exits_with_a_device_open_and_busy(start, heavy):
    process = start(f"{BUSY}load(visoc.Device()); print()", heavy)
    assert (process.wait(PATIENCE), process.stderr.read()) == (0, b"")


def test_a_forked_child_is_told_to_open_its_own_device(start):
    code = """
with visoc.Device(cores=1) as device:
    if not os.fork():
        try: device.submit(int)
        except visoc.DeviceError:
            with visoc.Device(exclusive=False) as own: print(own.submit(int, "7").result())
        sys.exit()
    sys.exit(os.wait()[1])
"""
    assert start(code).wait(PATIENCE) == 0


def mapped_weights(process="self"):
    return {line.split()[4] for line in Path(f"/proc/{process}/maps").read_text().splitlines() if "/weights/" in line}


def test_processes_map_one_copy_of_the_weights_and_closing_unmaps_it(start, heavy, tmp_path, random):
    before = mapped_weights()
    with visoc.load(heavy) as model:
        other = start("model = visoc.load(open(sys.argv[1], 'rb').read()); print(); sys.stdin.read()", heavy)
        assert mapped_weights() - before == mapped_weights(other.pid) != set()
        assert model.memory.weights_are_shared
        assert model.memory.weights >= 512 * 1024
        model.save(tmp_path / "again.onnx")
        expected = model.forward(x := random.normal(0, 1, (1, 512, 4, 4)))
    wait_until(lambda: mapped_weights() <= before)  # a helper thread that woke late may still hold the last run
    with pytest.raises(visoc.ModelError, match="closed"):
        model.forward(x)
    with visoc.load(tmp_path / "again.onnx") as again:
        np.testing.assert_array_equal(again.forward(x), expected)


def test_shared_files_are_repaired_evicted_or_done_without(tmp_path, monkeypatch, random):
    monkeypatch.setenv("VISOC_CACHE", str(tmp_path))
    monkeypatch.setattr(sharing, "_CACHE_BYTES", 1 << 20)
    first, *others = random.integers(0, 256, (4, 400_000), np.uint8)
    sharing.share(first)
    (path,) = (tmp_path / "weights").iterdir()
    for damaged in (b"", first[:-1].tobytes() + bytes([first[-1] ^ 1]), first.tobytes() + b"more"):
        path.write_bytes(damaged)
        assert sharing.share(first).tobytes() == path.read_bytes() == first.tobytes()
    mapped = sharing.share(first)
    os.utime(path, (0, 0))
    for block in others:
        sharing.share(block)
    assert (path.exists(), len(list(path.parent.iterdir()))) == (False, 2)
    np.testing.assert_array_equal(mapped, first)
    monkeypatch.setenv("VISOC_CACHE", str(next(path.parent.iterdir()) / "under a file"))
    assert sharing.share(first) is first
