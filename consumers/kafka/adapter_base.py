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
    """The base of both writers, which refuses all work once any call has failed.

    Otherwise the offsets of a transaction that lost messages could still be committed. `translated`
    is a context manager that turns the client's errors into the port's.
    """

    def __init__(self, translated: Callable[[str], AbstractContextManager[None]]) -> None:
        self._translated = translated
        self._in_transaction = False
        self._failed = False

    @abstractmethod
    def close(self) -> None:
        """Abort any open transaction, and release the client."""

    def _take_id(self, transactional_id: str, init_transactions: Callable[[], object]) -> None:
        """Fence the id's former holder. Close on failure, since the caller then gets no writer."""
        try:
            with self._doing(f"taking the transactional id {transactional_id!r}"):
                init_transactions()
        except BaseException:
            self.close()
            raise

    @contextmanager
    def _doing(self, what: str) -> Iterator[None]:
        """Guard a call to the client: translate its errors, and refuse later calls if it fails.

        `what` describes the call in error messages.
        """
        if self._failed:
            raise KafkaTroubleError("a writer cannot be used again after a failure")
        self._failed = True
        with self._translated(what):
            yield
        self._failed = False


class Membership:
    """The base of both group members, which tracks whether the group is rebalancing.

    The client's rebalance callbacks set its state, and may come from another thread.
    """

    def __init__(self) -> None:
        self.rebalancing = True
        self._rebalancing_since = time.monotonic()
        self._assignment: Assignment | None = None

    def take_assignment(self) -> Assignment | None:
        """Return the assignment that the last rebalance brought, once, and then None."""
        assignment = self._assignment
        self._assignment = None
        return assignment

    def _assigned(self, assignment: Assignment) -> None:
        """Note that a rebalance has ended with this assignment."""
        self._assignment = assignment
        self.rebalancing = False

    def _revoked(self, *_: object) -> None:
        """Note that a rebalance has begun, which voids any assignment that was not yet taken."""
        if not self.rebalancing:
            self._rebalancing_since = time.monotonic()
        self.rebalancing = True
        self._assignment = None

    def _deliverable(self, polled: Messages) -> Messages:
        """Return the polled messages, or none during a rebalance or before its result is taken.

        They would come from offsets that the caller has not chosen. Raise if joining takes too
        long.
        """
        # Polls come back empty however long a join fails, so the loop would look healthy.
        if self.rebalancing and time.monotonic() - self._rebalancing_since > JOIN_PATIENCE_S:
            raise KafkaTroubleError(f"could not join the group within {JOIN_PATIENCE_S} s")
        return NO_MESSAGES if self.rebalancing or self._assignment else polled


class ThrottleMeter:
    """A tally of the time for which brokers have delayed writes, to enforce a quota.

    Delays that overlap, as on several connections, count once.
    """

    def __init__(self) -> None:
        self._lock = Lock()  # a client reports from its own threads
        self._seconds = self._until = 0.0

    def add(self, seconds: float) -> None:
        """Count a delay that starts now, less the part that earlier delays already cover."""
        now = time.monotonic()
        with self._lock:
            self._seconds += max(0, now + seconds - max(now, self._until))
            self._until = max(self._until, now + seconds)

    def take(self) -> float:
        """Return the seconds of delay since the last call, and reset the tally."""
        with self._lock:
            seconds = self._seconds
            self._seconds = 0.0
        return seconds


# It outlives the clients, since throttling may be why a worker has to replace them.
throttled_writes = ThrottleMeter()
