"""The worker's HTTP server: uvicorn in a thread, with a cap on its connections."""

import asyncio
import ipaddress
import resource
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from stream_nb.errors import StreamNBError

from ..live_page.live import SAMPLE_EVERY_S, LiveView
from ..metrics.monitor import Monitor
from .predict import PredictRoute
from .routes import routes

# Longer than a load balancer keeps an idle connection, often 60 s and at times 600. If the worker
# closed first, a request sent at that moment would get a 502.
_KEEP_ALIVE_S = 620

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


class _CappedConnection(H11Protocol):
    """Leaves 3/4 of the open files to Kafka. A new client replaces an old one, so probes get in."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.opened = time.monotonic()
        super().connection_made(transport)
        cap = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4, 1024)
        if len(self.connections) > cap:
            peers = [peer for peer in self.connections if isinstance(peer, _CappedConnection)]
            # The newer half is spared: their requests may not have been read yet.
            older = sorted(peers, key=lambda peer: peer.opened)[: cap // 2]
            dropped = min(older, key=_CappedConnection.awaits_answer)
            self.connections.discard(dropped)
            dropped.transport.abort()

    def awaits_answer(self) -> bool:
        return bool(self.cycle) and not (self.cycle.more_body or self.cycle.response_started)


class _Server(uvicorn.Server):
    def __init__(
        self,
        host: str,
        listener: socket.socket,
        monitor: Monitor,
        predict: PredictRoute | None,
        live: LiveView,
    ) -> None:
        self._host, self._listener, self._live = host, listener, live
        self._on_loopback = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
        config = uvicorn.Config(
            routes(monitor, self._live, self._may_show_page, predict),
            http=_CappedConnection,
            ws="none",
            loop="asyncio",
            workers=1,
            backlog=4,  # asyncio accepts this many at once, before the cap sees them
            h11_max_incomplete_event_size=2**16,
            headers=list(_HEADERS.items()),
            server_header=False,
            proxy_headers=False,
            log_config=None,
            log_level="error",  # scrapes, probes and bad requests would drown the worker's log
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=1,
        )
        super().__init__(config)

    async def on_tick(self, counter: int) -> bool:
        """Runs ten times a second, so history grows whether or not anyone looks."""
        if counter == 0:
            self._listener.listen(socket.SOMAXCONN)  # `backlog` also cut the kernel's queue
        if counter % round(10 * SAMPLE_EVERY_S) == 0:
            self._live.sample()
        return await super().on_tick(counter)

    def _may_show_page(self, host_header: str) -> bool:
        """A web site could point its own name at loopback, and so read users' ids from here."""
        if not self._on_loopback:
            return True
        try:
            name = urlsplit(f"//{host_header}").hostname or ""
            own_names = ("localhost", self._host.lower())
            return name in own_names or ipaddress.ip_address(name).is_loopback
        except ValueError:
            return False


@contextmanager
def http_server(
    host: str,
    port: int,
    monitor: Monitor,
    predict: PredictRoute | None = None,
    live: LiveView | None = None,
) -> Iterator[str]:
    """Serves in the background, and gives its URL. Port 0 picks a free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with ExitStack() as stack:
        try:
            # asyncio turns off Nagle's delay only where the protocol is named.
            listener = stack.enter_context(socket.socket(family, proto=socket.IPPROTO_TCP))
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
        server = _Server(host, listener, monitor, predict, live)
        thread = threading.Thread(target=server.run, args=[[listener]], name="http", daemon=True)
        thread.start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
