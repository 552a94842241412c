"""A test vector: inputs, and checksums of what Python makes of them. The example's `check` reads it."""

import struct
import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from visoc.base.arrays import Array
from visoc.export.frames import FRAME_FORMATS
from visoc.heads.result import Result
from visoc.image.frame import Frame
from visoc.image.preprocess import Preprocess
from visoc.runtime.model import Model

THRESHOLD = 0.001  # low, so that even a picture of nothing has results to compare
_PATTERN_SIZE = 321, 243


def _numbers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}I", *values)


def _frames(picture: Frame | None) -> list[Frame]:
    """The picture, or else a pattern, as NV12 and as RGB."""
    if picture is None:
        blobs = Frame.from_array(np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8), "rgb24")
        picture = Frame.from_array(
            Preprocess(_PATTERN_SIZE, fit="stretch", std=1, layout="nhwc", dtype="uint8")(blobs)[0][0], "rgb24"
        )
    yuv = Preprocess(picture.size, order="yuv", std=1, layout="nhwc", dtype="uint8")(picture)[0][0]
    return [Frame([yuv[..., 0], yuv[::2, ::2, 1:]], "nv12"), Frame.from_array(picture.to_array("rgb24"), "rgb24")]


def _as_structs(result: Result) -> bytes:
    boxes = result.boxes if result.kind == "detections" else np.zeros((len(result), 4), np.float32)
    points = [] if result.points is None else [result.points.reshape(len(result), result.points.shape[1] * 2)]
    return np.column_stack([result.scores, result.classes.view(np.float32), boxes, *points]).tobytes()


def _checksums(model: Model, inputs: Sequence[Array], names: Sequence[str]) -> Iterator[bytes]:
    network, feeds = model.network, dict(zip(model.graph.inputs, inputs, strict=True))
    with network.workspaces() as spaces:
        tensors = network.run_in(spaces, feeds, network.schedule(names, body_only=bool(model.decoder)))
    return (_numbers(tensors[name].size, zlib.crc32(tensors[name].tobytes())) for name in names)


def make_vector(model: Model, outputs: Sequence[str], picture: Frame | None) -> bytes:
    if not model.preprocess:
        random = np.random.default_rng(0)
        inputs = [random.standard_normal(model.graph.shape(name), np.float32) for name in model.graph.inputs]
        given = (_numbers(tensor.nbytes) + tensor.tobytes() for tensor in inputs)
        return b"".join([_numbers(1), *given, *_checksums(model, inputs, outputs)])
    frames = _frames(picture)
    parts = [_numbers(len(frames))]
    for frame in frames:
        parts += [_numbers(FRAME_FORMATS.index(frame.format), *frame.size), frame.to_bytes()]
        parts += _checksums(model, [model.preprocess(frame)[0]], outputs)
        if model.decoder:
            result = model.predict(frame, THRESHOLD)
            parts.append(_numbers(len(result), zlib.crc32(_as_structs(result))))
    return b"".join(parts)
