"""/metrics, /healthz and /readyz."""

import socket
import socketserver
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder

from stream_nb.errors import StreamNBError

from .monitor import Monitor

_TEXT = "text/plain; charset=utf-8"


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, host: str, port: int, monitor: Monitor) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.monitor = monitor
        self.registry = CollectorRegistry()
        self.registry.register(monitor)
        ProcessCollector(registry=self.registry)
        super().__init__((host, port), _Handler)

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
        self.send_header("X-Content-Type-Options", "nosniff")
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
            return _probe(health.alive and health.ready, b"starting, rebalancing or reconnecting\n")
        return HTTPStatus.NOT_FOUND, _TEXT, b"not found; try /metrics, /healthz or /readyz\n"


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
    threading.Thread(target=server.serve_forever, name="http", daemon=True).start()
    with server:
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_address[1]}"
        finally:
            server.shutdown()
