"""What users give as a camera's source."""

import itertools
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from visoc.base.errors import ArgumentError
from visoc.base.files import PathLike
from visoc.codec.addresses import is_address, is_live
from visoc.codec.sources import Source, find_sources
from visoc.pipeline.arguments import SettingError


def find_listed(source: Any) -> list[Source]:
    if source is None:
        return []
    listed = source if isinstance(source, list | tuple) else [source]
    if not listed or not all(isinstance(each, str | os.PathLike | Source) and each for each in listed):
        raise SettingError(("source",), "it should be a path, an address, or a list of paths")
    return [found for each in listed for found in _sources_at(each)]


def _sources_at(location: PathLike | Source) -> list[Source]:
    if isinstance(location, Source):
        return [location]
    if is_live(location):  # it need not be there yet
        return [Source(location, is_picture=False)]
    if re.search(r"\w:[^\\].*@", str(location)) and not os.path.lexists(location):
        raise ArgumentError("a source is neither a file nor an address, which starts as in rtsp://")  # and is secret
    return find_sources([location])


def free_name(source: object, taken: Collection[str]) -> str:
    """A file's stem, or else "camera"; with a number if that is taken."""
    local = isinstance(source, str | os.PathLike) and not is_address(source)
    stem = (local and re.sub(r"\W+", "_", Path(str(source)).stem)[:56]) or "camera"
    names = (f"{stem}-{count}" if count > 1 else stem for count in itertools.count(1))
    return next(name for name in names if name.casefold() not in map(str.casefold, taken))
