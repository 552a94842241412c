"""From two cameras to depth: rectify, match, and show the result."""

import numpy as np
from numpy.typing import ArrayLike

from visoc.base.arrays import Array, output_array, round_up
from visoc.base.errors import ArgumentError
from visoc.base.limits import Size, check_size
from visoc.image.frame import Frame, check_frame, output_frame
from visoc.vision.arguments import finite, whole
from visoc.vision.lens import Lens
from visoc.vision.opencv import checked, cv2
from visoc.vision.planes import luma_pair

_F32 = np.dtype(np.float32)
_STEP = 16  # OpenCV searches a multiple of this, and counts in such parts of a pixel
_MAX_DISPARITY = 1024


def _fill_from_behind(disparities: Array, known: Array) -> Array:
    """A gap is mostly what only one camera sees, so it takes the farther of its two neighbours in the row."""
    far = np.iinfo(disparities.dtype).max
    rows = np.full((len(known), known.shape[1] + 2), far, disparities.dtype)
    rows[:, 1:-1] = disparities
    flat, gaps = rows.ravel(), np.pad(~known, ((0, 0), (1, 1))).ravel()
    edges = np.flatnonzero(gaps[1:] != gaps[:-1])
    before, last = edges[::2], edges[1::2]
    flat[gaps] = np.repeat(np.minimum(flat[before], flat[last + 1]) % far, last - before)  # an empty row gives 0
    return rows[:, 1:-1]


@checked
def disparity(
    left: Frame,
    right: Frame,
    max_disparity: int = 64,
    *,
    min_disparity: int = 0,
    window: int = 3,
    fill: bool = True,
    out: Array | None = None,
) -> Array:
    """For each pixel of a rectified `left`, how many pixels further left it lies in `right`, as float32.

    Where no match can be trusted, `fill` takes the surface behind; without it, the result is NaN.
    """
    pair = luma_pair(left, right)
    lowest = whole(min_disparity, "min_disparity", -_MAX_DISPARITY, _MAX_DISPARITY - 1)
    count = round_up(whole(max_disparity, "max_disparity", lowest + 1, _MAX_DISPARITY) - lowest, _STEP)
    area = whole(window, "window", 1, 11, odd=True) ** 2
    out = output_array(out, pair[0].shape, _F32, *pair)
    matcher = cv2.StereoSGBM_create(
        lowest,
        count,
        window,
        P1=8 * area,
        P2=32 * area,
        disp12MaxDiff=1,
        preFilterCap=15,
        uniquenessRatio=10,
        speckleWindowSize=100,
        speckleRange=1,
        mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    )
    # OpenCV leaves out each column whose search would pass an edge, though most of them have a match.
    before, after = max(lowest + count, 0) + window, max(-lowest, 0) + window
    padded = (cv2.copyMakeBorder(levels, 0, 0, before, after, cv2.BORDER_REPLICATE) for levels in pair)
    steps = matcher.compute(*padded)[:, before:-after] - lowest * _STEP
    inside = np.arange(steps.shape[1], dtype=np.int32) - lowest >= steps // _STEP
    known = (steps >= 0) & (steps <= (max_disparity - lowest) * _STEP) & inside
    np.add(cv2.medianBlur(_fill_from_behind(steps, known), 5) * np.float32(1 / _STEP), lowest, out=out)
    if not fill:
        out[~known] = np.nan
    return out


def _map_of(values: ArrayLike, what: str) -> Array:
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "fiu" or values.ndim != 2 or not values.size:
        raise ArgumentError(f"{what} must be an array of numbers with the shape (height, width)")
    return values.astype(_F32, copy=False)


def depth(
    disparities: Array, focal_length: float, baseline: float, offset: float = 0, *, out: Array | None = None
) -> Array:
    """`focal_length * baseline / (disparities + offset)`, in the unit of `baseline`. The farthest is infinity.

    `focal_length` is in pixels, and so is `offset`: the right camera's centre minus the left one's.
    """
    values = _map_of(disparities, "disparities")
    camera = finite([focal_length, baseline, offset], "focal_length, baseline and offset", (3,)).tolist()
    if min(camera[:2]) <= 0:
        raise ArgumentError(f"focal_length and baseline must be positive, not {focal_length} and {baseline}")
    out = output_array(out, values.shape, _F32, values)
    with np.errstate(divide="ignore"):
        return np.asarray(np.divide(camera[0] * camera[1], np.maximum(values + camera[2], 0), out=out))


