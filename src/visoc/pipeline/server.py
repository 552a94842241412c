"""The web server of the live page. It only reads."""

from __future__ import annotations

import ipaddress
import json
import logging
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from socketserver import ThreadingTCPServer
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs, urlsplit

from visoc.base.errors import Error
from visoc.pipeline.legs import PipelineError

if TYPE_CHECKING:
    from visoc.pipeline.page import Page

_log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_FILES = {
    "/": ("page.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",  # or any site could show the cameras in an <img>
    "X-Content-Type-Options": "nosniff",
}


def _is_allowed(host: str, page: Page, bound: str) -> bool:
    """Another site can point a name of its own at this machine, but it cannot take an IP address as its name."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        if name in ("localhost", page.host.lower(), *map(str.lower, page.names)):
            return True
        return ipaddress.ip_address(name).is_loopback or not ipaddress.ip_address(bound).is_loopback
    except ValueError:
        return False


class _Server(ThreadingTCPServer):
    allow_reuse_address, daemon_threads, request_queue_size = True, True, 64

    def __init__(self, page: Page) -> None:
        self.page, self.address_family = page, socket.AF_INET6 if ":" in page.host else socket.AF_INET
        self.connections: set[socket.socket] = set()
        super().__init__((page.host, page.port), _Handler)

    def handle_error(self, request: Any, client_address: Any) -> None:
        _log.debug("a request to the live page failed", exc_info=True)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version, timeout, disable_nagle_algorithm = "HTTP/1.1", 30, True

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def _answer(self) -> tuple[HTTPStatus, str, bytes]:
        page, url = self.server.page, urlsplit(self.path)
        if not _is_allowed(self.headers.get("Host", ""), page, self.server.socket.getsockname()[0]):
            return HTTPStatus.FORBIDDEN, "text/plain", b"Use an IP address, or add this name to the page's names.\n"
        if url.path in _FILES:
            name, kind = _FILES[url.path]
            return HTTPStatus.OK, kind, (files("visoc.pipeline") / "web" / name).read_bytes()
        if url.path == "/status.json":
            return HTTPStatus.OK, "application/json", json.dumps(page.describe()).encode()
        if url.path == "/metrics":
            return HTTPStatus.OK, "text/plain; version=0.0.4", page.metrics().encode()
        with suppress(Error, CancelledError):  # the pipeline is ending
            if url.path == "/frame.jpg" and (picture := page.jpeg(parse_qs(url.query).get("channel", [""])[0])):
                return HTTPStatus.OK, "image/jpeg", picture
        return HTTPStatus.NOT_FOUND, "text/plain", b"Not found.\n"

    def do_GET(self) -> None:
        status, kind, body = self._answer()
        self.send_response(status)
        kind += "; charset=utf-8" if kind.startswith("text/") else ""
        for name, value in (_HEADERS | {"Content-Type": kind, "Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: Any) -> None:
        pass


@contextmanager
def serving(page: Page) -> Iterator[str]:
    """Serve the page meanwhile, and give its URL."""
    try:
        server = _Server(page)
    except (OSError, TypeError) as error:  # the second is for a host that cannot be encoded
        cause = getattr(error, "strerror", None) or error
        raise PipelineError(f"cannot serve the live page on {page.host} port {page.port}: {cause}") from error
    with server:
        thread = threading.Thread(target=server.serve_forever, args=(_POLL_SECONDS,), name="visoc-page", daemon=True)
        thread.start()
        try:
            yield f"http://{f'[{page.host}]' if ':' in page.host else page.host}:{server.server_address[1]}/"
        finally:
            server.shutdown()
            thread.join()
            for connection in list(server.connections):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
