"""Statuses in Prometheus's text format."""

from collections.abc import Callable, Sequence

from visoc.pipeline.meter import Status

_METRICS: dict[str, tuple[str, Callable[[Status], float | None]]] = {
    "up": ("1 while the camera gives frames.", lambda status: int(status.state == "running")),
    "frames_total": ("Frames that went through.", lambda status: status.frames),
    "dropped_frames_total": ("Live frames that came too fast.", lambda status: status.dropped),
    "reconnects_total": ("Times that the camera came back.", lambda status: status.reconnects),
    "frames_per_second": ("The recent rate.", lambda status: status.rate),
    "frame_age_seconds": ("The longest recent time from decoding to the last sink.", lambda status: status.age),
}


def _family(name: str, text: str) -> list[str]:
    return [f"# HELP visoc_{name} {text}", f"# TYPE visoc_{name} {'counter' if name.endswith('_total') else 'gauge'}"]


def _sample(name: str, value: float, status: Status, **more: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
    labels = {"camera": status.camera, "channel": status.channel} | more
    listed = ",".join(f'{key}="{text.translate(escapes)}"' for key, text in labels.items())
    return f"visoc_{name}{{{listed}}} {value}"


def prometheus(statuses: Sequence[Status]) -> str:
    lines = []
    for name, (text, read) in _METRICS.items():
        lines += _family(name, text)
        lines += [_sample(name, value, status) for status in statuses if (value := read(status)) is not None]
    lines += _family("step_seconds_total", "Time spent in each step.")
    for status in statuses:
        lines += [_sample("step_seconds_total", spent, status, step=step) for step, spent in status.seconds.items()]
    return "\n".join(lines) + "\n"
