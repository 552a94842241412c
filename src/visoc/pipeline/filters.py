"""FFmpeg's filters: de-interlacing, deblocking and denoising for a camera, and sharpening for a channel."""

from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fractions import Fraction

import av
import av.filter

from visoc.image.convert import convert
from visoc.image.frame import Frame
from visoc.pipeline.item import Item, with_frame
from visoc.pipeline.legs import Crew, PipelineError, ThreadLeg
from visoc.pipeline.settings import CameraSettings

Filters = Sequence[tuple[str, str]]  # the name and the options of each

_OWN_FORMATS = ("gray", "yuv420p", "yuv422p", "yuv444p", "yuv420p10le", "yuv422p10le", "yuv444p10le")


def shared_filters(settings: CameraSettings) -> Filters:
    """Deblocking comes first, while the blocks are still where the encoder put them."""
    filters = [
        (settings.deblock, "deblock", "filter=strong:block=8"),
        (settings.deinterlace, "bwdif", "mode=send_frame:deint=all"),
        (settings.denoise, "atadenoise", "s=5:0a=0.04:0b=0.08:1a=0.04:1b=0.08:2a=0.04:2b=0.08"),
    ]
    return [(name, options) for wanted, name, options in filters if wanted]


def _kind(frame: Frame) -> object:
    return frame.format, frame.size, frame.color


class _Graph:
    """For frames of one kind. They come out in order and in their own format, though perhaps some frames late."""

    def __init__(self, filters: Filters, like: Frame) -> None:
        self.kind, self._count, self._tags = _kind(like), 0, (like.format, like.color, like.siting)
        planar = "yuv420p" if like.pixel_format.subsampling == (2, 2) else "yuv444p"
        self._format = like.format if like.format in _OWN_FORMATS else planar
        self._graph = graph = av.filter.Graph()
        graph.threads = 1
        source = graph.add_buffer(width=like.size[0], height=like.size[1], format=self._format, time_base=Fraction(1))
        steps = [graph.add(name, options) for name, options in [*filters, ("format", self._format)]]
        graph.link_nodes(source, *steps, graph.add("buffersink")).configure()

    def push(self, frame: Frame | None) -> list[Frame]:
        """The frames that are ready. None asks for the last ones."""
        picture = None
        if frame:
            own = frame if frame.format == self._format else convert(frame, self._format)
            self._color, picture = own.color, own.to_av(copy=True)  # filters work in place where they can
            picture.pts, picture.time_base, self._count = self._count, Fraction(1), self._count + 1
        self._graph.vpush(picture)
        ready, (format, _, siting) = [], self._tags
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                ready.append(Frame.from_av(self._graph.vpull()).retag(self._color, siting, None))
        return [each if each.format == format else convert(each, format) for each in ready]


class Sharpener:
    """An unsharp mask on luma. Many threads may call it."""

    def __init__(self, amount: float) -> None:
        self._filters, self._idle = [("unsharp", f"luma_amount={amount:f}")], deque[_Graph]()

    def __call__(self, frame: Frame) -> Frame:
        graph = None
        with suppress(IndexError):
            graph = self._idle.pop()
        if not graph or graph.kind != _kind(frame):
            graph = _Graph(self._filters, frame)
        (sharp,) = graph.push(frame)
        self._idle.append(graph)
        return sharp


class FilterLeg(ThreadLeg):
    """Filters that compare frames, and so hold a few back. Pictures of two scenes are never compared."""

    def __init__(self, crew: Crew, filters: Filters) -> None:
        super().__init__(crew, ())
        self._filters, self._inside = filters, deque[Item]()
        self._graph: _Graph | None = None
        self._scene: object = None

    def _filter(self, item: Item | None) -> list[Item]:
        frames: list[Frame] = []
        scene = item and (item.source, item.scene, _kind(item.frame))
        if self._graph and scene != self._scene:
            frames, self._graph = self._graph.push(None), None
            # A filter that never had the frames that it needs gives up none; those go on as they are.
            frames += [held.frame for held in list(self._inside)[len(frames) :]]
        if item:
            self._graph, self._scene = self._graph or _Graph(self._filters, item.frame), scene
            self._inside.append(item)
            frames += self._graph.push(item.frame)
        return [with_frame(self._inside.popleft(), frame) for frame in frames]

    def process(self, item: Item | None) -> Iterable[Item]:
        if self.discarding:
            return ()
        try:
            return self.crew.work("filter", bool(item and item.live), self._filter, item)
        except av.FFmpegError as error:
            names = ", ".join(name for name, _ in self._filters)
            self.crew.fail(PipelineError(f"FFmpeg's {names} cannot take these frames: {error.strerror}"))
            return ()
