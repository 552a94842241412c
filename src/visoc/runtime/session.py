"""A float graph: in ONNX Runtime, within the thread budget and safe across `fork`; and its custom layers in Python."""

import ctypes
import os
import threading
from collections.abc import Mapping
from functools import partial
from typing import Any

from onnx import helper

from visoc.base.arrays import Array
from visoc.base.errors import ModelError
from visoc.graph.custom import CustomLayer, is_custom
from visoc.graph.ir import Graph
from visoc.graph.segments import split_at_custom_layers
from visoc.runtime.cores import checkpoint
from visoc.runtime.tasks import this_thread
from visoc.simd import host_target

_ONLY_FATAL = 4

# Read when ONNX Runtime is first imported. Its uploader would report on users, and hangs a forked child at exit.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


class Session:
    """Runs any graph without the engine. `simulate` computes quantised layers in float."""

    def __init__(self, graph: Graph, threads: int, *, simulate: bool = False) -> None:
        self.graph = graph
        self._parts = [
            CustomLayer(part, part.nodes[0]) if any(map(is_custom, part.nodes)) else _Standard(part, threads, simulate)
            for part in (split_at_custom_layers(graph) if any(map(is_custom, graph.nodes)) else [graph])
        ]
        self._constant_outputs = {name: graph.constants[name] for name in graph.outputs if name in graph.constants}
        self.runs_on = "Python" if all(isinstance(part, CustomLayer) for part in self._parts) else "ONNX Runtime"

    def open(self) -> None:
        """Fail now if ONNX Runtime cannot load its parts. One whose inputs' types are unknown must wait for a run."""
        for part in self._parts:
            if isinstance(part, _Standard) and set(part.graph.inputs) <= part.graph.types.keys():
                part.open()

    def run(self, tensors: Mapping[str, Array]) -> dict[str, Array]:
        known = {**self._constant_outputs, **tensors}
        for part in self._parts:
            known |= part.run(known)
        return {name: known[name] for name in self.graph.outputs}


class _Standard:
    """ONNX Runtime is imported, and its session made, on first use."""

    def __init__(self, graph: Graph, threads: int, simulate: bool) -> None:
        self.graph, self._threads, self._simulate = graph, threads, simulate
        self._session: Any = None
        self._process, self._lock = os.getpid(), threading.Lock()

    def _disown_after_fork(self) -> None:
        if self._process != os.getpid():
            # Its threads stayed in the parent, and its destructor would wait for them for ever.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._session))
            self._session, self._process, self._lock = None, os.getpid(), threading.Lock()

    __del__ = _disown_after_fork

    def open(self) -> Any:
        self._disown_after_fork()
        with self._lock:
            if self._session is None:
                import onnxruntime

                options = onnxruntime.SessionOptions()
                options.intra_op_num_threads, options.log_severity_level = self._threads, _ONLY_FATAL
                options.add_session_config_entry("session.force_spinning_stop", "1")  # idle threads sleep
                # Without 8-bit dot products, its quicker int8 sums saturate.
                options.add_session_config_entry("session.x64quantprecision", str(int(not host_target().byte_dot)))
                options.add_session_config_entry("session.disable_quant_qdq", str(int(self._simulate)))
                try:
                    model = self.graph.to_onnx().SerializeToString()
                    self._session = onnxruntime.InferenceSession(
                        model, options, ["CPUExecutionProvider"], enable_fallback=False
                    )
                except Exception as error:  # its exceptions share no base
                    raise ModelError(f"ONNX Runtime cannot load the model: {error}") from None
            return self._session

    def run(self, tensors: Mapping[str, Array]) -> dict[str, Array]:
        feeds = {name: tensors[name] for name in self.graph.inputs}
        for name in feeds.keys() - self.graph.types.keys():  # made by an operator that only ONNX Runtime knows
            self.graph.types[name] = helper.make_tensor_type_proto(
                helper.np_dtype_to_tensor_dtype(feeds[name].dtype), None
            )
        session, options = self.open(), _abortable_options()
        try:
            return dict(zip(self.graph.outputs, session.run(self.graph.outputs, feeds, options), strict=True))
        except Exception as error:
            checkpoint()  # it may have been aborted
            raise ModelError(f"ONNX Runtime cannot run the model: {error}") from None


def _abortable_options() -> Any:
    """On a device, options through which a timeout or a stop ends the run at its next node."""
    task = this_thread.core.task if this_thread.core else None
    if task is None:
        return None
    import onnxruntime

    options = onnxruntime.RunOptions()
    options.log_severity_level = _ONLY_FATAL
    task.abort = partial(setattr, options, "terminate", True)
    checkpoint()
    return options
