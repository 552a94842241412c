"""Results as JSON."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from visoc.heads.result import Result
from visoc.image.frame import Frame

_MOST_NUMBERS = 10_000


def plain(value: Any) -> Any:
    """An operator's answer in JSON's terms. What is as large as a picture is given by its shape."""
    if isinstance(value, np.ndarray | np.generic | float):
        array = np.asarray(value)
        if array.size > _MOST_NUMBERS:
            return {"shape": array.shape}
        return (np.where(np.isfinite(array), array, np.array(None)) if array.dtype.kind == "f" else array).tolist()
    if isinstance(value, Mapping) or hasattr(value, "_asdict"):
        return {name: plain(each) for name, each in (value if isinstance(value, Mapping) else value._asdict()).items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return repr(value) if isinstance(value, Frame) else value


def result_line(source: str, number: int, frame: Frame, result: Result | None, **more: Any) -> str:
    """One line of `visoc run --json`, with its line end. `source` is a name that may be shown; `more` goes first."""
    (width, height), time = frame.size, frame.time
    line = {"source": source, "frame": number, "time": time and round(time, 6), "width": width, "height": height}
    return json.dumps(more | line | ({} if result is None else result.to_json())) + "\n"
