"""Sinks that fill a folder: video in segments, snapshots and crops. None ever replaces a file."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from visoc.base.arrays import release_free_memory
from visoc.base.files import check_writable, file_errors, write_bytes
from visoc.codec.stills import encode_image
from visoc.codec.video_writer import VideoWriter, write_video
from visoc.image.frame import Frame
from visoc.image.geometry import crop
from visoc.pipeline.arguments import Names, Positive, Seconds
from visoc.pipeline.drawing import picture
from visoc.pipeline.item import Item
from visoc.pipeline.legs import Step
from visoc.pipeline.sinks import Sink, sink_step
from visoc.pipeline.stages import Margin, boxes_of, chosen_rows, regions_of

if TYPE_CHECKING:
    from visoc.pipeline.channel import Channel
    from visoc.pipeline.pipeline import Pipeline

_UNKNOWN_RATE, _STILLS_PER_SECOND = 25, 1
_KEY_FRAME_SECONDS = 2
_TRACKS_REMEMBERED = 4096
_ROUNDING = 1e-6


@dataclass(eq=False, kw_only=True)
class VideoSink(Sink):
    draw: bool = True
    codec: Literal["h264", "h265"] = "h264"
    bit_rate: Annotated[int, Field(ge=1000, le=2 * 10**9)] | None = None

    def encoding(self, channel: Channel, item: Item) -> dict[str, Any]:
        rate = item.rate or (_STILLS_PER_SECOND if item.frame.time is None else _UNKNOWN_RATE)
        rate = min(rate, channel.settings.fps or rate)
        gop = max(1, round(rate * _KEY_FRAME_SECONDS))
        return {"codec": self.codec, "bit_rate": self.bit_rate, "rate": rate, "gop": gop, "threads": 1}


@dataclass(eq=False)
class FolderSink(Sink):
    folder: Path

    def open(self, pipeline: Pipeline) -> AbstractContextManager[object]:
        with file_errors(self.folder, "make the folder"):
            self.folder.mkdir(parents=True, exist_ok=True)
        check_writable(self.folder / "a file")
        return nullcontext()

    def new_path(self, item: Item, suffix: str, note: str = "") -> Path:
        """The channel, the local time and the frame's number, so that names sort by time."""
        stem = f"{item.channel.replace('/', '_')}_{datetime.fromtimestamp(item.clock):%Y%m%d-%H%M%S}_{item.number:06}"
        paths = (self.folder / f"{stem}{note}{f'_{k}' if k > 1 else ''}{suffix}" for k in itertools.count(1))
        with file_errors(self.folder, "write to"):
            self.folder.mkdir(parents=True, exist_ok=True)  # old recordings may have been cleared away with it
            return next(path for path in paths if not path.exists())


def _is_due(last: float | None, now: float | None, seconds: float) -> bool:
    return last is None or now is None or not 0 <= now - last < seconds - _ROUNDING


@dataclass(eq=False)
class Record(VideoSink, FolderSink):
    """MP4 files of `seconds` each. A new one also starts with each connection and each change of size."""

    _: KW_ONLY
    seconds: Positive = 60

    @contextmanager
    def attach(self, channel: Channel) -> Iterator[Step]:
        video: VideoWriter | None = None
        began, kind = 0.0, None

        def write(item: Item) -> None:
            nonlocal video, began, kind
            now = item.frame.time
            own = item.scene, now is not None and item.frame.size
            if not video or own != kind or (now is not None and _is_due(began, now, self.seconds)):
                segment.close()
                release_free_memory()  # or each encoder leaves new holes in the heap
                path, began, kind = self.new_path(item, ".mp4"), now or 0, own
                video = segment.enter_context(write_video(path, recording=True, **self.encoding(channel, item)))
            video.write(picture(item, self.draw))

        with ExitStack() as segment:
            yield sink_step("record", write, "serial")


@dataclass(eq=False, kw_only=True)
class _PictureSink(FolderSink):
    only: Names = ()
    quality: Annotated[int, Field(ge=1, le=100)] = 90

    def save(self, item: Item, frame: Frame, note: str = "") -> None:
        write_bytes(self.new_path(item, ".jpg", note), encode_image(frame, "jpeg", quality=self.quality))


@dataclass(eq=False, kw_only=True)
class Snapshots(_PictureSink):
    """The channel's frame as JPEG, at most once in `every` seconds; with `only`, when one of those labels is found."""

    every: Seconds = 1
    draw: bool = True

    def attach(self, channel: Channel) -> AbstractContextManager[Step]:
        last = None

        def write(item: Item) -> None:
            nonlocal last
            wanted = not self.only or (item.result is not None and len(chosen_rows(item.result, self.only)))
            if wanted and _is_due(last, item.frame.time, self.every):
                last = item.frame.time
                channel.crew.work("snapshots", item.live, lambda: self.save(item, picture(item, self.draw)))

        return nullcontext(sink_step("snapshots", write, "thread", times_itself=True))


@dataclass(eq=False, kw_only=True)
class Crops(_PictureSink):
    """Each box whose label is in `only`, cut from the full-resolution frame, as JPEG.

    An object is saved at most once in `every` seconds. By default that is once for each track, or once a second.
    """

    every: Seconds | None = None
    margin: Margin = 0

    def _due_rows(self, item: Item, saved: OrderedDict[int, float | None]) -> list[int]:
        result, now = boxes_of(item), item.frame.time
        rows = chosen_rows(result, self.only).tolist()
        keys = [0] * len(result) if result.ids is None else result.ids.tolist()
        every = self.every if self.every is not None else 1 if result.ids is None else float("inf")
        due = [row for row in rows if _is_due(saved.get(keys[row]), now, every)]
        saved.update((keys[row], now) for row in due)
        for row in rows:
            saved.move_to_end(keys[row])
        while len(saved) > _TRACKS_REMEMBERED:
            saved.popitem(last=False)
        return due

    def _save_rows(self, item: Item, rows: list[int]) -> None:
        result = boxes_of(item)
        regions, usable = regions_of(result.boxes, self.margin, item.original)
        for row in filter(usable.__getitem__, rows):
            label = "".join(sign if sign.isalnum() else "-" for sign in str(result.labels[row])[:24])
            number = row + 1 if result.ids is None else f"id{result.ids[row]}"
            self.save(item, crop(item.original, regions[row].tolist()), f"_{label}_{number}")

    def attach(self, channel: Channel) -> AbstractContextManager[Step]:
        saved: OrderedDict[int, float | None] = OrderedDict()

        def write(item: Item) -> None:
            if rows := self._due_rows(item, saved):
                channel.crew.work("crops", item.live, self._save_rows, item, rows)

        return nullcontext(sink_step("crops", write, "thread", times_itself=True))
