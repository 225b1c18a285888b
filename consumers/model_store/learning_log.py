"""The entries of the learning log: the one ordered record of what was learned and consumed."""

import msgspec
import numpy as np

from stream_nb.formats.sealed import ENTRY_BYTES, Envelope
from stream_nb.model.model import Model
from stream_nb.model.saved_evidence import Lateness, Served
from stream_nb.records.batch import Batch
from stream_nb.records.packing import PackedBatch, pack_batch

from ..kafka.port import Offsets, Partition

StoredOffsets = list[tuple[str, int, int]]


class Start(msgspec.Struct, tag="start"):
    """Where partitions that have no offset yet begin. The first such entry wins."""

    offsets: StoredOffsets


class Evidence(msgspec.Struct):
    """What late rows' predictions rested on. Rows are paired with slots in order."""

    kept: bytes  # 1 for each row that has a slot
    classes: list[str]
    views: int
    levels: bytes


class Step(msgspec.Struct, tag="step", omit_defaults=True):
    """One committed step: the input offsets that it reached, and its labelled rows."""

    offsets: StoredOffsets
    mode: str
    rows: PackedBatch | None
    late: Evidence | None = None  # present when the rows are joined late labels
    clocks: StoredOffsets = []  # input partitions' record times, in milliseconds


class Reset(msgspec.Struct, tag="reset"):
    """A rollback or an import: from here on the model is that snapshot's."""

    snapshot: str


Entry = Start | Step | Reset
ENTRY = Envelope("learning log entry", b"SNBL", 1, Entry)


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
    header: Step, labelled: Batch | None, lateness: Lateness | None = None
) -> list[bytes]:
    """The header with these rows, in as many entries as they need."""
    if not labelled:
        return [ENTRY.seal(header)]
    late = _pack_evidence(lateness) if lateness else None
    entry = ENTRY.seal(msgspec.structs.replace(header, rows=pack_batch(labelled), late=late))
    if len(labelled) < 2 or len(entry) <= ENTRY_BYTES:
        return [entry]
    count = min(len(labelled), len(entry) // ENTRY_BYTES + 1)
    return [
        entry
        for part in np.array_split(np.arange(len(labelled)), count)
        for entry in step_entries(header, labelled.take(part), lateness and lateness.take(part))
    ]


def _pack_evidence(lateness: Lateness) -> Evidence:
    served, kept = lateness.served, lateness.slots >= 0
    levels = served.levels[lateness.slots[kept], : len(served.classes)]
    return Evidence(kept.tobytes(), served.classes, levels.shape[2], levels.tobytes())


def unpack_evidence(evidence: Evidence, rows: Batch, model: Model) -> Lateness:
    """Evidence that rests on other features than the model's is left out."""
    kept = np.frombuffer(evidence.kept, np.uint8).reshape(len(rows)) > 0
    levels = np.frombuffer(evidence.levels, np.uint8).reshape(
        kept.sum(), len(evidence.classes), evidence.views
    )
    late = np.ones(len(rows), np.bool_)
    if (rows.schema, evidence.views) != (model.schema, model.views):
        return Lateness(late, np.full(len(rows), -1), Served.blank(0, model.views))
    return Lateness(late, np.where(kept, kept.cumsum() - 1, -1), Served(levels, evidence.classes))
