"""The rule that polled messages wait until the registry has given their schemas."""

from collections.abc import Sequence

import structlog

from stream_nb.records.messages import NO_MESSAGES, Messages, concatenate_messages

from ...kafka.port import Partition
from ...metrics.monitor import Monitor
from ...registry.client import RegistryDownError
from ...registry.schemas import RETRY_S, FetchedSchemas
from ...runtime.clock import Clock
from .rule import Rule

log = structlog.get_logger()

_MAX_RETRY_S = 5
_RETRY_SHARE = 0.25  # of an outage so far, which is added to the pause before the next try
_REMINDER_S = 60


class SchemaGate(Rule):
    """Stalls the worker while a schema is missing, so that an outage makes no dead letters."""

    def __init__(self, schemas: FetchedSchemas, monitor: Monitor, clock: Clock) -> None:
        self._schemas = schemas
        self._monitor = monitor
        self._clock = clock
        self._held = NO_MESSAGES
        self._next_try = 0.0
        self._next_warning = 0.0
        self._down_since: float | None = None
        monitor.registry(None)

    def assign(self, partitions: Sequence[Partition]) -> None:
        self._held = NO_MESSAGES
        self._end_outage()

    def admit(self, polled: Messages, limit: int) -> Messages:
        """Return all held messages once their schemas are known, and until then none."""
        self._held = concatenate_messages([part for part in (self._held, polled) if part])
        if not self._held or not self._fetch_schemas():
            return NO_MESSAGES
        admitted = self._held
        self._held = NO_MESSAGES
        return admitted

    @property
    def stalled(self) -> bool:
        return bool(self._held)

    def _fetch_schemas(self) -> bool:
        """Ask the registry, unless it is too soon. Return whether it has answered for all."""
        now = self._clock.monotonic()
        if now < self._next_try:
            return False
        try:
            answered = self._schemas.fetch(self._held)
        except RegistryDownError as down:
            self._note_outage(down, now)
            return False
        self._end_outage()
        if not answered:
            self._next_try = now + RETRY_S
        return answered

    def _note_outage(self, down: RegistryDownError, now: float) -> None:
        """Put off the next try, for longer as the outage lasts, and warn of it now and then."""
        if self._down_since is None:
            self._down_since = now
        pause = RETRY_S + (now - self._down_since) * _RETRY_SHARE
        self._next_try = now + min(pause, _MAX_RETRY_S)
        self._monitor.registry(str(down))
        if now >= self._next_warning:
            self._next_warning = now + _REMINDER_S
            log.warning("waiting for the registry; nothing is lost", cause=str(down))

    def _end_outage(self) -> None:
        """Note that the worker no longer waits for the registry, and say so if it did."""
        if self._down_since is not None:
            log.info("no longer waiting for the registry")
            self._monitor.registry(None)
        self._down_since = None
        self._next_warning = 0.0
