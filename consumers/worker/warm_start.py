"""A candidate's first start, from a copy of the live model, offsets and waiting events."""

from collections.abc import Callable
from contextlib import closing

import structlog

from stream_nb.errors import InputError
from stream_nb.records.edits import Erasure
from stream_nb.records.schema import Schema

from ..config.renaming import renamed_config
from ..config.service import Config
from ..kafka.port import (
    Cluster,
    KafkaRefusalError,
    KafkaTroubleError,
    Partition,
    Writer,
    partitions_of,
)
from ..kafka.service_topics import prepare_join, prepare_state_topics
from ..model_store.candidate import describe_warm_up
from ..model_store.learning_log import ENTRY, Configured, Reset, store_offsets
from ..model_store.ledger import Ledger
from ..model_store.replica import Replica
from ..model_store.snapshots import SnapshotStore
from ..model_store.stored_config import StoredConfig
from ..model_store.stored_model import stored_ledger
from ..model_store.transactional_ids import admin_writer
from ..runtime.clock import Clock
from .join_copy import read_join
from .kernels import load_kernels

log = structlog.get_logger()

_ABANDONED_AFTER_S = 20  # of silence from a worker that was copying


def start_warm(
    cluster: Cluster, config: Config, clock: Clock, on_progress: Callable[[], None]
) -> None:
    """Give a candidate that has never run the state of the service that `candidate_of` names."""
    if config.candidate_of in (None, config.name):
        return
    prepare_state_topics(cluster, config)
    with closing(SnapshotStore(cluster, config, clock)) as snapshots:
        start = _WarmStart(cluster, config, snapshots, clock, on_progress)
        if start.is_needed():
            try:
                start.run()
            except KafkaRefusalError as refusal:
                raise KafkaRefusalError(
                    f"{refusal} A candidate also needs Read on the topics `{config.candidate_of}.*`"
                    " for its first start. To start it empty instead, remove `candidate_of`."
                ) from None


