"""Reading and replacing a service's model from outside, while its workers run."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from stream_nb.errors import InputError
from stream_nb.model.model import Model

from ..config import Config
from ..kafka.connect import connect
from ..kafka.port import Cluster, Offsets, Partition, Reader
from ..kafka.scan import scan, span
from ..worker.topics import prepare_state_topics
from .learning_log import ENTRY, Reset, load_offsets, note_offsets, store_offsets
from .replica import Replica, StateLostError, StateReplacedError
from .snapshots import Manifest, Origin, SnapshotStore


class StoredModel:
    def __init__(self, cluster: Cluster, config: Config, snapshots: SnapshotStore) -> None:
        self._cluster = cluster
        self._config = config
        self._log = Partition(config.log_topic, 0)
        self.snapshots = snapshots

    def current(self) -> tuple[Model, Offsets, int]:
        """The model as a worker starting now would have it, its offsets and its log position."""
        while True:
            with (
                suppress(StateReplacedError),
                closing(Replica(self._cluster, self._config, self.snapshots)) as replica,
            ):
                replica.catch_up("latest")
                return replica.model, replica.offsets, replica.position

    def roll_back(self, snapshot_id: str | None) -> Manifest:
        """To that snapshot, or to the newest one that has learned less than the served model."""
        kept = self.snapshots.kept()
        if snapshot_id:
            fitting = [manifest for manifest in kept if manifest.chunks.id == snapshot_id]
        else:
            version = self.current()[0].version
            fitting = [manifest for manifest in kept if manifest.chunks.model_version < version]
        if not fitting:
            which = f"has the id {snapshot_id!r}" if snapshot_id else "is older than the model"
            raise InputError(f"no kept snapshot {which}; `stream-nb model show` lists them")
        try:
            model = self.snapshots.load(fitting[0].chunks)
        except ValueError as error:
            raise InputError(
                f"snapshot {fitting[0].chunks.id} is damaged ({error}); pick another with --to"
            ) from None
        self.replace(model, "rollback", {})
        return fitting[0]

    def replace(self, model: Model, origin: Origin, learned_to: Offsets) -> Offsets:
        """Serve `model` from now on, and return the input offsets that the service goes on from.

        `learned_to` only counts for partitions that the service has never read.
        """
        config, cluster, store = self._config, self._cluster, self.snapshots
        model = model.reconfigured(config.feature_schema, config.model)
        with closing(cluster.writer()) as uploader:
            # So that this can be undone. A model that is lost or no longer fits cannot be saved.
            with suppress(StateLostError, InputError):
                old, offsets, position = self.current()
                if old.version:
                    saved = store.upload(uploader, old)
                    store.publish(uploader, saved, "replaced", position, store_offsets(offsets))
            chunks = store.upload(uploader, model)

        with (
            closing(cluster.reader()) as reader,
            closing(cluster.writer(f"{config.name}-admin")) as writer,
        ):
            kept = store.kept()
            offsets, end = self._offsets_so_far(reader, kept)
            writer.begin()
            at = writer.append(self._log, b"reset", ENTRY.seal(Reset(chunks.id)))
            self._read_offsets(reader, at, offsets)
            offsets = {p: at for p, at in learned_to.items() if p.topic in config.inputs} | offsets
            store.publish(writer, chunks, origin, at + 1, store_offsets(offsets))
            for manifest in kept:
                if manifest.log_position > end:  # from a log that was deleted; it would sort first
                    store.delete(writer, manifest.chunks)
            writer.commit()
        return offsets

    def _offsets_so_far(self, reader: Reader, kept: list[Manifest]) -> tuple[Offsets, int]:
        """The input offsets at the log's end, and that end. The group's fill any gap."""
        cluster = self._cluster
        offsets = load_offsets(kept[0].offsets) if kept else {}
        position = kept[0].log_position if kept else 0
        first, end = span(cluster, self._log)
        whole = first <= position <= end
        reader.seek({self._log: position if whole else first})
        self._read_offsets(reader, end, offsets)
        if not whole or not offsets:
            inputs = [
                Partition(topic, number)
                for topic in self._config.subscriptions
                for number in range(cluster.partition_count(topic) or 0)
            ]
            offsets |= cluster.committed_offsets(self._config.name, inputs)
        return offsets, end

    def _read_offsets(self, reader: Reader, end: int, offsets: Offsets) -> None:
        for _, _, value in scan(reader, self._log, end):
            with suppress(ValueError):  # replacing the model is the remedy for a damaged entry
                note_offsets(offsets, ENTRY.open(value))


@contextmanager
def open_stored_model(config: Config, *, create: bool = False) -> Iterator[StoredModel]:
    with closing(connect(config.kafka)) as cluster:
        topics = (config.log_topic, config.snapshots_topic)
        found = [cluster.partition_count(topic) for topic in topics]
        if not create and not all(found):
            raise InputError(
                f"no model named {config.name!r} is stored at {config.kafka.bootstrap_servers}:"
                f" topic {topics[found.index(None)]!r} does not exist. `serve` creates it."
            )
        if create:
            prepare_state_topics(cluster, config)
        with closing(SnapshotStore(cluster, config)) as snapshots:
            yield StoredModel(cluster, config, snapshots)
