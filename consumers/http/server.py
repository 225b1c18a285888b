"""The worker's HTTP server: uvicorn in a thread, with a cap on open connections."""

import asyncio
import ipaddress
import resource
import socket
import threading
from collections.abc import Awaitable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any, TypeVar
from urllib.parse import urlsplit

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from stream_nb.errors import StreamNBError

from ..live_page.live import SAMPLE_EVERY_S, LiveView
from ..metrics.monitor import Monitor
from .posting import PostRoute
from .routes import routes

# Longer than a load balancer keeps an idle connection, often 60 s and at times 600. If the worker
# closed first, a request sent at that moment would get a 502.
_KEEP_ALIVE_S = 620
_MAX_CONNECTIONS = 1024
_MAX_HEADER_BYTES = 2**16
# asyncio accepts this many connections in a turn of its loop, and closes dropped ones a few turns
# later. So this bounds how far the open files can overshoot the cap.
_ACCEPTS_AT_ONCE = 4

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self';"
    " img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
    " require-trusted-types-for 'script'"
)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
}

T = TypeVar("T")
_Client = tuple[str, int]  # its host and port


class _CappedListener(socket.socket):
    """A listening socket that drops an old connection for each new one over a cap.

    Slow clients then can neither use up the files that Kafka needs, nor keep the probes out.
    uvicorn's `limit_concurrency` would leave their sockets open, and answer the probes with 503.
    """

    def __init__(self, family: socket.AddressFamily) -> None:
        # asyncio turns off Nagle's delay only where the protocol is named.
        super().__init__(family, proto=socket.IPPROTO_TCP)
        self.being_answered: set[_Client] = set()
        self._clients: dict[socket.socket, _Client] = {}  # oldest first; some have since closed

    def listen(self, backlog: int = 0, /) -> None:
        """Listen with the longest queue. asyncio would cut it to `_ACCEPTS_AT_ONCE`."""
        super().listen(socket.SOMAXCONN)

    def accept(self) -> tuple[socket.socket, Any]:
        """Accept a connection, and keep to a quarter of the limit on open files."""
        connection, address = super().accept()
        self._clients[connection] = address[:2]
        cap = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4, _MAX_CONNECTIONS)
        if len(self._clients) > cap:
            self._clients = {c: client for c, client in self._clients.items() if c.fileno() >= 0}
        if len(self._clients) > cap:
            self._drop_one()
        return connection, address

    def _drop_one(self) -> None:
        """End the oldest connection that is not being answered, or else the oldest of all."""
        # The newer half is spared: their requests may not have been read yet.
        older = islice(self._clients, len(self._clients) // 2)
        dropped = min(older, key=lambda each: self._clients[each] in self.being_answered)
        del self._clients[dropped]
        with suppress(OSError):  # the client has already gone
            dropped.shutdown(socket.SHUT_RDWR)  # the server sees the end, and closes it


def _tracking_answers(app: ASGIApp, being_answered: set[_Client]) -> ASGIApp:
    """Wrap an app so that `being_answered` holds the clients for which it is at work.

    A client is left out while the app waits for it to send or to read, as a slow one makes it.
    """

    async def tracked(scope: Scope, receive: Receive, send: Send) -> None:
        client = scope["client"]

        async def wait_for_client(transfer: Awaitable[T]) -> T:
            being_answered.discard(client)
            result = await transfer
            being_answered.add(client)
            return result

        being_answered.add(client)
        try:
            await app(
                scope,
                lambda: wait_for_client(receive()),
                lambda message: wait_for_client(send(message)),
            )
        finally:
            being_answered.discard(client)

    return tracked


def _uvicorn_server(app: ASGIApp) -> uvicorn.Server:
    """Return a quiet HTTP/1.1 server for the app, which adds the security headers."""
    config = uvicorn.Config(
        app,
        http="h11",
        ws="none",
        lifespan="off",
        workers=1,
        backlog=_ACCEPTS_AT_ONCE,
        h11_max_incomplete_event_size=_MAX_HEADER_BYTES,
        headers=list(_HEADERS.items()),
        server_header=False,
        proxy_headers=False,
        log_config=None,
        log_level="error",  # scrapes, probes and bad requests would drown the worker's log
        timeout_keep_alive=_KEEP_ALIVE_S,
        timeout_graceful_shutdown=1,
    )
    return uvicorn.Server(config)


def _serve(server: uvicorn.Server, listener: socket.socket, live: LiveView) -> None:
    """Serve until told to exit, and sample the live page's charts whether or not anyone looks."""

    async def sample() -> None:
        while True:
            live.sample()
            await asyncio.sleep(SAMPLE_EVERY_S)

    async def serve_and_sample() -> None:
        async with asyncio.TaskGroup() as tasks:
            sampling = tasks.create_task(sample())
            await server.serve([listener])
            sampling.cancel()

    # Another kind of loop, such as uvloop's, would not call the listener's `accept`.
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(serve_and_sample())


def _is_allowed_host(listen_host: str, listen_ip: str, host_header: str) -> bool:
    """Tell whether a request with this Host header may see the page or ask for predictions.

    A server on loopback takes only local names. Otherwise a web site could point its own name at
    loopback (DNS rebinding), and so read users' ids from here.
    """
    if not ipaddress.ip_address(listen_ip).is_loopback:
        return True
    try:
        name = urlsplit(f"//{host_header}").hostname or ""
        return name in ("localhost", listen_host.lower()) or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


@contextmanager
def http_server(
    host: str,
    port: int,
    monitor: Monitor,
    predict: PostRoute | None = None,
    live: LiveView | None = None,
    events: PostRoute | None = None,
) -> Iterator[str]:
    """Serve the routes in a background thread, and yield their URL. Port 0 picks a free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with ExitStack() as stack:
        try:
            listener = stack.enter_context(_CappedListener(family))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((host, port))
            listener.listen()
        except OSError as error:
            raise StreamNBError(
                f"cannot listen on {host}:{port}: {error.strerror}. Give each worker a port of its"
                " own with `http.listen` or STREAM_NB_HTTP__LISTEN."
            ) from None
        live = live or LiveView(monitor)
        live.name = f"{socket.gethostname()}:{listener.getsockname()[1]}"
        is_allowed_host = partial(_is_allowed_host, host, listener.getsockname()[0])
        app = routes(monitor, live, is_allowed_host, predict, events)
        server = _uvicorn_server(_tracking_answers(app, listener.being_answered))
        thread = threading.Thread(
            target=_serve, args=(server, listener, live), name="http", daemon=True
        )
        thread.start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
