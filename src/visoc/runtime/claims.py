"""Which process holds which CPU. A claim is a lock on a file, so the system drops it when its holder dies."""

import os
import stat
import sys
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import FileIO
from pathlib import Path

from visoc.base.files import file_errors
from visoc.runtime.tasks import DeviceError

_open_files: weakref.WeakSet[FileIO] = weakref.WeakSet()


def _close_inherited() -> None:
    for file in list(_open_files):
        file.close()  # a child that outlived its parent would keep the parent's cores


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)


@dataclass(frozen=True)
class Holder:
    """`resident_bytes` counts all of the process, and is None where the system does not say."""

    process: int
    program: str
    resident_bytes: int | None

    def __str__(self) -> str:
        return "this process" if self.process == os.getpid() else f"process {self.process} ({self.program})"


def _lock(path: Path, *, wait: bool = False) -> FileIO | None:
    import fcntl

    file = FileIO(path, "a+")
    _open_files.add(file)
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        file.close()
        return None
    return file


@contextmanager
def _register() -> Iterator[Path]:
    """The user's folder of claims, for one process at a time. It is not in the cache, which machines may share."""
    folder = Path(os.environ.get("VISOC_CLAIMS") or Path(tempfile.gettempdir(), f"visoc-cores-{os.getuid()}"))
    with file_errors(folder, "keep the claims on cores in"):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.lstat()
        if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode):
            raise DeviceError(f"{folder} is not a folder of your own; set VISOC_CLAIMS to one")
        guard = _lock(folder / "register", wait=True)
        assert guard
        with guard:
            yield folder


def _holder(path: Path) -> Holder:
    process, _, program = path.read_text("utf-8", "replace").partition(" ")
    resident = None
    with suppress(OSError):
        resident = int(Path(f"/proc/{int(process)}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return Holder(int(process), program, resident)


def claim(cpus: Sequence[int], least: int, most: int) -> dict[int, FileIO]:
    """The first `most` of `cpus` that are free, each with the file to close when it is given back."""
    claimed: dict[int, FileIO] = {}
    taken = []
    with _register() as folder:
        for cpu in cpus:
            if len(claimed) == most:
                break
            if file := _lock(folder / str(cpu)):
                file.truncate(0)
                # Not the arguments, which may hold a camera's password.
                file.write(f"{os.getpid()} {Path(sys.argv[0] if sys.argv else '').name}".encode(errors="replace"))
                claimed[cpu] = file
            else:
                taken.append(f"CPU {cpu} by {_holder(folder / str(cpu))}")
        if len(claimed) < least:
            for file in claimed.values():
                file.close()
            raise DeviceError(
                f"{least} core(s) are needed, but {len(claimed)} are free. Held: {', '.join(taken)}. "
                "Device(exclusive=False) shares cores"
            )
    return claimed


def core_holders() -> dict[int, Holder]:
    """Each CPU that a device of this user holds."""
    holders = {}
    with _register() as folder:
        for path in folder.glob("[0-9]*"):
            if file := _lock(path):
                file.close()
            else:
                holders[int(path.name)] = _holder(path)
    return dict(sorted(holders.items()))
