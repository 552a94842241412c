"""Cameras, their channels, stages and sinks, in one process."""

from visoc.pipeline.camera import Camera
from visoc.pipeline.channel import Channel
from visoc.pipeline.config import read_pipeline
from visoc.pipeline.gating import OnMotion
from visoc.pipeline.item import Item
from visoc.pipeline.legs import PipelineError
from visoc.pipeline.meter import Status
from visoc.pipeline.operators import Apply
from visoc.pipeline.page import Page
from visoc.pipeline.pipeline import Pipeline
from visoc.pipeline.push import Push
from visoc.pipeline.reader import NoFrameError, Reader
from visoc.pipeline.recording import Crops, Record, Snapshots
from visoc.pipeline.sinks import JsonLines
from visoc.pipeline.stages import Infer, OnBoxes, Track

__all__ = [
    "Apply", "Camera", "Channel", "Crops", "Infer", "Item", "JsonLines", "NoFrameError", "OnBoxes", "OnMotion",
    "Page", "Pipeline", "PipelineError", "Push", "Reader", "Record", "Snapshots", "Status", "Track", "read_pipeline",
]  # fmt: skip
