"""The entries of the learning log: the one ordered record of what was learned and consumed."""

from collections.abc import Sequence

import msgspec
import numpy as np

from stream_nb.features.stored import HistoryUpdate, PackedUpdate, pack_update
from stream_nb.model.held_threshold import OBSERVATION, Observations
from stream_nb.model.model import Model
from stream_nb.model.saved_evidence import EvidenceTable, SavedEvidence, converted_levels
from stream_nb.model.settings import Mode
from stream_nb.model.threshold_rules import HeldGoal
from stream_nb.records.batch import Batch
from stream_nb.records.edits import Erasure
from stream_nb.records.packing import PackedBatch, pack_batch
from stream_nb.records.values import respelled
from stream_nb.sealed import ENTRY_BYTES, SealedFormat

from ..kafka.port import Offsets, Partition
from .stored_config import StoredConfig

STEP_HEADER = "step"
StoredOffsets = list[tuple[str, int, int]]
TopicIds = dict[str, str]  # by name. A topic that is deleted and created again has another id.


class Start(msgspec.Struct, tag="start"):
    """The first offsets and ids of partitions and topics that have none yet; later ones lose."""

    offsets: StoredOffsets
    topic_ids: TopicIds = {}


class Recreated(msgspec.Struct, tag="recreated"):
    """Notice that a topic was deleted and created again, with the offsets to go on from.

    `was` is its former id.
    """

    topic: str
    was: str
    id: str
    offsets: StoredOffsets


class Configured(msgspec.Struct, tag="config"):
    """The config that a worker has started on."""

    config: StoredConfig


class PackedEvidence(msgspec.Struct):
    """The saved evidence of late rows. Rows are paired with slots in order."""

    kept: bytes  # 1 for each row that has a slot
    classes: list[str]
    views: int
    levels: bytes


class Learned(msgspec.Struct, omit_defaults=True):
    """One batch of labelled rows that a step learned."""

    rows: PackedBatch
    late: PackedEvidence | None = None  # present when the rows are joined late labels


class Part(msgspec.Struct, tag="part"):
    """Leading bytes of `learned`, for the next step with the same key."""

    data: bytes


class Seen(msgspec.Struct, tag="seen"):
    """Records and labels that the next step with the same key entered in the keys' histories.

    Unlike a part it is whole by itself, so a reset in the middle of a step loses no record.
    """

    update: PackedUpdate
    # Of the writer's config, to tell another service's.
    inputs: list[str]
    features: list[str]
    last_erasure: int = 0  # that the writer knew of


class Served(msgspec.Struct, tag="served"):
    """Served scores and their outcomes, which the next step with the same key counted for its goal.

    Every worker counts them too, and so moves its threshold in the same way.
    """

    find: str | None  # the class that the scores are of; None for each row's likeliest
    observations: bytes  # an array of `held_threshold.OBSERVATION`


class Watermark(msgspec.Struct, array_like=True, frozen=True):
    """What the owner of an input partition has read ahead in it, as record times."""

    until: int  # how far other partitions may go before this one goes on
    earliest: int  # of the records that it holds back, or NEVER if that says nothing
    backed: bool = False  # whether those cannot be a burst from a wrong clock


class Step(msgspec.Struct, tag="step", omit_defaults=True):
    """One committed step: the input offsets that it reached, and its labelled rows."""

    offsets: StoredOffsets
    mode: Mode
    # Version 1 has its rows here, and repeats the entry for each further batch of the step.
    rows: PackedBatch | None = None
    late: PackedEvidence | None = None
    clocks: StoredOffsets = []  # input partitions' record times, in milliseconds
    overdue: StoredOffsets = []  # of `offsets`, those with a record that was older than the wait
    topic_ids: TopicIds = {}
    learned: bytes = b""  # the end of a list of `Learned`, in MessagePack
    parts: int = 0  # how many entries hold its beginning
    levels: list[tuple[str, int, Watermark]] = []  # by topic and partition
    last_erasure: int = 0  # that the writer knew of
    id: bytes = b""  # with [labels]: the STEP_HEADER of its messages in the join's topics


class Reset(msgspec.Struct, tag="reset"):
    """A rollback or an import: from here on the model is that snapshot's."""

    snapshot: str


class Drop(msgspec.Struct, tag="drop"):
    """An order to forget these classes, or with `others` all but these."""

    classes: list[str]
    others: bool

    def among(self, classes: Sequence[str]) -> list[str]:
        """Return those of a model's classes that it must forget."""
        # An earlier release's `True` is kept as `true`. Dropped, it must not take `true` along.
        named = set(map(respelled, self.classes) if self.others else self.classes)
        return [name for name in classes if (name in named) != self.others]


