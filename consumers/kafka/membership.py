"""What both clients' group members must do alike."""

import time

from stream_nb.records.messages import NO_MESSAGES, Messages

from .port import JOIN_PATIENCE_S, Assignment, KafkaTroubleError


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
