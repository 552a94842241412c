"""Which frames of a video are wanted."""

from typing import Any, NamedTuple

_SAME_TIME = 1e-6  # results give times to the microsecond


class Selection(NamedTuple):
    """From frame number `first` and second `start` on, `taken` frames of each `of`, evenly spaced."""

    first: int = 0
    start: float = 0.0
    taken: int = 1
    of: int = 1
    keyframes: bool = False

    @property
    def earliest(self) -> float:
        return self.start - _SAME_TIME

    @property
    def latest(self) -> float:
        return self.start + _SAME_TIME

    def wants(self, number: Any, time: Any, is_key: Any) -> Any:
        """Takes one frame's values, or arrays of them."""
        due = number * self.taken % self.of < self.taken
        return due & (number >= self.first) & (time >= self.earliest) & (is_key | (not self.keyframes))


EVERY_FRAME = Selection()
