"""The simplest pipeline: frames in order through one model, into sinks.

One thread decodes, a pool infers whole frames side by side, and the caller's thread writes. Whichever of them
works holds one of `threads` permits, so cores go to the stage that needs them and are never oversubscribed.
"""

import logging
import queue
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from visoc.base.errors import FileError, MediaError, ModelError
from visoc.base.files import PathLike
from visoc.base.progress import track
from visoc.base.threads import thread_budget
from visoc.codec.addresses import is_address
from visoc.codec.sources import Source
from visoc.codec.stills import read_image
from visoc.codec.video_reader import read_video
from visoc.compiler.importing import fitting_presets
from visoc.heads.result import Result
from visoc.pipeline.sinks import Item, MediaSink, Sink, check_paths, json_lines, output_paths
from visoc.runtime.model import Model

_log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_CORES_PER_CODEC_THREAD = 3


@dataclass
class Summary:
    """`stages` has the seconds that each stage worked. They overlap, so they add up to more than `seconds`."""

    frames: int = 0
    seconds: float = 0
    unreadable: int = 0
    stages: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    labels: Counter[str] = field(default_factory=Counter)


class _Run:
    def __init__(self, model: Model, sources: Sequence[Source], threshold: float, threads: int) -> None:
        self._model, self._sources, self._threshold, self._threads = model, sources, threshold, threads
        self.summary, self.codec_threads = Summary(), max(1, threads // _CORES_PER_CODEC_THREAD)
        self._permits, self._lock, self._stopping = threading.Semaphore(threads), threading.Lock(), threading.Event()
        self._waiting: queue.Queue[tuple[Item, Future[Result]] | BaseException | None] = queue.Queue(threads + 2)

    @contextmanager
    def working(self, stage: str, permit: bool = True) -> Iterator[None]:
        with self._permits if permit else ExitStack():
            start = time.perf_counter()
            yield
            with self._lock:
                self.summary.stages[stage] += time.perf_counter() - start

    def _frames(self, source: Source) -> Generator[Item]:
        if source.is_picture:
            with self.working("decode"):
                frame = read_image(source.location)
            yield Item(source, 0, None, frame)
            return
        with read_video(source.location, threads=self.codec_threads) as video:
            number = 0
            while True:
                with self.working("decode", permit=not video.live):  # a camera's reader mostly waits
                    following = next(video, None)
                if following is None:
                    return
                yield Item(source, number, video.rate, following)
                number += 1

    def _infer(self, item: Item) -> Result:
        with self.working("infer"):
            return self._model.predict(item.frame, self._threshold)

    def _send(self, message: tuple[Item, Future[Result]] | BaseException | None) -> bool:
        while not self._stopping.is_set():
            with suppress(queue.Full):
                self._waiting.put(message, timeout=_POLL_SECONDS)
                return True
        return False

    def _read(self, pool: ThreadPoolExecutor) -> None:
        try:
            for source in self._sources:
                try:
                    with closing(self._frames(source)) as items:
                        if not all(self._send((item, pool.submit(self._infer, item))) for item in items):
                            return
                except (MediaError, FileError) as error:
                    if not source.folder:
                        raise
                    _log.error("%s", error)  # one bad file does not stop a folder
                    self.summary.unreadable += 1
            self._send(None)
        except BaseException as error:
            self._send(error)

    def results(self) -> Generator[tuple[Item, Result]]:
        pool = ThreadPoolExecutor(self._threads, "visoc-infer")
        reader = threading.Thread(target=self._read, args=(pool,), name="visoc-decode", daemon=True)
        reader.start()
        try:
            while message := self._waiting.get():
                if isinstance(message, BaseException):
                    raise message
                yield message[0], message[1].result()
        finally:
            self._stopping.set()
            pool.shutdown(cancel_futures=True)
            reader.join(1)  # it may be waiting for a camera


def _count_frames(sources: Sequence[Source]) -> int | None:
    if all(source.is_picture for source in sources):
        return len(sources)
    if len(sources) == 1 and Path(sources[0].location).is_file():
        with read_video(sources[0].location, threads=1) as video:
            return video.frame_count
    return None


def run(
    model: Model,
    sources: Sequence[Source],
    *,
    json: PathLike | None = None,
    output: PathLike | None = None,
    threshold: float = 0.25,
    threads: int | None = None,
) -> Summary:
    """Frames run side by side, so load the model with one thread. Ctrl-C is how a live source ends well."""
    if not model.preprocess:
        raise ModelError(f"the model does not say what kind it is, so name a preset: {fitting_presets(model.graph)}")
    paths = output_paths(output, sources) if output else {}
    check_paths(
        [*dict.fromkeys(paths.values()), *([json] if json and str(json) != "-" else [])], sources, model.made_from
    )
    job, start = _Run(model, sources, threshold, thread_budget(threads)), time.perf_counter()
    summary, live = job.summary, any(is_address(source.location) for source in sources)
    with ExitStack() as stack:
        sinks: dict[str, Sink] = {"write JSON": json_lines(json, stack)} if json else {}
        if output:
            sinks["draw and encode"] = MediaSink(paths, Path(output) not in paths.values(), job.codec_threads, stack)
        total = _count_frames(sources)
        with suppress(*[KeyboardInterrupt] * live), closing(job.results()) as results:
            for item, result in track(results, "Running", total):
                for stage, sink in sinks.items():
                    with job.working(stage, permit=stage != "write JSON"):
                        sink(item, result)
                summary.frames += 1
                summary.labels.update(result.labels[: 1 if result.kind == "classes" else None].tolist())
        if not summary.frames:
            raise MediaError("no frame could be read")
    summary.seconds = time.perf_counter() - start
    return summary
