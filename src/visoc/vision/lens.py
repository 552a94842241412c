"""Lens correction from OpenCV's calibration coefficients."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from visoc.base.arrays import Array
from visoc.base.errors import ArgumentError, check_choice
from visoc.base.limits import Size, check_size
from visoc.image.frame import Frame, check_frame
from visoc.vision.arguments import finite, real
from visoc.vision.opencv import checked, constant, cv2
from visoc.vision.warps import INTERPOLATIONS, remap

_COEFFICIENTS = {"pinhole": (4, 5, 8, 12, 14), "fisheye": (4,)}
_ASPECT_TOLERANCE = 0.01
_KEPT_SIZES = 4


class Lens:
    """A calibrated camera, which corrects the frames that it is called with. Threads may share it.

    `size` is that of the calibration's pictures; frames of the same shape may then have any size. The corrected
    picture keeps `matrix`, unless `keep` is given: from 0, only pixels that the camera saw, to 1, all that it saw.
    """

    def __init__(
        self,
        matrix: ArrayLike,
        distortion: ArrayLike = (0, 0, 0, 0),
        size: Size | None = None,
        model: str = "pinhole",
        *,
        keep: float | None = None,
        interpolation: str = "linear",
    ) -> None:
        check_choice("lens model", model, _COEFFICIENTS)
        constant("interpolation", interpolation, INTERPOLATIONS)  # also finds a missing OpenCV before the first frame
        self.matrix, self.distortion = finite(matrix, "matrix", (3, 3)), finite(distortion, "distortion").ravel()
        if min(self.matrix[0, 0], self.matrix[1, 1]) <= 0 or self.matrix[2].tolist() != [0, 0, 1]:
            raise ArgumentError(f"matrix must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], not {self.matrix.tolist()}")
        if len(self.distortion) not in _COEFFICIENTS[model]:
            counts = " or ".join(map(str, _COEFFICIENTS[model]))
            raise ArgumentError(f"a {model} lens has {counts} coefficients of distortion, not {len(self.distortion)}")
        self.size = None if size is None else check_size(size)
        self.model, self._interpolation = model, interpolation
        self._keep = None if keep is None else real(keep, "keep", 0, 1)
        self._views: dict[Size, Callable[..., Frame]] = {}

    def matrix_at(self, size: Size) -> Array:
        """The camera matrix for frames of this size."""
        if self.size is None:
            if not all(0 < centre < side for centre, side in zip(self.matrix[:2, 2], size, strict=True)):
                raise ArgumentError(f"the lens's centre is outside a {size[0]}x{size[1]} frame; give the lens its size")
            return self.matrix
        across, down = np.divide(size, self.size)
        if abs(across / down - 1) > _ASPECT_TOLERANCE:
            raise ArgumentError(f"the lens was calibrated at {self.size}, and a frame of {size} has another shape")
        return np.asarray([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]] @ self.matrix)

    @checked
    def corrected_matrix(self, size: Size) -> Array:
        """The camera matrix of corrected frames of this size."""
        camera = self.matrix_at(size), self.distortion, size
        if self._keep is None:
            return camera[0]
        if self.model == "pinhole":
            return np.asarray(cv2.getOptimalNewCameraMatrix(*camera, self._keep)[0])
        return np.asarray(
            cv2.fisheye.estimateNewCameraMatrixForUndistortRectify(*camera, np.eye(3), balance=self._keep)
        )

    @checked
    def view(self, size: Size, rotation: Array, matrix: Array) -> Callable[..., Frame]:
        """What an ideal camera with `matrix`, turned by `rotation`, would make of frames of this size."""
        build = (cv2.fisheye if self.model == "fisheye" else cv2).initUndistortRectifyMap
        xs, ys = build(self.matrix_at(size), self.distortion, rotation, matrix, size, cv2.CV_32FC1)
        return partial(remap, xs=xs, ys=ys, interpolation=self._interpolation)

    def __call__(self, frame: Frame, out: Frame | None = None) -> Frame:
        check_frame(frame)
        if not (view := self._views.get(frame.size)):
            view = self.view(frame.size, np.eye(3), self.corrected_matrix(frame.size))
            self._views = dict([*self._views.items(), (frame.size, view)][-_KEPT_SIZES:])
        return view(frame, out=out)

    @checked
    def points_to_source(self, points: ArrayLike, size: Size) -> Array:
        """Where (..., 2) points of a corrected frame of this size lie in the camera's own picture."""
        places = finite(points, "points")
        if places.shape[-1:] != (2,):
            raise ArgumentError(f"points must have the shape (..., 2), not {places.shape}")
        if not places.size:
            return places
        rays = np.insert(places.reshape(-1, 1, 2), 2, 1, axis=2) @ np.linalg.inv(self.corrected_matrix(size)).T
        project = (cv2.fisheye if self.model == "fisheye" else cv2).projectPoints
        seen = project(rays, np.zeros(3), np.zeros(3), self.matrix_at(size), self.distortion)[0]
        return np.asarray(seen.reshape(places.shape))
