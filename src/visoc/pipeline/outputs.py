"""What `visoc run --output` writes. Each file appears whole, or not at all."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from visoc.base.errors import ArgumentError
from visoc.base.files import PathLike, file_errors
from visoc.codec.sources import Source, output_names
from visoc.codec.stills import PICTURE_SUFFIXES, write_image
from visoc.codec.video_writer import CONTAINERS, VideoWriter, write_video
from visoc.pipeline.drawing import picture
from visoc.pipeline.feed import codec_threads
from visoc.pipeline.item import Item
from visoc.pipeline.legs import Step
from visoc.pipeline.sinks import Sink, sink_step

if TYPE_CHECKING:
    from visoc.pipeline.channel import Channel
    from visoc.pipeline.pipeline import Pipeline

_STILLS_PER_SECOND = 1


def output_paths(path: PathLike, sources: Sequence[Source]) -> dict[Source, Path]:
    """The file that each source's annotated frames go to: `path` itself, or a file in it if it names a folder."""
    output = Path(path)
    if output.suffix.lower() in CONTAINERS and not output.is_dir():
        return dict.fromkeys(sources, output)
    if output.suffix and not output.is_dir() and not str(path).endswith(("/", "\\")):
        if output.suffix.lower() not in PICTURE_SUFFIXES:
            raise ArgumentError(f"cannot tell what to write from the name {path}; use .mp4, .jpg, .png or a folder")
        if len(sources) > 1 or not sources[0].is_picture:
            raise ArgumentError(f"{path} holds one picture, but the input has many; name a folder or an .mp4")
        return {sources[0]: output}
    return {source: output / name for source, name in output_names(sources).items()}


class AnnotatedFiles(Sink):
    """Annotated pictures and videos. A file of a folder is finished as soon as its source is."""

    def __init__(self, path: PathLike, sources: Sequence[Source]) -> None:
        self._paths = output_paths(path, sources)
        self.in_folder = Path(path) not in self._paths.values()

    def outputs(self) -> Sequence[PathLike]:
        return list(dict.fromkeys(self._paths.values()))

    @contextmanager
    def open(self, pipeline: Pipeline) -> Iterator[None]:
        self._threads = codec_threads(pipeline.device.cores)
        with ExitStack() as self._unfinished:
            yield

    def attach(self, channel: Channel) -> AbstractContextManager[Step]:
        paths = {source.name: self._paths[source] for source in channel.camera.sources}
        writing = self._unfinished.enter_context(ExitStack())
        videos: dict[Path, VideoWriter] = {}  # the open one

        def write(item: Item) -> None:
            path, frame = paths[item.source], picture(item)
            if videos and path not in videos:
                writing.close()
                videos.clear()
            if self.in_folder:
                with file_errors(path.parent, "make the folder"), suppress(FileExistsError):
                    path.parent.mkdir(parents=True)
            if path.suffix.lower() not in CONTAINERS:
                write_image(path, frame)
                return
            if not videos:
                writer = write_video(path, recording=False, rate=item.rate or _STILLS_PER_SECOND, threads=self._threads)
                videos[path] = writing.enter_context(writer)
            videos[path].write(frame)

        return nullcontext(sink_step("draw and encode", write, "serial"))
