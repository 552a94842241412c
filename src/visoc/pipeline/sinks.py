"""Where a channel's frames and results go: what all sinks share, JSON Lines, and a user's function."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import KW_ONLY, dataclass
from io import FileIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from visoc.base.files import PathLike, atomic_path, file_errors
from visoc.pipeline.arguments import Checked, SettingError
from visoc.pipeline.item import Item
from visoc.pipeline.legs import Mode, Step
from visoc.pipeline.lines import plain, result_line
from visoc.pipeline.stages import function_name

if TYPE_CHECKING:
    from visoc.pipeline.channel import Channel
    from visoc.pipeline.pipeline import Pipeline


class Sink(Checked):
    """Many channels can share one sink."""

    def outputs(self) -> Sequence[PathLike]:
        """The files that it will write to although they may exist."""
        return ()

    def open(self, pipeline: Pipeline) -> AbstractContextManager[object]:
        """What lasts until the pipeline ends. It sees the error that ended it, if any."""
        return nullcontext()

    def attach(self, channel: Channel) -> AbstractContextManager[Step]:
        """What lasts until one channel ends."""
        raise NotImplementedError


SinkLike = Sink | Callable[[Item], Any]


def sink_step(name: str, write: Callable[[Item], object], mode: Mode, times_itself: bool = False) -> Step:
    def run(item: Item) -> Item:
        write(item)
        return item

    return Step(name, run, mode, times_itself=times_itself)


@dataclass(eq=False)
class Callback(Sink):
    """A user's function of an `Item`. Each channel calls it in order, on that channel's thread."""

    function: Callable[[Item], Any]

    def attach(self, channel: Channel) -> AbstractContextManager[Step]:
        return nullcontext(sink_step(function_name(self.function), self.function, "thread"))


def as_sink(given: SinkLike) -> Sink:
    if isinstance(given, Sink):
        return given
    if isinstance(given, type) or not callable(given):
        raise SettingError(("sinks",), 'each should be a sink such as JsonLines("found.jsonl"), or a function')
    return Callback(given)


@dataclass(eq=False)
class JsonLines(Sink):
    """A line for each frame, added to a file as it comes, or to standard output for "-".

    With `replace`, the file is a new one that appears only if the pipeline ends well.
    """

    path: Path = Path("-")
    _: KW_ONLY
    replace: bool = False
    skip_empty: bool = False

    def outputs(self) -> Sequence[PathLike]:
        return [] if str(self.path) == "-" else [self.path]

    @contextmanager
    def open(self, pipeline: Pipeline) -> Iterator[None]:
        self._lock = threading.Lock()
        self._file: FileIO | None = None
        with ExitStack() as stack:
            if self.outputs():
                path = stack.enter_context(atomic_path(self.path)) if self.replace else self.path
                with file_errors(self.path, "write"):
                    self._file = stack.enter_context(FileIO(path, "a"))
            elif sys.__stdout__ and sys.stdout is sys.__stdout__:
                # Python cannot exit while a thread waits inside its buffer for a pipe that nobody reads.
                sys.__stdout__.flush()
                self._file = stack.enter_context(FileIO(sys.__stdout__.fileno(), "w", closefd=False))
            yield

    def line(self, item: Item) -> str:
        names = {"camera": item.camera, "channel": item.channel}
        clock = {"clock": round(item.clock, 3)} if item.live else {}
        measures = {"measures": plain(item.measures)} if item.measures else {}
        return result_line(item.source, item.number, item.original, item.result, **names, **clock, **measures)

    def _append(self, file: FileIO, data: bytes) -> None:
        written = 0
        try:
            while written < len(data):
                written += file.write(data[written:]) or 0
        except OSError as error:
            if isinstance(error, BrokenPipeError) and not self.outputs():
                raise
            if written:
                with suppress(OSError):
                    file.truncate(file.tell() - written)  # leave no half line
            with file_errors(self.path if self.outputs() else "standard output", "write"):
                raise

    def _write(self, item: Item) -> None:
        if self.skip_empty and not item.result:
            return
        text = self.line(item)
        with self._lock:
            if self._file:
                self._append(self._file, text.encode())
            else:
                sys.stdout.write(text)
                sys.stdout.flush()

    def attach(self, channel: Channel) -> AbstractContextManager[Step]:
        never_waits = self._file and self._file.seekable()  # a pipe may
        return nullcontext(sink_step("write JSON", self._write, "brief" if never_waits else "thread"))