class _WarmStart:
    """Copies the live state. Only the last transaction, which lists a snapshot, makes it count."""

    def __init__(
        self,
        cluster: Cluster,
        config: Config,
        snapshots: SnapshotStore,
        clock: Clock,
        on_progress: Callable[[], None],
    ) -> None:
        self._cluster = cluster
        self._config = config
        self._live = config.model_copy(update={"name": config.candidate_of})
        self._own = StoredConfig.of(config)
        self._log = Partition(config.log_topic, 0)
        self._snapshots = snapshots
        self._clock = clock
        self._on_progress = on_progress

    def is_needed(self) -> bool:
        """Return True if the candidate has no model, and has read nothing."""
        return not (self._snapshots.kept() or stored_ledger(self._cluster, self._config).offsets)

    def run(self) -> None:
        """Copy the live state, or warn that there is none that this config could use."""
        cluster = self._cluster
        live = self._live
        owner = stored_ledger(cluster, live).owner
        if not owner:
            self._warn_cold(f"no service named {live.name!r} is stored")
            return
        with closing(SnapshotStore(cluster, live)) as snapshots:
            replica = Replica(cluster, live, snapshots, self._on_progress, self._clock, owner)
            with closing(replica):
                load_kernels(replica.model, self._config, self._on_progress)
                replica.catch_up("latest")  # anywhere else may be in the middle of a step
                reason = None
                if self._config.cold_start:
                    reason = "its config has cold_start"
                elif self._config.model.mode not in (None, replica.model.mode):
                    reason = f"the live model was learned in {replica.model.mode} mode"
                elif not self._shared_features(replica).features:
                    reason = "it has no feature of the live model"
                if reason:
                    self._warn_cold(reason)
                self._copy(replica, warm=not reason)

    def _warn_cold(self, reason: str) -> None:
        log.warning(
            f"the candidate starts empty, since {reason}. It learns from what the inputs still"
            " hold, and `stream-nb model compare` allows for that"
        )

    def _shared_features(self, replica: Replica) -> Schema:
        """Return the live model's features that this config has unchanged."""
        own = set(replica.edits.renamed_schema(self._config.feature_schema).features)
        return Schema(tuple(each for each in replica.model.schema.features if each in own))

    def _copy(self, replica: Replica, *, warm: bool) -> None:
        """Store the live state as the candidate's. A cold one gets only renames and erasures."""
        cluster = self._cluster
        self._yield_to_a_peer()
        # Taking this writer fences any other worker that copies.
        with closing(admin_writer(cluster, self._config.name)) as writer:
            if not self.is_needed():
                return
            inputs = self._config.inputs
            ledger = Ledger(config=self._own, edits=replica.edits)
            shared = None
            if warm:
                self._copy_join(replica, writer)
                live = replica.model
                shared = live.reconfigured(self._shared_features(replica), live.settings)
                ledger.offsets = {p: at for p, at in replica.offsets.items() if p.topic in inputs}
                ledger.topic_ids = {
                    t: i for t, i in replica.ledger.topic_ids.items() if t in inputs
                }
            elif erased := replica.edits.erased_after(0):  # it reads their records again
                ends = store_offsets(cluster.offsets(partitions_of(cluster, inputs), "latest"))
                hashes = {field: each.tolist() for field, each in erased.items()}
                ledger.edits.erasures = [Erasure(replica.edits.last_erasure, hashes, ends)]
            model = self._own.renamed(replica.edits).build(shared)
            with closing(cluster.writer()) as uploader:
                chunks = self._snapshots.upload(uploader, model)
            self._begin(writer)
            at = writer.append(self._log, b"reset", ENTRY.seal(Reset(chunks.id)))
            log_id = cluster.topic_id(self._log.topic)
            self._snapshots.publish(writer, chunks, "import", at + 1, log_id, ledger)
            writer.commit()
        if warm:
            log.info(f"started warm from {self._live.name!r}", model_version=model.version)
            log.info(describe_warm_up(live.schema, renamed_config(self._config, replica.edits)))

    def _copy_join(self, replica: Replica, writer: Writer) -> None:
        """Copy the waiting events, and move the replica on to where its model goes with them."""
        cluster = self._cluster
        targets = self._prepare_join()
        # An attempt that was cut short may have left a part of its copy. The commit shows that
        # no peer had taken over by the time of this look-up.
        leftovers = cluster.offsets(partitions_of(cluster, targets.values()), "latest")
        self._begin(writer)
        writer.commit()
        for partition, end in leftovers.items():
            if end:
                cluster.delete_before(partition, end)
        if targets:
            for messages in read_join(cluster, self._live, replica, self._on_progress):
                self._begin(writer)
                for (topic, number), part in messages.by_partition():
                    writer.send_many(targets[topic], [None] * len(part), part.values, number)
                writer.commit()

    def _begin(self, writer: Writer) -> None:
        """Begin a transaction, with an entry that shows peers that the copy goes on."""
        self._on_progress()
        writer.begin()
        writer.append(self._log, b"config", ENTRY.seal(Configured(self._own)))

    def _yield_to_a_peer(self) -> None:
        """Raise a retriable error while another worker is copying, so that neither starts over."""
        since = round((self._clock.time() - _ABANDONED_AFTER_S) * 1000)
        recent = self._cluster.offsets([self._log], since)[self._log]
        if recent < self._cluster.offsets([self._log], "stable")[self._log]:
            raise KafkaTroubleError(f"waiting for another worker's copy of {self._live.name!r}")

    def _prepare_join(self) -> dict[str, str]:
        """Make the candidate's join topics ready, and return each by the live one that it copies.

        Return none unless both services have a join.
        """
        cluster = self._cluster
        config = self._config
        live = self._live
        if not (config.labels and cluster.partition_count(live.waiting_topic)):
            return {}
        count = len(partitions_of(cluster, [live.join_topic]))
        if prepare_join(cluster, config, count) != count:
            raise InputError(
                f"topic {config.join_topic!r} must have {count} partition(s), as"
                f" {live.join_topic!r} has. Delete it and {config.waiting_topic!r}."
            )
        return {live.join_topic: config.join_topic, live.waiting_topic: config.waiting_topic}
