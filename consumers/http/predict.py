"""POST /predict: who may ask, how much, and on which thread it is answered."""

import asyncio
import hmac
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from stream_nb.formats.parsed import MAX_RECORD_BYTES
from stream_nb.records.columns import Rejection

from ..config.service import Config
from ..metrics.monitor import Monitor
from ..worker.committed_copy import CommittedCopy
from .answers import Answer, answer, failure
from .openapi import describe_api

_SMALL_BYTES = 4096  # answering these takes less time than handing them to a thread
_MAX_HELD_BYTES = 64 * 2**20  # of larger bodies, together
_BODY_PATIENCE_S = 10
# How long the worker's loop may keep the interpreter from a request; Python's default is 5 ms.
_SWITCH_INTERVAL_S = 0.0005

_NO_TOKEN = failure(401, Rejection("unauthorized", "send the header Authorization: Bearer TOKEN"))
_NO_MODEL = failure(503, Rejection("no_model", "the worker has not loaded its model yet"))
_BUSY = failure(503, Rejection("busy", "too many large requests are waiting; try again"))
_TOO_SLOW = failure(408, Rejection("too_slow", f"the body took over {_BODY_PATIENCE_S} s"))
_TOO_LARGE = failure(413, Rejection("too_large", f"the body is over {MAX_RECORD_BYTES:,} bytes"))
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    503: {"Retry-After": "1"},
}


class PredictRoute:
    """Answers POST /predict from a copy of the committed model, within limits on size and time."""

    def __init__(self, config: Config, committed: CommittedCopy, monitor: Monitor) -> None:
        self._committed = committed
        self._requests = monitor.count_requests()
        self._token = (config.http.bearer_token or "").encode()
        self.description = describe_api(config)
        self._thread = ThreadPoolExecutor(1, "predict")
        self._in_thread = 0  # requests that the thread has or will get
        self._held_bytes = 0
        sys.setswitchinterval(_SWITCH_INTERVAL_S)

    @property
    def ready(self) -> bool:
        """True once there is a model to answer from."""
        return self._committed.pipeline is not None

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
        """Check the token, read the body within the limits, and predict its records.

        A large body is predicted on a thread, so that probes are answered meanwhile. A small one is
        predicted at once, unless that thread is using the model.
        """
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
                        return _BUSY
            if len(body) <= _SMALL_BYTES and not self._in_thread:
                return self._predict(body)
            self._in_thread += 1
            try:
                return await asyncio.wrap_future(self._thread.submit(self._predict, body))
            finally:
                self._in_thread -= 1
        except (TimeoutError, ClientDisconnect):
            return _TOO_SLOW
        finally:
            self._held_bytes -= len(body)

    def _predict(self, body: bytearray) -> Answer:
        """Return the predictions for a whole body, or 503 while there is no model."""
        pipeline = self._committed.pipeline
        if pipeline is None:
            return _NO_MODEL
        return answer(pipeline, bytes(body), time.time_ns() // 10**6)
