"""The parts of a batch job, and what a worker does with one."""

from __future__ import annotations

import hashlib
import logging
import os
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from visoc.base import plugins
from visoc.base.errors import FileError, MediaError
from visoc.base.files import file_errors
from visoc.codec.coded_video import CodedVideo, UnreliableIndex
from visoc.codec.demuxer import Connection
from visoc.codec.frame_index import Stretch
from visoc.codec.raw_files import is_raw
from visoc.codec.sources import Source
from visoc.codec.stills import read_image
from visoc.codec.video_reader import read_video
from visoc.compiler.api import load
from visoc.image.frame import Frame
from visoc.pipeline.lines import result_line
from visoc.runtime.model import Model

_USUAL_PICTURES, _MOST_PICTURES = 16, 64  # in a part
_LEAST_FRAMES = 100  # in a part of a video
_MOST_UNTIMED_PARTS = 64  # each must read its way there from the start of the file


@dataclass(frozen=True)
class Job:
    """All that decides the results. Workers get the model and the plugins from here, and need only see the media."""

    model: bytes = field(repr=False, compare=False)
    model_digest: str
    threshold: float
    plugins: tuple[bytes, ...]

    @classmethod
    def of(cls, model: Model, threshold: float) -> Job:
        with file_errors("the model", "copy"), tempfile.TemporaryDirectory() as folder:
            model.save(path := Path(folder, "model.onnx"))
            data, sources = path.read_bytes(), tuple(plugin.read_bytes() for plugin in plugins.loaded)
        return cls(data, hashlib.sha256(data).hexdigest(), threshold, sources)


class File(NamedTuple):
    """`name` is for the results, and `path` for workers. `version` changes when the file does."""

    name: str
    path: str
    is_picture: bool
    version: tuple[int, int]

    @classmethod
    def of(cls, source: Source) -> File:
        version = 0, 0
        with suppress(OSError):  # a worker will say why
            status = Path(source.location).stat()
            version = status.st_size, status.st_mtime_ns
        return cls(source.name, os.fspath(Path(source.location).absolute()), source.is_picture, version)


@dataclass(frozen=True)
class Part:
    """Some pictures, or a video, or a `stretch` of one. A worker may answer a video with its stretches."""

    files: tuple[File, ...]
    stretch: Stretch | None = None
    may_split: bool = True

    @cached_property
    def key(self) -> str:
        span = self.stretch and (int(self.stretch.numbers[0]), int(self.stretch.numbers[-1]))
        return hashlib.sha256(ascii((self.files, span)).encode()).hexdigest()[:32]


@dataclass
class Done:
    """`final` is false if another try might end better. `unreliable` asks for a video to be read whole instead."""

    lines: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    final: bool = True
    unreliable: bool = False


Answer = Done | list[Part]


def parts_of(sources: Sequence[Source]) -> Iterator[Part]:
    """In order. Names decide where a part of pictures ends, so a new or changed picture disturbs no other part."""
    pictures: list[File] = []
    for file in map(File.of, sources):
        if file.is_picture:
            pictures.append(file)
        is_last = zlib.crc32(os.fsencode(file.name)) % _USUAL_PICTURES == 0 or len(pictures) == _MOST_PICTURES
        if pictures and (is_last or not file.is_picture):
            yield Part(tuple(pictures))
            pictures = []
        if not file.is_picture:
            yield Part((file,))
    if pictures:
        yield Part(tuple(pictures))


@lru_cache(maxsize=1)
def _model(job: Job) -> Model:
    logging.getLogger("visoc").setLevel(logging.CRITICAL)  # what matters goes back with the part
    with tempfile.TemporaryDirectory() as folder:
        for number, source in enumerate(job.plugins):
            (path := Path(folder, f"plugin{number}.py")).write_bytes(source)
            plugins.run_plugin(path)
    return load(job.model, threads=1)


def _stretches(file: File) -> list[Stretch]:
    """Cut at key frames. None at all where the video is short, or where only reading in order numbers its frames."""
    if is_raw(file.path):
        return []
    with closing(CodedVideo(Connection(file.path), threads=1)) as video:
        index = None if video.frame_count and video.frame_count < 2 * _LEAST_FRAMES else video.index
    if not index or index.cut_short:
        return []
    least, cuts = max(_LEAST_FRAMES, 0 if index.stamps is not None else len(index) // _MOST_UNTIMED_PARTS), [0]
    for number in (np.flatnonzero(np.diff(index.first_needed)) + 1).tolist():
        if number - cuts[-1] >= least and len(index) - number >= least // 2:
            cuts.append(number)
    return [index.stretch(numbers) for numbers in np.split(np.arange(len(index)), cuts[1:])] if cuts[1:] else []


def _frames(file: File, stretch: Stretch | None, done: Done) -> Iterator[tuple[int, Frame]]:
    if file.is_picture:
        yield 0, read_image(file.path)
    elif stretch:
        with closing(CodedVideo(Connection(file.path), threads=1)) as coded:
            yield from coded.read_stretch(stretch)
    else:
        with read_video(file.path, threads=1) as video:
            yield from enumerate(video)
            if video.damaged:
                done.warnings.append(f"{file.name}: {video.damaged} damaged frame(s)")


def perform(job: Job, part: Part) -> Answer:
    model, done = _model(job), Done()
    for file in part.files:
        try:
            if part.may_split and not file.is_picture and (stretches := _stretches(file)):
                return [replace(part, stretch=stretch, may_split=False) for stretch in stretches]
            for number, frame in _frames(file, part.stretch, done):
                done.lines.append(result_line(file.name, number, frame, model.predict(frame, job.threshold)))
        except (UnreliableIndex, MediaError, FileError) as error:
            if part.stretch:
                return Done(unreliable=True)
            done.failures.append(str(error).replace(file.path, file.name))
            done.final &= not isinstance(error, FileError)
    return done
