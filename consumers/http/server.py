"""/metrics, /healthz, /readyz and the live page."""

import ipaddress
import socket
import socketserver
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder

from stream_nb.errors import StreamNBError

from ..monitoring.collector import Collector
from ..monitoring.live import SAMPLE_EVERY_S, LiveView
from ..monitoring.monitor import Monitor

_TEXT = "text/plain; charset=utf-8"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self';"
        " img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
        " require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
}
_FOREIGN_HOST = b"the live page listens on loopback: open it as localhost or 127.0.0.1\n"


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, host: str, port: int, monitor: Monitor) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.monitor = monitor
        self.registry = CollectorRegistry()
        self.registry.register(Collector(monitor))
        ProcessCollector(registry=self.registry)
        self.assets = _page_assets()
        self.live = LiveView(monitor)
        self._next_sample = 0.0
        self._own_names = ("localhost", host.lower())
        super().__init__((host, port), _Handler)

    def service_actions(self) -> None:
        """Runs between requests and on a timer, so history grows whether or not anyone looks."""
        if time.monotonic() >= self._next_sample:
            self._next_sample = time.monotonic() + SAMPLE_EVERY_S
            self.live.sample()

    def may_show_page(self, host_header: str) -> bool:
        """A web site could point its own name at loopback, and so read users' ids from here."""
        if not ipaddress.ip_address(self.socket.getsockname()[0]).is_loopback:
            return True
        try:
            name = urlsplit(f"//{host_header}").hostname or ""
            return name in self._own_names or ipaddress.ip_address(name).is_loopback
        except ValueError:
            return False

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a client that hung up is no news
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        status, content_type, body = self._route(self.path.partition("?")[0])
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes and probes would drown the worker's log."""

    def _route(self, path: str) -> tuple[HTTPStatus, str, bytes]:
        health = self.server.monitor.health
        if path == "/metrics":
            encode, content_type = choose_encoder(self.headers.get("Accept", ""))
            return HTTPStatus.OK, content_type, encode(self.server.registry)
        if path == "/healthz":
            return _probe(health.alive, b"the worker's loop has stalled\n")
        if path == "/readyz":
            return _probe(health.serving, b"starting, rebalancing or reconnecting\n")
        if path != "/live.json" and path not in self.server.assets:
            return HTTPStatus.NOT_FOUND, _TEXT, b"not found; try /, /metrics, /healthz or /readyz\n"
        if not self.server.may_show_page(self.headers.get("Host", "")):
            return HTTPStatus.FORBIDDEN, _TEXT, _FOREIGN_HOST
        if path == "/live.json":
            return HTTPStatus.OK, "application/json", self.server.live.json()
        return HTTPStatus.OK, *self.server.assets[path]


def _page_assets() -> dict[str, tuple[str, bytes]]:
    """Each file's content type and content, by its route."""
    shared_style = files("stream_nb.report") / "templates" / "report.css"
    assets = {
        f"/{file.name}": (f"{kind}; charset=utf-8", file.read_bytes())
        for file in (shared_style, *(files("stream_nb.consumers.monitoring") / "page").iterdir())
        if (kind := _TYPES.get(PurePath(file.name).suffix))
    }
    assets["/"] = assets.pop("/index.html")
    return assets


def _probe(passed: bool, failure: bytes) -> tuple[HTTPStatus, str, bytes]:
    if passed:
        return HTTPStatus.OK, _TEXT, b"ok\n"
    return HTTPStatus.SERVICE_UNAVAILABLE, _TEXT, failure


@contextmanager
def http_server(host: str, port: int, monitor: Monitor) -> Iterator[str]:
    """Serves in the background, and gives its URL. Port 0 picks a free one."""
    try:
        server = _Server(host, port, monitor)
    except OSError as error:
        raise StreamNBError(
            f"cannot listen on {host}:{port}: {error.strerror}. Give each worker a port of its own"
            " with `http.listen` or STREAM_NB_HTTP__LISTEN."
        ) from None
    threading.Thread(target=server.serve_forever, args=[0.1], name="http", daemon=True).start()
    with server:
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_address[1]}"
        finally:
            server.shutdown()
