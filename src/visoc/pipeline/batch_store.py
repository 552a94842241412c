"""A batch job's folder: what the job is, its finished parts, and the results that are joined from them."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from visoc.base.errors import ArgumentError
from visoc.base.files import atomic_path, file_errors, write_bytes
from visoc.pipeline.batch_parts import Done, Job, Part

RESULTS, FAILURES = "results.jsonl", "failures.txt"
_JOB, _PARTS = "job.json", ".parts"


class Record(NamedTuple):
    """The first line of a part's file. `length` is the bytes of the rest, which a power cut may have lost."""

    frames: int
    length: int
    failures: list[str]
    warnings: list[str]
    final: bool


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder, self._parts = folder, folder / _PARTS

    def record(self, part: Part) -> Record | None:
        """None unless the part is there, and whole."""
        with suppress(OSError, ValueError, TypeError), (self._parts / part.key).open("rb") as file:
            record = Record(*json.loads(file.readline()))
            return record if os.fstat(file.fileno()).st_size == file.tell() + record.length else None
        return None

    def save(self, part: Part, done: Done) -> None:
        lines = "".join(done.lines).encode()
        record = Record(len(done.lines), len(lines), done.failures, done.warnings, done.final)
        write_bytes(self._parts / part.key, f"{json.dumps(record)}\n".encode() + lines)

    def total(self, parts: Sequence[Part]) -> Record:
        records = [record for part in parts if (record := self.record(part))]
        if len(records) < len(parts):
            raise ArgumentError(f"parts were removed from {self._parts} during the job; run it again")
        return Record(
            sum(record.frames for record in records),
            sum(record.length for record in records),
            [failure for record in records for failure in record.failures],
            [warning for record in records for warning in record.warnings],
            all(record.final for record in records),
        )

    def _concatenate(self, path: Path, head: str, parts: Sequence[Part]) -> None:
        with atomic_path(path) as temporary, file_errors(path, "write"), temporary.open("wb") as out:
            out.write(head.encode())
            for part in parts:
                with (self._parts / part.key).open("rb") as file:
                    file.readline()
                    shutil.copyfileobj(file, out)

    def join(self, whole: Part, pieces: Sequence[Part]) -> None:
        self._concatenate(self._parts / whole.key, f"{json.dumps(self.total(pieces))}\n", pieces)

    def finish(self, parts: Sequence[Part]) -> Record:
        """Write the results, and clear away pieces and the parts of files that have changed or gone."""
        total, keys = self.total(parts), {part.key for part in parts}
        self._concatenate(self.folder / RESULTS, "", parts)
        with file_errors(self.folder, "tidy"):
            if total.failures:
                write_bytes(
                    self.folder / FAILURES, "".join(f"{line}\n" for line in total.failures).encode(errors="replace")
                )
            else:
                (self.folder / FAILURES).unlink(missing_ok=True)
            for path in self._parts.iterdir():
                if path.name not in keys:
                    path.unlink()
        return total

    def _difference(self, settings: dict[str, object], locations: list[str]) -> str | None:
        """What the folder holds that this job would mix with or replace."""
        if not any((self.folder / name).exists() for name in (_JOB, RESULTS, FAILURES, _PARTS)):
            return None
        try:
            earlier = json.loads((self.folder / _JOB).read_bytes())
            changed = [name for name, value in settings.items() if earlier[name] != value]
            dropped = [path for path in sorted({*earlier["sources"]} - {*locations}) if Path(path).exists()]
        except (OSError, ValueError, LookupError, TypeError):
            return "files of the same names that are not a job's"
        if changed:
            return f"the results of a job with another {changed[0]}"
        return f"results for {dropped[0]}, which this job leaves out" if dropped else None

    def claim(self, job: Job, locations: list[str], overwrite: bool) -> None:
        plugins = [hashlib.sha256(source).hexdigest() for source in job.plugins]
        settings = {
            "model": job.model_digest,
            "threshold": job.threshold,
            "plugin": plugins,
            "version": version("visoc"),
        }
        with file_errors(self.folder, "write to"):
            if overwrite:
                for name in (RESULTS, FAILURES):
                    (self.folder / name).unlink(missing_ok=True)
                with suppress(FileNotFoundError):
                    shutil.rmtree(self._parts)
            elif difference := self._difference(settings, locations):
                raise ArgumentError(f"{self.folder} holds {difference}; name another folder, or give --overwrite")
            write_bytes(self.folder / _JOB, json.dumps(settings | {"sources": locations}, indent=1).encode())
            self._parts.mkdir(exist_ok=True)


@contextmanager
def open_store(folder: Path) -> Iterator[Store]:
    """The folder, for this process alone."""
    with file_errors(folder, "make the folder"):
        folder.mkdir(parents=True, exist_ok=True)
        handle = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ArgumentError(f"another batch job is writing to {folder}") from None
        except OSError:
            pass  # some network disks have no locks
        yield Store(folder)
    finally:
        os.close(handle)
