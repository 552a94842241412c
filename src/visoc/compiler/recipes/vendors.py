"""What the readers of vendors' files share."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path

from visoc.base.files import PathLike
from visoc.graph.ir import Graph
from visoc.graph.operators import WEIGHTED

_log = logging.getLogger(__name__)


def list_ignored(path: PathLike, keys: Iterable[str]) -> None:
    if names := ", ".join(dict.fromkeys(keys)):
        _log.warning("%s: ignored, as they concern only the vendor's chip or tools: %s", Path(path).name, names)


def std_of(scale: float) -> float:
    """Vendors multiply where we divide. Seven digits make 255 of 1/255 as files write it, and are all a float32 has."""
    return float(f"{1 / scale:.7g}")


def weighted_pins(path: PathLike, graph: Graph, pins: Mapping[str, str]) -> dict[str, str]:
    """Only layers with weights have a precision of their own."""
    weighted = {"*", *(node.label for node in graph.nodes if node.kind in WEIGHTED)}
    list_ignored(path, (f"the precision of {name}" for name in pins if name not in weighted))
    return {name: precision for name, precision in pins.items() if name in weighted}
