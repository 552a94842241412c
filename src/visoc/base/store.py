"""A cache on disk, per user. A damaged entry reads as missing, and an unwritable cache only costs time."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from visoc.base.files import write_bytes

_DIGEST_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    return Path(os.environ.get("VISOC_CACHE") or platformdirs.user_cache_path("visoc"))


def _entry(kind: str, key: bytes) -> Path:
    return cache_folder() / kind / hashlib.sha256(key).hexdigest()[:40]


def _seal(entry: Path, data: bytes) -> bytes:
    # One flipped bit can crash the process or give wrong answers. The name is sealed in, against mixed-up files.
    return hashlib.sha256(entry.name.encode() + data).digest()


def recall(kind: str, key: bytes) -> bytes | None:
    """What `remember` stored, unless it is missing or damaged."""
    entry = _entry(kind, key)
    with suppress(OSError):
        stored = entry.read_bytes()
        if stored[:_DIGEST_BYTES] == _seal(entry, stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]
    return None


def remember(kind: str, key: bytes, data: bytes) -> None:
    entry = _entry(kind, key)
    with suppress(OSError):
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_bytes(entry, _seal(entry, data) + data)
