"""Scaling frames and their regions, in their own format."""

from collections.abc import Sequence
from functools import lru_cache

from visoc.base.arrays import Array, output_array
from visoc.base.errors import ArgumentError, check_choice
from visoc.base.limits import Size, check_size
from visoc.image.buffers import buffer_layout, stacked_shape
from visoc.image.convert import convert, working_format
from visoc.image.formats import PixelFormat
from visoc.image.frame import Frame, check_frame, frames_for, output_frame
from visoc.image.job import call_with_scratch, pack_job, pack_planes
from visoc.image.padding import Color, color_codes, sample_bytes
from visoc.image.placement import FITS, Placement, clip_region
from visoc.image.resize_kernel import SAMPLE_BYTES, Resize
from visoc.image.tensor_kernel import INTERPOLATIONS
from visoc.simd import link

_NO_PADS = bytes(3 * (SAMPLE_BYTES + 1))


@lru_cache(maxsize=256)
def _pads(codes: tuple[int, ...], layout: PixelFormat) -> bytes:
    return b"".join(sample.ljust(SAMPLE_BYTES, b"\0") + b"\1" for sample in sample_bytes(codes, layout))


def place(frame: Frame, placement: Placement, interpolation: str, out: Frame, pad: Color | None = None) -> None:
    """Scale a region into `out`, which is checked and of the same format. Without `pad`, the margins are kept."""
    codes = None if pad is None else color_codes(pad, out)
    if plain := working_format(frame.pixel_format):
        source, canvas = convert(frame, plain), convert(out, plain)
        if codes and frame.pixel_format.packs_bits:
            pad = [
                code * 255 / (2**part.bits - 1) for code, part in zip(codes, frame.pixel_format.components, strict=True)
            ]
        place(source, placement, interpolation, canvas, pad)
        convert(canvas, frame.format, out=out)
        return
    x1, y1, x2, y2 = placement.region
    if interpolation in ("area", "linear-aa") and x2 - x1 <= placement.scaled[0] and y2 - y1 <= placement.scaled[1]:
        interpolation = "linear"  # which they equal when nothing shrinks
    rows, _alive = frame.row_layout()
    call_with_scratch(
        link(Resize(frame.format, interpolation)).call,
        pack_job(frame.size, frame.siting == "center", placement, rows),
        pack_planes(out.row_layout()[0]),
        _pads(codes, out.pixel_format) if codes else _NO_PADS,
    )


def resize(
    frame: Frame, size: Size, interpolation: str = "linear", out: Frame | None = None, *, format: str | None = None
) -> Frame:
    """The frame stretched to `size`, in its own format unless another is given."""
    check_frame(frame)
    if format not in (None, frame.format):
        return convert(resize(frame, size, interpolation), format or "", out=out)
    check_choice("interpolation", interpolation, INTERPOLATIONS)
    out = output_frame(out, frame, size=check_size(size))
    place(frame, Placement((0, 0, *frame.size), out.size, (0, 0), out.size), interpolation, out)
    return out


def roi_resize(
    frame: Frame,
    roi: Sequence[float],
    size: Size,
    interpolation: str = "linear",
    pad: Color = (0, 0, 0),
    out: Frame | None = None,
    *,
    fit: str = "letterbox",
) -> tuple[Frame, Placement]:
    """A region, clipped to the frame, scaled with its aspect kept and padded evenly; and where it lies."""
    check_frame(frame)
    check_choice("interpolation", interpolation, INTERPOLATIONS)
    check_choice("fit", fit, FITS)
    placement = Placement.fit(clip_region(roi, frame.size), check_size(size), fit)
    out = output_frame(out, frame, size=placement.size)
    place(frame, placement, interpolation, out, pad)
    return out, placement


class Batch(list[Frame]):
    """Frames of one size and format, which are views of the items of `array`."""

    array: Array


def resize_regions(
    frames: Frame | Sequence[Frame],
    rois: Sequence[Sequence[float]] | Array,
    size: Size,
    interpolation: str = "linear",
    pad: Color = (0, 0, 0),
    out: Array | None = None,
    *,
    fit: str = "letterbox",
) -> tuple[Batch, list[Placement]]:
    """`roi_resize` for many regions: of one frame, or each of its own. `out` is an earlier batch's `array`."""
    sources, size = frames_for(frames, rois), check_size(size)
    check_choice("interpolation", interpolation, INTERPOLATIONS)
    check_choice("fit", fit, FITS)
    distinct = [frames] if isinstance(frames, Frame) else list({id(frame): frame for frame in sources}.values())
    if len(formats := {frame.format for frame in distinct}) != 1:
        raise ArgumentError(f"a batch is made from frames of one format, not from {sorted(formats)}")
    placements = [Placement.fit(clip_region(r, f.size), size, fit) for f, r in zip(sources, rois, strict=True)]
    layout, batch = distinct[0].pixel_format, Batch()
    places = buffer_layout(layout, size)
    shape = stacked_shape(layout, size) or (places.length // layout.dtype.itemsize,)
    batch.array = output_array(out, (len(rois), *shape), layout.dtype, *(p for f in distinct for p in f.planes))
    for frame, placement in zip(sources, placements, strict=True):
        patch = Frame.over(batch.array, len(batch) * places.length, layout, size, places)
        place(frame, placement, interpolation, patch.tag_like(frame), pad)
        batch.append(patch)
    return batch, placements
