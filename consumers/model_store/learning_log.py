"""The entries of the learning log: the one ordered record of what was learned and consumed."""

from collections.abc import Sequence

import msgspec
import numpy as np

from stream_nb.formats.sealed import ENTRY_BYTES, SealedFormat
from stream_nb.model.model import Model
from stream_nb.model.saved_evidence import EvidenceTable, SavedEvidence
from stream_nb.model.settings import Mode
from stream_nb.records.batch import Batch
from stream_nb.records.packing import PackedBatch, pack_batch

from ..kafka.port import Offsets, Partition

StoredOffsets = list[tuple[str, int, int]]


class Start(msgspec.Struct, tag="start"):
    """Where partitions that have no offset yet begin. The first such entry wins."""

    offsets: StoredOffsets


class PackedEvidence(msgspec.Struct):
    """The saved evidence of late rows. Rows are paired with slots in order."""

    kept: bytes  # 1 for each row that has a slot
    classes: list[str]
    views: int
    levels: bytes


class Step(msgspec.Struct, tag="step", omit_defaults=True):
    """One committed step: the input offsets that it reached, and its labelled rows."""

    offsets: StoredOffsets
    mode: Mode
    rows: PackedBatch | None
    late: PackedEvidence | None = None  # present when the rows are joined late labels
    clocks: StoredOffsets = []  # input partitions' record times, in milliseconds


class Reset(msgspec.Struct, tag="reset"):
    """A rollback or an import: from here on the model is that snapshot's."""

    snapshot: str


Entry = Start | Step | Reset
ENTRY = SealedFormat("learning log entry", b"SNBL", 1, Entry)


def store_offsets(offsets: Offsets) -> StoredOffsets:
    return [(*partition, offset) for partition, offset in sorted(offsets.items())]


def load_offsets(stored: StoredOffsets) -> Offsets:
    return {Partition(topic, number): offset for topic, number, offset in stored}


def note_offsets(offsets: Offsets, entry: Entry) -> None:
    if isinstance(entry, Step):
        offsets |= load_offsets(entry.offsets)
    elif isinstance(entry, Start):
        offsets |= load_offsets(entry.offsets) | offsets


def step_entries(
    header: Step, learned: Sequence[tuple[Batch, SavedEvidence | None]]
) -> list[bytes]:
    """The header with these rows, in as many entries as they need."""
    return [entry for part in learned for entry in _entries(header, *part)] or [ENTRY.seal(header)]


def _entries(header: Step, labelled: Batch, saved: SavedEvidence | None) -> list[bytes]:
    late = _pack_evidence(saved) if saved else None
    entry = ENTRY.seal(msgspec.structs.replace(header, rows=pack_batch(labelled), late=late))
    if len(labelled) < 2 or len(entry) <= ENTRY_BYTES:
        return [entry]
    count = min(len(labelled), len(entry) // ENTRY_BYTES + 1)
    return [
        entry
        for part in np.array_split(np.arange(len(labelled)), count)
        for entry in _entries(header, labelled.take(part), saved and saved.take(part))
    ]


def _pack_evidence(saved: SavedEvidence) -> PackedEvidence:
    table, kept = saved.table, saved.slots >= 0
    levels = table.levels[saved.slots[kept], : len(table.classes)]
    return PackedEvidence(kept.tobytes(), table.classes, levels.shape[2], levels.tobytes())


def unpack_evidence(evidence: PackedEvidence, rows: Batch, model: Model) -> SavedEvidence:
    """Evidence that rests on other features than the model's is left out."""
    kept = np.frombuffer(evidence.kept, np.uint8).reshape(len(rows)) > 0
    levels = np.frombuffer(evidence.levels, np.uint8).reshape(
        kept.sum(), len(evidence.classes), evidence.views
    )
    late = np.ones(len(rows), np.bool_)
    if (rows.schema, evidence.views) != (model.schema, model.evidence_bytes):
        return SavedEvidence(
            late, np.full(len(rows), -1), EvidenceTable.blank(0, model.evidence_bytes)
        )
    return SavedEvidence(
        late, np.where(kept, kept.cumsum() - 1, -1), EvidenceTable(levels, evidence.classes)
    )
