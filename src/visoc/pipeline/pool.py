"""Frame memory that is used again, but never while anything can still see it."""

import threading
import weakref
from collections import deque

import numpy as np

from visoc.base.arrays import Array, aligned_empty
from visoc.base.limits import Size
from visoc.image.frame import Frame


class FramePool:
    """Keeps at most `limit` buffers, of the size last asked for.

    Nothing is handed back: a buffer is free once no frame, plane or view of it is alive. If all are held, the oldest
    is left to its holder, so keeping frames can neither stall a pipeline nor grow the pool.
    """

    def __init__(self, limit: int = 16) -> None:
        self._buffers: deque[tuple[Array, weakref.ref[Array]]] = deque(maxlen=limit)
        self._lock, self._kind, self._bytes = threading.Lock(), ("", (0, 0)), 0

    def __len__(self) -> int:
        return len(self._buffers)

    def _lease(self, format: str, size: Size) -> Array:
        if (format, size) != self._kind:
            self._kind, self._bytes = (format, size), sum(plane.nbytes for plane in Frame.empty(format, size).planes)
            self._buffers.clear()
        # The latest free one is the likeliest to be in the cache.
        free = next((k for k in reversed(range(len(self._buffers))) if self._buffers[k][1]() is None), None)
        if free is None:
            memory = aligned_empty((self._bytes,), np.dtype(np.uint8))
        else:
            memory = self._buffers[free][0]
            del self._buffers[free]
        # NumPy makes views point at the last array before a foreign owner, so every view keeps the lease alive.
        lease = np.frombuffer(memory.data, np.uint8)
        self._buffers.append((memory, weakref.ref(lease)))
        return lease

    def take(self, like: Frame, format: str | None = None, size: Size | None = None) -> Frame:
        """A frame with undefined pixels and the tags of `like`."""
        format, size = format or like.format, size or like.size
        with self._lock:
            lease = self._lease(format, size)
        return Frame.from_buffer(lease, format, size, color=like.color, siting=like.siting, time=like.time)

    def copy(self, frame: Frame) -> Frame:
        copy = self.take(frame)
        for plane, own in zip(frame.planes, copy.planes, strict=True):
            own[...] = plane
        return copy
