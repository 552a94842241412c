"""Gives each detected object an id that it keeps from frame to frame.

Each track is a constant-velocity Kalman filter on its box's centre. Its noise is in box sizes and seconds, so one
setting suits any resolution and any frame rate, and frames may be dropped.
"""

from dataclasses import replace

import numpy as np

from visoc.base.arrays import Array
from visoc.base.errors import ArgumentError
from visoc.heads.result import Result

_JITTER = 0.05**2  # the variance of a detector's centre
_ACCELERATION = 1.0  # the variance that a velocity gains in a second
_FIRST_SPEED = 4.0**2  # the variance of a new track's velocity
_WIDEST_MARGIN = 0.75
_LEAST_OVERLAP = 0.2
_OTHER_CLASS = 0.4  # so a car that turns into a truck needs an overlap of 0.5
_SIZE_GAIN = 0.5
_UNTIMED_STEP = 1 / 25
_MOST_LOST = 1000

# Columns of the table of tracks. The last three of the filter are its covariance, which both axes share.
_CENTRE, _SIZE, _VELOCITY = slice(0, 2), slice(2, 4), slice(4, 6)
_PLACE_VARIANCE, _COVARIANCE, _SPEED_VARIANCE, _UNSEEN, _CLASS, _ID = range(6, 12)


def _overlaps(distance: Array, first: Array, second: Array) -> Array:
    """Intersection over union of boxes with sizes `first` and `second`, whose centres are `distance` apart."""
    sides = np.minimum((first + second) / 2 - distance, np.minimum(first, second)).clip(0)
    shared = sides[0] * sides[1]
    return np.asarray(shared / (first[0] * first[1] + second[0] * second[1] - shared + 1e-9))


class Tracker:
    """Follows the boxes of one camera. Ids count from 1 and are never used twice.

    An object that is missed for more than `keep` seconds gets a new id. A detection that scores under `birth` can
    continue a track, but is dropped if it continues none.
    """

    def __init__(self, keep: float = 1.5, birth: float = 0.0) -> None:
        if not (keep >= 0 and 0 <= birth <= 1):
            raise ArgumentError(f"a tracker needs keep of 0 seconds or more and birth from 0 to 1, not {keep}, {birth}")
        self._keep, self._birth, self._next_id = keep, birth, 1
        self.reset()

    def reset(self) -> None:
        """Forget every track, as at a cut to another scene."""
        self._tracks: Array = np.zeros((0, _ID + 1))
        self._time: float | None = None

    def update(self, result: Result, time: float | None = None) -> Result:
        """The result of the next frame, with its `ids`. Without a time in seconds, frames are 1/25 s apart."""
        if result.kind != "detections":
            raise ArgumentError(f"a tracker follows a detector's boxes, but this model gives {result.kind}")
        known = time is not None and self._time is not None and time > self._time
        self._predict(time - self._time if known else _UNTIMED_STEP)  # type: ignore[operator]
        self._time = time

        seen = np.zeros((len(result), _ID + 1))
        seen[:, _SIZE] = result.boxes[:, 2:] - result.boxes[:, :2]
        seen[:, _CENTRE] = result.boxes[:, :2] + seen[:, _SIZE] / 2
        seen[:, _CLASS] = result.classes
        tracks, rows = self._match(seen, result.scores)
        if tracks:
            self._correct(tracks, seen[rows])
            seen[rows, _ID] = self._tracks[tracks, _ID]
        self._forget()
        self._begin(seen, (seen[:, _ID] == 0) & (result.scores >= self._birth))
        followed = replace(result, ids=seen[:, _ID].astype(np.int64))
        return followed[seen[:, _ID] > 0] if self._birth else followed

    def _predict(self, step: float) -> None:
        tracks, gained = self._tracks, _ACCELERATION * step
        place, covariance, speed, unseen = tracks.T[_PLACE_VARIANCE:_CLASS]
        tracks[:, _CENTRE] += step * tracks[:, _VELOCITY]
        place += step * (2 * covariance + step * (speed + gained / 3))
        covariance += step * (speed + gained / 2)
        speed += gained
        unseen += step

    def _match(self, seen: Array, scores: Array) -> tuple[list[int], list[int]]:
        """Rows of the tracks and of `seen` that belong together. The best pair is taken first."""
        if not len(seen) or not len(self._tracks):
            return [], []
        old, new = self._tracks.T[:, :, None], seen.T[:, None, :]
        distance = abs(old[_CENTRE] - new[_CENTRE])
        # Both boxes grow by the track's uncertainty, so that a fast object is caught before its speed is known.
        growth = 1 + 2 * np.sqrt(old[_PLACE_VARIANCE]).clip(max=_WIDEST_MARGIN)
        overlap = _overlaps(distance / growth, old[_SIZE], new[_SIZE])
        overlap[old[_CLASS] != new[_CLASS]] *= _OTHER_CLASS
        tracks, rows = np.nonzero(overlap >= _LEAST_OVERLAP)
        # A sure track and a sure detection have the first choice.
        order = np.argsort(-overlap[tracks, rows] / growth[tracks, 0] * (2 + scores[rows]), kind="stable")
        pairs: dict[int, int] = {}
        taken = set()
        for track, row in zip(tracks[order].tolist(), rows[order].tolist(), strict=True):
            if track not in pairs and row not in taken:
                pairs[track] = row
                taken.add(row)
        return list(pairs), list(pairs.values())

    def _correct(self, rows: list[int], seen: Array) -> None:
        tracks = self._tracks[rows]
        place, covariance, speed, unseen = tracks.T[_PLACE_VARIANCE:_CLASS]
        place_gain, speed_gain = place / (place + _JITTER), covariance / (place + _JITTER)
        surprise = seen[:, _CENTRE] - tracks[:, _CENTRE]
        tracks[:, _CENTRE] += place_gain[:, None] * surprise
        tracks[:, _VELOCITY] += speed_gain[:, None] * surprise
        tracks[:, _SIZE] += _SIZE_GAIN * (seen[:, _SIZE] - tracks[:, _SIZE])
        speed -= speed_gain * covariance
        covariance *= 1 - place_gain
        place *= 1 - place_gain
        unseen[:] = 0
        tracks[:, _CLASS] = seen[:, _CLASS]
        self._tracks[rows] = tracks

    def _forget(self) -> None:
        unseen = self._tracks[:, _UNSEEN]
        limit = self._keep if len(unseen) <= _MOST_LOST else min(self._keep, np.sort(unseen)[_MOST_LOST])
        self._tracks = self._tracks[unseen <= limit]

    def _begin(self, seen: Array, new: Array) -> None:
        if count := int(new.sum()):
            seen[new, _ID] = np.arange(self._next_id, self._next_id + count)
            seen[:, _PLACE_VARIANCE], seen[:, _SPEED_VARIANCE] = _JITTER, _FIRST_SPEED
            self._tracks, self._next_id = np.concatenate([self._tracks, seen[new]]), self._next_id + count
