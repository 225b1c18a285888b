"""One process's part in the late-label join.

It forwards the events and labels that it reads to the join partition of their id, and lets those
of its own partitions meet. A worker sends them there through Kafka; a replay hands them back.
Items for a partition of its own that is caught up skip that trip, and meet in the same step.
"""

from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from stream_nb.features.erasing import KnownValues, without_keys
from stream_nb.features.stored import HistoryUpdate
from stream_nb.join.arrivals import Arrivals
from stream_nb.join.clock import FOREVER, RecordClock
from stream_nb.join.events import (
    Joined,
    describe_context,
    edited_context,
    labels_for_history,
    pack_events,
    unpack_events,
)
from stream_nb.join.formats import by_partition, forward_messages
from stream_nb.join.horizon import ExpiryLimit
from stream_nb.join.joiner import JoinResult
from stream_nb.join.outages import OutageGuard
from stream_nb.join.partition import JoinPartition, JoinSettings
from stream_nb.join.rules_kernel import EARLY, LABELLED, UNKNOWN, WAITING
from stream_nb.join.slots import Slots
from stream_nb.join.store import STEP_BYTES
from stream_nb.model.classifier import ModelShape
from stream_nb.model.scores import Scores
from stream_nb.records.batch import Mask, rename_codes
from stream_nb.records.blobs import Blobs
from stream_nb.records.edits import Edits, Erased, without_categories, without_segments
from stream_nb.records.messages import Message, Messages, Partition
from stream_nb.records.segment_values import take_segments
from stream_nb.sealed import ENTRY_BYTES


