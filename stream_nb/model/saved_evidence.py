"""Saved evidence: what each part of the adaptive model said when a prediction was made.

A label that comes late must judge those parts by what they said then, not by what they say now.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from stream_nb.model.adaptive.state import MEMORIES, SUMS, UNKNOWN_CLASS, EvidenceArrays, Levels
from stream_nb.model.adaptive.tables import count_views
from stream_nb.records.batch import Indices, Mask
from stream_nb.records.schema import Schema
from stream_nb.records.values import respelled


class EvidenceTable:
    """The evidence of predictions that await their labels, with a slot for each prediction.

    A slot has `Model.evidence_bytes` bytes for each class; see adaptive/late_labels.py.
    """

    def __init__(self, levels: Levels, classes: Sequence[str]) -> None:
        self.levels = levels  # (slots, classes and spare room, bytes)
        self.classes = list(map(respelled, classes))  # an earlier release may have stored them

    @classmethod
    def blank(cls, slots: int, evidence_bytes: int) -> Self:
        """Return a table of this many slots and no classes, which `align` adds later."""
        return cls(np.empty((slots, 0, evidence_bytes), np.uint8), [])

    def align(self, classes: list[str], room: int) -> None:
        """Put the classes in a model's order, in an axis of length `room`.

        That order differs from one worker to the next. A class that the table lacks is marked as
        unknown at prediction time.
        """
        if self.levels.shape[1] != room or classes[: len(self.classes)] != self.classes:
            slots, _, evidence_bytes = self.levels.shape
            levels = np.full((slots, room, evidence_bytes), UNKNOWN_CLASS, np.uint8)
            columns = {name: column for column, name in enumerate(self.classes)}
            kept = [column for column, name in enumerate(classes) if name in columns]
            levels[:, kept] = self.levels.take([columns[classes[column]] for column in kept], 1)
            self.levels = levels
        self.classes = classes


class SavedEvidence(NamedTuple):
    """A batch's link to an `EvidenceTable`: whether each row is a late label, and its slot or -1.

    A late row is not predicted, and is learned from the evidence in its slot. Any other row is
    predicted, and saves its evidence in its slot.
    """

    late: Mask
    slots: Indices
    table: EvidenceTable

    def take(self, rows: Indices) -> "SavedEvidence":
        """Return the links of these rows only, to the same table."""
        return SavedEvidence(self.late[rows], self.slots[rows], self.table)


def evidence_arrays(
    saved: SavedEvidence | None, rows: int, classes: list[str], room: int, evidence_bytes: int
) -> EvidenceArrays:
    """Convert saved evidence to the kernel's arrays, for a model with space for `room` classes.

    Without `saved`, no row is late and none saves evidence. The sizes are checked here, because
    the kernel checks no bounds.
    """
    if saved is None:
        nowhere = np.empty((0, room, evidence_bytes), np.uint8)
        return EvidenceArrays(np.zeros(rows, np.bool_), np.full(rows, -1, np.int64), nowhere)
    late, slots, table = saved
    table.align(classes, room)
    size, _, width = table.levels.shape
    fits = len(late) == len(slots) == rows and width == evidence_bytes
    if not fits or (slots >= size).any():
        raise ValueError("the saved evidence does not fit this batch and model")
    # Copies, since numba would compile the kernel again for a read-only or strided array.
    table.levels = np.require(table.levels, np.uint8, ["C", "W"])
    return EvidenceArrays(np.array(late, np.bool_), np.array(slots, np.int64), table.levels)


def converted_levels(levels: Levels, saved_for: Schema, schema: Schema) -> Levels:
    """Return evidence that an earlier release or config saved, rearranged for `schema`.

    Only the last axis changes. A view or sum that did not exist then gave no evidence, which is the
    level 0.
    """
    if saved_for == schema and levels.shape[-1] == count_views(schema.expanded) + SUMS:
        return levels
    was = _byte_positions(saved_for.expanded)
    wanted = _byte_positions(schema.expanded)
    saved_bytes = levels.shape[-1]  # an earlier release saved fewer sums
    if not len(was) - SUMS < saved_bytes <= len(was):
        raise ValueError("the saved evidence does not fit its features")
    converted = np.where(levels[..., :1] == UNKNOWN_CLASS, UNKNOWN_CLASS, 0).astype(np.uint8)
    converted = converted.repeat(len(wanted), axis=-1)
    shared = [key for key in wanted if key in was and was[key] < saved_bytes]
    converted[..., [wanted[key] for key in shared]] = levels[..., [was[key] for key in shared]]
    return converted


def _byte_positions(schema: Schema) -> dict[object, int]:
    """Return where each (source, memory) view, and each sum, lies in a class's saved bytes."""
    bells = [("bell", feature) for feature in schema.numeric]
    sources = [*schema.numeric, *schema.discrete, "prior", *bells]
    meanings = [*product(sources, range(MEMORIES)), *range(SUMS)]
    return {meaning: position for position, meaning in enumerate(meanings)}
