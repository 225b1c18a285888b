"""POST /events, which counts each record as an input topic's, and answers once that commits."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import msgspec

from stream_nb.formats.ids import Id
from stream_nb.join.arrivals import canonical_ids
from stream_nb.records.columns import Rejection
from stream_nb.records.messages import concatenate_messages

from ..config.service import Config
from ..metrics.monitor import Monitor
from .answers import Answer, Posted, failure, first_fault, read_body
from .posting import PostRoute
from .relay import PATIENCE_S, Relay, Waiter

# Checking and sending one record costs nearly as much as for many. So requests that come in quick
# succession wait this long for each other, and a lone one does not wait.
_ROUND_S = 0.04
_Checked = tuple[Posted, Waiter] | Answer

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
        self._gathered: list[bytes] = []
        self._round: asyncio.Task[list[_Checked]]
        self._next_round = 0.0
        self._no_id = Rejection(
            "no_id", f"the record has no id in the field {config.record.id!r}, to know a retry by"
        )

    @property
    def ready(self) -> bool:
        return self._relay.room is not None

    async def _answer_body(self, body: bytes) -> Answer:
        """Send the records unless one is bad, and wait a limited time for all their answers."""
        checked = await self._check_among_others(body)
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

    async def _check_among_others(self, body: bytes) -> _Checked:
        """Check a body together with all that come before the next round of checks."""
        if not self._gathered:
            self._round = asyncio.create_task(self._check_gathered())
        place = len(self._gathered)
        self._gathered.append(body)
        return (await asyncio.shield(self._round))[place]

    async def _check_gathered(self) -> list[_Checked]:
        """Wait until the next round is due, and check the bodies that have gathered by then."""
        await asyncio.sleep(self._next_round - time.monotonic())
        self._next_round = time.monotonic() + _ROUND_S
        bodies = self._gathered
        self._gathered = []
        return await self._work_on(sum(map(len, bodies)), lambda: self._check(bodies))

    def _check(self, bodies: list[bytes]) -> list[_Checked]:
        """Return, for each body, its records with their ids, or its first error."""
        room = self._relay.room
        if room is None:
            return [failure(503, _NOT_CONNECTED, counted="no")] * len(bodies)
        if self._config is not self._monitor.config:  # a rename changes which labels are allowed
            self._config = self._monitor.config
            self._decoder = self._config.decoder()
        now = time.time_ns() // 10**6
        read = [read_body(body, now) for body in bodies]
        checked = self._check_records([each for each in read if isinstance(each, Posted)], room)
        return [next(checked) if isinstance(each, Posted) else each for each in read]

    def _check_records(self, requests: list[Posted], room: int) -> Iterator[_Checked]:
        """Decode the requests' records at once, or request by request if one of them is bad."""
        messages = concatenate_messages([each.messages for each in requests if each.messages])
        decoded = self._decoder.decode(messages)
        if len(decoded.positions) == len(messages):
            ids = iter(decoded.ids)
            for posted in requests:
                yield self._with_ids(posted, islice(ids, len(posted.messages)), room)
        elif len(requests) > 1:
            for posted in requests:
                yield from self._check_records([posted], room)
        else:
            fault = first_fault(requests[0], decoded.positions, decoded.dead_letters)
            assert fault
            yield fault

    def _with_ids(self, posted: Posted, given: Iterable[Id], room: int) -> _Checked:
        """Return a request's records with their ids, spelled as in the join, or the first error."""
        ids = [id or b"" for id in canonical_ids(list(given))]
        values = [value or b"" for value in posted.messages.values]
        for index, (id, value) in enumerate(zip(ids, values, strict=True)):
            if not id:
                return posted.failure(400, self._no_id, index)
            if len(id) + len(value) > room:
                why = Rejection("too_large", f"the record is over its topic's {room:,} bytes")
                return posted.failure(413, why, index)
        return posted, Waiter(ids, values)
