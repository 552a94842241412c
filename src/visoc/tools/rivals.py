"""ONNX Runtime as its own users would run it, and timing side by side."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import onnx

from visoc.base.arrays import Array
from visoc.runtime.model import Model


def race(rivals: Mapping[str, Callable[[], object]], rounds: int = 15, seconds: float = 0.04) -> dict[str, float]:
    """Each rival's best milliseconds for one call. Machines are noisy, so the rivals take turns."""
    best = dict.fromkeys(rivals, math.inf)
    for _ in range(rounds):
        for name, rival in rivals.items():
            rival()  # brings its data back into the cache
            calls, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < seconds or not calls:
                rival()
                calls += 1
            best[name] = min(best[name], elapsed / calls * 1e3)
    return best


def quantise_with_onnxruntime(model: Model, tensors: Iterable[Array], path: Path) -> None:
    """Its usual static quantisation of a float model. The decoding tail stays in float: quantised, it finds nothing."""
    from onnxruntime import quantization

    feeds = ({model.inputs[0].name: tensor} for tensor in tensors)
    reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(feeds, None)})()
    graph = model.graph.to_onnx()
    last = model.recipe.head.tensors or model.graph.outputs
    body = {name for node in model.graph.ancestors(last) for name in node.outputs}
    for number, node in enumerate(graph.graph.node):
        node.name = f"node{number}"
    tail = [node.name for node in graph.graph.node if node.output[0].removesuffix("/sigmoid") not in body]
    logging.disable(logging.WARNING)  # it advises preprocessing that the graph has had
    try:
        quantization.quantize_static(
            onnx.shape_inference.infer_shapes(graph),
            path,
            reader,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_exclude=tail,
        )
    finally:
        logging.disable(logging.NOTSET)


def onnxruntime_runner(model: Path | bytes, threads: int, exact: bool = False) -> Callable[[Array], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it spins on through its rivals' turns
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda tensor: session.run(None, {name: tensor})
