"""A step's decoded messages as the items that a joiner takes."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_nb.formats.ascii_ids import AsciiIds
from stream_nb.formats.decoder import Decoded, Id
from stream_nb.formats.ids import take_ids
from stream_nb.join.origins import pack_origins
from stream_nb.join.rules_kernel import EARLY, LEARNED, ROW_LABEL, WAITING
from stream_nb.join.slots import HEAD, checksums_of
from stream_nb.join.slots_kernel import Records
from stream_nb.model.classifier import ModelShape
from stream_nb.model.saved_evidence import EvidenceTable, SavedEvidence
from stream_nb.records.batch import MISSING, Indices, Mask
from stream_nb.records.blobs import Blobs
from stream_nb.records.values import as_text

_EVIDENCE_BYTES = 2048  # an event, on average; past that, only a sample saves its evidence


class Items(NamedTuple):
    """Events and labels on their way to the join, as the columns that `Slots.pack` takes."""

    heads: Records
    ids: Blobs
    labels: Blobs
    payloads: Blobs


class _Group(NamedTuple):
    """Items of one state, with the positions of their messages."""

    state: int
    positions: Indices
    ids: Blobs
    labels: Blobs
    payloads: Blobs


class Arrivals:
    """A step's records on their way to the join.

    An unlabelled record that has an id will wait. A labelled one is learned at once, and goes to
    the join only to settle any event that waits with its id.
    """

    def __init__(self, decoded: Decoded, model: ModelShape) -> None:
        self.decoded = decoded
        unlabelled = ~decoded.batch.labelled
        self.rows = _with_ids(decoded, unlabelled)
        self._ids = canonical_ids(take_ids(decoded.ids, self.rows))
        unjoinable = np.delete(decoded.row_labels, self.rows)[np.delete(unlabelled, self.rows)]
        unknown = int(np.count_nonzero(unjoinable != MISSING))
        self.without_id = Counter(no_id=len(unjoinable) - unknown, unknown=unknown)
        self.saved = self._room_for_evidence(model)

    def items(self, times: Indices, context: int, events: Blobs) -> Items:
        """Return the items in the order of their messages. `times` has each message's."""
        decoded = self.decoded
        late = decoded.late
        classes = Blobs.of([name.encode() for name in decoded.batch.classes])
        late_labels = Blobs.of([name.encode() if name else None for name in late.labels.values])
        waiting = _Group(
            WAITING, decoded.positions[self.rows], self._ids, Blobs.nulls(len(self.rows)), events
        )
        groups = [
            waiting,
            self._labels(EARLY, late.positions, late.ids, late_labels[late.labels.codes]),
        ]
        rows = _with_ids(decoded, decoded.row_labels != MISSING)
        if len(rows):
            ids = take_ids(decoded.ids, rows)
            labels = classes[decoded.row_labels[rows]]
            groups.append(self._labels(ROW_LABEL, decoded.positions[rows], ids, labels))
        rows = _with_ids(decoded, decoded.batch.labelled)
        if len(rows):
            keys = canonical_ids(take_ids(decoded.ids, rows))
            labels = classes[decoded.batch.labels[rows]]
            nothing = Blobs.nulls(len(rows))
            groups.append(_Group(LEARNED, decoded.positions[rows], keys, labels, nothing))
        return _merged(groups, times, context)

    def _labels(self, state: int, positions: Indices, ids: Sequence[Id], labels: Blobs) -> _Group:
        """Give each label its message, in case it conflicts and becomes a dead letter."""
        origins = pack_origins(self.decoded.messages.take(positions)) if ids else Blobs.nulls(0)
        return _Group(state, positions, canonical_ids(ids), labels, origins)

    def _room_for_evidence(self, model: ModelShape) -> SavedEvidence:
        """Reserve room for the waiting rows' evidence, or if that is large, for a sample's."""
        rows = self.rows
        width = model.evidence_bytes
        stride = evidence_stride(model)
        if stride > 1:
            # Bits that the choice of a partition does not use.
            rows = rows[(checksums_of(self._ids) >> 12) % stride == 0]
        rows = rows if width else rows[:0]
        slots = np.full(len(self.decoded.batch), -1)
        slots[rows] = np.arange(len(rows))
        late = np.zeros(len(slots), np.bool_)
        return SavedEvidence(late, slots, EvidenceTable.blank(len(rows), width))


def evidence_stride(model: ModelShape) -> int:
    """Return n, such that one event in n keeps its evidence, which bounds the average size."""
    return 1 + model.evidence_bytes * len(model.classes) // _EVIDENCE_BYTES


def _with_ids(decoded: Decoded, wanted: Mask) -> Indices:
    """Return the wanted rows that have an id. No label could find the others."""
    rows = np.flatnonzero(wanted)
    if None in decoded.ids:
        return rows[[decoded.ids[row] is not None for row in rows.tolist()]]
    return rows


def _merged(groups: list[_Group], times: Indices, context: int) -> Items:
    """Sort by message. The items of one message keep the order of their groups."""
    positions = np.concatenate([group.positions for group in groups])
    order = positions.argsort(kind="stable")
    states = np.repeat([g.state for g in groups], [len(g.positions) for g in groups])[order]
    heads = np.zeros(len(order), HEAD)
    heads["state"] = states
    heads["context"] = (states == WAITING) * context
    heads["time"] = heads["deadline"] = times[positions[order]]
    return Items(
        heads,
        Blobs.concatenate([group.ids for group in groups])[order],
        Blobs.concatenate([group.labels for group in groups])[order],
        Blobs.concatenate([group.payloads for group in groups])[order],
    )


def canonical_ids(ids: Sequence[Id]) -> Blobs:
    """Return each id as the bytes that the join compares, so that 17, 17.0 and "17" are one."""
    if isinstance(ids, AsciiIds):
        return Blobs(ids.data, ids.starts, ids.sizes)
    given: Any = ids
    if (types := set(map(type, ids))) == {int}:
        return Blobs.of_lines("\n".join([*map(str, ids), ""]).encode())
    if types == {str} and (words := AsciiIds.if_all(Blobs.of(list(map(str.encode, given))))):
        return canonical_ids(words)
    return Blobs.of([(str(id) if type(id) is int else as_text(id) or "").encode() for id in ids])
