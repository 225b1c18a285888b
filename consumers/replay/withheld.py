"""`--label-delay` through the join: labels are taken out of their records, and come late."""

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
    """A decoder that strips the labels from its rows, and hands them out later as late labels."""

    def __init__(self, decoder: Decodes, fields: RecordFields, delay: Delay) -> None:
        self._decoder = decoder
        self._fields = fields
        self._delay = delay
        self._parts: list[tuple[Batch, Decoded]] = []  # the rows as given out, and as they were
        # A heap: when each is due, its record's number and offset, its id, and the label.
        self._held: list[tuple[int, int, int, Id, str]] = []
        self._read = 0  # records
        self._latest = -1  # of their times
        self.without_id = 0

    def decode(self, messages: Messages) -> Decoded:
        """Decode records without their labels, which `hold` then keeps."""
        decoded = self._decoder.decode(messages)
        unlabelled = decoded.batch.unlabelled()
        self._parts.append((unlabelled, decoded))
        return replace(decoded, batch=unlabelled)

    def hold(self, result: StepResult) -> None:
        """Keep the labels of the records that the last step used. It may have decoded more."""
        parts = self._parts
        self._parts = []
        for batch, decoded in parts:
            if any(scored.batch is batch for scored in result.scored):
                self._hold(decoded)

    def _hold(self, decoded: Decoded) -> None:
        """Queue each row's label by when it is due. A row without an id is only counted."""
        messages = decoded.messages
        batch = decoded.batch
        numbers = self._read + np.arange(len(messages))
        due = (messages.times if self._delay.by_time else numbers) + self._delay.amount
        for row in np.flatnonzero(batch.labelled).tolist():
            at = decoded.positions[row]
            id = decoded.ids[row]
            if id is None:
                self.without_id += 1
            else:
                place = due.item(at), numbers.item(at), messages.offsets.item(at)
                heapq.heappush(self._held, (*place, id, batch.classes[batch.labels[row]]))
        self._read += len(messages)
        self._latest = max(self._latest, int(messages.times.max()))

    def release(self, limit: int, *, ended: bool) -> Messages:
        """Return up to `limit` due labels as messages. Once the source has `ended`, all are due."""
        by_time = self._delay.by_time
        fields = self._fields
        self._parts = []
        clock = self._latest if by_time else self._read - 1
        now = FOREVER if ended else clock
        offsets = []
        times = []
        values: list[bytes] = []
        while self._held and self._held[0][0] <= now and len(values) < limit:
            due, _, offset, id, label = heapq.heappop(self._held)
            offsets.append(offset)
            times.append(due if by_time else self._latest)
            values.append(msgspec.json.encode({fields.id: id, fields.label: label}))
        return Messages.of(_ORIGIN, offsets, times, [None] * len(values), values)
