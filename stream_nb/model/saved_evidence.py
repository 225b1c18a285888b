"""Saved evidence: what each part of the adaptive model said when a prediction was made.

A label that comes late must judge those parts by what they said then, not by what they say now.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from stream_nb.model.adaptive.state import MEMORIES, SUMS, UNKNOWN_CLASS, Levels
from stream_nb.model.adaptive.tables import count_views
from stream_nb.records.batch import Indices, Mask
from stream_nb.records.schema import Schema
from stream_nb.records.values import respelled


class EvidenceTable:
    """A slot for each prediction whose evidence is saved, of `Model.evidence_bytes` a class."""

    def __init__(self, levels: Levels, classes: Sequence[str]) -> None:
        self.levels = levels  # (slots, classes and spare room, bytes)
        self.classes = list(map(respelled, classes))  # an earlier release may have stored them

    @classmethod
    def blank(cls, slots: int, evidence_bytes: int) -> Self:
        return cls(np.empty((slots, 0, evidence_bytes), np.uint8), [])

    def align(self, classes: list[str], room: int) -> None:
        """Put the classes in a model's order, which differs from one worker to the next."""
        if self.levels.shape[1] != room or classes[: len(self.classes)] != self.classes:
            slots, _, evidence_bytes = self.levels.shape
            levels = np.full((slots, room, evidence_bytes), UNKNOWN_CLASS, np.uint8)
            columns = {name: column for column, name in enumerate(self.classes)}
            for column, name in enumerate(classes):
                if name in columns:
                    levels[:, column] = self.levels[:, columns[name]]
            self.levels = levels
        self.classes = classes


class SavedEvidence(NamedTuple):
    """For each row of a batch: whether it is a late label, and its slot in the table, or -1.

    A late row is not predicted, and is learned from the evidence in its slot. Any other row is
    predicted, and saves its evidence in its slot.
    """

    late: Mask
    slots: Indices
    table: EvidenceTable

    def take(self, rows: Indices) -> "SavedEvidence":
        return SavedEvidence(self.late[rows], self.slots[rows], self.table)


def converted_levels(levels: Levels, saved_for: Schema, schema: Schema) -> Levels:
    """Evidence that an earlier release or config saved, for this model. The last axis changes.

    A view or sum that did not exist then gave no evidence, which is the level 0.
    """
    if saved_for == schema and levels.shape[-1] == count_views(schema) + SUMS:
        return levels
    was, wanted = ({key: at for at, key in enumerate(_bytes(s))} for s in (saved_for, schema))
    if not len(was) - SUMS < levels.shape[-1] <= len(was):
        raise ValueError("the saved evidence does not fit its features")
    converted = np.where(levels[..., :1] == UNKNOWN_CLASS, UNKNOWN_CLASS, 0).astype(np.uint8)
    converted = converted.repeat(len(wanted), axis=-1)
    shared = [key for key in wanted if was.get(key, len(was)) < levels.shape[-1]]
    converted[..., [wanted[key] for key in shared]] = levels[..., [was[key] for key in shared]]
    return converted


def _bytes(schema: Schema) -> list[object]:
    """What each byte of saved evidence stands for."""
    bells = [("bell", feature) for feature in schema.numeric]
    sources = [*schema.numeric, *schema.discrete, "prior", *bells]
    return [*product(sources, range(MEMORIES)), *range(SUMS)]