class Rename(msgspec.Struct, tag="rename"):
    """An order to read the class `old` as `new` from now on, and to merge them if both exist."""

    old: str
    new: str


class Forget(msgspec.Struct, tag="forget"):
    """An order to erase values from the model, and from all that is older but comes later."""

    erasure: Erasure


Entry = (
    Start | Recreated | Configured | Seen | Served | Part | Step | Reset | Drop | Rename | Forget
)
ENTRY = SealedFormat("learning log entry", b"SNBL", 3, Entry)
_LEARNED = msgspec.msgpack.Decoder(list[Learned])


def store_offsets(offsets: Offsets) -> StoredOffsets:
    """Return offsets as sorted (topic, partition, offset) triples, the form that is stored."""
    return [(*partition, offset) for partition, offset in sorted(offsets.items())]


def load_offsets(stored: StoredOffsets) -> Offsets:
    """Return stored triples as offsets by partition."""
    return {Partition(topic, number): offset for topic, number, offset in stored}


def seen_entries(update: HistoryUpdate, writer: StoredConfig, last_erasure: int = 0) -> list[bytes]:
    """Seal an update of the keys' histories, halving it until each entry fits a message."""
    rows = len(update.times)
    if not rows:
        return []
    entry = ENTRY.seal(
        Seen(pack_update(update), writer.inputs, list(writer.features), last_erasure)
    )
    if len(entry) <= ENTRY_BYTES or (rows == 1 and len(update.classes) <= 1):
        return [entry]
    halves = update.take(slice(rows // 2)), update.take(slice(rows // 2, None))
    return [entry for half in halves for entry in seen_entries(half, writer, last_erasure)]


def served_entries(observations: Observations, goal: HeldGoal) -> list[bytes]:
    """Seal a held threshold's observations, in as many entries as they need."""
    most = ENTRY_BYTES // OBSERVATION.itemsize
    return [
        ENTRY.seal(Served(goal.find, observations[start : start + most].tobytes()))
        for start in range(0, len(observations), most)
    ]


def step_entries(
    header: Step, learned: Sequence[tuple[Batch, SavedEvidence | None]]
) -> list[bytes]:
    """Seal a step with its labelled rows, after the `Part` entries that hold what does not fit."""
    packed = [Learned(pack_batch(rows), saved and _pack_evidence(saved)) for rows, saved in learned]
    return packed_step_entries(header, packed)


def packed_step_entries(header: Step, packed: list[Learned]) -> list[bytes]:
    """Seal a step with rows that are packed. They are cut as bytes, so even one huge row fits."""
    data = msgspec.msgpack.encode(packed) if packed else b""
    room = max(0, ENTRY_BYTES - len(msgspec.msgpack.encode(header)))
    start = 0
    parts = []
    while len(data) - start > room:
        parts.append(ENTRY.seal(Part(data[start : start + ENTRY_BYTES])))
        start += ENTRY_BYTES
    last = msgspec.structs.replace(header, learned=data[start:], parts=len(parts))
    return [*parts, ENTRY.seal(last)]


def learned_in(step: Step) -> list[Learned]:
    """Return the batches that a step learned, in any format. Its parts must be joined to it."""
    if step.rows:
        return [Learned(step.rows, step.late)]
    return _LEARNED.decode(step.learned) if step.learned else []


def _pack_evidence(saved: SavedEvidence) -> PackedEvidence:
    """Keep only the evidence that these late rows use, for the log."""
    table = saved.table
    kept = saved.slots >= 0
    levels = table.levels[saved.slots[kept], : len(table.classes)]
    return PackedEvidence(kept.tobytes(), table.classes, levels.shape[2], levels.tobytes())


def unpack_evidence(evidence: PackedEvidence, rows: Batch, model: Model) -> SavedEvidence:
    """Convert logged evidence to this model's features, so that it can learn the late rows."""
    kept = np.frombuffer(evidence.kept, np.uint8).reshape(len(rows)) > 0
    levels = np.frombuffer(evidence.levels, np.uint8).reshape(
        kept.sum(), len(evidence.classes), evidence.views
    )
    late = np.ones(len(rows), np.bool_)
    if not (kept.any() and model.evidence_bytes):
        blank = EvidenceTable.blank(0, model.evidence_bytes)
        return SavedEvidence(late, np.full(len(rows), -1), blank)
    levels = converted_levels(levels, rows.schema, model.schema)
    return SavedEvidence(
        late, np.where(kept, kept.cumsum() - 1, -1), EvidenceTable(levels, evidence.classes)
    )
