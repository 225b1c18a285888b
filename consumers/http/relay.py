"""Carrying requests to POST /events into `<name>.events`, and their answers back from Kafka.

Any worker does so, in threads with clients of their own, whoever owns that topic.
"""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

import structlog

from stream_nb.errors import StreamNBError

from ..config.service import Config
from ..kafka.connect import connect
from ..kafka.port import Cluster, Partition
from ..kafka.retries import REQUEST_HEADER, Answers
from ..kafka.size_limits import message_room
from ..metrics.health import Health
from ..runtime.background import in_background

log = structlog.get_logger()

PATIENCE_S = 5  # from a request's body to its answer, or else to 503
MAX_WAITING_REQUESTS = 500  # which leaves connections for the probes
MAX_WAITING_RECORDS = 20_000
_TURN_S = 0.2
_RETRY_S = 1
_POLL_RECORDS = 10_000


@dataclass(eq=False)
class Waiter:
    """One request's records, and those of their answers that have come."""

    ids: Sequence[bytes]
    values: Sequence[bytes]
    since: float = field(default_factory=time.monotonic)
    answers: Answers = field(default_factory=dict)
    done: Future[None] = field(default_factory=Future)  # all have come, or no more will

    @cached_property
    def distinct(self) -> int:
        """The number of answers to wait for, since an array may have an id twice."""
        return len(set(self.ids))

    def finish(self) -> None:
        with suppress(InvalidStateError):  # it has finished, or its caller has given up
            self.done.set_result(None)


class Relay:
    """The requests that wait for their answers. Any thread may use it."""

    def __init__(self) -> None:
        self.room: int | None = None  # the bytes that a record may have; None while not connected
        self._changed = threading.Condition()
        self._waiting: set[Waiter] = set()
        self._records = 0  # in the waiting requests
        self._by_id: dict[bytes, set[Waiter]] = {}
        self._unsent: list[Waiter] = []

    def enter(self, waiter: Waiter) -> bool:
        """Queue a request until it `leave`s. Return False if too many wait already."""
        with self._changed:
            records = self._records + len(waiter.ids)
            if len(self._waiting) >= MAX_WAITING_REQUESTS or records > MAX_WAITING_RECORDS:
                return False
            self._waiting.add(waiter)
            self._records = records
            for id in waiter.ids:
                self._by_id.setdefault(id, set()).add(waiter)
            self._unsent.append(waiter)
            self._changed.notify()
        return True

    def leave(self, waiter: Waiter) -> bool:
        """Stop waiting for a request's answers, and return whether it may have reached Kafka."""
        with self._changed:
            self._waiting.remove(waiter)
            self._records -= len(waiter.ids)
            for id in set(waiter.ids):
                self._by_id[id].remove(waiter)
                if not self._by_id[id]:
                    del self._by_id[id]
            sent = waiter not in self._unsent
            if not sent:
                self._unsent.remove(waiter)
        return sent

    def take_unsent(self, timeout: float) -> list[Waiter]:
        """Wait for requests to send. One that is overdue, as after a pause, is never sent."""
        with self._changed:
            self._changed.wait(0 if self._due() else timeout)
            due = self._due()
            self._unsent = [waiter for waiter in self._unsent if waiter not in due]
        return due

    def deliver(self, id: bytes, answer: bytes) -> None:
        """Give a committed answer to every request that waits for this id."""
        with self._changed:
            for waiter in self._by_id.get(id, ()):
                waiter.answers[id] = answer
                if len(waiter.answers) == waiter.distinct:
                    waiter.finish()

    def disconnect(self) -> None:
        """Refuse new requests, and end the waiting ones, whose answers could be missed now."""
        with self._changed:
            self.room = None
            for waiter in self._waiting:
                waiter.finish()

    def _due(self) -> list[Waiter]:
        oldest = time.monotonic() - PATIENCE_S
        return [
            waiter for waiter in self._unsent if waiter.since > oldest and not waiter.done.done()
        ]


class RelayClients:
    """One connection's sending and listening. After an error, only a new one is safe."""

    def __init__(self, cluster: Cluster, config: Config, relay: Relay, cleanup: ExitStack) -> None:
        self._relay = relay
        self._topic = config.events_topic
        answers = Partition(config.answers_topic, 0)
        self._writer = cleanup.enter_context(closing(cluster.writer()))
        self._reader = cleanup.enter_context(closing(cluster.reader()))
        # Before any request is sent, so that its answer lies ahead.
        self._reader.seek(cluster.offsets([answers], "stable"))
        relay.room = message_room(cluster, self._topic)
        cleanup.callback(relay.disconnect)

    def send(self, timeout: float = _TURN_S) -> None:
        """Append the new requests to the topic, each array's records in their order."""
        waiters = self._relay.take_unsent(timeout)
        ids = [id for waiter in waiters for id in waiter.ids]
        if ids:
            values = [value for waiter in waiters for value in waiter.values]
            self._writer.send_many(self._topic, ids, values, None, [[REQUEST_HEADER]] * len(ids))
            self._writer.flush()

    def listen(self) -> None:
        """Pass on the answers that have been committed."""
        polled = self._reader.poll(_TURN_S, _POLL_RECORDS)
        for id, answer in zip(polled.keys, polled.values, strict=True):
            if id and answer:
                self._relay.deliver(id, answer)


def relaying(config: Config, relay: Relay, health: Health) -> AbstractContextManager[None]:
    """Keep the relay connected in the background, until the block ends."""
    work = partial(_relay_until, config=config, relay=relay, health=health)
    return in_background("answers", work, _RETRY_S, relay.disconnect)


def _relay_until(stop: threading.Event, config: Config, relay: Relay, health: Health) -> None:
    """Connect whenever the worker is ready, so its topics exist, and again after each failure."""
    while not stop.wait(_TURN_S / 4):
        if not health.ready:
            continue
        try:
            with ExitStack() as cleanup:
                cluster = cleanup.enter_context(closing(connect(config.kafka)))
                clients = RelayClients(cluster, config, relay, cleanup)
                _repeat_both(clients.send, clients.listen, stop, relay.disconnect)
        except StreamNBError as error:
            log.warning("POST /events is connecting again", cause=str(error))
            stop.wait(_RETRY_S)


def _repeat_both(
    first: Callable[[], None],
    second: Callable[[], None],
    stop: threading.Event,
    on_failure: Callable[[], None],
) -> None:
    """Call each function over and over, in a thread each, until `stop` or until either raises."""
    failures: list[Exception] = []

    def repeat(call: Callable[[], None]) -> None:
        try:
            while not (stop.is_set() or failures):
                call()
        except Exception as error:
            failures.append(error)
            on_failure()

    other = threading.Thread(target=repeat, args=(first,), name="events", daemon=True)
    other.start()
    repeat(second)
    other.join()
    if failures:
        raise failures[0]
