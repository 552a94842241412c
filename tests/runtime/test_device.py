import asyncio
import gc
import os
import threading
import time
import weakref
from concurrent.futures import CancelledError, wait

import numpy as np
import pytest
from support.graphs import Net

import visoc
from visoc.base.threads import usable_cpus
from visoc.simd.workers import Run

PATIENCE = 60
two_cores = pytest.mark.skipif(len(usable_cpus()) < 2, reason="needs two CPUs")


@pytest.fixture(scope="module")
def deep():
    """A model of many steps, its input and its output."""
    net = Net()
    x = net.quantised(net.input([1, 32, 64, 64]))
    for _ in range(40):
        x = net.quantised(net("Add", x, net.integer_conv(x, 32, 32, (3, 3), pads=[1] * 4)))
    model, x = visoc.load(net.model(x), threads=1), np.random.default_rng(0).normal(0, 1, (1, 32, 64, 64)).astype("f")
    return model, x, model.forward(x)[0]


@pytest.fixture
def device():
    with visoc.Device(cores=1, queue_size=8) as opened:
        yield opened
        opened.close(PATIENCE)


def occupy(device, **options):
    """Keep a core busy until the event that this returns is set."""
    started, gate = threading.Event(), threading.Event()
    device.submit(lambda: (started.set(), gate.wait(PATIENCE)), **options)
    assert started.wait(PATIENCE)
    return gate


def endless(device, model, x, **options):
    """A task that has begun to run a model for ever."""
    started = threading.Event()

    def repeat():
        while True:
            model.forward(x)
            started.set()

    task = device.submit(repeat, **options)
    assert started.wait(PATIENCE) or "timeout" in options
    return task


def thread_name():
    return threading.current_thread().name


def test_tasks_run_by_priority_and_then_in_order(device):
    gate, order = occupy(device), []
    for name, priority, core in [
        ("a", 0, None),
        ("b", 255, 0),
        ("c", 7, None),
        ("d", 0, 0),
        ("e", 7, None),
        ("f", 0, None),
    ]:
        device.submit(order.append, name, priority=priority, core=core)
    gate.set()
    assert device.wait(PATIENCE)
    assert "".join(order) == "bceadf"


def test_results_errors_and_callbacks(device):
    called = []
    task = device.submit(int, "ff", base=16)
    task.add_done_callback(lambda done: called.append(done.result()))
    failing = device.submit(lambda: 1 / 0)
    failing.add_done_callback(lambda _: called.append("failed"))
    assert isinstance(failing.exception(PATIENCE), ZeroDivisionError)
    assert isinstance(device.submit(exit).exception(PATIENCE), SystemExit)
    assert device.wait(PATIENCE)
    assert sorted(map(str, called)) == ["255", "failed"]


def test_a_task_can_be_awaited_and_cancelling_that_stops_it(device, deep):
    async def main():
        assert await asyncio.gather(*(device.submit(pow, k, 2) for k in range(3))) == [0, 1, 4]
        task = endless(device, *deep[:2])
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(task, 0.01)
        return task

    assert isinstance(asyncio.run(main()).exception(PATIENCE), CancelledError)


@pytest.mark.parametrize("cores", [0, pytest.param((0, 1), marks=two_cores)])
def test_an_urgent_task_overtakes_between_layers_and_changes_no_byte(deep, monkeypatch, cores):
    model, x, expected = deep
    halts, halt, mirrored = [], Run.halt, model.forward(x[..., ::-1])[0]
    monkeypatch.setattr(Run, "halt", lambda run: (halts.append(run._state[16]), halt(run)))
    end = time.monotonic() + PATIENCE
    with visoc.Device(cores=np.size(cores)) as device:
        while np.count_nonzero(halts) < 10:  # stops after some steps, and before the last
            assert time.monotonic() < end
            slow = device.submit(model.forward, x, core=cores)
            for turn in range(4):
                time.sleep(0.0005)
                urgent = device.submit(model.forward, x[..., ::-1], priority=1, core=turn % device.cores)
                np.testing.assert_array_equal(urgent.result(PATIENCE)[0], mirrored)
            np.testing.assert_array_equal(slow.result(PATIENCE)[0], expected)


def test_each_of_256_priorities_can_arrive_on_top_of_the_last(device, deep):
    tasks = [endless(device, *deep[:2], priority=priority) for priority in range(16)]
    tasks += [device.submit(int, priority=priority) for priority in range(16, 255)]
    assert device.submit(int, priority=255).result(PATIENCE) == 0
    for task in tasks[:16]:
        task.stop()
    assert not wait(tasks, PATIENCE).not_done


def test_cancelling_takes_a_task_off_the_queue_and_stopping_ends_an_inference(device, deep):
    running, ran = endless(device, *deep[:2]), []
    queued = device.submit(ran.append, 1)
    assert queued.cancel()
    assert wait([queued], 0).done
    assert not running.cancel()
    running.stop()
    with pytest.raises(CancelledError):
        running.result(PATIENCE)
    assert device.wait(PATIENCE)
    assert not ran


def test_timeouts_end_tasks_that_wait_that_infer_and_that_sleep(device, deep):
    gate = threading.Event()
    asleep, queued = device.submit(gate.wait, PATIENCE, timeout=0.05), device.submit(int, timeout=0.01)
    assert all(isinstance(task.exception(PATIENCE), visoc.TaskTimeoutError) for task in (queued, asleep))
    gate.set()
    model, x, expected = deep
    with pytest.raises(TimeoutError):
        device.submit(model.forward, np.broadcast_to(x, (2000, *x.shape[1:])), raw=True, timeout=0.02).result(PATIENCE)
    np.testing.assert_array_equal(device.submit(model.forward, x, timeout=float("inf")).result(PATIENCE)[0], expected)


