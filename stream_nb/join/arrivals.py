"""A step's decoded messages as the items that a joiner takes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_nb.formats.decoder import Decoded, Id
from stream_nb.formats.ids import take_ids
from stream_nb.formats.words import Words
from stream_nb.join.origins import pack_origins
from stream_nb.join.rules_kernel import EARLY, JOINED, WAITING
from stream_nb.join.slots import HEAD, checksums_of
from stream_nb.join.slots_kernel import Records
from stream_nb.model.classifier import ModelShape
from stream_nb.model.saved_evidence import EvidenceTable, SavedEvidence
from stream_nb.records.batch import Codes, Indices
from stream_nb.records.blobs import Blobs
from stream_nb.records.values import as_text

_EVIDENCE_BYTES = 2048  # an event, on average; past that, only a sample saves its evidence


class Items(NamedTuple):
    """What `Slots.pack` takes."""

    heads: Records
    ids: Blobs
    labels: Blobs
    payloads: Blobs


class Arrivals:
    """Unlabelled records that have an id will wait; labelled ones are learned at once."""

    def __init__(self, decoded: Decoded, model: ModelShape) -> None:
        self.decoded = decoded
        self.rows = unlabelled = np.flatnonzero(~decoded.batch.labelled)
        if None in decoded.ids:
            self.rows = unlabelled[[decoded.ids[row] is not None for row in unlabelled.tolist()]]
        ids = take_ids(decoded.ids, self.rows)
        self._ids = _canonical(ids)
        self.without_id = len(unlabelled) - len(ids)
        self.saved = self._room_for_evidence(model)

    def items(self, times: Indices, context: int, events: Blobs) -> Items:
        """In the order of their messages. `times` has each message's."""
        late, waiting = self.decoded.late, self.decoded.positions[self.rows]
        learned, learned_ids, learned_labels = self._learned()
        positions = np.concatenate([waiting, late.positions, learned])
        order = positions.argsort(kind="stable")
        states = np.repeat([WAITING, EARLY, JOINED], [len(waiting), len(late.ids), len(learned)])
        heads = np.zeros(len(order), HEAD)
        heads["state"], heads["context"] = states[order], (states[order] == WAITING) * context
        heads["time"] = heads["deadline"] = times[positions[order]]
        ids = Blobs.concatenate([self._ids, _canonical(late.ids), _canonical(learned_ids)])
        # None, the late labels' classes, and then those that the batch's own rows have kept.
        names = [*late.labels.values, *self.decoded.batch.classes]
        labels = Blobs.of([name.encode() if name else None for name in names])
        own = len(late.labels.values) + learned_labels
        codes = np.concatenate([np.zeros(len(waiting), np.int64), late.labels.codes, own])
        payloads = [events, Blobs.nulls(len(learned))]
        if late.ids:
            payloads.insert(1, pack_origins(self.decoded.messages.take(late.positions)))
        return Items(heads, ids[order], labels[codes[order]], Blobs.concatenate(payloads)[order])

    def _learned(self) -> tuple[Indices, list[Id], Codes]:
        """The positions, ids and labels of a table's new rows that came with their labels."""
        decoded, batch = self.decoded, self.decoded.batch
        labelled = np.flatnonzero(decoded.creates & batch.labelled).tolist()
        rows = [row for row in labelled if decoded.ids[row] is not None]
        return decoded.positions[rows], [decoded.ids[row] for row in rows], batch.labels[rows]

    def _room_for_evidence(self, model: ModelShape) -> SavedEvidence:
        """For the waiting rows, or for a sample of them that is picked by their ids."""
        rows, width = self.rows, model.evidence_bytes
        if (stride := evidence_stride(model)) > 1:
            # Bits that the choice of a partition does not use.
            rows = rows[(checksums_of(self._ids) >> 12) % stride == 0]
        rows = rows if width else rows[:0]
        slots = np.full(len(self.decoded.batch), -1)
        slots[rows] = np.arange(len(rows))
        late = np.zeros(len(slots), np.bool_)
        return SavedEvidence(late, slots, EvidenceTable.blank(len(rows), width))


def evidence_stride(model: ModelShape) -> int:
    """One event in so many keeps its evidence."""
    return 1 + model.evidence_bytes * len(model.classes) // _EVIDENCE_BYTES


def _canonical(ids: Sequence[Id]) -> Blobs:
    """17, 17.0 and "17" are one id."""
    if isinstance(ids, Words):
        return Blobs(ids.data, ids.starts, ids.sizes)
    given: Any = ids
    if (types := set(map(type, ids))) == {int}:
        return Blobs.of_lines("\n".join([*map(str, ids), ""]).encode())
    if types == {str} and (words := Words.if_all(Blobs.of(list(map(str.encode, given))))):
        return _canonical(words)
    return Blobs.of([(str(id) if type(id) is int else as_text(id) or "").encode() for id in ids])
