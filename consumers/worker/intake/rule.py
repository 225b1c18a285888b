"""The interface of a rule that holds input back, and the intake that applies all such rules."""

import math
from collections.abc import Collection, Sequence

from stream_nb.records.messages import Messages

from ...kafka.port import Member, Offsets, Partition
from ...model_store.learning_log import Watermark

IDLE_POLL_S = 0.2


class Rule:
    """A reason to keep polled messages from the pipeline, or to leave partitions unread.

    The defaults hold nothing back, so a rule overrides only what it needs.
    """

    def assign(self, partitions: Sequence[Partition]) -> None:
        """Start on a new assignment. Drop all held messages, since they will be read again."""

    def admit(self, polled: Messages, limit: int) -> Messages:
        """Take messages in, and return those that may go on, in each partition's own order.

        `limit` is the most records that a step should take.
        """
        return polled

    def after_steps(self) -> None:
        """Do the rule's own work. All that was admitted has been committed."""

    @property
    def first_held(self) -> Offsets:
        """The offset of each partition's first held message, which no commit may pass."""
        return {}

    @property
    def watermarks(self) -> dict[Partition, Watermark]:
        """The watermarks to log with the step that finishes what was admitted."""
        return {}

    @property
    def paused(self) -> Collection[Partition]:
        """The partitions that the next poll must not read."""
        return ()

    @property
    def poll_timeout(self) -> float:
        """The seconds that the next poll may wait for messages."""
        return IDLE_POLL_S

    @property
    def max_records(self) -> float:
        """The most records that the next turn should take."""
        return math.inf

    @property
    def stalled(self) -> bool:
        """Tell whether the worker must read nothing and commit nothing for now."""
        return False


class Intake:
    """Polls a group member, and passes the messages through each rule in turn."""

    def __init__(self, member: Member, rules: Sequence[Rule]) -> None:
        self._member = member
        self._rules = rules
        self._partitions: Sequence[Partition] = []
        self._reading: Sequence[Partition] = []

    def assign(self, partitions: Sequence[Partition], offsets: Offsets) -> None:
        """Read these partitions, from these offsets."""
        self._member.seek(offsets)
        self._partitions = partitions
        self._reading = partitions
        for rule in self._rules:
            rule.assign(partitions)
        self._pause_and_resume()

    def limit(self, records: int) -> int:
        """Return this number of records for a turn, or fewer if a rule asks for that."""
        return int(min(records, *(rule.max_records for rule in self._rules)))

    def poll(self, limit: int, *, wait: bool) -> Messages:
        """Fetch up to `limit` messages for `admit`, waiting no longer than any rule allows."""
        timeout = min(rule.poll_timeout for rule in self._rules)
        if self.stalled:
            timeout = IDLE_POLL_S  # no work can be done, so a shorter poll would only spin
        elif not wait:
            timeout = 0
        return self._member.poll(timeout, limit)

    def admit(self, messages: Messages, limit: int) -> Messages:
        """Return the messages, polled now or earlier, that every rule lets through."""
        for rule in self._rules:
            messages = rule.admit(messages, limit)
            if rule.stalled:
                self._pause_and_resume()
                break
        return messages

    def after_steps(self) -> None:
        """Let each rule work, and choose the partitions of the next poll."""
        for rule in self._rules:
            rule.after_steps()
        self._pause_and_resume()

    @property
    def stalled(self) -> bool:
        return any(rule.stalled for rule in self._rules)

    @property
    def watermarks(self) -> dict[Partition, Watermark]:
        return {p: mark for rule in self._rules for p, mark in rule.watermarks.items()}

    def positions(self) -> Offsets:
        """Return each partition's first offset that has not been admitted."""
        positions = {partition: self._member.position(partition) for partition in self._partitions}
        for rule in self._rules:  # a later rule holds earlier messages
            positions |= rule.first_held
        return positions

    def _pause_and_resume(self) -> None:
        """Read only the partitions that no rule has paused, and none while a rule stalls."""
        paused = {partition for rule in self._rules for partition in rule.paused}
        reading = [] if self.stalled else [p for p in self._partitions if p not in paused]
        if reading != self._reading:
            self._member.focus(reading)
            self._reading = reading
