"""Who performs a batch job's parts: processes on this machine, or a Ray cluster."""

from __future__ import annotations

import logging
import multiprocessing
import os
import signal
import socket
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, Protocol
from urllib.parse import urlsplit

from visoc.base.errors import ArgumentError, Error, MissingExtraError
from visoc.pipeline.batch_parts import Answer, Job, Part, perform

_TRIES = 3  # before a part is taken to be what kills its workers
_CONNECT_SECONDS = 10
_QUEUED_ON_RAY = 256  # parts beyond the cluster's cores, so that it can see a need to grow


class ClusterError(Error, RuntimeError):
    """A job's workers cannot be reached, or cannot run it."""


class Workers(Protocol):
    def has_room(self) -> bool: ...

    def submit(self, part: Part) -> None: ...

    def next_answer(self) -> tuple[Part, Answer | Error | None]:
        """Waits for one. It is None if each worker that tried the part died."""

    def close(self) -> None: ...


def _answer(job: Job, part: Part) -> Answer | Error:
    try:
        return perform(job, part)
    except Error as error:
        return error


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the job's own process decides when to stop
    with suppress(EOFError, ConnectionError):  # it has gone
        job = connection.recv()
        while True:
            connection.send(_answer(job, connection.recv()))


class LocalWorkers:
    """Each has a pipe of its own. In a standard pool, one death fails every part, and so blames none."""

    def __init__(self, job: Job, count: int) -> None:
        self._job, self._count = job, count
        self._processes: dict[Connection, BaseProcess] = {}
        self._busy: dict[Connection, tuple[Part, int]] = {}
        self._new: list[Connection] = []

    def has_room(self) -> bool:
        return len(self._busy) < self._count

    def submit(self, part: Part, tries: int = 1) -> None:
        if idle := next((each for each in self._processes if each not in self._busy), None):
            self._busy[idle] = part, tries
            with suppress(ConnectionError):  # waiting for the answer will show that it died
                idle.send(part)
            return
        context = multiprocessing.get_context("spawn")
        connection, far_end = context.Pipe()
        with far_end:
            process = self._processes[connection] = context.Process(target=_serve, args=(far_end,), daemon=True)
            process.start()
        self._busy[connection] = part, tries
        self._new.append(connection)  # sending the model waits for it to start, so start the others first

    def next_answer(self) -> tuple[Part, Answer | Error | None]:
        while True:
            while self._new:
                with suppress(ConnectionError):
                    (connection := self._new.pop()).send(self._job)
                    connection.send(self._busy[connection][0])
            ready: Any = wait(list(self._busy))[0]
            part, tries = self._busy.pop(ready)
            with suppress(EOFError, OSError):
                return part, ready.recv()
            if self._stop(ready) == 1:  # an exception, which it has shown, and not a signal
                raise ClusterError(f"a worker failed on {part.files[0].name}")
            if tries == _TRIES:
                return part, None
            self.submit(part, tries + 1)

    def _stop(self, connection: Connection) -> int | None:
        process = self._processes.pop(connection)
        connection.close()
        process.join(_CONNECT_SECONDS)
        process.kill()
        return process.exitcode

    def close(self) -> None:
        for process in self._processes.values():
            process.kill()  # they write nothing
        for connection in list(self._processes):
            self._stop(connection)


def _check_listening(address: str) -> None:
    """Ray would keep trying for many minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise ArgumentError(f"--ray takes HOST:PORT, ray://HOST:PORT or auto, not {address!r}")
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except OSError as error:
        raise ClusterError(f"no Ray cluster answers at {host}:{port}: {error.strerror or error}") from None


class RayWorkers:
    """Each part is a task. Ray places them, keeps its processes between them, and redoes those of a dead worker."""

    def __init__(self, job: Job, address: str, most: int | None) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            import ray
        except ImportError:
            raise MissingExtraError("--ray needs Ray: pip install 'visoc[ray]'") from None
        _check_listening(address)
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (OSError, RuntimeError, ValueError) as error:
            raise ClusterError(f"cannot join the Ray cluster at {address}: {' '.join(str(error).split())}") from None
        self._ray: Any = ray
        self._task = self._ray.remote(num_cpus=1, max_retries=_TRIES - 1)(_answer)
        self._job, self._most = ray.put(job), most or int(self._ray.cluster_resources().get("CPU", 0)) + _QUEUED_ON_RAY
        self._running: dict[Any, Part] = {}

    def has_room(self) -> bool:
        return len(self._running) < self._most

    def submit(self, part: Part) -> None:
        self._running[self._task.remote(self._job, part)] = part

    def next_answer(self) -> tuple[Part, Answer | Error | None]:
        errors = self._ray.exceptions
        (ready,), _ = self._ray.wait(list(self._running))
        part = self._running.pop(ready)
        try:
            return part, self._ray.get(ready)
        except (errors.WorkerCrashedError, errors.NodeDiedError, errors.OutOfMemoryError):
            return part, None
        except errors.RayError as error:
            cause = (str(error).strip().splitlines() or [type(error).__name__])[-1]
            raise ClusterError(f"a Ray worker failed on {part.files[0].name}: {cause}") from error

    def close(self) -> None:
        self._ray.shutdown()  # which ends this job's tasks
