"""All that the learning log adds up to, other than the model."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from stream_nb.records.edits import Edits

from ..kafka.port import Cluster, Offsets
from .learning_log import (
    Configured,
    Entry,
    Forget,
    Recreated,
    Rename,
    Start,
    Step,
    TopicIds,
    load_offsets,
)
from .stored_config import StoredConfig


def look_up_ids(cluster: Cluster, topics: Iterable[str]) -> TopicIds:
    """Ask the cluster for these topics' ids. A topic that has none is left out."""
    ids = {topic: cluster.topic_id(topic) for topic in topics}
    return {topic: id for topic, id in ids.items() if id}


@dataclass
class Ledger:
    """How far each partition has been read, of which topic exactly, and under which config."""

    offsets: Offsets = field(default_factory=dict)
    topic_ids: TopicIds = field(default_factory=dict)
    config: StoredConfig | None = None  # the newest
    edits: Edits = field(default_factory=Edits)
    file_erasure: int = 0  # only from a model file: the last erasure that its model had had
    candidate_of: str | None = None  # likewise: the service that its model was on trial for
    # Format 1 has no configs. Its last rows or its snapshot tell the features.
    last_features: dict[str, Any] = field(default_factory=dict)

    @property
    def topics(self) -> set[str]:
        return {partition.topic for partition in self.offsets}

    @property
    def owner(self) -> StoredConfig | None:
        """The config of the service that owns this name; for format 1, a guess at it."""
        if self.config or not self.last_features:
            return self.config
        return StoredConfig(sorted(self.topics), self.last_features, {})

    def recreated(self, current: TopicIds) -> list[str]:
        """Return the topics that were deleted and created again, as their changed ids show."""
        return [topic for topic, id in current.items() if self.topic_ids.get(topic, id) != id]

    def offsets_within(self, current: TopicIds) -> Offsets:
        """Return the offsets that are still valid: none of a topic that has been recreated."""
        gone = self.recreated(current)
        return {p: offset for p, offset in self.offsets.items() if p.topic not in gone}

    def note(self, entry: Entry) -> None:
        """Update the offsets, topic ids, config and edits from the next entry of the log."""
        match entry:
            case Step():
                step = Ledger(load_offsets(entry.offsets), entry.topic_ids)
                self.offsets |= step.offsets_within(self.topic_ids)
                if entry.rows:
                    self.last_features = msgspec.json.decode(entry.rows.features)
            case Start():
                self.offsets |= load_offsets(entry.offsets) | self.offsets
                self.topic_ids = entry.topic_ids | self.topic_ids
            case Recreated() if self.topic_ids.get(entry.topic) == entry.was:
                others = self.offsets_within({entry.topic: entry.id})
                self.offsets = others | load_offsets(entry.offsets)
                self.topic_ids[entry.topic] = entry.id
                for erasure in self.edits.erasures:
                    erasure.unread = [end for end in erasure.unread if end[0] != entry.topic]
            # Of two services that start under one name at once, the first keeps it.
            case Configured() if not self.config or self.config.is_related(entry.config):
                self.config = entry.config
            case Rename(old, new):
                self.edits.rename(old, new)
            case Forget(erasure):
                for earlier in self.edits.erasures:
                    ends = load_offsets(earlier.unread)
                    if all(self.offsets.get(p, 0) >= end for p, end in ends.items()):
                        earlier.unread = []
                self.edits.erasures.append(erasure)
