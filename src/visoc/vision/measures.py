"""Operators that measure a frame's luma. Points are (x, y), with whole numbers at the centres of pixels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from visoc.base.arrays import Array, output_array
from visoc.base.errors import ArgumentError
from visoc.base.limits import MAX_PIXELS, MAX_SIDE
from visoc.image.frame import Frame
from visoc.vision.arguments import finite, real, whole
from visoc.vision.opencv import checked, constant, cv2
from visoc.vision.planes import luma_of, luma_pair

_I32, _F32, _F64 = np.dtype(np.int32), np.dtype(np.float32), np.dtype(np.float64)
_EXACT_IN_FLOAT32 = 1 << 24
_MATCHES = {
    "coefficient": "TM_CCOEFF_NORMED",
    "correlation": "TM_CCORR_NORMED",
    "squared-difference": "TM_SQDIFF_NORMED",
}


@checked
def histogram(frame: Frame) -> Array:
    """How many pixels have each of the 256 levels."""
    levels = luma_of(frame)
    rows = _EXACT_IN_FLOAT32 // levels.shape[1]  # OpenCV returns its counts as floats
    bands = (
        cv2.calcHist([levels[top : top + rows]], [0], None, [256], [0, 256]) for top in range(0, len(levels), rows)
    )
    return np.asarray(sum(band.ravel().astype(np.int64) for band in bands))


@checked
def integral(frame: Frame, *, out: Array | None = None) -> Array:
    """Entry (y, x) sums all above and left of that corner. It is int32, or float64 where that could overflow."""
    levels = luma_of(frame)
    dtype, depth = (_I32, cv2.CV_32S) if levels.size * 255 < 2**31 else (_F64, cv2.CV_64F)
    out = output_array(out, (levels.shape[0] + 1, levels.shape[1] + 1), dtype, levels)
    cv2.integral(levels, out, depth)
    return out


@checked
def corners(
    frame: Frame, count: int = 500, quality: float = 0.01, distance: float = 10, *, harris: bool = False
) -> Array:
    """Up to `count` of Shi and Tomasi's corners, or of Harris's, as (N, 2) with the strongest first."""
    limits = (
        whole(count, "count", 1, MAX_PIXELS),
        real(quality, "quality", 1e-9, 1),
        real(distance, "distance", 0, MAX_SIDE),
    )
    found = cv2.goodFeaturesToTrack(luma_of(frame), *limits, useHarrisDetector=harris)
    return np.zeros((0, 2), _F32) if found is None else np.asarray(found.reshape(-1, 2))


class Flow(NamedTuple):
    points: Array  # (N, 2)
    found: Array  # booleans; where false, the other two mean nothing
    errors: Array  # the mean difference in levels between the two windows


@checked
def optical_flow(before: Frame, after: Frame, points: ArrayLike, window: int = 21, levels: int = 4) -> Flow:
    """Where (N, 2) points have gone, by Lucas and Kanade's method on a pyramid of `levels`."""
    pair, starts = luma_pair(before, after), finite(points, "points").astype(_F32)
    if not starts.size:
        return Flow(np.zeros((0, 2), _F32), np.zeros(0, bool), np.zeros(0, _F32))
    if starts.shape[-1:] != (2,):
        raise ArgumentError(f"points must have the shape (N, 2), not {starts.shape}")
    side, top = whole(window, "window", 3, 255), whole(levels, "levels", 1, 17) - 1
    ends, found, errors = cv2.calcOpticalFlowPyrLK(
        *pair, starts.reshape(-1, 1, 2), None, winSize=(side, side), maxLevel=top
    )
    return Flow(ends.reshape(-1, 2), found.ravel() != 0, errors.ravel())


class Match(NamedTuple):
    box: tuple[int, int, int, int]  # of the best place
    score: float
    scores: Array  # for each place of the template's top left corner


@checked
def match_template(frame: Frame, template: Frame, method: str = "coefficient", *, out: Array | None = None) -> Match:
    """By OpenCV's normalised measures. The best is the highest, or for "squared-difference" the lowest."""
    levels, wanted, code = luma_of(frame), luma_of(template), constant("method", method, _MATCHES)
    shape = levels.shape[0] - wanted.shape[0] + 1, levels.shape[1] - wanted.shape[1] + 1
    if min(shape) < 1:
        raise ArgumentError(f"the template {template!r} does not fit inside {frame!r}")
    scores = output_array(out, shape, _F32, levels, wanted)
    cv2.matchTemplate(levels, wanted, code, scores)
    y, x = divmod(int(scores.argmin() if method == "squared-difference" else scores.argmax()), shape[1])
    return Match((x, y, x + template.size[0], y + template.size[1]), float(scores[y, x]), scores)


@checked
def block_differences(a: Frame, b: Frame, size: int = 8, *, out: Array | None = None) -> Array:
    """The sum of absolute differences in each square block, as int32. Blocks at the far edges may be partial."""
    pair, side = luma_pair(a, b), whole(size, "size", 1, 2048)
    rows, columns = (np.append(np.arange(0, length, side), length) for length in pair[0].shape)
    out = output_array(out, (len(rows) - 1, len(columns) - 1), _I32, *pair)
    # The sums may wrap around, but a block's own fits, so the differences come out right.
    sums = cv2.integral(cv2.absdiff(*pair), sdepth=cv2.CV_32S)[rows][:, columns]
    out[...] = np.diff(np.diff(sums, axis=0), axis=1)
    return out


class Components(NamedTuple):
    labels: Array  # for each pixel: 0 for the background, or k + 1 for component k
    boxes: Array  # (N, 4) of (x1, y1, x2, y2)
    areas: Array
    centroids: Array


@checked
def connected_components(frame: Frame, connectivity: int = 8, *, out: Array | None = None) -> Components:
    """Of the pixels whose luma is not 0, as `threshold` leaves them. `out` receives the labels."""
    levels = luma_of(frame)
    if connectivity not in (4, 8):
        raise ArgumentError(f"connectivity must be 4 or 8, not {connectivity!r}")
    labels = output_array(out, levels.shape, _I32, levels)
    _, _, stats, centroids = cv2.connectedComponentsWithStats(levels, labels, connectivity=connectivity)
    corner = stats[1:, :2]
    return Components(labels, np.hstack([corner, corner + stats[1:, 2:4]]), stats[1:, 4], centroids[1:])
