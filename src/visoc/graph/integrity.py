"""A checksum of a model's weights, since a flipped bit among them breaks nothing but the results."""

import zlib

import onnx

from visoc.base.errors import ModelError

CHECKSUM_KEY = "visoc.checksum"


def checksum(model: onnx.ModelProto) -> str:
    """Two sums: of which constants there are, and of their bytes."""
    names = values = 0
    for tensor in sorted(model.graph.initializer, key=lambda tensor: str(tensor.name)):
        data = tensor.raw_data
        names, values = zlib.crc32(f"{tensor.name!r} {len(data)}".encode(), names), zlib.crc32(data, values)
    return f"{names:08x} {values:08x}"


def check_weights(model: onnx.ModelProto) -> None:
    """Refuse changed bytes. Where another tool has added or removed constants, the sum says nothing."""
    for stored in (str(entry.value) for entry in model.metadata_props if entry.key == CHECKSUM_KEY):
        found = checksum(model)
        if stored != found and stored.split()[:1] == found.split()[:1]:
            raise ModelError(
                "the model is damaged: its weights or scales do not match their checksum. "
                f"If you changed them on purpose, remove the metadata entry {CHECKSUM_KEY}"
            )
