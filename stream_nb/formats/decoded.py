"""What the decoder makes of messages: a batch of records, late labels and rejections."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stream_nb.formats.ids import Id, take_ids
from stream_nb.formats.parsed import Columns
from stream_nb.records.batch import MISSING, Batch, Codes, Indices, Mask
from stream_nb.records.columns import Coded, Rejection
from stream_nb.records.messages import DeadLetter, Messages
from stream_nb.records.segment_values import SegmentValues, take_segments


class LateLabels(NamedTuple):
    """Messages that give only an id and a label, for the join to match with earlier records."""

    positions: Indices  # among the messages
    ids: Sequence[Id]
    labels: Coded  # None takes one back


@dataclass(frozen=True)
class Decoded:
    """Decoded messages. Each is a row of `batch`, a late label, a rejection, or skipped."""

    messages: Messages
    batch: Batch
    positions: Indices  # for each row, its message's index
    ids: Sequence[Id]  # for each row
    rejections: dict[int, Rejection]  # by message index, in order
    skipped: Counter[str]  # tombstones, deletes and idle updates
    late: LateLabels
    column: Columns  # a field's raw value in each message
    creates: Mask  # for each row, whether it is a table's new row, which may be delivered again
    row_labels: Codes  # for each row, the label that `with_row_labels_apart` took out, or MISSING
    warnings: list[str]
    segments: SegmentValues = field(default_factory=dict)  # for each row

    def take(self, rows: Indices) -> "Decoded":
        """Return a copy with only these rows of the batch. Late labels and rejections stay."""
        return replace(
            self,
            batch=self.batch.take(rows),
            positions=self.positions[rows],
            ids=take_ids(self.ids, rows),
            creates=self.creates[rows],
            row_labels=self.row_labels[rows],
            segments=take_segments(self.segments, rows),
        )

    def with_row_labels_apart(self, unknown: Collection[str] = ()) -> "Decoded":
        """Take the labels out of a table's new rows, so that only the join has them learned.

        The join remembers ids, so a row teaches once however often it is delivered. Labels that
        are `unknown` are taken out of any row, and the join then lets its event go unlearned.
        """
        labels = self.batch.labels
        apart = self.creates & self.batch.labelled
        if apart.any():
            apart &= np.array([id is not None for id in self.ids])
        if codes := [code for code, name in enumerate(self.batch.classes) if name in unknown]:
            apart |= np.isin(labels, codes)
        if not apart.any():
            return self
        batch = replace(self.batch, labels=np.where(apart, MISSING, labels))
        return replace(self, batch=batch, row_labels=np.where(apart, labels, MISSING))

    @cached_property
    def accepted(self) -> Messages:
        """The message behind each row of the batch, which has its key, time and offset."""
        return self.messages.take(self.positions)

    @property
    def dead_letters(self) -> list[DeadLetter]:
        """Each rejected message with its reason, for the dead-letter topic."""
        return [DeadLetter(self.messages[at], why) for at, why in self.rejections.items()]
