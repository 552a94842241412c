"""Many kinds of task from many threads, beside a serial run of the same."""

import gc
import random
import tracemalloc
from collections import Counter, deque
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from support import networks
from support.custom_layers import finished
from support.graphs import Net

import visoc
from visoc.graph import custom


class RefusedError(Exception):
    pass


def picky(inputs, attributes, data):
    if inputs[0].mean() > 1:
        raise RefusedError
    return inputs[0][..., ::-1]


def make_jobs():
    detector = visoc.compile(networks.yolov8(), networks.frames(8), ranges="min-max")
    net = Net()
    x = net.quantised(net("Relu", net.quantised(net.input([1, 16, 24, 24]))))
    x = net.quantised(net("Picky", x, domain="ai.visoc"))
    layered = visoc.load(finished(net, net.quantised(net.integer_conv(x, 16, 16, (3, 3)))))
    jobs = []
    for number, frame in enumerate(networks.frames(4, 20)):
        tensor = np.random.default_rng(number).normal(number / 2, 0.5, (1, 16, 24, 24)).astype(np.float32)
        jobs += [
            partial(detector.predict, frame, 0.1),
            partial(detector.predict, frame, 0.1, rois=[(0, 0, 60, 50), (30, 20, 120, 90)]),
            partial(detector.forward, frame),
            partial(layered.forward, tensor),
            partial(visoc.resize, frame, (64, 48)),
            partial(visoc.quantize, tensor, 0.1, 3),
        ]
    return jobs


def as_bytes(value):
    if isinstance(value, list):
        return b"".join(map(as_bytes, value))
    if isinstance(value, visoc.Result):
        return as_bytes([value.boxes, value.scores, value.classes])
    return value.to_bytes() if isinstance(value, visoc.Frame) else value.tobytes()


def outcome(call):
    try:
        return as_bytes(call())
    except (RefusedError, CancelledError, visoc.TaskTimeoutError) as error:
        return type(error)


def client(device, jobs, expected, count, seed):
    choices, pending, seen = random.Random(seed), deque(), Counter()
    cores = [None, None, *range(device.cores), list(range(device.cores))]
    for turn in range(count):
        number, timeout = choices.randrange(len(jobs)), choices.choice([None] * 6 + [0, 0.001, 100])
        try:
            task = device.submit(
                jobs[number], priority=choices.choice([0, 0, 1, 90, 255]), timeout=timeout, core=choices.choice(cores)
            )
        except visoc.TaskTimeoutError:  # the queue was full
            task = device.submit(jobs[number])
        allowed = [expected[number]] + [visoc.TaskTimeoutError] * (timeout in (0, 0.001))
        if choices.random() < 0.1:
            choices.choice([task.cancel, task.stop])()
            allowed.append(CancelledError)
        pending.append((task, allowed))
        while len(pending) > (4 if turn < count - 1 else 0):
            task, allowed = pending.popleft()
            found = outcome(partial(task.result, 100))
            assert found in allowed
            seen[found if isinstance(found, type) else bytes] += 1
    return seen


@pytest.mark.parametrize("count", [1000, pytest.param(10_000, marks=pytest.mark.slow)])
def test_mixed_tasks_give_the_bytes_of_a_serial_run_in_flat_memory(monkeypatch, count):
    monkeypatch.setattr(custom, "_registry", dict(custom._registry))
    visoc.register_layer("Picky", picky)
    jobs = make_jobs()
    expected = [outcome(job) for job in jobs]
    with visoc.Device(queue_size=8) as device, ThreadPoolExecutor(8) as pool:

        def storm(count):
            seen = sum(pool.map(partial(client, device, jobs, expected, count // 8), range(8)), Counter())
            assert device.wait(100)
            return seen

        storm(400)
        tracemalloc.start()
        seen = storm(count)
        gc.collect()
        growth = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert seen.total() == count
    assert set(seen) == {bytes, RefusedError, CancelledError, visoc.TaskTimeoutError}
    assert growth < 1_000_000  # a few more arenas, where tasks happened to nest deeper
