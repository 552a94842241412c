"""Settings files as people save them, checked so that an error gives the key, its line and the nearest right key."""

import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from visoc.base.errors import ArgumentError
from visoc.base.files import PathLike, file_errors

MAX_SETTINGS_BYTES = 8 << 20
NOT_TEXT = "\ufffd"

Key = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)


def unknown_key(key: str, known: Collection[str]) -> str:
    by_lower = {name.lower(): name for name in known}
    nearest = get_close_matches(key.lower(), by_lower, n=1, cutoff=0.5)
    advice = f"did you mean {by_lower[nearest[0]]!r}?" if nearest else f"choose from {', '.join(known)}"
    return f"unknown key {key!r}; {advice}"


class Settings(BaseModel):
    """The base of each section of a file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given if isinstance(given, dict) else ():
            if key not in known:
                raise PydanticCustomError("unknown_key", "{text}", {"text": unknown_key(str(key), known), "key": key})
        return given


def read_commented(path: PathLike) -> str:
    """UTF-8 text whose comments may be in any encoding. What is not UTF-8 becomes `NOT_TEXT`."""
    with file_errors(path, "read"), Path(path).open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MAX_SETTINGS_BYTES + 1)
    if "\0" in text:
        raise ArgumentError(f"{path} is not UTF-8 text; save it as UTF-8")
    if len(text) > MAX_SETTINGS_BYTES:
        raise ArgumentError(f"{path} is past the limit of {MAX_SETTINGS_BYTES >> 20} MiB for a file of settings")
    # Other encodings can look like these by chance, and some of them would end a comment's line.
    return re.sub("[\x7f-\x9f\u2028\u2029\ufffe\uffff]", NOT_TEXT, text)


def check_text(text: str, path: PathLike, line: int) -> str:
    if NOT_TEXT in text:
        raise ArgumentError(f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8")
    return text


def read_lines(path: PathLike) -> dict[int, str]:
    """The lines that hold more than a comment, by number. The `#` of "C#" or "lane #2" starts none."""
    lines = (re.split(r"^\s*#|\s#(?!\d)", line, maxsplit=1)[0].strip() for line in read_commented(path).split("\n"))
    return {number: check_text(line, path, number) for number, line in enumerate(lines, 1) if line}


def resolve_path(name: str, folder: Path) -> Path:
    """A path that a file in `folder` names, perhaps the Windows way: from that folder, or else the working one."""
    path = Path(name.replace("\\", "/"))
    places = [folder / path, path]
    if re.match("[A-Za-z]:/", path.as_posix()):  # another machine's drive: what it names may have come along
        places = [path, *(folder.joinpath(*path.parts[start:]) for start in range(1, len(path.parts)))]
    with file_errors(name, "read"):
        return next((place for place in places if place.exists()), places[0])


class Document:
    """The values of a file, and the line of each key."""

    def __init__(self, path: PathLike, values: Any, lines: Mapping[Key, int]) -> None:
        self.path, self.values, self.lines = path, values, lines

    def error(self, key: Key, message: str) -> ArgumentError:
        """An error that points at `key`, such as ("sources", 0, "size")."""
        place: Key = () if self.lines else key
        for part in key if self.lines else ():  # pydantic also puts the names of a union's members in a key
            place = (*place, part) if (*place, part) in self.lines else place
        line = f", line {self.lines[place]}" if place in self.lines else ""
        name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).removeprefix(".")
        return ArgumentError(f"{self.path}{line}: {name + ': ' if name else ''}{message}")

    def validate(self, model: type[Model]) -> Model:
        try:
            return model.model_validate(self.values)
        except ValidationError as failure:
            # Of a union's complaints, the deepest is about the member that was meant.
            error = max(failure.errors(), key=lambda each: (each["type"] == "unknown_key", len(each["loc"])))
        key, context = error["loc"], error.get("ctx", {})
        if error["type"] == "unknown_key":
            raise self.error((*key, context["key"]), error["msg"])
        if error["type"] == "missing":
            raise self.error(key, f"{key[-1]!r} is missing" if isinstance(key[-1], str) else "too few values")
        if error["type"] == "value_error":
            raise self.error(key, str(context["error"]))
        wanted = {"model_type": "keys and values", "tuple_type": "a list", "list_type": "a list"}.get(error["type"])
        # The value is not quoted, since it may hold a camera's password.
        raise self.error(key, f"it should be {wanted}" if wanted else error["msg"].replace("Input", "it", 1))
