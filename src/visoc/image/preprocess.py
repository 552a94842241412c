"""From a frame to a model's input, in one pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from visoc.base.arrays import Array, DType, address, output_array
from visoc.base.errors import ArgumentError, check_choice
from visoc.base.limits import Size, check_size
from visoc.image.color import COLORS, code_matrix, color_matrix, convert_color, default_color
from visoc.image.formats import FORMATS
from visoc.image.frame import Frame, check_frame, frames_for
from visoc.image.job import call_with_scratch, pack_job
from visoc.image.placement import FITS, Placement, clip_region, crop_region, fit_inside
from visoc.image.tensor_kernel import INTERPOLATIONS, Quantisation, TensorKernel, pack_constants
from visoc.simd import Target, f32, link

ORDERS = ("rgb", "bgr", "gray", "yuv")
_DTYPES = ("float32", "uint8", "int8", "uint16", "int16")
_SMALLEST, _LARGEST = 1e-20, 1e20  # keeps every constant finite, and clear of denormals


@dataclass(frozen=True, eq=False)
class Destination:
    """How a tensor lies in memory. Strides count elements."""

    dtype: DType
    interleaved: bool
    row_stride: int
    plane_stride: int
    quantisation: Quantisation | None
    target: Target | None = None


def _numbers(name: str, value: ArrayLike, count: int) -> Array:
    try:
        numbers = np.broadcast_to(np.asarray(value, np.float64), (count,))
    except (TypeError, ValueError):
        raise ArgumentError(f"{name} must be one number or {count}, not {value!r}") from None
    if not (np.abs(numbers) < _LARGEST).all():
        raise ArgumentError(f"{name} must be finite, not {value!r}")
    return numbers


def _quantisation(dtype: DType, scale: float | None, zero_point: int | None) -> Quantisation | None:
    if dtype == f32:
        if scale is not None or zero_point is not None:
            raise ArgumentError("scale and zero_point need an integer dtype")
        return None
    limits = np.iinfo(dtype)
    step, zero = _numbers("scale", 1 if scale is None else scale, 1)[0], _numbers("zero_point", zero_point or 0, 1)[0]
    if step < _SMALLEST:
        raise ArgumentError(f"scale must be positive, not {scale!r}")
    if zero != int(zero) or not limits.min <= zero <= limits.max:
        raise ArgumentError(f"zero_point must be a whole number that fits {dtype}, not {zero_point!r}")
    return Quantisation(float(step), int(zero), int(limits.min), int(limits.max))


class Preprocess:
    """Crop, scale, convert colour, normalise as `(pixel - mean) / std`, and quantise. Safe to share between threads.

    `mean` and `std` are in levels of 0 to 255, one number or one for each channel of `order`. `pad` is a grey
    level or an RGB colour. With `center-crop`, the output shows `crop_fraction` of the shorter side.

    `crop` is the part of each frame to use, as fractions (x1, y1, x2, y2). `margins` are pixels of padding at the
    left, top, right and bottom of the output. `color` is what a frame without a tag is taken to have.
    """

    def __init__(
        self,
        size: Size,
        *,
        fit: str = "letterbox",
        order: str = "rgb",
        mean: ArrayLike = 0,
        std: ArrayLike = 255,
        pad: ArrayLike = 114,
        interpolation: str = "linear",
        layout: str = "nchw",
        dtype: DTypeLike = "float32",
        scale: float | None = None,
        zero_point: int | None = None,
        crop_fraction: float = 1.0,
        crop: Sequence[float] | None = None,
        margins: Sequence[int] = (0, 0, 0, 0),
        color: str | None = None,
    ) -> None:
        width, height = self.size = check_size(size)
        check_choice("fit", fit, FITS)
        check_choice("order", order, ORDERS)
        check_choice("interpolation", interpolation, INTERPOLATIONS)
        check_choice("layout", layout, ("nchw", "nhwc"))
        check_choice("dtype", dtype if isinstance(dtype, str) else np.dtype(dtype).name, _DTYPES)
        if not 0.1 <= crop_fraction <= 1 or (crop_fraction != 1 and fit != "center-crop"):
            raise ArgumentError(f"crop_fraction must be from 0.1 to 1 and needs fit='center-crop', not {crop_fraction}")
        self._crop = None if crop is None else _numbers("crop", crop, 4).tolist()
        if self._crop and not all(0 <= self._crop[axis] < self._crop[axis + 2] <= 1 for axis in (0, 1)):
            raise ArgumentError(f"crop must be fractions (x1, y1, x2, y2) of the frame, not {crop!r}")
        left, top, right, bottom = sides = [int(side) for side in _numbers("margins", margins, 4)]
        self._corner, self._inner = (left, top), (width - left - right, height - top - bottom)
        if min(sides) < 0 or min(self._inner) < 1 or (any(sides) and fit == "center-crop"):
            raise ArgumentError(f"margins must leave room for the picture, and do not go with center-crop: {margins!r}")
        if color is not None:
            check_choice("color", color, COLORS)
        self.color = color
        channels = 1 if order == "gray" else 3
        self.fit, self.crop_fraction, self._order, self._interpolation = fit, crop_fraction, order, interpolation
        self._mean, self._std = _numbers("mean", mean, channels), _numbers("std", std, channels)
        if (np.abs(self._std) < _SMALLEST).any():
            raise ArgumentError("std must not be zero")
        self._pad = tuple(_numbers("pad", pad, 3))
        interleaved, self.dtype = layout == "nhwc", np.dtype(dtype)
        self.shape = (1, height, width, channels) if interleaved else (1, channels, height, width)
        self.destination = Destination(
            self.dtype,
            interleaved,
            width * (channels if interleaved else 1),
            width * height,
            _quantisation(self.dtype, scale, zero_point),
        )
        self._prepared: dict[tuple[str, str, Destination], tuple[Callable[..., int], bytes]] = {}

    def __call__(
        self, frame: Frame, out: Array | None = None, *, roi: Sequence[float] | None = None
    ) -> tuple[Array, Placement]:
        """The tensor of `frame`, or of its region `roi`, and where the picture lies in it."""
        check_frame(frame)
        tensor = output_array(out, self.shape, self.dtype, *frame.planes)
        return tensor, self.write(frame, roi, self.destination, address(tensor))

    def regions(
        self, frame: Frame | Sequence[Frame], rois: Sequence[Sequence[float]] | Array, out: Array | None = None
    ) -> tuple[Array, list[Placement]]:
        """A batch with one item for each region: of one frame, or each of its own."""
        frames = frames_for(frame, rois)
        planes = {id(plane): plane for source in frames for plane in source.planes}
        batch = output_array(out, (len(rois), *self.shape[1:]), self.dtype, *planes.values())
        start, step = address(batch), batch.strides[0]
        pairs = enumerate(zip(frames, rois, strict=True))
        return batch, [self.write(source, roi, self.destination, start + k * step) for k, (source, roi) in pairs]

    def bounds(self) -> Array:
        """The least and greatest value that each channel can take, before quantising."""
        return np.asarray(np.sort((np.array([0, 255]) - self._mean[:, None]) / self._std[:, None]))

    def place(self, region: Any, *choose: Callable[[Any, Any, Any], Any]) -> Placement:
        """Where a region lands. It may hold a kernel's values, if that kernel's `choose` is given too."""
        x1, y1, x2, y2 = region = crop_region(region, self._crop, *choose) if self._crop else region
        scaled, (left, top) = fit_inside(x2 - x1, y2 - y1, self._inner, self.fit, self.crop_fraction, *choose)
        return Placement(region, scaled, (left + self._corner[0], top + self._corner[1]), self.size)

    def write(self, frame: Frame, roi: Sequence[float] | None, destination: Destination, start: int) -> Placement:
        """Fill the memory at `start`, which the caller vouches for: this is how a model's input is written."""
        region = (0, 0, *frame.size) if roi is None else clip_region(roi, frame.size)
        placement = self.place(region)
        color = self.color if frame.color_is_assumed else None
        key = frame.format, color or frame.color or self.color or default_color(frame.size[1]), destination
        if key not in self._prepared:
            kernel, constants = self.kernel(*key)
            self._prepared[key] = link(kernel, destination.target).call, constants
        call, constants = self._prepared[key]
        rows, _alive = frame.row_layout()
        job = pack_job(frame.size, frame.siting == "center", placement, rows)
        call_with_scratch(call, job, constants, start, destination.row_stride, destination.plane_stride)
        return placement

    def kernel(self, format: str, color: str, destination: Destination) -> tuple[TensorKernel, bytes]:
        """The kernel for frames of one format and colour, and its constants."""
        model, channels = ("rgb", slice(None, None, -1)) if self._order == "bgr" else (self._order, slice(None))
        layout = FORMATS[format]
        matrix = color_matrix(layout.model, model, color)[channels]
        terms = tuple(tuple(np.flatnonzero(row[:-1]).tolist()) for row in matrix)
        matrix = matrix @ code_matrix(layout.model, layout.components[0].depth, color)
        matrix[:, -1] -= self._mean
        pad = (convert_color(self._pad, model, color)[channels] - self._mean) / self._std
        alike = not np.ptp(self._mean) and not np.ptp(self._std)
        return (
            TensorKernel(format, self._interpolation, terms, destination.dtype, destination.interleaved, alike),
            pack_constants(
                self._interpolation, matrix / self._std[:, None], self.bounds(), pad, destination.quantisation
            ),
        )
