"""Addresses that were completed from environment variables, and how they may be shown."""

import os
import re
from urllib.parse import quote

from visoc.base.errors import ArgumentError
from visoc.base.files import PathLike
from visoc.codec.addresses import display_name, is_address

_VARIABLE = re.compile(r"\$\{(\w+)\}")


class Address(str):
    """`written` still has the variables' names, since a secret can be anywhere in an address."""

    written: str

    def __repr__(self) -> str:
        return repr(shown(self))


def expand(text: str) -> str:
    """`text` with each ${NAME} filled in. A user name or password is escaped, so it may hold any sign."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise ArgumentError(f"the environment variable {match[1]} is not set")
        in_credentials = "://" in text[: match.start()] and "@" in text[match.end() :]
        return quote(os.environ[match[1]], safe=":") if in_credentials else os.environ[match[1]]

    expanded = _VARIABLE.sub(value, text)
    if expanded == text or not is_address(expanded):
        return expanded
    address = Address(expanded)
    address.written = text
    return address


def shown(location: PathLike) -> str:
    return display_name(location.written if isinstance(location, Address) else location)


def hide(message: str, location: PathLike) -> str:
    """A codec's message about `location`, without what the variables hold."""
    return message.replace(display_name(location), shown(location))


def with_name(address: str, name: str) -> str:
    """The address with `name` for each {name}."""
    named = Address(address.replace("{name}", name))
    named.written = getattr(address, "written", address).replace("{name}", name)
    return named
