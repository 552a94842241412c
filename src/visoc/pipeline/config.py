"""A pipeline from a YAML file. Its keys are the arguments of the Python interface, which checks them."""

import dataclasses
import json
import runpy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from visoc.base.errors import ArgumentError, Error
from visoc.base.files import PathLike
from visoc.base.settings import Document, Key, Settings, resolve_path, unknown_key
from visoc.base.yaml_files import read_yaml
from visoc.codec.addresses import is_live
from visoc.codec.stills import read_image
from visoc.compiler.api import load
from visoc.pipeline.arguments import SettingError, checked_fields, validated
from visoc.pipeline.channel import Channel
from visoc.pipeline.gating import OnMotion
from visoc.pipeline.locations import find_listed
from visoc.pipeline.operators import Apply, vision_operators
from visoc.pipeline.page import Page
from visoc.pipeline.pipeline import Pipeline
from visoc.pipeline.push import Push
from visoc.pipeline.recording import Crops, Record, Snapshots
from visoc.pipeline.secrets import expand
from visoc.pipeline.settings import CameraSettings, ChannelSettings, FrameSize
from visoc.pipeline.sinks import Callback, JsonLines
from visoc.pipeline.stages import Function, Infer, OnBoxes, Track, check_order

_KINDS: dict[str, dict[str, Any]] = {
    "stages": {"infer": Infer, "on_boxes": OnBoxes, "on_motion": OnMotion, "track": Track, "function": Function},
    "sinks": {
        "json": JsonLines,
        "record": Record,
        "snapshots": Snapshots,
        "crops": Crops,
        "push": Push,
        "page": Page,
        "function": Callback,
    },
}


class _File(Settings):
    cameras: dict[str, Any]
    stages: list[Any] = []  # noqa: RUF012
    sinks: list[Any] = []  # noqa: RUF012
    threads: int | None = None


class _ModelFile(Settings):
    path: str
    preset: str | None = None
    size: FrameSize | None = None
    labels: str | list[str] | None = None
    weights: str | None = None
    recipe: str | None = None