@checked
def colorize(values: Array, low: float | None = None, high: float | None = None, *, out: Frame | None = None) -> Frame:
    """Disparity or depth as an `rgb24` picture: blue at `low`, red at `high`, and black where it is not finite.

    The ends default to the 1st and 99th percentiles. Give both for video, or the colours will flicker.
    """
    values = _map_of(values, "values")
    known = np.isfinite(values)
    if low is None or high is None:
        ends = np.percentile(values[known], (1, 99)) if known.any() else (0, 1)
        low, high = ends[0] if low is None else low, ends[1] if high is None else high
    start, stop = finite([low, high], "low and high", (2,)).tolist()
    shades = (
        ((np.where(known, values, start) - start) * (255 / (stop - start or 1)) + 0.5).clip(0, 255).astype(np.uint8)
    )
    out = output_frame(out, Frame([shades], "gray"), "rgb24")
    out.planes[0][...] = cv2.applyColorMap(shades, cv2.COLORMAP_TURBO)[..., ::-1]
    out.planes[0][~known] = 0
    return out


class StereoRig:
    """Two cameras side by side, as OpenCV's `stereoCalibrate` describes them. Threads may share it.

    A point at X to the left camera is at `rotation @ X + translation` to the right one. `rotation` may also be a
    rotation vector. `size` is that of the frames, if not the left lens's.
    """

    @checked
    def __init__(
        self, left: Lens, right: Lens, rotation: ArrayLike, translation: ArrayLike, size: Size | None = None
    ) -> None:
        if not isinstance(left, Lens) or not isinstance(right, Lens) or left.model != right.model:
            raise ArgumentError("left and right must each be a visoc.vision.Lens, both of one model")
        self.size = check_size(size or left.size, "the size of the rig or of its left lens")  # type: ignore[arg-type]
        turn = finite(rotation, "rotation", (3, 3), (3,), (3, 1), (1, 3))
        turn = turn if turn.size == 9 else cv2.Rodrigues(turn)[0]
        shift = finite(translation, "translation", (3,), (3, 1), (1, 3)).reshape(3, 1)
        if not np.allclose(turn @ turn.T, np.eye(3), atol=1e-3):
            raise ArgumentError(f"rotation is not a rotation matrix: {turn.tolist()}")
        if -shift[0, 0] <= abs(shift[1, 0]):
            raise ArgumentError(
                f"translation {shift.ravel().tolist()} does not put the right camera to the right: "
                "its x must be negative, and larger than its y"
            )
        cameras = left.matrix_at(self.size), left.distortion, right.matrix_at(self.size), right.distortion
        rectify = (cv2.fisheye if left.model == "fisheye" else cv2).stereoRectify
        *turns, projection, _ = rectify(*cameras, self.size, turn, shift, flags=cv2.CALIB_ZERO_DISPARITY)[:4]
        self.matrix, self.rotations = projection[:, :3].copy(), tuple(turns)
        self.focal_length, self.baseline = float(self.matrix[0, 0]), float(np.linalg.norm(shift))
        self._views = [lens.view(self.size, own, self.matrix) for lens, own in zip((left, right), turns, strict=True)]

    def rectify(self, left: Frame, right: Frame, out: tuple[Frame, Frame] | None = None) -> tuple[Frame, Frame]:
        """The pair as two parallel cameras with `matrix` would see it, so that each point lies on the same row."""
        for frame in (left, right):
            check_frame(frame)
            if frame.size != self.size:
                raise ArgumentError(f"the rig is for frames of {self.size}, not {frame!r}")
        first, second = out or (None, None)
        return self._views[0](left, out=first), self._views[1](right, out=second)

    def depth(self, disparities: Array, *, out: Array | None = None) -> Array:
        """Of a rectified pair, along the rectified cameras' axis and in the unit of `translation`."""
        return depth(disparities, self.focal_length, self.baseline, out=out)
