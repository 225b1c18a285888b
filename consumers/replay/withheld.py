"""`--label-delay` with [labels]: labels are taken out of their records, and come late instead."""

import heapq
from dataclasses import replace

import msgspec
import numpy as np

from stream_nb.formats.decoder import Decoded, Id, RecordFields
from stream_nb.join.clock import FOREVER
from stream_nb.offline.backtest.conditions import Delay
from stream_nb.pipeline import Decodes
from stream_nb.records.batch import Batch
from stream_nb.records.messages import WHOLE_FILE, Messages, Partition
from stream_nb.step_result import StepResult

_ORIGIN = Partition("a label that was held back", WHOLE_FILE)


class WithheldLabels:
    """A decoder whose rows have no labels. It hands those out as late labels once they are due."""

    def __init__(self, decoder: Decodes, fields: RecordFields, delay: Delay) -> None:
        self._decoder, self._fields, self._delay = decoder, fields, delay
        self._parts: list[tuple[Batch, Decoded]] = []  # the rows as given out, and as they were
        # A heap: when each is due, its record's number and offset, its id, and the label.
        self._held: list[tuple[int, int, int, Id, str]] = []
        self._read, self._latest = 0, -1
        self.without_id = 0

    def decode(self, messages: Messages) -> Decoded:
        decoded = self._decoder.decode(messages)
        self._parts.append((unlabelled := decoded.batch.unlabelled(), decoded))
        return replace(decoded, batch=unlabelled)

    def hold(self, result: StepResult) -> None:
        """Keep the labels of the step just ended. It may have decoded more records than it used."""
        parts, self._parts = self._parts, []
        for batch, decoded in parts:
            if any(scored.batch is batch for scored in result.scored):
                self._hold(decoded)

    def _hold(self, decoded: Decoded) -> None:
        messages, batch = decoded.messages, decoded.batch
        numbers = self._read + np.arange(len(messages))
        due = (messages.times if self._delay.by_time else numbers) + self._delay.amount
        for row in np.flatnonzero(batch.labelled).tolist():
            at, id = decoded.positions[row], decoded.ids[row]
            if id is None:
                self.without_id += 1
            else:
                place = due.item(at), numbers.item(at), messages.offsets.item(at)
                heapq.heappush(self._held, (*place, id, batch.classes[batch.labels[row]]))
        self._read += len(messages)
        self._latest = max(self._latest, int(messages.times.max()))

    def release(self, most: int, *, ended: bool) -> Messages:
        """Up to `most` of those that are due. After the source has `ended`, all are."""
        by_time, fields, self._parts = self._delay.by_time, self._fields, []
        now = FOREVER if ended else self._latest if by_time else self._read - 1
        offsets, times, values = [], [], list[bytes]()
        while self._held and self._held[0][0] <= now and len(values) < most:
            due, _, offset, id, label = heapq.heappop(self._held)
            offsets.append(offset)
            times.append(due if by_time else self._latest)
            values.append(msgspec.json.encode({fields.id: id, fields.label: label}))
        return Messages.of(_ORIGIN, offsets, times, [None] * len(values), values)
