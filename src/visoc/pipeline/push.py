"""A channel as a stream to a server."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from visoc.base.errors import MediaError
from visoc.codec.addresses import is_address
from visoc.codec.video_writer import PROTOCOLS, VideoWriter, write_video
from visoc.pipeline.arguments import SettingError
from visoc.pipeline.drawing import picture
from visoc.pipeline.feed import back_off
from visoc.pipeline.item import Item
from visoc.pipeline.legs import Step, ThreadLeg
from visoc.pipeline.meter import Meter
from visoc.pipeline.recording import VideoSink
from visoc.pipeline.secrets import hide, with_name
from visoc.pipeline.sinks import sink_step

if TYPE_CHECKING:
    from visoc.pipeline.channel import Channel

_log = logging.getLogger(__name__)

_TIMEOUT, _CLOSING_SECONDS = 2, 0.3


@dataclass(eq=False, repr=False)
class Push(VideoSink):
    """Sends video to an rtsp:// address, where {name} stands for the channel's name. It reconnects by itself."""

    address: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_address(self.address) or self.address.partition(":")[0].lower() not in PROTOCOLS:
            raise SettingError(("address",), f"it should be an address in one of {', '.join(PROTOCOLS)}")
        self._taken: set[str] = set()

    def __repr__(self) -> str:
        return "Push(...)"

    @contextmanager
    def attach(self, channel: Channel) -> Iterator[Step]:
        address = with_name(self.address, quote(channel.name))
        if address in self._taken:
            raise SettingError((), f"{channel.name} and another channel push to one address; put {{name}} in it")
        self._taken.add(address)
        sender = _Sender(self, channel, address)
        sender.thread.start()
        try:
            yield sink_step("push", sender.offer, "thread")
        finally:
            with channel.crew.lock:
                sender.hurry(discard=False)
                sender.close()
            # A stalled server must not keep a camera's other sinks from finishing their files.
            sender.thread.join(_CLOSING_SECONDS if channel.camera.endless else None)
            self._taken.discard(address)


class _Sender(ThreadLeg):
    """Has its own thread, so that a slow or absent server costs this stream frames, and the other sinks none."""

    def __init__(self, sink: Push, channel: Channel, address: str) -> None:
        self._connection = ExitStack()
        super().__init__(replace(channel.crew, meter=Meter()), (), self._connection)
        self._sink, self._channel, self._address = sink, channel, address
        self._video: VideoWriter | None = None
        self._delays, self._next_try, self._lost = back_off(), 0.0, False

    def offer(self, item: Item) -> None:
        with self.changed:
            if not (item.live or self._lost):  # a file waits for a server that is there
                self.changed.wait_for(lambda: self.has_room() or self._lost)
            self.put(item._replace(live=True) if self._lost else item)

    def take(self) -> Item:
        self.wake()
        return super().take()

    def _hang_up(self) -> None:
        self._video = None
        with suppress(MediaError):
            self._connection.close()

    def process(self, item: Item | None) -> Iterable[Item]:
        if not item:
            self._hang_up()
        elif time.monotonic() >= self._next_try:
            self._send(item)
        return ()

    def _send(self, item: Item) -> None:
        try:
            if not self._video:
                settings = self._sink.encoding(self._channel, item)
                self._video = self._connection.enter_context(write_video(self._address, timeout=_TIMEOUT, **settings))
            self._video.write(picture(item, self._sink.draw))
        except MediaError as error:
            self._hang_up()
            if not self._lost:
                _log.warning("%s: %s; trying again until it is back", item.channel, hide(str(error), self._address))
                self._delays = back_off()
            self._lost, self._next_try = True, time.monotonic() + next(self._delays)
        else:
            if self._lost:
                _log.info("%s: pushing again", item.channel)
            self._lost = False
