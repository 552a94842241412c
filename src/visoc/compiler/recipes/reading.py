"""Tells the formats apart by what a file holds, since all but one end in `.cfg`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from visoc.base.errors import ArgumentError
from visoc.base.files import PathLike
from visoc.base.settings import Document, read_commented
from visoc.base.yaml_files import read_yaml
from visoc.compiler.recipes.aipp import read_aipp
from visoc.compiler.recipes.horizon import read_horizon
from visoc.compiler.recipes.nnie import read_nnie
from visoc.compiler.recipes.own import read_own
from visoc.compiler.request import Request


def _read_file(path: Path, included: bool) -> Request:
    text = re.sub("#.*", "", read_commented(path))
    if re.search(r"\baipp_op\s*:?\s*\{|\baipp_mode\s*:", text):
        return read_aipp(path)
    if re.match(r"\s*\[", text):
        return read_nnie(path)
    document = read_yaml(path)
    if isinstance(document.values, dict) and any(key.endswith("_parameters") for key in document.values):
        return read_horizon(document, path.parent)
    if included:
        raise ArgumentError(f"{path} cannot be included: it is not an AIPP, NNIE or Horizon file")
    return _with_included(document, path.parent)


def _with_included(document: Document, folder: Path) -> Request:
    request, included = read_own(document, folder)
    return request.over(read_recipe(included, included=True)) if included else request


def read_recipe(source: PathLike | Mapping[str, Any], *, included: bool = False) -> Request:
    """A file, or the keys of our own format as a dictionary."""
    if isinstance(source, Mapping):
        return _with_included(Document("the recipe", dict(source), {}), Path())
    request = _read_file(Path(source), included)
    return replace(request, read=(source, *request.read))
