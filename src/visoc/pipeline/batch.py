"""An archive through a model, in parts that survive the job's end and its workers' deaths."""

from __future__ import annotations

import logging
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from visoc.base.errors import ArgumentError, Error
from visoc.base.files import PathLike
from visoc.base.progress import track
from visoc.base.threads import thread_budget
from visoc.codec.addresses import display_name, is_live
from visoc.codec.sources import Source, find_sources
from visoc.pipeline.batch_parts import Answer, Done, Job, Part, parts_of
from visoc.pipeline.batch_store import Store, open_store
from visoc.pipeline.batch_workers import LocalWorkers, RayWorkers, Workers
from visoc.pipeline.stages import check_takes_frames
from visoc.runtime.model import Model

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BatchSummary:
    """`resumed` counts the frames that an earlier run had done."""

    frames: int
    resumed: int
    seconds: float
    failures: list[str]


@dataclass
class _Split:
    """A part that is done in pieces."""

    whole: Part
    pieces: list[Part]
    left: int
    unreliable: bool = False


class _Run:
    def __init__(self, store: Store) -> None:
        self._store, self.resumed = store, 0
        self._waiting: deque[Part] = deque()
        self._splits: dict[str, _Split] = {}  # by the key of each unfinished piece

    def unfinished(self, parts: Sequence[Part]) -> list[Part]:
        records = [(part, self._store.record(part)) for part in parts]
        self.resumed += sum(record.frames for _, record in records if record and record.final)
        return [part for part, record in records if not (record and record.final)]

    def _split(self, whole: Part, pieces: list[Part]) -> None:
        todo = self.unfinished(pieces)
        self._splits |= dict.fromkeys((piece.key for piece in todo), split := _Split(whole, pieces, len(todo)))
        self._waiting.extendleft(reversed(todo))
        self._settle(split)

    def _settle(self, split: _Split) -> None:
        if split.left:
            return
        if split.unreliable:
            self._waiting.appendleft(replace(split.whole, may_split=False))
        else:
            self._store.join(split.whole, split.pieces)

    def _take(self, part: Part, answer: Answer | None) -> None:
        if answer is None and len(part.files) > 1:  # find the picture that does it
            answer = [Part((file,)) for file in part.files]
        elif answer is None:
            death = f"cannot read {part.files[0].name}: every worker that tried it died"
            answer = Done(failures=[death], final=False, unreliable=bool(part.stretch))
        if isinstance(answer, list):
            self._split(part, answer)
            return
        if not answer.unreliable:
            self._store.save(part, answer)
        if split := self._splits.pop(part.key, None):
            split.left, split.unreliable = split.left - 1, split.unreliable or answer.unreliable
            self._settle(split)

    def work(self, parts: Sequence[Part], workers: Workers) -> Iterator[None]:
        """Yields as each answer comes."""
        self._waiting.extend(parts)
        running = 0
        while self._waiting or running:
            while self._waiting and workers.has_room():
                workers.submit(self._waiting.popleft())
                running += 1
            part, answer = workers.next_answer()
            if isinstance(answer, Error):
                raise answer
            self._take(part, answer)
            running -= 1
            yield


def find_archive(locations: Sequence[PathLike]) -> list[Source]:
    """Each file once, even if it is named twice."""
    for location in locations:
        if is_live(location) or Path(location).is_fifo():
            raise ArgumentError(f"{display_name(location)} is a stream, which cannot be resumed; use visoc run")
    return list({source.name: source for source in find_sources(locations)}.values())


def batch(
    model: Model,
    sources: Sequence[Source],
    folder: PathLike,
    *,
    threshold: float = 0.25,
    ray: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
) -> BatchSummary:
    """Write the lines of `visoc run` to the folder. Parts that an earlier run of the same job finished are kept."""
    check_takes_frames(model)
    if not 0 <= threshold <= 1:
        raise ArgumentError(f"threshold must be from 0 to 1, not {threshold}")
    if workers is not None and workers < 1:
        raise ArgumentError(f"--workers must be at least 1, not {workers}")
    start, job, parts = time.perf_counter(), Job.of(model, threshold), list(parts_of(sources))
    named = sorted({str(Path(source.folder or source.location).resolve()) for source in sources})
    with open_store(Path(folder)) as store:
        store.claim(job, named, overwrite)
        run = _Run(store)
        if todo := run.unfinished(parts):
            crew: Workers = RayWorkers(job, ray, workers) if ray else LocalWorkers(job, thread_budget(workers))
            with closing(crew):
                for _ in track(run.work(todo, crew), "Running parts", None if _has_video(todo) else len(todo)):
                    pass
        total = store.finish(parts)
    for warning in total.warnings:
        _log.warning("%s", warning)
    for failure in total.failures:
        _log.error("%s", failure)
    return BatchSummary(total.frames, min(run.resumed, total.frames), time.perf_counter() - start, total.failures)


def _has_video(parts: Sequence[Part]) -> bool:
    return not all(part.files[0].is_picture for part in parts)
