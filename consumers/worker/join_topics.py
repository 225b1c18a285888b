"""A worker's part in the late-label join: it forwards what it reads, and joins the ids it owns."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import structlog

from stream_nb.join.clock import RecordClock
from stream_nb.join.events import Joined, describe_context, pack_events, unpack_events
from stream_nb.join.formats import forward_messages
from stream_nb.join.joiner import Findings
from stream_nb.join.store import EARLY, LABELLED, STEP_BYTES, WAITING
from stream_nb.model.model import Model

from ..config import Config
from ..kafka.port import Cluster, Member, Offsets, Partition, Writer, partitions_of
from ..model_store.replica import Replica
from .horizon import Horizon
from .join_partition import JoinPartition
from .step import Outcome, Run, origins

log = structlog.get_logger()

_TRIM_EVERY_S = 30


@dataclass(frozen=True)
class JoinOutcome:
    forwards: list[tuple[int, bytes]]
    clocks: Offsets  # how far the step's input partitions are in record time
    touched: Offsets  # where each join partition whose store changed stood before the step
    found: Findings
    joined: Joined | None


class LateJoin:
    def __init__(self, cluster: Cluster, config: Config, replica: Replica, partitions: int) -> None:
        self._cluster = cluster
        self._config = config
        self._replica = replica
        self._partitions = partitions
        self._owned: dict[Partition, JoinPartition] = {}
        self._contexts: dict[int, bytes] = {}
        self._clocks: dict[Partition, RecordClock] = defaultdict(RecordClock)
        self._horizon = Horizon()
        self._steps = 0
        self._inbox_ends: Offsets = {}
        self._overdue: Offsets = {}  # those ends, if the ones before them were not reached
        self._trimmed = time.monotonic()

    @property
    def due(self) -> bool:
        return any(owned.due for owned in self._owned.values())

    @property
    def waiting(self) -> dict[str, int]:
        counts = np.sum(
            [[0] * 4, *(o.joiner.counts for o in self._owned.values())], axis=0
        ).tolist()
        return {"event": counts[WAITING] + counts[LABELLED], "label": counts[EARLY]}

    def resume(self, partitions: Sequence[Partition], on_progress: Callable[[], None]) -> None:
        """Keep each store that no other worker has touched, and rebuild the rest."""
        for partition in list(self._owned):
            if partition not in partitions or partition in self._replica.moved_by_peers:
                self._owned.pop(partition).close()
        self._replica.moved_by_peers.clear()
        topic = self._config.join_topic
        if not (gained := [p for p in partitions if p.topic == topic and p not in self._owned]):
            return
        self._horizon = Horizon()  # the ends that it holds may predate what is rebuilt
        with closing(self._cluster.reader()) as reader:
            for partition in gained:
                started = time.monotonic()
                owned = JoinPartition(
                    self._config, partition.number, self._partitions, self._contexts
                )
                self._owned[partition] = owned
                owned.rebuild(self._cluster, reader, on_progress)
                if ids := sum(owned.joiner.counts):
                    seconds = round(time.monotonic() - started, 1)
                    log.info(
                        "rebuilt waiting events",
                        partition=partition.number,
                        ids=ids,
                        seconds=seconds,
                    )

    def portions(self, runs: Sequence[Run]) -> Iterator[list[Run]]:
        """A poll cut into steps that each fit in memory and in a transaction's time."""
        portion, size = [run for run in runs if run.partition not in self._owned], 0
        for run in runs:
            if owned := self._owned.get(run.partition):
                for at, (offset, value) in enumerate(zip(run.offsets, run.values, strict=True)):
                    if size >= STEP_BYTES:
                        yield portion
                        portion, size = [], 0
                    size += owned.weigh(offset, value)
                    portion.append(
                        Run(run.partition, [offset], [run.timestamps[at]], [None], [value])
                    )
        yield portion

    def step(self, outcome: Outcome, inbox: Sequence[Run], model: Model) -> JoinOutcome:
        """Join, and learn what that releases."""
        self._steps += 1
        found, joined = Findings(), None
        room = STEP_BYTES // max(1, sum(owned.due for owned in self._owned.values()))
        for partition, owned in self._owned.items():
            runs = [run for run in inbox if run.partition == partition]
            owned.absorb(runs, self._steps, room, found)
        if found.releases:
            joined = unpack_events(
                found.releases, self._contexts, model.schema, model.views, model.classes
            )
            model.learn(joined.batch, joined.lateness)
        if evicted := found.unlearned["evicted"]:
            log.error("labels.max_waiting is reached; gave up the oldest events", events=evicted)
        forwards = self._forward(outcome, found) if outcome.runs else []
        clocks = {run.partition: self._clocks[run.partition].reached for run in outcome.runs}
        touched = {p: self._replica.offsets[p] for p, o in self._owned.items() if o.joiner.changed}
        return JoinOutcome(forwards, clocks, touched, found, joined)

    def write(self, writer: Writer, outcome: JoinOutcome) -> None:
        for partition, message in outcome.forwards:
            writer.send(self._config.join_topic, None, message, partition=partition)
        for owned in self._owned.values():
            owned.write(writer)

    def store(self) -> None:
        """Puts the step's changes on disk. Due before the next step, and after `write`."""
        for owned in self._owned.values():
            owned.store()

    def note_positions(self, member: Member) -> list[Partition]:
        """The join partitions to read alone, because they have fallen behind; or none.

        To be called between steps, when all that was polled is committed.
        """
        behind = False
        for partition, owned in self._owned.items():
            position = member.position(partition)
            owned.reached(position)
            behind |= position < self._overdue.get(partition, 0)
        return list(self._owned) if behind else []

    def keep_house(self) -> None:
        if not self._owned:
            return
        cluster, replica, now = self._cluster, self._replica, round(time.time() * 1000)
        # Not the stable end: labels in or behind a producer's open transaction are in Kafka too.
        ends = cluster.offsets(partitions_of(cluster, self._config.inputs), "latest")
        limit = self._horizon.advance(ends, replica.offsets, replica.clocks, self._steps, now)
        # Looked up after the log was read, so they cover all that those steps forwarded.
        ends = cluster.offsets(
            [p for o in self._owned.values() for p in (o.inbox, o.changes)], "latest"
        )
        read = replica.offsets
        late = any(read[p] < self._inbox_ends.get(p, 0) for p in self._owned)
        self._inbox_ends = {partition: ends[partition] for partition in self._owned}
        self._overdue = self._inbox_ends if late else {}
        trimming = time.monotonic() - self._trimmed >= _TRIM_EVERY_S
        for owned in self._owned.values():
            owned.expect(limit, ends[owned.inbox])
            owned.changes_end = ends[owned.changes]
            if trimming:
                owned.trim(cluster, replica.offsets[owned.inbox])
                self._trimmed = time.monotonic()

    def close(self) -> None:
        for owned in self._owned.values():
            owned.close()

    def _forward(self, outcome: Outcome, found: Findings) -> list[tuple[int, bytes]]:
        assert outcome.arrivals
        assert outcome.kept
        arrivals, decoded, now = outcome.arrivals, outcome.decoded, round(time.time() * 1000)
        read = [
            self._clocks[run.partition].read(np.array(run.timestamps), now) for run in outcome.runs
        ]
        times, since, _ = map(np.concatenate, zip(*read, strict=True))
        rows = arrivals.rows
        events = pack_events(
            decoded.batch.take(rows), outcome.scores.take(rows), outcome.kept.take(rows)
        )
        key, context = describe_context(decoded.batch.schema, outcome.scores.classes)
        items, _ = arrivals.items(
            times, since, key, events, origins(outcome.runs, decoded.late.messages.tolist())
        )
        if arrivals.without_id:
            found.unlearned["no_id"] += arrivals.without_id
        return list(forward_messages(items, {key: context}, self._partitions))
