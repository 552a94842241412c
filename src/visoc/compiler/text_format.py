"""Protobuf's text format, read without a schema: every fork of Caffe has layers and fields of its own."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from visoc.base.errors import ModelError
from visoc.base.files import PathLike
from visoc.base.settings import read_commented, unknown_key

_TOKEN = re.compile(r"""#.*|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[\w.+-]+|\S""")
_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_CLOSING = {"{": "}", "<": ">"}
_DEEPEST = 32


@dataclass(frozen=True)
class Word:
    text: str
    line: int
    quoted: bool = False


@dataclass
class Message:
    path: PathLike
    line: int
    fields: dict[str, list[Word | Message]] = field(default_factory=dict)

    def error(self, text: str, line: int = 0) -> ModelError:
        return ModelError(f"{self.path}, line {line or self.line}: {text}")

    def get(self, key: str, form: Any) -> Any:
        """`form` is a default, the type of a required value, `[type]` for any number, or choices, the default first.

        A `Message` that is left out is empty.
        """
        given = self.fields.get(key, [])
        if isinstance(form, list):
            return [self._convert(key, value, form[0]) for value in given]
        if len(given) > 1:
            raise self.error(f"{key} is given twice", given[1].line)
        if given:
            return self._convert(key, given[0], form if isinstance(form, type | tuple) else type(form))
        if form is Message:
            return Message(self.path, self.line)
        if isinstance(form, type):
            raise self.error(f"{key} is missing")
        return form[0] if isinstance(form, tuple) else form

    def read(self, ignored: str = "", /, **forms: Any) -> SimpleNamespace:
        """Each key as `get` reads it. A key that is neither among these nor among the words of `ignored` is refused."""
        known = [*forms, *ignored.split()]
        for key, values in self.fields.items():
            if key not in known:
                raise self.error(unknown_key(key, known), values[0].line)
        return SimpleNamespace(**{key: self.get(key, form) for key, form in forms.items()})

    def _convert(self, key: str, value: Word | Message, kind: Any) -> Any:
        if isinstance(value, Message) or kind is Message:
            if isinstance(value, Message) and kind is Message:
                return value
            raise self.error(f"{key} takes {'keys in braces' if kind is Message else 'a plain value'}", value.line)
        if (converted := parse_word(value.text, kind)) is None:
            words = {int: "a whole number", float: "a number", bool: "true or false"}
            raise self.error(f"{key} takes {words.get(kind) or ' or '.join(kind)}, not {value.text!r}", value.line)
        return converted


def parse_word(text: str, kind: Any) -> Any:
    """None where the text is not of this type, or not among these choices."""
    if kind is str:
        return text
    if isinstance(kind, tuple):
        return text if text in kind else None
    if kind is bool:
        return _TRUTHS.get(text.lower())
    try:
        number = float(text.removesuffix("f"))
    except ValueError:
        return None
    if kind is int:
        return int(number) if number.is_integer() and abs(number) < 1 << 31 else None
    return number if math.isfinite(number) else None


def _tokens(text: str) -> Iterator[Word]:
    for number, line in enumerate(text.split("\n"), 1):
        for token in _TOKEN.findall(line):
            if len(token) > 1 and token[0] in "\"'":
                yield Word(re.sub(r"""\\([\\"'])""", r"\1", token[1:-1]), number, quoted=True)
            elif token[0] not in "#,;":
                yield Word(token, number)


def _parse(message: Message, tokens: Iterator[Word], closing: str, depth: int) -> Message:
    def take() -> Word:
        if (token := next(tokens, None)) is None:
            raise message.error("the file ends within what starts here; is it cut short, or a brace missing?")
        return token

    def value(token: Word) -> Word | Message:
        if token.quoted or re.match(r"[\w.+-]", token.text):
            return token
        if token.text not in _CLOSING or depth > _DEEPEST:
            raise message.error(f"expected a value, not {token.text!r}", token.line)
        return _parse(Message(message.path, token.line), tokens, _CLOSING[token.text], depth + 1)

    while (key := take() if closing else next(tokens, None)) and key.text != closing:
        if key.quoted or not key.text.isidentifier():
            raise message.error(f"expected a key, not {key.text[:40]!r}", key.line)
        values, token = message.fields.setdefault(key.text, []), take()
        if token.text == ":":
            token = take()
        elif token.text not in _CLOSING:
            raise message.error(f"expected a colon or a brace after {key.text[:40]!r}", key.line)
        if token.quoted or token.text != "[":
            values.append(value(token))
        else:
            while (item := take()).text != "]":
                values.append(value(item))
    return message


def read_message(path: PathLike) -> Message:
    return _parse(Message(path, 1), _tokens(read_commented(path)), "", 0)
