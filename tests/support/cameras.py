"""Live cameras on loopback, made with PyAV alone, and a real RTSP server."""

import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction

import av
import numpy as np

_BITS = 16


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def stamped(number, size):
    """A picture with a black or white stripe for each bit of the number."""
    bits = number >> np.arange(size[0]) * _BITS // size[0] & 1
    return np.tile((30 + 190 * bits).astype(np.uint8), (size[1], 1))


def stamp_of(frame):
    row = frame.to_array("gray")[frame.size[1] // 2]
    return sum(int(row[(2 * bit + 1) * len(row) // (2 * _BITS)] > 128) << bit for bit in range(_BITS))


class Camera:
    """Sends H.264 at `rate`, to each client of its tcp:// address or else to an RTSP server at `publish`.

    While `stalled` it keeps its connections and sends nothing; while `absent`, or when `size` changes, it hangs up.
    `sent` has the time at which each frame left.
    """

    def __init__(self, size=(64, 48), rate=30, publish=None, absent=False):
        self.size, self.rate, self.absent, self.stalled = size, rate, absent, False
        self.sent, self.connections, self._closed = {}, 0, threading.Event()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self._listener.settimeout(0.05)
        self.address = publish or f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        self._threads = [threading.Thread(target=self._publish if publish else self._accept, daemon=True)]
        self._threads[0].start()

    def _accept(self):
        while not self._closed.is_set():
            with suppress(TimeoutError):
                client = self._listener.accept()[0]
                self.connections += 1
                self._threads.append(threading.Thread(target=self._serve, args=(client,), daemon=True))
                self._threads[-1].start()

    def _serve(self, client):
        client.settimeout(5)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with client:
            self._stream(lambda: av.open(client.makefile("wb", 0), "w", "mpegts", options={"flush_packets": "1"}))

    def _publish(self):
        while not self._closed.wait(0.05):
            self._stream(lambda: av.open(self.address, "w", "rtsp", options={"rtsp_transport": "tcp"}))

    def _stream(self, connect):
        size, due, start = self.size, time.monotonic(), time.monotonic()
        if self.absent:
            return
        with suppress(OSError, av.FFmpegError), connect() as container:
            stream = container.add_stream(
                "libx264", self.rate, {"preset": "ultrafast", "tune": "zerolatency", "g": "10"}
            )
            context = stream.codec_context
            context.width, context.height, context.thread_count = *size, 1
            while not self._closed.wait(due - time.monotonic()) and not self.absent and size == self.size:
                due += 1 / self.rate
                if not self.stalled:
                    number = len(self.sent) % (1 << _BITS)
                    picture = av.VideoFrame.from_ndarray(stamped(number, size), "gray")
                    picture.pts, picture.time_base = round((due - start) * self.rate), Fraction(1, self.rate)
                    self.sent[number] = time.monotonic()
                    container.mux(stream.encode(picture))

    def close(self):
        self._closed.set()
        for thread in self._threads:
            thread.join()
        self._listener.close()


def find_mediamtx():
    return os.environ.get("VISOC_MEDIAMTX") or shutil.which("mediamtx")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def rtsp_server(folder, password, port=None):
    """mediamtx with RTSP alone, on loopback, for the user "admin". Gives its port."""
    port = port or free_port()
    (folder / "mediamtx.yml").write_text(f"""
logLevel: error
rtspAddress: 127.0.0.1:{port}
rtspTransports: [tcp]
readTimeout: 60s
rtmp: false
hls: false
webrtc: false
srt: false
authInternalUsers:
  - user: admin
    pass: "{password}"
    permissions: [{{action: publish}}, {{action: read}}]
paths:
  all_others:
""")
    with subprocess.Popen([find_mediamtx(), "mediamtx.yml"], cwd=folder) as server:
        try:
            wait_until(lambda: server.poll() is not None or _listens(port))
            assert server.poll() is None, "mediamtx did not start"
            yield port
        finally:
            server.terminate()
