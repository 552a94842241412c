"""Stream addresses, which may hold a camera's password."""

import re

from visoc.base.files import PathLike

_ADDRESS = re.compile(r"([a-z][a-z0-9+.-]+://)(.*@)?([^@]*)", re.IGNORECASE | re.DOTALL)
_SECRET_FIELD = re.compile(r"((?:pass\w*|pwd|pas|token|key|secret|auth\w*|sig\w*)=)[^&;]*", re.IGNORECASE)


def is_address(source: PathLike) -> bool:
    return isinstance(source, str) and bool(_ADDRESS.fullmatch(source))


def is_camera(source: PathLike) -> bool:
    """A V4L2 device."""
    return str(source).startswith(("/dev/video", "/dev/v4l/"))


def is_live(source: PathLike) -> bool:
    """Whether reading may have to wait. An address can still turn out to be a file; see the reader's `live`."""
    return is_address(source) or is_camera(source)


def display_name(source: PathLike) -> str:
    """A source as it may be shown or logged: without user and password, wherever the address has them."""
    if not (isinstance(source, str) and (parts := _ADDRESS.fullmatch(source))):
        return str(source)
    scheme, credentials, rest = parts.groups()
    if credentials and _SECRET_FIELD.search(credentials):  # the @ was inside a later password
        return f"{scheme}***"
    return scheme + ("***@" if credentials else "") + _SECRET_FIELD.sub(r"\1***", rest)