class _Builder:
    def __init__(self, document: Document) -> None:
        self._document, self._folder = document, Path(document.path).parent
        self._made: dict[str, Any] = {}

    @contextmanager
    def _at(self, key: Key) -> Iterator[None]:
        try:
            yield
        except SettingError as error:
            raise self._document.error(self._with_kind((*key, *error.key)), error.reason) from None
        except Error as error:
            raise self._document.error(key, str(error)) from None

    def _with_kind(self, key: Key) -> Key:
        """In the file, a stage's kind lies between its number and its argument."""
        if key[-3:-2] != ("stages",) or key in self._document.lines:
            return key
        keys = ((*key[:-1], kind, key[-1]) for kind in _KINDS["stages"])
        return next((each for each in keys if each in self._document.lines), key)

    def _expanded(self, value: Any, key: Key) -> Any:
        if isinstance(value, dict):
            return {name: self._expanded(each, (*key, name)) for name, each in value.items()}
        if isinstance(value, list):
            return [self._expanded(each, (*key, number)) for number, each in enumerate(value)]
        with self._at(key):
            return expand(value) if isinstance(value, str) else value

    def _once(self, identity: object, make: Callable[[], Any]) -> Any:
        """Equal entries are one thing: one loaded model, one open file, one page."""
        text = json.dumps(
            identity, sort_keys=True, default=lambda each: str(each) if isinstance(each, Path) else id(each)
        )
        if text not in self._made:
            self._made[text] = make()
        return self._made[text]

    def _input(self, name: Any) -> Any:
        return resolve_path(name, self._folder) if isinstance(name, str) and name and not is_live(name) else name

    def _output(self, name: Any) -> Any:
        return self._folder / name.replace("\\", "/") if isinstance(name, str) and name != "-" else name

    def _model(self, given: Any) -> Any:
        file = validated(_ModelFile, given if isinstance(given, dict) else {"path": given})
        path = resolve_path(file.path, self._folder)
        options = {
            name: self._input(given) for name in ("labels", "weights", "recipe") if (given := getattr(file, name))
        }
        source = path if path.exists() else file.path  # it may be a hub's name
        return self._once(dict(file), lambda: load(source, preset=file.preset, size=file.size, threads=1, **options))

    def _function(self, given: Any) -> Any:
        file, _, name = str(given).rpartition(":")
        if not (file.endswith(".py") and (path := resolve_path(file, self._folder)).is_file()):
            raise ArgumentError("it should be a Python file that exists and a function of it, as in rules.py:alert")
        try:
            names = self._once(path, lambda: runpy.run_path(str(path)))
        except Exception as error:
            raise ArgumentError(f"{file} failed: {type(error).__name__}: {error}") from error
        if not callable(names.get(name)):
            raise ArgumentError(f"{file} has no function {name!r}")
        return names[name]

    def _operator(self, name: str, given: Any) -> Apply:
        if not isinstance(given, dict | None):
            raise ArgumentError("it should be keys and values")
        arguments = dict(given or {})
        for picture in arguments.keys() & {"template", "b"}:
            arguments[picture] = read_image(self._input(arguments[picture]))
        return Apply(name, **arguments)

    def _part(self, group: str, entry: Any, key: Key) -> Any:
        """A stage or a sink, from `kind`, `kind: its first argument` or `kind: {its arguments}`."""
        kinds = _KINDS[group]
        with self._at(key):
            entry = {entry: None} if isinstance(entry, str) and entry.isidentifier() else entry
            if not isinstance(entry, dict) or len(entry) != 1:
                raise ArgumentError(f"it should be one of {', '.join(kinds)}, with its settings indented under it")
            ((name, given),) = entry.items()
            if name not in kinds and name not in (operators := vision_operators() if group == "stages" else {}):
                raise SettingError((name,), unknown_key(name, [*kinds, *operators]))
        if name not in kinds:
            with self._at((*key, name)):
                return self._operator(name, given)
        first = next(field.name for field in dataclasses.fields(kinds[name]) if not field.kw_only)
        values = {} if given is None else dict(given) if isinstance(given, dict) else {first: given}
        readers = {"model": self._model, "function": self._function, "path": self._output, "folder": self._output}
        for argument in readers.keys() & values.keys() & {field.name for field in dataclasses.fields(kinds[name])}:
            with self._at((*key, name, argument)):
                values[argument] = readers[argument](values[argument])
        with self._at((*key, name)):
            values = checked_fields(kinds[name], values)
            return self._once([group, name, values], lambda: kinds[name](**values))

    def _parts(self, group: str, entries: Any, key: Key) -> list[Any]:
        if not isinstance(entries, list | None):
            raise self._document.error((*key, group), "it should be a list, with a dash before each entry")
        return [self._part(group, entry, (*key, group, number)) for number, entry in enumerate(entries or ())]

    def _arguments(self, values: Any, key: Key, known: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments of a camera or channel, and its channels."""
        with self._at(key):
            if not isinstance(values, dict):
                raise ArgumentError("it should be keys and values")
            for name in values.keys() - {*known, *_KINDS, "channels"}:
                raise SettingError((name,), unknown_key(name, [*known, *_KINDS, "channels"]))
            channels = values.get("channels") or {}
            if not isinstance(channels, dict):
                raise SettingError(("channels",), "it should be names, each with its settings")
        parts = {group: self._parts(group, values[group], key) for group in _KINDS if group in values}
        return {name: value for name, value in values.items() if name != "channels"} | parts, channels

    def _add_channels(self, parent: Channel, channels: dict[str, Any], above: Key) -> None:
        for name, values in channels.items():
            key = (*above, "channels", name)
            arguments, inner = self._arguments(values or {}, key, list(ChannelSettings.model_fields))
            with self._at(key):
                channel = parent.add_channel(name, **arguments)
            self._add_channels(channel, inner, key)

    def _add_camera(self, pipeline: Pipeline, name: str, values: Any, shared: dict[str, list[Any]]) -> None:
        key = "cameras", name
        values = {"source": values} if isinstance(values, str | list) else values
        arguments, channels = self._arguments(values, key, ["source", *CameraSettings.model_fields])
        with self._at(key):
            if not (source := arguments.pop("source", None)):
                raise ArgumentError("'source' is missing")
        with self._at((*key, "source")):
            sources = find_listed([self._input(each) for each in (source if isinstance(source, list) else [source])])
        with self._at(key):
            camera = pipeline.add_camera(sources, name, **shared | arguments)
        self._add_channels(camera, channels, key)
        if not any(channel.sinks or channel.stages for channel in camera.family()):
            raise self._document.error(key, "nothing uses its frames; give it sinks")

    def build(self, threads: int | None) -> Pipeline:
        values = self._expanded(self._document.values, ())
        with self._at(()):
            file = validated(_File, values)
            if not file.cameras:
                raise SettingError(("cameras",), "it should name at least one camera")
        with self._at(("threads",)):
            pipeline = Pipeline(threads=threads or file.threads)
        shared = {group: self._parts(group, getattr(file, group), ()) for group in _KINDS}
        with self._at(()):
            check_order((), shared["stages"])
        for name, camera in file.cameras.items():
            self._add_camera(pipeline, name, camera, shared)
        pipeline.inputs.append(self._document.path)
        with self._at(()):
            pipeline.check_files()
        return pipeline


def read_pipeline(path: PathLike, *, threads: int | None = None) -> Pipeline:
    """The pipeline that a YAML file describes, checked and with its models loaded, but not started."""
    return _Builder(read_yaml(path)).build(threads)
