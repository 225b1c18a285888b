"""The last few predictions, rejections and alarms, for the live page."""

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import islice

from msgspec import Struct

from stream_nb.drift.alarm import Alarm
from stream_nb.errors import quote
from stream_nb.records.columns import Rejection
from stream_nb.step_result import Scored

_RECORDS = 8
_ALARMS = 50
_MAX_ERROR_CHARACTERS = 300


class Prediction(Struct):
    """A published prediction, with the label that its record came with, if any."""

    time: float
    id: str | None  # text, because JavaScript would round a long integer
    predicted: str | None
    probability: float | None
    label: str | None


class Rejected(Struct):
    """Why a record became a dead letter."""

    time: float
    reason: str
    error: str


class Drift(Struct):
    """A drift alarm in words."""

    time: float
    kind: str
    message: str


@dataclass(frozen=True)
class Journal:
    """The latest predictions, rejections and alarms, each oldest first."""

    predictions: deque[Prediction] = field(default_factory=lambda: deque(maxlen=_RECORDS))
    rejections: deque[Rejected] = field(default_factory=lambda: deque(maxlen=_RECORDS))
    alarms: deque[Drift] = field(default_factory=lambda: deque(maxlen=_ALARMS))

    def add_predictions(self, scored: Scored, now: float) -> None:
        """Keep the last few rows of a batch."""
        batch = scored.batch
        scores = scored.scores
        for row in range(len(batch))[-_RECORDS:]:
            id = scored.ids[row]
            slot = scores.predicted.item(row)
            label = batch.labels.item(row)
            self.predictions.append(
                Prediction(
                    now,
                    None if id is None else str(id),
                    None if slot < 0 else scores.classes[slot],
                    None if slot < 0 else scores.probabilities.item(row, slot),
                    None if label < 0 else batch.classes[label],
                )
            )

    def add_rejections(self, rejections: Collection[Rejection], now: float) -> None:
        """Keep the last few rejections, with errors cut short and made valid UTF-8 for JSON."""
        for reason, error in islice(rejections, max(0, len(rejections) - _RECORDS), None):
            printable = error[:_MAX_ERROR_CHARACTERS].encode(errors="backslashreplace").decode()
            self.rejections.append(Rejected(now, reason, printable))

    def add_alarms(self, alarms: Sequence[Alarm], now: float) -> None:
        self.alarms.extend(Drift(now, alarm.kind, alarm.message) for alarm in alarms)

    def drop_mentions(self, fields: Collection[str]) -> None:
        """Drop the alarms about these fields, since they may quote a value."""
        kept = [a for a in self.alarms if not any(quote(field) in a.message for field in fields)]
        self.alarms.clear()
        self.alarms.extend(kept)

    def copy(self) -> "Journal":
        return Journal(self.predictions.copy(), self.rejections.copy(), self.alarms.copy())
