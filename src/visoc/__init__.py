"""A vision SoC's whole chain on any CPU: decode, scale in YUV, run an exact int8 network, decode, encode."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from visoc.base.errors import (
    ArgumentError,
    CalibrationError,
    Error,
    ExportError,
    FileError,
    HubError,
    MediaError,
    MissingExtraError,
    MissingFileError,
    ModelError,
)  # fmt: skip

if TYPE_CHECKING:
    from visoc.codec.decoder import VideoDecoder
    from visoc.codec.encoder import VideoEncoder
    from visoc.codec.stills import encode_image, read_image, read_images, write_image
    from visoc.codec.video_reader import read_video
    from visoc.codec.video_writer import write_video
    from visoc.compiler.api import compile, load
    from visoc.graph.custom import register_layer
    from visoc.heads.outputs import register_head
    from visoc.heads.result import Result
    from visoc.heads.tracking import Tracker
    from visoc.image.compose import mosaic, paste
    from visoc.image.convert import convert
    from visoc.image.frame import Frame
    from visoc.image.geometry import border, crop, fill, flip, mirror, rotate
    from visoc.image.padding import Raw
    from visoc.image.placement import Placement
    from visoc.image.preprocess import Preprocess
    from visoc.image.resize import resize, resize_regions, roi_resize
    from visoc.pipeline.legs import PipelineError
    from visoc.pipeline.pipeline import Pipeline
    from visoc.runtime.device import Device
    from visoc.runtime.model import Model
    from visoc.runtime.tasks import DeviceError, Task, TaskTimeoutError
    from visoc.runtime.tracing import Trace
    from visoc.tensor.layout import Layout
    from visoc.tensor.pillars import PillarGrid, Pillars, pillars
    from visoc.tensor.quantising import dequantize, quantize
    from visoc.tensor.softmax import softmax

# Each name is imported on first use, so that `import visoc` loads no heavy library.
_HOMES = {
    "codec.decoder": ("VideoDecoder",),
    "codec.encoder": ("VideoEncoder",),
    "codec.stills": ("encode_image", "read_image", "read_images", "write_image"),
    "codec.video_reader": ("read_video",),
    "codec.video_writer": ("write_video",),
    "compiler.api": ("compile", "load"),
    "graph.custom": ("register_layer",),
    "heads.outputs": ("register_head",),
    "heads.result": ("Result",),
    "heads.tracking": ("Tracker",),
    "image.compose": ("mosaic", "paste"),
    "image.convert": ("convert",),
    "image.frame": ("Frame",),
    "image.geometry": ("border", "crop", "fill", "flip", "mirror", "rotate"),
    "image.padding": ("Raw",),
    "image.placement": ("Placement",),
    "image.preprocess": ("Preprocess",),
    "image.resize": ("resize", "resize_regions", "roi_resize"),
    "pipeline.legs": ("PipelineError",),
    "pipeline.pipeline": ("Pipeline",),
    "runtime.device": ("Device",),
    "runtime.model": ("Model",),
    "runtime.tasks": ("DeviceError", "Task", "TaskTimeoutError"),
    "runtime.tracing": ("Trace",),
    "tensor.layout": ("Layout",),
    "tensor.pillars": ("PillarGrid", "Pillars", "pillars"),
    "tensor.quantising": ("dequantize", "quantize"),
    "tensor.softmax": ("softmax",),
}

__all__ = [
    "ArgumentError", "CalibrationError", "Device", "DeviceError", "Error", "ExportError", "FileError", "Frame",
    "HubError", "Layout", "MediaError", "MissingExtraError", "MissingFileError", "Model", "ModelError", "PillarGrid",
    "Pillars", "Pipeline", "PipelineError", "Placement", "Preprocess", "Raw", "Result", "Task", "TaskTimeoutError",
    "Trace", "Tracker", "VideoDecoder", "VideoEncoder", "border", "compile", "convert", "crop", "dequantize",
    "encode_image", "fill", "flip", "load", "mirror", "mosaic", "paste", "pillars", "quantize", "read_image",
    "read_images", "read_video", "register_head", "register_layer", "resize", "resize_regions", "roi_resize", "rotate",
    "softmax", "write_image", "write_video",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("visoc")
    if name in ("pipeline", "vision"):
        return import_module(f"visoc.{name}")
    for module, names in _HOMES.items():
        if name in names:
            return globals().setdefault(name, getattr(import_module(f"visoc.{module}"), name))
    raise AttributeError(f"module 'visoc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
