"""The live page, as a sink."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import KW_ONLY, asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from visoc.codec.stills import encode_image
from visoc.image.resize import resize
from visoc.pipeline.arguments import Names
from visoc.pipeline.drawing import annotated
from visoc.pipeline.item import Item
from visoc.pipeline.legs import Step
from visoc.pipeline.metrics import prometheus
from visoc.pipeline.sinks import Sink, sink_step

if TYPE_CHECKING:
    from visoc.pipeline.channel import Channel
    from visoc.pipeline.pipeline import Pipeline

_log = logging.getLogger(__name__)

_LONGEST_SIDE, _QUALITY = 800, 80


def _jpeg(item: Item) -> bytes:
    size = item.frame.size
    if max(size) > _LONGEST_SIDE:
        width, height = (max(1, round(side * _LONGEST_SIDE / max(size))) for side in size)
        item = item.reshaped(resize(item.frame, (width, height)), (0, 0, *size), "stretch")
    frame = annotated(item.frame, item.to_frame(item.result)) if item.result else item.frame
    return encode_image(frame, "jpeg", quality=_QUALITY)


class _Tile:
    """A channel's latest item. It is encoded only if someone asks, and once for all who do."""

    def __init__(self, channel: Channel) -> None:
        self.channel, self._lock = channel, threading.Lock()
        self.item: Item | None = None
        self._encoded: tuple[float | None, bytes] = None, b""

    def show(self, item: Item) -> None:
        self.item = item

    def jpeg(self) -> bytes | None:
        with self._lock:
            item = self.item
            if item and item.arrived != self._encoded[0]:
                self._encoded = item.arrived, self.channel.crew.work("encode for the page", False, _jpeg, item)
            return self._encoded[1] or None

    def describe(self) -> dict[str, Any]:
        return asdict(self.channel.status()) | {"labels": self.item.labels if self.item else []}


@dataclass(eq=False)
class Page(Sink):
    """A web page of the channels that have it as a sink, and Prometheus metrics of all at /metrics.

    It asks for no password. A request must name it by IP address, as localhost, or by one of `names`.
    Port 0 takes any free one; `url` tells which.
    """

    port: Annotated[int, Field(ge=0, le=65535)] = 8080
    _: KW_ONLY
    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    names: Names = ()

    @contextmanager
    def open(self, pipeline: Pipeline) -> Iterator[None]:
        from visoc.pipeline.server import serving  # other pipelines need not load a web server

        self._pipeline, self._tiles = pipeline, dict[str, _Tile]()
        with serving(self) as self.url:
            _log.info("the live page is at %s", self.url)
            yield

    def attach(self, channel: Channel) -> AbstractContextManager[Step]:
        tile = self._tiles[channel.name] = _Tile(channel)
        return nullcontext(sink_step("show", tile.show, "brief", times_itself=True))

    def _present(self) -> dict[str, _Tile]:
        """A channel that has ended stays on the page until it is removed."""
        for name, tile in list(self._tiles.items()):
            if tile.channel.finished.is_set() and tile.channel not in self._pipeline.channels():
                self._tiles.pop(name, None)
        return dict(self._tiles)

    def describe(self) -> list[dict[str, Any]]:
        return [tile.describe() for tile in self._present().values()]

    def jpeg(self, channel: str) -> bytes | None:
        tile = self._present().get(channel)
        return tile.jpeg() if tile else None

    def metrics(self) -> str:
        return prometheus(list(self._pipeline.status().values()))