def test_a_stop_reaches_into_onnxruntime(device):
    from onnx import TensorProto, helper

    step, flag = (
        helper.make_tensor_value_info(n, t, []) for n, t in (("i", TensorProto.INT64), ("on", TensorProto.BOOL))
    )
    value, changed = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "vw")
    body = helper.make_graph([helper.make_node("Sin", ["v"], ["w"])], "body", [step, flag, value], [flag, changed])
    net = Net()
    model = visoc.load(net.model(net("Loop", np.int64(1 << 40), np.bool_(True), net.input([1]), body=body)))
    with pytest.raises(visoc.TaskTimeoutError):
        device.submit(model.forward, np.ones(1), timeout=0.05).result(PATIENCE)
    assert device.wait(PATIENCE)


def test_a_full_queue_holds_back_its_own_priority_only(device):
    gate = occupy(device)
    queued = [device.submit(int) for _ in range(8)]
    with pytest.raises(visoc.TaskTimeoutError, match="limit of 8"):
        device.submit(int, timeout=0.01)
    device.submit(int, priority=1)
    threading.Timer(0.02, queued[0].cancel).start()
    last = device.submit(int, "5")
    gate.set()
    assert last.result(PATIENCE) == 5


def test_a_device_that_may_not_block_refuses():
    with visoc.Device(cores=1, queue_size=1, block=False) as device:
        gate = occupy(device)
        device.submit(int)
        with pytest.raises(visoc.DeviceError, match="limit of 1"):
            device.submit(int)
        gate.set()


def test_a_task_may_submit_more_and_wait_for_them(device):
    def parent():
        return sum(task.result() for task in [device.submit(pow, k, 2) for k in range(20)])

    assert device.submit(parent).result(PATIENCE) == 2470
    assert isinstance(device.submit(device.wait).exception(PATIENCE), visoc.DeviceError)


@two_cores
def test_cores_are_pinned_chosen_and_held(deep):
    model, x, _ = deep
    with visoc.Device(cores=usable_cpus()[1::-1]) as device:
        assert [device.submit(os.sched_getaffinity, 0, core=k).result() for k in (0, 1)] == [
            {cpu} for cpu in device.cpus
        ]
        device.hold(model, 0)
        with visoc.Trace(layers=False) as trace:
            wait([device.submit(call, x) for call in (model.forward, np.sum) * 5] + [device.submit(model.bind(x))])
        places = {(span.name, span.thread) for span in trace.spans if span.level == "task"}
        assert places == {("Model.forward", "visoc-core-0"), ("Binding", "visoc-core-0"), ("sum", "visoc-core-1")}
        for refused in (lambda: device.submit(int, core=0), lambda: device.hold(object(), 0)):
            with pytest.raises(visoc.DeviceError, match="hold"):
                refused()
        device.hold(model, [0, 1])
        with pytest.raises(visoc.DeviceError, match="no core"):
            device.submit(int)
        device.release(model)
        assert device.submit(thread_name, core=0).result(PATIENCE) == "visoc-core-0"


@two_cores
def test_an_inference_spreads_over_its_cores_and_needs_only_the_first(deep, monkeypatch):
    (model, x, expected), seats, drive = deep, set(), Run.drive
    monkeypatch.setattr(Run, "drive", lambda run, thread: (seats.add((thread, thread_name())), drive(run, thread))[1])
    with visoc.Device(cores=2) as device:
        gate, end = occupy(device, core=0), time.monotonic() + PATIENCE
        np.testing.assert_array_equal(device.submit(model.forward, x, core=[1, 0]).result(PATIENCE)[0], expected)
        gate.set()
        while len(seats) < 2 and time.monotonic() < end:
            np.testing.assert_array_equal(device.submit(model.forward, x, core=[1, 0]).result(PATIENCE)[0], expected)
    assert seats == {(0, "visoc-core-1"), (1, "visoc-core-0")}


def test_leaving_the_block_waits_but_an_error_stops_everything(deep):
    before = set(threading.enumerate())
    with visoc.Device(cores=1) as device:
        tasks = [device.submit(time.sleep, 0.005, timeout=PATIENCE) for _ in range(4)]
    assert [task.result(0) for task in tasks] == [None] * 4
    assert set(threading.enumerate()) <= before
    with pytest.raises(visoc.DeviceError, match="closed"):
        device.submit(int)
    with pytest.raises(KeyError), visoc.Device(cores=1) as device:
        running, queued = endless(device, *deep[:2]), device.submit(int)
        raise KeyError
    assert queued.cancelled()
    assert isinstance(running.exception(PATIENCE), CancelledError)


@pytest.mark.parametrize("function", [np.copy, lambda array: 1 / 0])
def test_a_finished_task_keeps_nothing_alive(device, function):
    gc.disable()
    try:
        array = np.zeros(3)
        alive, task = weakref.ref(array), device.submit(function, array, timeout=PATIENCE)
        assert device.wait(PATIENCE)
        device.submit(int).result(PATIENCE)
        del array, task
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "options", [{"priority": 256}, {"priority": -1}, {"priority": "high"}, {"timeout": -1}, {"timeout": float("nan")},
                {"timeout": "1"}, {"core": 1}, {"core": []}, {"core": "0"}, {"core": [0, 0]}],
)  # fmt: skip
def test_wrong_options_are_refused(device, options):
    with pytest.raises(visoc.ArgumentError, match=next(iter(options))):
        device.submit(int, **options)


@pytest.mark.parametrize(
    "options", [{"cores": 0}, {"cores": 100_000}, {"cores": 1.5}, {"cores": [-1]}, {"queue_size": 0}]
)
def test_wrong_devices_are_refused(options):
    with pytest.raises(visoc.ArgumentError, match=next(iter(options))):
        visoc.Device(**options)
