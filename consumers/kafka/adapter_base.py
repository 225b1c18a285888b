"""What both clients' adapters share: a writer's guard, a member's state, and the quota meter."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from threading import Lock

from stream_nb.records.messages import NO_MESSAGES, Messages

from .port import JOIN_PATIENCE_S, Assignment, KafkaTroubleError

ABORT_TIMEOUT_S = 2


class GuardedWriter(ABC):
    """Refuses all work after a failure, or a failed transaction's offsets could be committed."""

    def __init__(self, translated: Callable[[str], AbstractContextManager[None]]) -> None:
        self._translated = translated
        self._in_transaction = False
        self._failed = False

    @abstractmethod
    def close(self) -> None: ...

    def _take_id(self, transactional_id: str, init_transactions: Callable[[], object]) -> None:
        try:
            with self._doing(f"taking the transactional id {transactional_id!r}"):
                init_transactions()
        except BaseException:
            self.close()
            raise

    @contextmanager
    def _doing(self, what: str) -> Iterator[None]:
        if self._failed:
            raise KafkaTroubleError("a writer cannot be used again after a failure")
        self._failed = True
        with self._translated(what):
            yield
        self._failed = False


class Membership:
    """Follows the client's rebalance callbacks, which may come from another thread."""

    def __init__(self) -> None:
        self.rebalancing = True
        self._since = time.monotonic()
        self._assignment: Assignment | None = None

    def take_assignment(self) -> Assignment | None:
        assignment, self._assignment = self._assignment, None
        return assignment

    def _assigned(self, assignment: Assignment) -> None:
        self._assignment, self.rebalancing = assignment, False

    def _revoked(self, *_: object) -> None:
        if not self.rebalancing:
            self._since = time.monotonic()
        self.rebalancing, self._assignment = True, None

    def _deliverable(self, polled: Messages) -> Messages:
        # Polls come back empty however long a join fails, so the loop would look healthy.
        if self.rebalancing and time.monotonic() - self._since > JOIN_PATIENCE_S:
            raise KafkaTroubleError(f"could not join the group within {JOIN_PATIENCE_S} s")
        return NO_MESSAGES if self.rebalancing or self._assignment else polled


class ThrottleMeter:
    """Delays that overlap, as on several connections, count once."""

    def __init__(self) -> None:
        self._lock = Lock()  # a client reports from its own threads
        self._seconds = self._until = 0.0

    def add(self, seconds: float) -> None:
        """A broker has just asked for this delay."""
        now = time.monotonic()
        with self._lock:
            self._seconds += max(0, now + seconds - max(now, self._until))
            self._until = max(self._until, now + seconds)

    def take(self) -> float:
        with self._lock:
            seconds, self._seconds = self._seconds, 0.0
        return seconds


# It outlives the clients, since throttling may be why a worker has to replace them.
throttled_writes = ThrottleMeter()
