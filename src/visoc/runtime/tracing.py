"""When each task, model, segment and layer ran, and on which thread."""

import json
import os
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, Literal, NamedTuple, Self

from visoc.base.files import PathLike, write_bytes

Level = Literal["task", "model", "segment", "layer"]

_MOST_SPANS = 1_000_000
_NOTHING = nullcontext()

traces: list["Trace"] = []  # those that record now


class Span(NamedTuple):
    """Times are in seconds, by `time.perf_counter`. A span includes the time for which it was overtaken."""

    level: Level
    name: str
    start: float
    seconds: float
    thread: str
    facts: dict[str, Any]


class Trace:
    """Records all that runs, on any thread, within its `with` block. It keeps the last million spans.

    With `layers`, the engine stops after each layer, which costs a few microseconds each time.
    """

    def __init__(self, *, layers: bool = True) -> None:
        self.layers = layers
        self.spans: deque[Span] = deque(maxlen=_MOST_SPANS)

    def __enter__(self) -> Self:
        traces.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        traces.remove(self)

    def totals(self, level: Level = "model", by: str | None = None) -> dict[str, float]:
        """The seconds spent on each name at one level; or on each value of the fact `by`, such as "runs_on"."""
        seconds: defaultdict[str, float] = defaultdict(float)
        for span in self.spans.copy():
            if span.level == level:
                seconds[span.facts.get(by, "") if by else span.name] += span.seconds
        return dict(seconds)

    def save(self, path: PathLike) -> None:
        """Write Chrome's trace format, which Perfetto and chrome://tracing show."""
        spans, process = self.spans.copy(), os.getpid()
        threads = {name: number for number, name in enumerate(sorted({span.thread for span in spans}))}
        origin = min((span.start for span in spans), default=0)
        events: list[dict[str, Any]] = [
            {"ph": "M", "name": "thread_name", "pid": process, "tid": number, "args": {"name": name}}
            for name, number in threads.items()
        ]
        for level, name, start, seconds, thread, facts in spans:
            place = {"pid": process, "tid": threads[thread], "ts": (start - origin) * 1e6, "dur": seconds * 1e6}
            events.append({"ph": "X", "cat": level, "name": name, **place, "args": facts})
        write_bytes(path, json.dumps({"traceEvents": events}).encode())


def record(level: Level, name: str, start: float, **facts: Any) -> None:
    """Add a span that ends now."""
    ended = Span(level, name, start, time.perf_counter() - start, threading.current_thread().name, facts)
    for trace in traces.copy():
        trace.spans.append(ended)


@contextmanager
def _recorded(level: Level, name: str, facts: dict[str, Any]) -> Iterator[None]:
    start = time.perf_counter()
    try:
        yield
    finally:
        record(level, name, start, **facts)


def span(level: Level, name: str, **facts: Any) -> AbstractContextManager[None]:
    return _recorded(level, name, facts) if traces else _NOTHING


def call_name(call: object) -> str:
    while isinstance(call, partial):
        call = call.func
    return str(getattr(call, "__qualname__", type(call).__name__))
