"""The arrays in a `caffemodel` or a `binaryproto`. Only the fields that hold them are declared, so any fork's reads."""

import math
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from visoc.base.arrays import Array
from visoc.base.errors import ModelError
from visoc.base.files import PathLike
from visoc.graph.loading import read_model_file

# Caffe's field numbers. All are declared repeated, and packed floats as bytes, which NumPy reads without a loop.
_SCHEMA = {
    "Net": {"layers": (2, "OldLayer"), "layer": (100, "Layer")},
    "Layer": {"name": (1, "bytes"), "blobs": (7, "Blob")},
    "OldLayer": {"layer": (1, "OldestLayer"), "name": (4, "bytes"), "blobs": (6, "Blob")},
    "OldestLayer": {"name": (1, "bytes"), "blobs": (50, "Blob")},
    "Blob": {
        **{name: (number, "int64") for number, name in enumerate(("num", "channels", "height", "width"), 1)},
        "data": (5, "bytes"),
        "shape": (7, "Shape"),
        "double_data": (8, "bytes"),
    },
    "Shape": {"dim": (1, "int64")},
}


@cache
def _pool() -> Any:
    file, kinds = descriptor_pb2.FileDescriptorProto(name="caffe.proto"), descriptor_pb2.FieldDescriptorProto
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for key, (number, kind) in fields.items():
            form = {"type_name": kind} if kind in _SCHEMA else {"type": getattr(kinds, f"TYPE_{kind.upper()}")}
            message.field.add(name=key, number=number, label=kinds.LABEL_REPEATED, **form)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


def _parse(kind: str, path: PathLike) -> Any:
    try:
        return message_factory.GetMessageClass(_pool().FindMessageTypeByName(kind)).FromString(read_model_file(path))
    except DecodeError:
        raise ModelError(f"{path} is not a binary Caffe file, or it is cut short") from None


def _array(blob: Any, path: PathLike) -> Array:
    dtype = np.dtype("<f8" if blob.double_data else "<f4")
    data = b"".join(blob.double_data or blob.data)
    shape = list(blob.shape[0].dim) if blob.shape else [*blob.num, *blob.channels, *blob.height, *blob.width]
    if len(shape) > 32 or min(shape, default=1) < 1 or len(data) != math.prod(shape) * dtype.itemsize:
        raise ModelError(f"{path} is damaged: an array of shape {shape[:8]} has {len(data)} bytes of values")
    return np.frombuffer(data, dtype).astype(np.float32, copy=False).reshape(shape)


def read_blob(path: PathLike) -> Array:
    return _array(_parse("Blob", path), path)


def read_weights(path: Path) -> dict[str, list[list[Array]]]:
    """The arrays of each layer that has any, by name. A few files have several layers of one name."""
    net, weights = _parse("Net", path), defaultdict(list)
    for layer in (*net.layer, *(old.layer[0] if old.layer else old for old in net.layers)):
        if layer.blobs:
            name = b"".join(layer.name).decode(errors="replace")
            weights[name].append([_array(blob, path) for blob in layer.blobs])
    return dict(weights)