class LateJoin:
    """Forwards events and labels to the join, and runs the join partitions that it owns."""

    def __init__(
        self,
        settings: JoinSettings,
        edits: Edits | None = None,
        known: KnownValues = lambda _: np.empty(0, np.int64),
    ) -> None:
        """Events stay stored as they came, and `edits` apply to them as they leave the join."""
        self._edits = edits or Edits()
        self._known = known
        self.settings = settings._replace(aliases=self._edits.aliases)
        self.owned: dict[Partition, JoinPartition] = {}
        self.step_bytes = STEP_BYTES  # about the most that `meet` takes on at once
        self.message_bytes = ENTRY_BYTES  # the most that the join's topics take
        self.progress = 0  # steps plus messages so far; it dates each id's arrival
        self.queued: deque[Message] = deque()  # join messages that no step has had room for yet
        self._kept: dict[Partition, list[Slots]] = defaultdict(list)  # for this step's `meet`
        self._kept_bytes = 0  # of the stored slots that those name
        self._guard = OutageGuard(settings.wait_ms) if settings.otherwise else None
        self._contexts: dict[int, bytes] = {}
        self._clocks: dict[Partition, RecordClock] = defaultdict(
            lambda: RecordClock(settings.slack_ms)
        )

    @property
    def due(self) -> bool:
        """True if a step is needed even though no message has come."""
        return bool(self.queued) or any(owned.due for owned in self.owned.values())

    @property
    def waiting(self) -> dict[str, int]:
        """The numbers of events, and of early labels, that wait in its partitions."""
        counts = [owned.store.counts.tolist() for owned in self.owned.values()]
        return {
            "event": sum(count[WAITING] + count[LABELLED] + count[UNKNOWN] for count in counts),
            "label": sum(count[EARLY] for count in counts),
        }

    def first_deadline(self) -> int | None:
        """Return the record time at which the first slot of its partitions is due, if any waits."""
        deadlines = [owned.store.first_deadline() for owned in self.owned.values() if owned.store]
        return min(deadlines, default=None)

    @property
    def unassumed(self) -> int:
        """The number of overdue events that wait on, because labels have stopped coming."""
        return self._guard.unassumed if self._guard and self.owned else 0

    def allow_expiry(self, limits: Mapping[Partition, ExpiryLimit], now: int) -> None:
        """Let each partition's events expire up to its limit, but none of a lasting label outage.

        The guard reviews all partitions together, and only once, since that is slow if many wait.
        """
        allowed = FOREVER
        if self._guard and limits:
            censuses = [owned.census for owned in self.owned.values() if owned.census]
            until = min(limit.time for limit in limits.values())
            allowed = self._guard.review(censuses, until, now)
        for partition, limit in limits.items():
            self.owned[partition].allow_expiry(limit._replace(time=min(limit.time, allowed)))

    def own(self, number: int, *, whole: bool = True) -> JoinPartition:
        """Take a join partition, with an empty store. Unless that is `whole`, rebuild it next."""
        owned = JoinPartition(self.settings, number, self._contexts, self._guard, whole=whole)
        self.owned[owned.inbox] = owned
        return owned

    def close(self) -> None:
        for owned in self.owned.values():
            owned.close()

    def queue_forwarded(self, messages: Messages) -> Messages:
        """Keep the messages of the join's topic for `meet`, and return the others."""
        self.progress += 1 + len(messages)
        own = np.array([partition in self.owned for partition in messages.partitions], np.bool_)
        if not own.any():
            return messages
        self.queued += messages.take(np.flatnonzero(own[messages.partition_codes]))
        return messages.take(np.flatnonzero(~own[messages.partition_codes]))

    def forward(self, arrivals: Arrivals, scores: Scores, now: int, result: JoinResult) -> None:
        """Address the predicted events and the late labels to the owners of their ids."""
        batch = arrivals.decoded.batch
        messages = arrivals.decoded.messages
        rows = arrivals.rows
        times = np.empty(len(messages), np.int64)
        for partition, own in messages.rows_by_partition():
            clock = self._clocks[partition]
            times[own] = clock.read(messages.times[own], now)
            result.clocks[partition] = clock.reached
            if times[own].min() < now - self.settings.wait_ms:
                result.overdue.add(partition)
        events = Blobs.nulls(0)
        segments = take_segments(arrivals.decoded.segments, rows)
        key, context = describe_context(
            batch.schema, scores.classes, list(segments), self._edits.last_erasure
        )
        if len(rows):
            saved = arrivals.saved.take(rows)
            events = pack_events(batch.take(rows), scores.take(rows), saved, segments)
        partitions = self.settings.partitions
        for number, items in by_partition(arrivals.items(times, key, events), partitions):
            if self._keep(Partition(self.settings.topic, number), items, len(context)):
                self._contexts[key] = context
            else:
                sealed = forward_messages(items, {key: context}, partitions)
                result.forwards += ((number, message) for message in sealed)
        result.unlearned += arrivals.without_id

    def _keep(self, inbox: Partition, items: Slots, context_bytes: int) -> bool:
        """Keep items for this step's `meet` if they need not travel, and tell whether it did.

        They do travel if the step has no room for their events, or if one comes near the topics'
        limit, which is checked on the way. Later ones then follow them, to stay in order.
        """
        owned = self.owned.get(inbox)
        if not (owned and owned.caught_up):
            return False
        size = self._kept_bytes + owned.store.bytes_to_find(items)
        largest = int(items.sizes.max()) + context_bytes
        owned.caught_up = size <= self.step_bytes and largest <= self.message_bytes // 2
        if owned.caught_up:
            self._kept[inbox].append(items)
            self._kept_bytes = size
        return owned.caught_up

    def meet(self, model: ModelShape, result: JoinResult) -> Joined | None:
        """Expire what is due, take in queued messages, and return the events that got a label."""
        result.progress = self.progress
        items = self._dequeue(result)
        room = self.step_bytes // max(1, sum(owned.due for owned in self.owned.values()))
        for partition, owned in self.owned.items():
            owned.meet(Slots.concatenate(items[partition]), self.progress, room, result)
        releases = Slots.concatenate(result.releases)
        if not releases:
            return None
        contexts, erasures = self._edited(releases)
        joined = unpack_events(releases, contexts, model)
        batch = self._edits.renamed_batch(joined.batch)
        segments = joined.segments
        for rows, erased in erasures:
            batch = without_categories(batch, erased, rows)
            segments = without_segments(segments, erased, rows)
        return replace(joined, batch=batch, segments=segments)

    def labels_for_history(self, result: JoinResult) -> HistoryUpdate:
        """Return the labels that became known in a step, for their keys' label shares."""
        labelled = Slots.concatenate(result.labelled)
        contexts, erasures = self._edited(labelled)
        update = labels_for_history(labelled, contexts)
        for rows, erased in erasures:
            update = without_keys(update, erased, self._known, rows)
        labels, classes = rename_codes(update.labels, update.classes, self._edits.aliases)
        return update._replace(labels=labels, classes=classes)

    def _edited(self, events: Slots) -> tuple[dict[int, bytes], list[tuple[Mask, Erased]]]:
        """Return these events' contexts in present names, and which values to erase from which."""
        if self._edits == Edits():
            return self._contexts, []
        keys = events.heads["context"]
        contexts = {}
        erasures = []
        for key in np.unique(keys).tolist():
            contexts[key], erased = edited_context(self._contexts[key], self._edits)
            if erased:
                erasures.append((keys == key, erased))
        return contexts, erasures

    def _dequeue(self, result: JoinResult) -> dict[Partition, list[Slots]]:
        """Take the kept items, and as many queued ones as fit in memory with their ids' events."""
        items = self._kept
        size = self._kept_bytes
        self._kept = defaultdict(list)
        self._kept_bytes = 0
        while self.queued and size < self.step_bytes:
            message = self.queued.popleft()
            owned = self.owned[Partition(message.topic, message.partition)]
            opened = owned.open(message)
            size += len(message.value or b"") + owned.store.bytes_to_find(opened)
            items[owned.inbox].append(opened)
            result.absorbed[owned.inbox] = message.offset + 1
        return items
