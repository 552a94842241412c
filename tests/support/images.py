"""Random frames, and what sampling and colour conversion mean, in NumPy."""

import numpy as np

import visoc
from support.guards import guarded

SUBSAMPLING = {"nv12": (2, 2), "nv21": (2, 2), "yuv420p": (2, 2), "yuv422p": (2, 1), "yuv444p": (1, 1)}
PACKED = {"rgb24": "rgb", "bgr24": "bgr", "bgra": "bgra", "argb": "argb"}
FORMATS = [*SUBSAMPLING, *PACKED, "gray"]
LUMA = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}
F = np.float32


def frame_of(format, channels, side="end", **tags):
    """A frame, between guard pages, of R, G, B or Y, Cb, Cr arrays."""
    if format in PACKED:
        named = dict(zip("rgba", [*channels, np.full_like(channels[0], 7)], strict=True))
        planes = [np.stack([named[name] for name in PACKED[format]], -1)]
    elif format.startswith("nv"):
        planes = [channels[0], np.stack(channels[1:] if format == "nv12" else channels[:0:-1], -1)]
    else:
        planes = channels
    return visoc.Frame([guarded(plane, side) for plane in planes], format, **tags)


def noise(random, format, size):
    (width, height), (across, down) = size, SUBSAMPLING.get(format, (1, 1))
    shapes = [(height, width)] + [(-(-height // down), -(-width // across))] * (0 if format == "gray" else 2)
    return [random.integers(0, 256, shape, np.uint8) for shape in shapes]


def to_rgb(values, color):
    """(..., 3) Y, Cb, Cr as real-valued R, G, B, not clipped."""
    matrix, levels = color.split("-")
    kr, kb = LUMA[matrix]
    black, luma_span, chroma_span = (16, 219, 224) if levels == "limited" else (0, 255, 255)
    y = (values[..., 0] - black) / luma_span
    red = y + (2 - 2 * kr) * (values[..., 2] - 128) / chroma_span
    blue = y + (2 - 2 * kb) * (values[..., 1] - 128) / chroma_span
    return np.stack([red, (y - kr * red - kb * blue) / (1 - kr - kb), blue], -1) * 255


def _positions(placement, axis, subsampling, centered):
    """Centres of the visible outputs in pixels and in samples, the samples in reach, and samples per output."""
    start, stop = placement.region[axis], placement.region[axis + 2]
    scaled, offset = placement.scaled[axis], placement.offset[axis]
    outputs = np.arange(max(offset, 0), min(offset + scaled, placement.size[axis])) - offset
    centres = (outputs + 0.5) * (stop - start) / scaled + start
    site = subsampling / 2 if centered else 0.5
    reach = start // subsampling, (stop - 1) // subsampling
    return centres, (centres - site) / subsampling, reach, (stop - start) / scaled / subsampling


def _filter(name, distance, width):
    if name == "area":
        return np.clip(width.dtype.type(width / 2 + 0.5) - distance, 0, 1)
    x = distance / width
    if name != "cubic-aa":
        return np.maximum(1 - x, 0)
    return np.where(x < 1, (x * 1.5 - 2.5) * x * x + 1, np.where(x < 2, (((x - 5) * x + 8) * x - 4) * -0.5, 0))


def real_weights(interpolation, samples, subsampling, centres, positions, reach, ratio):
    taps = np.arange(samples)
    if interpolation == "nearest":
        return (taps == (centres // subsampling).clip(*reach)[:, None]).astype(float)
    if interpolation == "linear":
        positions, ratio = positions.clip(*reach), 1
    weights = _filter(interpolation, abs(taps - positions[:, None]), np.float64(max(ratio, 1)))
    weights *= (taps >= reach[0]) & (taps <= reach[1])
    return weights / weights.sum(1, keepdims=True)


def _geometry(format, channel, placement, siting):
    across, down = SUBSAMPLING.get(format, (1, 1)) if channel else (1, 1)
    return (across, *_positions(placement, 0, across, siting == "center")), (
        down,
        *_positions(placement, 1, down, True),
    )


def real_samples(channels, format, placement, interpolation, siting="left"):
    """The visible part of the output, (rows, columns, channels), by the real-valued formula."""
    result = []
    for number, channel in enumerate(channels):
        across, down = _geometry(format, number, placement, siting)
        rows, columns = channel.shape
        result.append(
            real_weights(interpolation, rows, *down) @ channel @ real_weights(interpolation, columns, *across).T
        )
    return np.stack(result, -1)


def _two_taps(interpolation, subsampling, centres, positions, reach, _ratio):
    positions = (centres // subsampling if interpolation == "nearest" else positions).clip(*reach)
    first = positions.astype(int)
    return first, np.minimum(first + 1, reach[1]), positions - first


def _averaged(interpolation, values, _subsampling, _centres, positions, reach, ratio):
    """Filter the first axis in float32, one tap after another."""
    width = max(ratio, 1)
    radius = {"area": width / 2 + 0.5, "linear-aa": width, "cubic-aa": 2 * width}[interpolation]
    count = min(int(2 * radius) + 1, reach[1] - reach[0] + 1)
    first = (positions - radius + 1).astype(int).clip(reach[0], reach[1] + 1 - count)
    weights = [_filter(interpolation, abs((first - positions).astype(F) + F(tap)), F(width)) for tap in range(count)]
    total = sum(weights)
    return sum(values[first + tap].astype(F) * (weights[tap] / total)[:, None] for tap in range(count))


def exact_samples(channels, format, placement, interpolation, siting="left"):
    """The same in the arithmetic that the docs give: these are the very bits."""
    result = []
    for number, channel in enumerate(channels):
        across, down = _geometry(format, number, placement, siting)
        if interpolation not in ("linear", "nearest"):
            result.append(_averaged(interpolation, _averaged(interpolation, channel, *down).T, *across).T)
            continue
        (left, right, share), (top, bottom, lower) = _two_taps(interpolation, *across), _two_taps(interpolation, *down)
        share = (share * 16384 + 0.5).astype(int)
        rows = channel[:, left] * (16384 - share) + channel[:, right] * share
        result.append(
            (rows[top].astype(F) + (rows[bottom] - rows[top]).astype(F) * lower.astype(F)[:, None]) / F(16384)
        )
    return np.stack(result, -1)


def exact_rgb(samples, color):
    """Samples to clipped R, G, B in float32: the offset, plus each term in turn."""
    if color is None:
        return np.broadcast_to(samples, (*samples.shape[:2], 3)).clip(0, 255)
    offset = to_rgb(np.zeros(3), color)
    gains = (to_rgb(np.eye(3), color) - offset).round(10).astype(F)
    return sum((samples[..., k, None] * gains[k] for k in range(3)), offset.astype(F)).clip(0, 255)


def visible(tensor, placement):
    """The part of a 1xHxWxC tensor that shows the picture."""
    (left, top), (width, height) = placement.offset, placement.scaled
    return tensor[0, max(top, 0) : top + height, max(left, 0) : left + width]
