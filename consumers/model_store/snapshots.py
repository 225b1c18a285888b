"""Snapshots in a compacted topic.

Partition 0 holds the manifests, so listing them is cheap; partition 1 holds the model files in
chunks. A manifest is written last, so a snapshot that was cut short is never listed. (Partition
2 holds the drift references.)
"""

import secrets
import time
from collections.abc import Sequence
from contextlib import closing
from copy import deepcopy
from typing import Literal

import msgspec
import structlog

from stream_nb.model.file import dump_model, load_model
from stream_nb.model.model import Model
from stream_nb.records.edits import Edits
from stream_nb.sealed import SealedFormat

from ..config.sections import SnapshotSettings
from ..config.service import Config
from ..kafka.partition_log import Trimmer, scan, span
from ..kafka.port import Cluster, Partition, Writer
from ..runtime.clock import Clock
from .learning_log import StoredOffsets, TopicIds, load_offsets, store_offsets
from .ledger import Ledger
from .stored_config import StoredConfig

log = structlog.get_logger()

CHUNK_BYTES = 900_000
Origin = Literal["worker", "replaced", "import", "rollback", "rename"]


class Chunks(msgspec.Struct, frozen=True):
    """Where one model file lies."""

    id: str
    model_version: int
    size: int
    count: int
    first_offset: int
    last_offset: int


class Manifest(msgspec.Struct, frozen=True):
    """A snapshot's description: where its model lies, and the ledger at its place in the log."""

    chunks: Chunks
    origin: Origin
    created: float
    log_position: int  # it holds every entry before this offset, once
    offsets: StoredOffsets
    topic_ids: TopicIds = {}
    config: StoredConfig | None = None
    log_id: str | None = None
    edits: Edits = msgspec.field(default_factory=Edits)

    def ledger(self) -> Ledger:
        offsets = load_offsets(self.offsets)
        return Ledger(offsets, dict(self.topic_ids), self.config, deepcopy(self.edits))

    def is_of_log(self, log_id: str | None) -> bool:
        """Return False if its position belongs to a deleted topic that had the log's name."""
        return not (log_id and self.log_id) or self.log_id == log_id


MANIFEST = SealedFormat("snapshot manifest", b"SNBS", 3, Manifest)


