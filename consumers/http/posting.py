"""What POST /predict and POST /events share: who may ask, how much, and on which thread."""

import asyncio
import hmac
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from stream_nb.formats.parsed import MAX_RECORD_BYTES
from stream_nb.records.columns import Rejection

from ..config.service import Config
from ..metrics.durations import Requests
from .answers import Answer, failure
from .openapi import describe_api

_SMALL_BYTES = 4096  # answering these takes less time than handing them to a thread
_MAX_HELD_BYTES = 64 * 2**20  # of larger bodies, together
_BODY_PATIENCE_S = 10
# How long the worker's loop may keep the interpreter from a request; Python's default is 5 ms.
_SWITCH_INTERVAL_S = 0.0005

_NO_TOKEN = failure(401, Rejection("unauthorized", "send the header Authorization: Bearer TOKEN"))
_TOO_SLOW = failure(408, Rejection("too_slow", f"the body took over {_BODY_PATIENCE_S} s"))
_TOO_LARGE = failure(413, Rejection("too_large", f"the body is over {MAX_RECORD_BYTES:,} bytes"))
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    503: {"Retry-After": "1"},
}

T = TypeVar("T")


class PostRoute(ABC):
    """A route that takes JSON records, within limits on size and time."""

    unready: str  # what its probe says while it is not `ready`
    _busy = failure(503, Rejection("busy", "too many large requests are waiting; try again"))

    def __init__(self, config: Config, requests: Requests) -> None:
        self._requests = requests
        self._token = (config.http.bearer_token or "").encode()
        self.description = describe_api(config)
        self._thread = ThreadPoolExecutor(1, "requests")
        self._in_thread = 0  # requests that the thread has or will get
        self._held_bytes = 0
        sys.setswitchinterval(_SWITCH_INTERVAL_S)

    @property
    @abstractmethod
    def ready(self) -> bool:
        """True while it can answer."""

    async def respond(self, request: Request) -> Response:
        """Answer a request, and count its status and duration for the metrics."""
        started = time.perf_counter()
        status, body = await self._answer(request)
        self._requests.add(status, time.perf_counter() - started)
        return Response(body, status, _HEADERS.get(status), "application/json")

    def _allows(self, request: Request) -> bool:
        """Tell whether a request has the bearer token, if one is set. Compare in constant time."""
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        same = hmac.compare_digest(given.strip().encode("latin-1"), self._token)
        return not self._token or (same and scheme.lower() == "bearer")

    async def _answer(self, request: Request) -> Answer:
        """Check the token, read the body within the limits, and answer it."""
        if not self._allows(request):
            return _NO_TOKEN
        if int(request.headers.get("Content-Length", 0)) > MAX_RECORD_BYTES:
            return _TOO_LARGE
        body = bytearray()
        try:
            async with asyncio.timeout(_BODY_PATIENCE_S):
                async for chunk in request.stream():
                    body += chunk
                    self._held_bytes += len(chunk)
                    if len(body) > MAX_RECORD_BYTES:
                        return _TOO_LARGE
                    if len(body) > _SMALL_BYTES and self._held_bytes > _MAX_HELD_BYTES:
                        return self._busy
            return await self._answer_body(bytes(body))
        except (TimeoutError, ClientDisconnect):
            return _TOO_SLOW
        finally:
            self._held_bytes -= len(body)

    @abstractmethod
    async def _answer_body(self, body: bytes) -> Answer:
        """Answer a whole body, from a caller who may ask."""

    async def _work_on(self, size: int, work: Callable[[], T]) -> T:
        """Return the result of work on `size` bytes, which never runs in two threads at once.

        A large body gets a thread, so that probes are answered meanwhile. A small one is worked on
        at once, unless that thread is busy.
        """
        if size <= _SMALL_BYTES and not self._in_thread:
            return work()
        self._in_thread += 1
        try:
            return await asyncio.wrap_future(self._thread.submit(work))
        finally:
            self._in_thread -= 1
