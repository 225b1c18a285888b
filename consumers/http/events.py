"""POST /events, which counts each record as an input topic's, and answers once that commits."""

import asyncio
import time
from contextlib import suppress

import msgspec

from stream_nb.records.columns import Rejection
from stream_nb.records.values import as_text

from ..config.service import Config
from ..metrics.monitor import Monitor
from .answers import Answer, Posted, failure, first_fault, read_body
from .posting import PostRoute
from .relay import PATIENCE_S, Relay, Waiter

_AGAIN = "send it again, with the same id"
_NOT_CONNECTED = Rejection("not_connected", f"the worker is not connected to Kafka; {_AGAIN}")
_BUSY = Rejection("busy", f"too many requests are waiting; {_AGAIN}")
_UNCONFIRMED = Rejection("unconfirmed", f"no commit was seen within {PATIENCE_S} s; {_AGAIN}")


class EventsRoute(PostRoute):
    """Checks a request's records, hands them to the relay, and waits for their predictions."""

    unready = "POST /events is not connected to Kafka"
    _busy = failure(503, _BUSY, counted="no")

    def __init__(self, config: Config, relay: Relay, monitor: Monitor) -> None:
        super().__init__(config, monitor.count_requests("event_"))
        self._relay = relay
        self._monitor = monitor
        self._config = config
        self._decoder = config.decoder()
        self._no_id = Rejection(
            "no_id", f"the record has no id in the field {config.record.id!r}, to know a retry by"
        )

    @property
    def ready(self) -> bool:
        return self._relay.room is not None

    async def _answer_body(self, body: bytes) -> Answer:
        """Send the records unless one is bad, and wait a limited time for all their answers."""
        checked = await self._work_on(body, self._check)
        if isinstance(checked, Answer):
            return checked
        posted, waiter = checked
        if not waiter.ids:
            return posted.answer([])
        if not self._relay.enter(waiter):
            return self._busy
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.wrap_future(waiter.done), PATIENCE_S)
        finally:
            sent = self._relay.leave(waiter)
        if len(waiter.answers) < waiter.distinct:
            why = _UNCONFIRMED if sent else _NOT_CONNECTED
            return failure(503, why, counted="maybe" if sent else "no")
        answers = [waiter.answers[id] for id in waiter.ids]
        for index, answer in enumerate(answers):
            if answer.startswith(b'{"reason"'):  # the owner made a dead letter of it
                why = Rejection(**msgspec.json.decode(answer))
                return posted.failure(422, why, index, counted="maybe")
        return posted.answer(answers)

    def _check(self, body: bytes) -> tuple[Posted, Waiter] | Answer:
        """Return the records with their ids, spelled as in the join, or the first error."""
        room = self._relay.room
        if room is None:
            return failure(503, _NOT_CONNECTED, counted="no")
        posted = read_body(body, time.time_ns() // 10**6)
        if isinstance(posted, Answer):
            return posted
        if not posted.messages:
            return posted, Waiter([], [])
        if self._config is not self._monitor.config:  # a rename changes which labels are allowed
            self._config = self._monitor.config
            self._decoder = self._config.decoder()
        decoded = self._decoder.decode(posted.messages)
        if fault := first_fault(posted, decoded.positions, decoded.dead_letters):
            return fault
        ids = [(str(id) if type(id) is int else as_text(id) or "").encode() for id in decoded.ids]
        values = [value or b"" for value in posted.messages.values]
        for index, (id, value) in enumerate(zip(ids, values, strict=True)):
            if not id:
                return posted.failure(400, self._no_id, index)
            if len(id) + len(value) > room:
                why = Rejection("too_large", f"the record is over its topic's {room:,} bytes")
                return posted.failure(413, why, index)
        return posted, Waiter(ids, values)