class SnapshotStore:
    """Lists, loads, writes and prunes a service's snapshots."""

    def __init__(self, cluster: Cluster, config: Config, clock: Clock = time) -> None:
        self._clock = clock
        self._cluster = cluster
        self._trimmer = Trimmer(cluster)
        self._config = config
        self._catalogue = Partition(config.snapshots_topic, 0)
        self._files = Partition(config.snapshots_topic, 1)
        self._reader = cluster.reader()
        self._topic_id = cluster.topic_id(config.snapshots_topic)
        self._position = -1
        self._listed: dict[int, Manifest] = {}  # by the manifest's offset

    def kept(self) -> list[Manifest]:
        """Return the manifests of all kept snapshots, newest first."""
        topic_id = self._cluster.topic_id(self._catalogue.topic)
        if topic_id != self._topic_id:  # the topic was created again
            self._reader.close()
            self._reader = self._cluster.reader()
            self._topic_id = topic_id
            self._position = -1
        first, end = span(self._cluster, self._catalogue)
        if self._position < first:
            self._listed.clear()
            self._reader.seek({self._catalogue: first})
        for offset, key, value in scan(self._reader, self._catalogue, end):
            # As compaction will, keep only a key's last message.
            listed = self._listed.items()
            self._listed = {at: m for at, m in listed if m.chunks.id.encode() != key}
            try:
                if value is not None:
                    self._listed[offset] = MANIFEST.open(value)
            except ValueError as error:
                log.error("skipping a damaged snapshot manifest", offset=offset, cause=str(error))
        self._position = self._reader.position(self._catalogue)
        return sorted(
            self._listed.values(), key=lambda m: (m.log_position, m.created), reverse=True
        )

    def load(self, chunks: Chunks) -> Model:
        """Read a snapshot's model. Raise ValueError if it is torn or corrupt."""
        found: dict[bytes | None, bytes | None] = dict.fromkeys(_keys(chunks.id, chunks.count))
        first, end = span(self._cluster, self._files)
        if first <= chunks.first_offset <= chunks.last_offset < end:
            with closing(self._cluster.reader()) as reader:
                reader.seek({self._files: chunks.first_offset})
                for _, key, value in scan(reader, self._files, chunks.last_offset + 1):
                    if key in found:
                        found[key] = value
        if missing := sum(value is None for value in found.values()):
            raise ValueError(f"{missing} of its {chunks.count} chunks are missing")
        return load_model(b"".join(filter(None, found.values())))[0]

    def upload(self, writer: Writer, model: Model) -> Chunks:
        """Write a model in chunks, and return where they lie. Only `publish` lists it.

        The writer must be outside any transaction, which a large model could outlast.
        """
        data = dump_model(model)
        id = secrets.token_hex(4)
        starts = range(0, len(data), CHUNK_BYTES)
        offsets = [
            writer.append(self._files, key, data[start : start + CHUNK_BYTES])
            for key, start in zip(_keys(id, len(starts)), starts, strict=True)
        ]
        return Chunks(id, model.version, len(data), len(offsets), offsets[0], offsets[-1])

    def publish(
        self,
        writer: Writer,
        chunks: Chunks,
        origin: Origin,
        log_position: int,
        log_id: str | None,
        ledger: Ledger,
    ) -> None:
        """Write the manifest that makes uploaded chunks a snapshot."""
        state = store_offsets(ledger.offsets), ledger.topic_ids, ledger.config, log_id, ledger.edits
        manifest = Manifest(chunks, origin, self._clock.time(), log_position, *state)
        writer.append(self._catalogue, chunks.id.encode(), MANIFEST.seal(manifest))

    def delete(self, writer: Writer, chunks: Chunks) -> None:
        """Write tombstones for a snapshot's manifest and chunks."""
        writer.append(self._catalogue, chunks.id.encode(), None)
        for key in _keys(chunks.id, chunks.count):
            writer.send(self._files.topic, key, None, partition=self._files.number)

    def prune(self, writer: Writer) -> None:
        """Delete old snapshots, and the part of the log that no start-up can need."""
        manifests = self.kept()
        settings = self._config.snapshots
        keep = worth_keeping(manifests, settings)
        for manifest in manifests:
            if manifest not in keep:
                self.delete(writer, manifest.chunks)
        writer.flush()
        if len(manifests) >= settings.keep:
            # Also sweeps away the chunks of uploads that were cut short.
            trim = self._trimmer.delete_before
            trim(self._files, min(manifest.chunks.first_offset for manifest in keep))
            trim(self._catalogue, min(at for at, m in self._listed.items() if m in keep))
            trim(Partition(self._config.log_topic, 0), manifests[settings.keep - 1].log_position)

    def close(self) -> None:
        self._reader.close()


def worth_keeping(newest_first: Sequence[Manifest], settings: SnapshotSettings) -> list[Manifest]:
    """Choose the newest few, to start from, and the first of each recent hour, to roll back to.

    Hours without a snapshot do not count, so an idle service forgets nothing. A model that was
    replaced within those hours is kept too, since it is the one to go back to.
    """
    first_of_hour = {manifest.created // 3600: manifest for manifest in newest_first}
    hours = list(first_of_hour)[: settings.keep_hourly]
    replaced = [m for m in newest_first if m.origin == "replaced" and m.created // 3600 in hours]
    return [*newest_first[: settings.keep], *(first_of_hour[hour] for hour in hours), *replaced]


def _keys(id: str, count: int) -> list[bytes]:
    return [f"{id}/{index}".encode() for index in range(count)]
