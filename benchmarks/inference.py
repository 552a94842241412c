"""`model.forward` on a model compiled with default options, beside the peers in float and in their own int8."""

import statistics
from functools import partial

from peers import SUBJECTS, openvino_runner, subject_named
from tables import show

import visoc
from visoc.simd import host_target
from visoc.tools.rivals import onnxruntime_runner, race

DEFAULT_MODELS = [name for name in SUBJECTS if name != "ultraface"][:8]
PEERS = ["ORT float", "ORT int8", "ORT exact", "OV float", "OV int8"]


def compare(subject, threads):
    tensor = subject.tensors(subject.pictures[1:2])[0]
    runners = {
        "visoc": visoc.load(subject.file("visoc"), threads=threads).forward,
        "ORT float": onnxruntime_runner(subject.file("float"), threads),
        "ORT int8": onnxruntime_runner(subject.file("onnxruntime"), threads),
        "ORT exact": onnxruntime_runner(subject.file("onnxruntime"), threads, exact=True),
        "OV float": openvino_runner(subject.file("float"), threads),  # bfloat16 where the CPU has it
        "OV int8": openvino_runner(subject.file("nncf"), threads),
    }
    ms = race({name: partial(run, tensor) for name, run in runners.items()}, rounds=7)
    # Without 8-bit dot products, the peers' usual int8 saturates.
    exact = PEERS if host_target().byte_dot else ["ORT float", "ORT exact", "OV float"]
    return subject.name, *ms.values(), *(min(ms[peer] for peer in peers) / ms["visoc"] for peers in (PEERS, exact))


def main(options):
    for threads in options.threads:
        rows = [compare(subject_named(name), threads) for name in options.models or DEFAULT_MODELS]
        means = [statistics.geometric_mean(row[column] for row in rows) for column in (-2, -1)]
        header = ["model", "visoc", *PEERS, "x fastest", "x fastest exact"]
        show(f"Inference, ms, {threads} thread(s)", header, [*rows, ("geometric mean", *[""] * 6, *means)])
