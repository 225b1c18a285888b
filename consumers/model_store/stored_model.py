"""Reading and changing a service's model from outside, while its workers run."""

import math
import secrets
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from difflib import get_close_matches

import msgspec

from stream_nb.errors import InputError, quote
from stream_nb.features.stored import with_labels_of, with_missing_slots_of, without_labels
from stream_nb.model.editing import forget, renamed
from stream_nb.model.model import Model
from stream_nb.records.edits import Edits, Erased, Erasure
from stream_nb.records.schema import Schema
from stream_nb.records.values import respelled

from ..config.renaming import former_names
from ..config.service import Config
from ..kafka.connect import connect
from ..kafka.partition_log import scan, span
from ..kafka.port import Cluster, Partition, Reader, Writer, partitions_of
from ..kafka.service_topics import prepare_state_topics
from .carry_over import REPEATED, CarryOver
from .editing import (
    check_rename,
    describe_erasure,
    hash_values,
    merged_shares,
    read_name,
    require_room,
)
from .learning_log import ENTRY, Drop, Entry, Forget, Rename, Reset, Seen, Step, store_offsets
from .ledger import Ledger
from .replica import Replica, StateLostError, StateReplacedError
from .snapshots import Chunks, Manifest, Origin, SnapshotStore
from .stored_config import StoredConfig
from .transactional_ids import admin_writer, fence_format_1


@dataclass(frozen=True)
class _Retired:
    """The model that an import or a rollback replaces."""

    version: int
    classes: list[str]
    snapshot: Chunks | None  # None if it was empty
    position: int  # in the log
    gave_history: bool  # to its successor


@dataclass(frozen=True)
class Replacement:
    """What an import or a rollback found, and left."""

    model: Model  # the given one, after the service's renames and erasures
    ledger: Ledger  # how far the service goes on from, and under which config
    former_config: StoredConfig | None
    former_classes: list[str]
    former_snapshot: Chunks | None  # None if that model was empty or lost
    carried: CarryOver | None  # only for a candidate's file


@dataclass(frozen=True)
class Renaming:
    """What a rename did."""

    merged: bool
    before: Chunks  # a snapshot with the old name
    notes: list[str]  # on what it means for the config


