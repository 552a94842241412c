"""The simplest pipeline: sources through one model, into JSON Lines and annotated files."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from visoc.base.errors import ArgumentError, MediaError
from visoc.base.files import PathLike
from visoc.base.progress import track
from visoc.codec.addresses import is_live
from visoc.codec.sources import Source
from visoc.codec.video_reader import read_video
from visoc.pipeline.channel import Channel
from visoc.pipeline.item import Item
from visoc.pipeline.legs import Step
from visoc.pipeline.lines import result_line
from visoc.pipeline.outputs import AnnotatedFiles
from visoc.pipeline.pipeline import Pipeline
from visoc.pipeline.sinks import JsonLines, Sink, SinkLike, sink_step
from visoc.pipeline.stages import Infer, StageLike
from visoc.runtime.model import Model

_POLL_SECONDS = 0.2


@dataclass
class Summary:
    """`stages` has the seconds that each stage worked. They overlap, so they add up to more than `seconds`."""

    frames: int
    seconds: float
    unreadable: int
    dropped: int
    stages: dict[str, float]
    labels: Counter[str]


class _PlainLines(JsonLines):
    def line(self, item: Item) -> str:
        return result_line(item.source, item.number, item.original, item.result)


class _Tally(Sink):
    def __init__(self) -> None:
        self.labels: list[Counter[str]] = []  # one for each channel

    def attach(self, channel: Channel) -> AbstractContextManager[Step]:
        self.labels.append(labels := Counter[str]())
        return nullcontext(sink_step("count", lambda item: labels.update(item.labels), "brief", times_itself=True))


def _count_frames(sources: Sequence[Source]) -> int | None:
    if all(source.is_picture for source in sources):
        return len(sources)
    if len(sources) == 1 and Path(sources[0].location).is_file():
        with read_video(sources[0].location, threads=1) as video:
            return video.frame_count
    return None


def _finished_frames(pipeline: Pipeline) -> Iterator[int]:
    shown, done = 0, False
    while not done:
        done = pipeline.wait(_POLL_SECONDS)
        yield from range(shown, shown := sum(status.frames for status in pipeline.status().values()))


def run(
    model: Model | Sequence[StageLike],
    sources: Sequence[Source],
    *,
    json: PathLike | None = None,
    output: PathLike | None = None,
    threshold: float = 0.25,
    threads: int | None = None,
) -> Summary:
    """Files go through in order, and each stream beside them. Ctrl-C is how a stream ends well.

    Frames run side by side, so load the model with one thread. A list of stages may stand in its place.
    """
    streams = [[source] for source in sources if is_live(source.location)]
    files = [source for source in sources if not is_live(source.location)]
    cameras = [files, *streams] if files else streams
    tally = _Tally()
    stages = [Infer(model, threshold=threshold)] if isinstance(model, Model) else model
    pipeline = Pipeline(threads=threads)
    sinks: list[SinkLike] = [_PlainLines(Path(json), replace=True)] if json else []
    if output:
        sinks.append(media := AnnotatedFiles(output, sources))
        if len(cameras) > 1 and not media.in_folder:
            raise ArgumentError(f"{output} cannot hold sources that run side by side; name a folder")
    for own in cameras:
        pipeline.add_camera(own, stages=stages, sinks=[*sinks, tally], required=True)

    start = time.perf_counter()
    with pipeline:
        with suppress(*[KeyboardInterrupt] * bool(streams)):
            for _ in track(_finished_frames(pipeline), "Running", _count_frames(sources)):
                pass
        if not any(status.frames for status in pipeline.status().values()):
            raise MediaError("no frame could be read")
    statuses, seconds = pipeline.status().values(), dict[str, float]()
    for status in statuses:
        seconds |= {name: seconds.get(name, 0) + spent for name, spent in status.seconds.items()}
    return Summary(
        sum(status.frames for status in statuses),
        time.perf_counter() - start,
        sum(camera.feed.unreadable for camera in pipeline.cameras),
        sum(status.dropped for status in statuses),
        seconds,
        sum(tally.labels, Counter()),
    )
