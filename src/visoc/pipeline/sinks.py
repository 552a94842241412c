"""Where results go. Every file appears whole when the run ends well, and not at all otherwise."""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from visoc.base.errors import ArgumentError
from visoc.base.files import PathLike, atomic_path, check_outputs, file_errors
from visoc.codec.addresses import is_address
from visoc.codec.sources import Source
from visoc.codec.stills import PICTURE_SUFFIXES, write_image
from visoc.codec.video_writer import CONTAINERS, VideoWriter, write_video
from visoc.heads.result import Result
from visoc.image.draw import Canvas, class_color
from visoc.image.frame import Frame

_CLASSES_SHOWN = 3
_STILLS_PER_SECOND = 1


@dataclass(frozen=True)
class Item:
    """A frame on its way. `number` counts within its source; `rate` is the source's frames a second."""

    source: Source
    number: int
    rate: float | None
    frame: Frame


Sink = Callable[[Item, Result], None]


def annotated(frame: Frame, result: Result) -> Frame:
    """A copy of the frame with the result drawn on it."""
    if not len(result):
        return frame
    canvas = Canvas(copy := frame.copy())
    captions = [f"{label} {score:.2f}" for label, score in zip(result.labels, result.scores, strict=True)]
    colors = [class_color(number) for number in result.classes.tolist()]
    for row, box in enumerate(result.boxes):
        canvas.box(box, colors[row])
        for point in result.points[row] if result.points is not None else ():
            canvas.dot(point, colors[row])
    if result.kind == "classes":
        corners = [(0, row * canvas.line_height) for row in range(min(len(result), _CLASSES_SHOWN))]
    else:
        corners = [(round(x), round(y) - canvas.line_height) for x, y in result.boxes[:, :2].tolist()]
    for row in reversed(range(len(corners))):  # over all lines, and the best on top
        canvas.caption(captions[row], *corners[row], colors[row])
    return copy


def json_lines(path: PathLike, stack: ExitStack) -> Sink:
    """One line for each frame, to a file or, for "-", to standard output."""
    if str(path) == "-":
        file = sys.stdout
    else:
        temporary = stack.enter_context(atomic_path(path))
        stack.enter_context(file_errors(path, "write"))
        file = stack.enter_context(temporary.open("w", encoding="utf-8"))

    def write(item: Item, result: Result) -> None:
        (width, height), time = item.frame.size, item.frame.time
        line = {
            "source": item.source.name,
            "frame": item.number,
            "time": time and round(time, 6),
            "width": width,
            "height": height,
        }
        print(json.dumps(line | result.to_json()), file=file, flush=True)

    return write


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
    paths: dict[Source, Path] = {}
    taken = set()
    for source in sources:
        own = Path("stream" if is_address(source.location) else source.location)
        name = own.relative_to(source.folder) if source.folder else Path(own.name)
        unique = name = name if source.is_picture else name.with_suffix(".mp4")
        copies = 1
        while str(unique).casefold() in taken:
            copies += 1
            unique = name.with_stem(f"{name.stem}-{copies}")
        taken.add(str(unique).casefold())
        paths[source] = output / unique
    return paths


def check_paths(outputs: Sequence[PathLike], sources: Sequence[Source], others: Sequence[PathLike]) -> None:
    check_outputs(outputs, [*others, *(source.location for source in sources if not is_address(source.location))])


class MediaSink:
    """Annotated pictures and videos. A file of a folder is finished as soon as its source is."""

    def __init__(self, paths: dict[Source, Path], in_folder: bool, threads: int, stack: ExitStack) -> None:
        self._paths, self._in_folder, self._threads = paths, in_folder, threads
        self._open = stack.enter_context(ExitStack())
        self._video: tuple[Path, VideoWriter] | None = None

    def __call__(self, item: Item, result: Result) -> None:
        path, frame = self._paths[item.source], annotated(item.frame, result)
        if self._video and self._video[0] != path:
            self._open.close()
            self._video = None
        if self._in_folder:
            with file_errors(path.parent, "make the folder"), suppress(FileExistsError):
                path.parent.mkdir(parents=True)
        if path.suffix.lower() not in CONTAINERS:
            write_image(path, frame)
            return
        if not self._video:
            writer = write_video(path, rate=item.rate or _STILLS_PER_SECOND, threads=self._threads)
            self._video = path, self._open.enter_context(writer)
        self._video[1].write(frame)