class StoredModel:
    """A service's model in Kafka, as the `stream-nb model` commands read and change it."""

    def __init__(self, cluster: Cluster, config: Config, snapshots: SnapshotStore) -> None:
        self.cluster = cluster
        self.config = config
        self._given = StoredConfig.of(config)
        self._log = Partition(config.log_topic, 0)
        self.snapshots = snapshots

    def current(self) -> tuple[Model, Ledger]:
        """Return the model as a worker starting now would have it, and how far that has read."""
        with closing(self._caught_up(self._given)) as replica:
            replica.require_own_name()
            replica.ledger.candidate_of = self.config.candidate_of
            return replica.model, replica.ledger

    def served_version(self) -> int:
        """Return the number of labels that the served model has learned, or 0 if it is lost."""
        with suppress(StateLostError, InputError), closing(self._served(self.ledger())) as replica:
            return replica.model.version
        return 0

    def drop_classes(self, names: Sequence[str], *, others: bool) -> tuple[list[str], Chunks]:
        """Drop these classes, or all others. Return those that go, and a snapshot with them."""
        with self._editing() as (replica, writer), closing(self.cluster.writer()) as uploader:
            classes = replica.model.classes
            drop = Drop(_known_classes(names, classes, listed=others), others)
            dropped = drop.among(classes)
            if not dropped:
                raise InputError("the model has no other class, so there is nothing to drop")
            before = replica.save(uploader, "replaced")
            self._commit(writer, drop)
        return dropped, before

    def rename_class(self, old: str, new: str) -> Renaming:
        """Rename a class, or merge it into one that exists."""
        old = read_name(old, "the old name")
        new = read_name(new, "the new name")
        with self._editing() as (replica, writer), closing(self.cluster.writer()) as uploader:
            if replica.edits.aliases.get(old) == new:  # its run may have been cut short
                replica.save(uploader, "rename")
            check_rename(self.config, replica.edits, old, new)
            classes = replica.model.classes
            _known_classes([old], classes, listed=False)
            notes = list(merged_shares(replica.model.schema, old, new)) if new in classes else []
            require_room(Edits(replica.edits.aliases | {old: new}, replica.edits.erasures))
            before = replica.save(uploader, "replaced")
            self._commit(writer, Rename(old, new))
            # A config whose goal or label share has the new name fits no older snapshot.
            with closing(self._served(self.ledger())) as after:
                after.save(uploader, "rename")
        return Renaming(new in classes, before, former_names(self.config, after.edits) + notes)

    def forget(self, values: Sequence[str]) -> tuple[Erased, dict[str, list[str]]]:
        """Erase each FIELD=VALUE. Return their hashes, and by field what was removed, in words."""
        cluster = self.cluster
        segments = self.config.goal.segments
        with self._editing() as (replica, writer):
            model = replica.model
            schema = Schema.parse(self._given.features | model.schema.specs)
            hashes = hash_values(values, schema, segments)
            topics = {*self.config.subscriptions, *replica.built_for.inputs} - {
                self.config.join_topic
            }
            inputs = partitions_of(cluster, filter(cluster.partition_count, topics))
            ends = store_offsets(cluster.offsets(inputs, "latest") if inputs else {})
            order = Forget(Erasure(secrets.randbits(62) + 1, hashes, ends))
            replica.ledger.note(order)
            require_room(replica.edits)
            erased = order.erasure.erased
            removed = forget(model, erased)  # from this copy, only to count
            self._commit(writer, order)
        return erased, {f: list(describe_erasure(f, removed, model, segments)) for f in hashes}

    def roll_back(self, snapshot_id: str | None, *, undo_renames: bool = False) -> Manifest:
        """Serve that snapshot again, or else the newest one that has learned less than now."""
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
        if model.schema.specs.keys().isdisjoint(self._given.features):
            self._given.require_related(self.ledger().owner, self.config.name)
        edits = fitting[0].edits
        aliases = edits.aliases if undo_renames else None
        self.replace(model, "rollback", Ledger(file_erasure=edits.last_erasure), aliases=aliases)
        return fitting[0]

    def replace(
        self,
        model: Model,
        origin: Origin,
        learned_to: Ledger,
        *,
        aliases: dict[str, str] | None = None,
    ) -> Replacement:
        """Serve `model` from now on, by logging a reset to a new snapshot of it.

        The former model is saved first, so that this can be undone. Partitions that the service has
        never read start at `learned_to`. If `model` is a candidate's, it gets the labels that the
        service has learned since then. Renames and later erasures apply to `model`. With
        `aliases`, those replace the service's renames.
        """
        config = self.config
        cluster = self.cluster
        store = self.snapshots
        # The writer fences other commands, so no other reset comes between the upload and this one.
        with (
            closing(admin_writer(cluster, config.name)) as writer,
            closing(cluster.reader()) as reader,
            self._carrying_over(learned_to) as carried,
        ):
            ledger, stale = self._ledger_so_far(reader)
            former = ledger.owner
            edits = ledger.edits
            if aliases is not None or (former and not former.is_related(self._given)):
                edits.aliases = aliases or {}
            forget(model, edits.erased_after(learned_to.file_erasure))
            model = renamed(model, edits)
            newest = self._joined_with(former).renamed(edits)
            if misfit := self._given.renamed(edits).misfit_with(model):
                raise InputError(
                    f"{misfit}. Give -c the config that it was learned with, under this `name`."
                )
            built = newest.build(model)
            if built.threshold:  # the former model has spent the budget of the time in between
                built.threshold.restart_clock()
            fence_format_1(cluster, config, ledger)
            with closing(cluster.writer()) as uploader:
                old = self._retire(ledger, uploader, built, newest)
                chunks = store.upload(uploader, built)
            if carried and old:
                carried.compare(model.version, old.version, old.position)
            history_to = old.position if old and old.gave_history else math.inf
            # Most of it before the transaction, which has little time.
            end = cluster.offsets([self._log], "stable")[self._log]
            missed = self._read_into(ledger, reader, end, history_to)
            if carried:
                carried.read(end)

            writer.begin()
            at = writer.append(self._log, b"reset", ENTRY.seal(Reset(chunks.id)))
            missed += self._read_into(ledger, reader, at, history_to)
            # Records that workers entered during the upload count again, on top of the snapshot.
            for entry in [*missed, ENTRY.seal(Step([], built.mode))] if missed else []:
                writer.send(self._log.topic, REPEATED, entry, partition=self._log.number)
            self._adopt_offsets(ledger, learned_to)
            ledger.config = newest
            log_id = cluster.topic_id(config.log_topic)
            store.publish(writer, chunks, origin, at + 1, log_id, ledger)
            for manifest in stale:
                store.delete(writer, manifest.chunks)
            if carried:
                carried.read(at)
                carried.write(writer)
            writer.commit()
        classes, saved = (old.classes, old.snapshot) if old else ([], None)
        return Replacement(model, ledger, former and former.renamed(edits), classes, saved, carried)

    def _retire(
        self, ledger: Ledger, uploader: Writer, successor: Model, built_for: StoredConfig
    ) -> _Retired | None:
        """Save the served model, and give its history to its successor, unless it is lost."""
        with suppress(StateLostError, InputError), closing(self._served(ledger)) as old:
            snapshot = old.save(uploader, "replaced") if old.model.version else None
            is_related = old.built_for.is_related(built_for)
            if is_related:
                _keep_records(old.model, successor)
            return _Retired(
                old.model.version, old.model.classes, snapshot, old.position, is_related
            )
        return None

    def _carrying_over(self, learned_to: Ledger) -> AbstractContextManager[CarryOver | None]:
        """Follow the log from a file's offsets, if the file is of this service's candidate.

        Any other may be a backup, whose import is meant to undo what came later.
        """
        if learned_to.candidate_of != self.config.name:
            return nullcontext()
        ledger = self.ledger()
        theirs = learned_to.offsets_within(ledger.topic_ids)
        topics = {partition.topic for partition in theirs}
        # A partition that the file lacks was added after its export.
        shared = {p: theirs.get(p, 0) for p in ledger.offsets if p.topic in topics}
        if behind := [p for p, at in shared.items() if ledger.offsets[p] < at]:
            raise InputError(
                f"the service has not read {behind[0]} as far as the file, so it would learn labels"
                " twice. Nothing was imported. Let its workers catch up and import again, or to"
                " accept that add --discard-learned."
            )
        kept = self.snapshots.kept()
        return (
            closing(CarryOver(self.cluster, self._log, kept, shared)) if shared else nullcontext()
        )

    @contextmanager
    def _editing(self) -> Iterator[tuple[Replica, Writer]]:
        """Yield the served model, and a writer that fences other commands until its commit."""
        with closing(admin_writer(self.cluster, self.config.name)) as writer:
            ledger = self.ledger()
            self._given.require_related(ledger.owner, self.config.name)
            with closing(self._served(ledger)) as replica:
                yield replica, writer

    def _commit(self, writer: Writer, edit: Entry) -> None:
        writer.begin()
        writer.append(self._log, b"edit", ENTRY.seal(edit))
        writer.commit()

    def _served(self, ledger: Ledger) -> Replica:
        """Return a replica of the model as the newest config serves it.

        Format 1 did not keep that config, so the given one stands in.
        """
        owner = ledger.owner
        known = owner and (ledger.config or not owner.is_related(self._given))
        return self._caught_up(owner if known else self._given)

    def _caught_up(self, built_for: StoredConfig | None) -> Replica:
        """Return a replica at the log's end. Start again if the model is replaced meanwhile."""
        while True:
            with suppress(StateReplacedError):
                replica = Replica(self.cluster, self.config, self.snapshots, built_for=built_for)
                try:
                    replica.catch_up("latest")
                except BaseException:
                    replica.close()
                    raise
                return replica

    def _joined_with(self, owner: StoredConfig | None) -> StoredConfig:
        """Return the given config, with the stored one's features and goal where it lacks them.

        The given config may be older or newer than the workers', and neither should lose state.
        """
        given = self._given
        if not owner or not given.is_related(owner):
            return given
        return msgspec.structs.replace(
            given,
            inputs=given.inputs or owner.inputs,
            features=owner.features | given.features,
            max_keys=max(given.max_keys, owner.max_keys),
            goal=given.goal or owner.goal,
        )

    def _adopt_offsets(self, ledger: Ledger, learned_to: Ledger) -> None:
        """Let partitions that the service has never read start where a model file left off."""
        inputs = self.config.inputs
        offsets = learned_to.offsets_within(ledger.topic_ids)
        unread = set(inputs) - ledger.topics
        ids = {topic: id for topic, id in learned_to.topic_ids.items() if topic in unread}
        ledger.topic_ids = ids | ledger.topic_ids
        ledger.offsets = {p: at for p, at in offsets.items() if p.topic in inputs} | ledger.offsets

    def ledger(self) -> Ledger:
        """Return the ledger at the log's end, without loading the model."""
        with closing(self.cluster.reader()) as reader:
            return self._ledger_so_far(reader)[0]

    def _ledger_so_far(self, reader: Reader) -> tuple[Ledger, list[Manifest]]:
        """Return the ledger at the log's end, and the stale snapshots of a deleted log.

        The group's offsets fill any gap in the log. Stale snapshots would pass for the newest.
        """
        cluster = self.cluster
        kept = self.snapshots.kept()
        ledger = kept[0].ledger() if kept else Ledger()
        position = kept[0].log_position if kept else 0
        first, end = span(cluster, self._log)
        same_log = not kept or kept[0].is_of_log(cluster.topic_id(self._log.topic))
        whole = same_log and first <= position <= end
        reader.seek({self._log: position if whole else first})
        self._read_into(ledger, reader, end)
        if kept and not ledger.owner:
            with suppress(ValueError):
                ledger.last_features = self.snapshots.load(kept[0].chunks).schema.specs
        if not whole or not ledger.offsets:
            inputs = partitions_of(
                cluster, filter(cluster.partition_count, self.config.subscriptions)
            )
            committed = cluster.committed_positions(self.config.name, inputs)
            ledger.offsets |= {partition: at.offset for partition, at in committed.items()}
        return ledger, [manifest for manifest in kept if manifest.log_position > end]

    def _read_into(
        self, ledger: Ledger, reader: Reader, end: int, seen_from: float = math.inf
    ) -> list[bytes]:
        """Update the ledger up to `end`, and return the `Seen` entries from `seen_from` on.

        They lose their labels, and are logged again after a reset so that no record is forgotten.
        """
        seen = []
        for offset, _, value in scan(reader, self._log, end):
            with suppress(ValueError):  # replacing the model is the remedy for a damaged entry
                entry = ENTRY.open(value)
                ledger.note(entry)
                if isinstance(entry, Seen) and offset >= seen_from:
                    entry.update = without_labels(entry.update)
                    seen.append(ENTRY.seal(entry))
        return seen


