"""The rule that the inputs wait while the join has fallen behind."""

from collections.abc import Collection, Container, Sequence

from ...kafka.port import Member, Partition
from ..join_topics import JoinTopics
from .rule import Rule


class JoinFirst(Rule):
    """Keeps a backlog of input from starving the join, and so from meeting a stale model."""

    def __init__(self, join_topics: JoinTopics, member: Member, inputs: Container[str]) -> None:
        self._join_topics = join_topics
        self._member = member
        self._topics = inputs
        self._inputs: list[Partition] = []
        self._join_is_behind = False

    def assign(self, partitions: Sequence[Partition]) -> None:
        self._inputs = [p for p in partitions if p.topic in self._topics]
        self._join_is_behind = False

    def after_steps(self) -> None:
        """Let waiting events expire as far as the join has read, and see if it is behind."""
        positions = {inbox: self._member.position(inbox) for inbox in self._join_topics.rebuilt}
        self._join_topics.allow_expiry(positions)
        self._join_is_behind = self._join_topics.is_behind(positions)

    @property
    def paused(self) -> Collection[Partition]:
        return self._inputs if self._join_is_behind else ()
