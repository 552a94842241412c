"""Results as JSON."""

import json
from typing import Any

from visoc.heads.result import Result
from visoc.image.frame import Frame


def result_line(source: str, number: int, frame: Frame, result: Result | None, **more: Any) -> str:
    """One line of `visoc run --json`, with its line end. `source` is a name that may be shown; `more` goes first."""
    (width, height), time = frame.size, frame.time
    line = {"source": source, "frame": number, "time": time and round(time, 6), "width": width, "height": height}
    return json.dumps(more | line | ({} if result is None else result.to_json())) + "\n"
