"""Arguments are checked against their annotations, the same way whether they come from Python or from YAML."""

import dataclasses
import re
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, TypeVar, get_type_hints

from pydantic import BaseModel, BeforeValidator, Field, create_model

from visoc.base.errors import ArgumentError
from visoc.base.settings import Document, Key, Settings

Model = TypeVar("Model", bound=BaseModel)

Positive = Annotated[float, Field(gt=0, le=1e6)]
Seconds = Annotated[float, Field(ge=0, le=1e6)]
Share = Annotated[float, Field(ge=0, le=1)]
Names = Annotated[tuple[str, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]

_NAME = re.compile(r"\w[\w .+-]{0,63}")


class SettingError(ArgumentError):
    """Knows which argument is at fault, so that a file's error can give its line."""

    def __init__(self, key: Key, reason: str) -> None:
        super().__init__(f"{key[0]}: {reason}" if key else reason)
        self.key, self.reason = key, reason


class _Arguments(Document):
    def error(self, key: Key, message: str) -> SettingError:
        # A value in the wrong place may be an address with its password.
        return SettingError(key, re.sub(r", not .*://.*", "", message))


def validated(model: type[Model], values: Any) -> Model:
    return _Arguments("", values, {}).validate(model)


@cache
def _model_of(kind: Any) -> type[Settings]:
    hints = get_type_hints(kind, include_extras=True)
    fields: dict[str, Any] = {
        field.name: (hints[field.name], ... if field.default is dataclasses.MISSING else field.default)
        for field in dataclasses.fields(kind)
    }
    return create_model(kind.__name__, __base__=Settings, **fields)


def checked_fields(kind: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """`values` as arguments for the dataclass `kind`."""
    return dict(validated(_model_of(kind), dict(values)))


class Checked:
    """The base of a dataclass that checks its fields."""

    def __post_init__(self) -> None:
        vars(self).update(checked_fields(type(self), vars(self)))


def check_name(name: object) -> str:
    """The name of a camera or channel, which also names its files."""
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise SettingError((), "a name is up to 64 letters, digits, spaces and . + - _ and starts with no sign")
    return name