def _keep_records(live: Model, new: Model) -> None:
    """Give a replacement model the live history of records, since input is never read twice.

    It keeps its own label shares, and its own records only where the service has none.
    """
    if new.history and live.history and live.history.keys:
        own = new.history.export()
        new.history.restore(with_labels_of(with_missing_slots_of(live.history.export(), own), own))


def _known_classes(names: Sequence[str], classes: list[str], *, listed: bool) -> list[str]:
    """Return the named classes, or refuse a name that the model lacks.

    With `listed`, a name that is no class is a list of them, parted by commas.
    """
    if listed:
        names = [n for name in names for n in ([name] if name in classes else name.split(","))]
    names = list(map(respelled, names))
    for name in names:
        if name not in classes:
            nearest = ", ".join(map(quote, get_close_matches(name, classes, cutoff=0)))
            hint = f"The nearest are {nearest}" if classes else "It has none yet"
            raise InputError(f"the model has no class {quote(name)}; nothing was changed. {hint}.")
    return list(names)


def stored_ledger(cluster: Cluster, config: Config) -> Ledger:
    """Return a service's ledger, which is empty if the service has never run."""
    if not all(map(cluster.partition_count, (config.log_topic, config.snapshots_topic))):
        return Ledger()
    with closing(SnapshotStore(cluster, config)) as snapshots:
        return StoredModel(cluster, config, snapshots).ledger()


@contextmanager
def open_stored_model(config: Config, *, create: bool = False) -> Iterator[StoredModel]:
    """Connect to a service's stored model. Its topics must exist, unless `create` is set."""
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
