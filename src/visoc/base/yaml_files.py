"""YAML as people write it: YAML 1.2's numbers and truth values, tabs, and Windows paths in double quotes."""

import re
from typing import Any

import yaml

from visoc.base.errors import ArgumentError
from visoc.base.files import PathLike
from visoc.base.settings import Document, Key, check_text, read_commented

_MOST_VALUES = 200_000  # with every alias expanded
_WHOLE = re.compile(r"[-+]?(0|[1-9]\d{0,18})")
_REAL = re.compile(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?")
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}


class _Escapes(dict[str, str]):
    """A backslash stands for itself, unless a backslash, a quote, `u` or the line's end follows."""

    def __contains__(self, character: object) -> bool:
        return character not in ("u", "\n", "\0")

    def __missing__(self, character: str) -> str:
        return character if character in '\\"' else f"\\{character}"


class _Loader(yaml.SafeLoader):
    ESCAPE_REPLACEMENTS = _Escapes()  # type: ignore[misc]


def _plain(text: str) -> object:
    if _WHOLE.fullmatch(text):
        return int(text)
    return float(text) if _REAL.fullmatch(text) else _WORDS.get(text.lower(), text)


class _Reader:
    def __init__(self, path: PathLike) -> None:
        self.path, self.lines, self._count = path, dict[Key, int](), 0

    def value(self, node: yaml.Node, key: Key) -> Any:
        self._count += 1
        if self._count > _MOST_VALUES:
            raise ArgumentError(f"{self.path} is past the limit of {_MOST_VALUES} values")
        if isinstance(node, yaml.ScalarNode):
            text = check_text(node.value, self.path, node.start_mark.line + 1)
            return text if node.style else _plain(text)
        if isinstance(node, yaml.SequenceNode):
            self.lines |= {(*key, k): item.start_mark.line + 1 for k, item in enumerate(node.value)}
            return [self.value(item, (*key, k)) for k, item in enumerate(node.value)]
        values: dict[str, Any] = {}
        for name, item in node.value:
            line = name.start_mark.line + 1
            if not isinstance(name, yaml.ScalarNode):
                raise ArgumentError(f"{self.path}, line {line}: a key must be a name")
            if check_text(name.value, self.path, line) in values:
                raise ArgumentError(f"{self.path}, line {line}: the key {name.value!r} is given twice")
            merged = name.value == "<<" and isinstance(item, yaml.MappingNode)
            self.lines[*key, name.value] = line
            values[name.value] = self.value(item, key if merged else (*key, name.value))
        return values.pop("<<") | values if isinstance(values.get("<<"), dict) else values


def read_yaml(path: PathLike) -> Document:
    reader = _Reader(path)
    try:
        root = yaml.compose(read_commented(path).expandtabs(2), _Loader)
        values = reader.value(root, ()) if root else None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ArgumentError(f"{path}{line}: this is not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, RecursionError):
        raise ArgumentError(f"{path} is not valid YAML: it holds control characters, or nests too deep") from None
    if values is None:
        raise ArgumentError(f"{path} holds no settings")
    return Document(path, values, reader.lines)
