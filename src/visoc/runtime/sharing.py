"""Weights in mapped files of the cache, so that all processes that load one model hold one copy between them."""

import logging
import mmap
import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from visoc.base.arrays import CACHE_LINE, Array, round_up
from visoc.base.files import atomic_path
from visoc.base.store import cache_folder

_log = logging.getLogger(__name__)

_SMALLEST_SHARED = 1 << 18  # less is not worth a file
_CACHE_BYTES = 1 << 29  # past this, the files that have gone longest unused are removed
_CHUNK = 1 << 18


def _holds(file: BinaryIO, block: Array) -> bool:
    """By reading, since pages that are compared through the mapping would count as resident from then on."""
    chunks = (block[start : start + _CHUNK].tobytes() for start in range(0, len(block), _CHUNK))
    return all(file.read(_CHUNK) == chunk for chunk in chunks) and not file.read(1)


def _map(path: Path, block: Array) -> Array | None:
    with suppress(FileNotFoundError), path.open("rb") as file:
        if _holds(file, block):
            return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
    return None


def _make_room(folder: Path, size: int) -> None:
    with suppress(OSError):  # another process is at it too
        for status, path in sorted(((path.stat(), path) for path in folder.iterdir()), key=lambda p: -p[0].st_mtime):
            if (size := size + status.st_size) > _CACHE_BYTES:
                path.unlink()  # whoever has it mapped keeps it


def share(block: Array) -> Array:
    """The same bytes, read-only and mapped; or `block` itself, if it is small or the cache cannot be written.

    The file is compared with `block`, so a damaged one is replaced and its name need not be unique.
    """
    if len(block) < _SMALLEST_SHARED:
        return block
    path = cache_folder() / "weights" / f"{len(block)}-{zlib.crc32(block.data):08x}"
    try:
        if (mapped := _map(path, block)) is None:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _make_room(path.parent, len(block))
            with atomic_path(path) as temporary:
                temporary.write_bytes(block.data)
            mapped = _map(path, block)
    except OSError as error:
        _log.debug("the weights are not shared: %s", error)
        return block
    with suppress(OSError):
        os.utime(path)
    return block if mapped is None else mapped


def share_integers(constants: Mapping[str, Array]) -> dict[str, Array]:
    """A graph's quantised weights, mapped. The engine has its own form of them, so they are seldom read again."""
    chosen = {name: value for name, value in constants.items() if value.dtype.kind in "iu" and value.itemsize < 4}
    starts = np.cumsum([0, *(round_up(value.nbytes, CACHE_LINE) for value in chosen.values())])

    def views(block: Array) -> dict[str, Array]:
        pairs = zip(chosen.items(), starts, strict=False)
        return {name: np.ndarray(value.shape, value.dtype, block, start) for (name, value), start in pairs}

    block = np.zeros(starts[-1], np.uint8)
    for name, view in views(block).items():
        view[...] = chosen[name]
    return {} if (mapped := share(block)) is block else views(mapped)
