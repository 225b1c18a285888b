"""The entries of the learning log: the one ordered record of what was learned and consumed."""

import msgspec
import numpy as np

from stream_nb.records.batch import Batch
from stream_nb.records.packing import PackedBatch, pack_batch

from ..kafka.port import Offsets, Partition
from .envelope import Envelope

# Fits Kafka's default message size. Only a single huge row makes a larger entry.
ENTRY_BYTES = 900_000

StoredOffsets = list[tuple[str, int, int]]


class Start(msgspec.Struct, tag="start"):
    """Where partitions that have no offset yet begin. The first such entry wins."""

    offsets: StoredOffsets


class Step(msgspec.Struct, tag="step"):
    """One committed step: the input offsets that it reached, and its labelled rows."""

    offsets: StoredOffsets
    mode: str
    rows: PackedBatch | None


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


def step_entries(offsets: Offsets, mode: str, labelled: Batch | None) -> list[bytes]:
    """The entries of one step, in order. They must go in one transaction."""
    rows = pack_batch(labelled) if labelled else None
    entry = ENTRY.seal(Step(store_offsets(offsets), mode, rows))
    if labelled is None or len(labelled) < 2 or len(entry) <= ENTRY_BYTES:
        return [entry]
    count = min(len(labelled), len(entry) // ENTRY_BYTES + 1)
    parts = np.array_split(np.arange(len(labelled)), count)
    return [entry for part in parts for entry in step_entries(offsets, mode, labelled.take(part))]
