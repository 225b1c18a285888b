"""The labels of the records in a service's inputs, found again by the service's own join."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from stream_nb.formats.decoder import Decoded
from stream_nb.join.clock import FOREVER, NEVER
from stream_nb.join.horizon import ExpiryLimit
from stream_nb.join.late_join import LateJoin
from stream_nb.model.classifier import PendingScores
from stream_nb.model.model import Model
from stream_nb.model.saved_evidence import SavedEvidence
from stream_nb.model.scores import Scores
from stream_nb.model.settings import ModelSettings
from stream_nb.pipeline import Pipeline
from stream_nb.records.batch import MISSING, Batch
from stream_nb.records.edits import Edits
from stream_nb.records.messages import NO_MESSAGES, Messages, Partition
from stream_nb.records.schema import Schema

from ..config.service import Config
from ..registry.schemas import FetchedSchemas

# In place of its features, a record carries where it lies and how many were read before it.
_PLACE = Schema.parse(dict.fromkeys(["input", "offset", "position"], "gaussian"))


class _NoClassifier:
    """A classifier that knows no class and learns nothing, and so needs no kernel compiled."""

    def __init__(self) -> None:
        self.model = Model(_PLACE, ModelSettings(mode="classic"))

    def start(
        self, batch: Batch, saved: SavedEvidence | None = None, *, background: bool = False
    ) -> PendingScores:
        rows = len(batch)
        chances = np.empty((rows, 0))
        predicted = np.full(rows, MISSING, np.int32)
        return lambda: Scores([], chances > 0, chances, predicted, np.zeros(rows, np.int64))

    def learn(self, batch: Batch, saved: SavedEvidence) -> None:
        """Learn nothing."""


class Labeller:
    """Runs messages through a pipeline without a model, and yields the rows that get a label.

    A row's `numbers` are its partition's number, its offset and its position among those read.
    """

    def __init__(self, config: Config, edits: Edits, number_of: Callable[[Partition], int]) -> None:
        self._number_of = number_of
        self._schemas = FetchedSchemas(config.registry) if config.registry else None
        self._decoder = config.decoder(self._schemas.readers if self._schemas else None)
        self._join = None
        if config.labels:
            # The reader has steadied the times, so the join doubts none of them.
            settings = config.join_settings(1, durable=False)._replace(slack_ms=FOREVER)
            self._join = LateJoin(settings, edits)
            self._inbox = self._join.own(0).inbox
        self._pipeline = Pipeline(self, _NoClassifier(), self._join, edits=edits, encoding=False)
        self._forwards: list[bytes] = []
        self._clock = NEVER
        self.position = 0
        self._record_times = FOREVER, NEVER

    @property
    def seconds_read(self) -> float:
        """The record time between the earliest and the latest record so far."""
        earliest, latest = self._record_times
        return max(latest - earliest, 0) / 1000

    def step(self, messages: Messages) -> Iterator[Batch]:
        """Take in the next messages, and expire the events that their time has passed."""
        if self._schemas:
            self._schemas.wait_for(messages)
        yield from self._process(messages)
        if self._join:
            forwards = self._forwards
            self._forwards = []
            zeros = np.zeros(len(forwards), np.int64)
            yield from self._process(Messages.of(self._inbox, zeros, zeros, forwards, forwards))
            yield from self.expire(self._clock)

    def expire(self, now: int) -> Iterator[Batch]:
        """Settle the events whose wait is over at this time, as `labels.otherwise` says."""
        while self._join:
            while self._join.due:
                yield from self._process(NO_MESSAGES)
            self._join.allow_expiry({self._inbox: ExpiryLimit(now, FOREVER)}, now)
            if not self._join.due:
                return

    def decode(self, messages: Messages) -> Decoded:
        """Decode messages as the service does, and swap their features for their places."""
        decoded = self._decoder.decode(messages)
        batch = decoded.batch
        records = decoded.accepted
        inputs = np.array(list(map(self._number_of, records.partitions)), np.int64)
        positions = self.position + np.arange(len(batch))
        self.position += len(batch)
        if len(batch):
            times = records.times if batch.times is None else batch.times
            earliest, latest = self._record_times
            self._record_times = min(earliest, int(times.min())), max(latest, int(times.max()))
        places = batch.with_schema(_PLACE)
        numbers = np.column_stack([inputs[records.partition_codes], records.offsets, positions])
        return replace(decoded, batch=replace(places, numbers=numbers.astype(float)), segments={})

    def close(self) -> None:
        if self._join:
            self._join.close()

    def _process(self, messages: Messages) -> Iterator[Batch]:
        """Run steps of the pipeline until it has taken all the messages."""
        while True:
            result = self._pipeline.process(messages, FOREVER)
            self._forwards += (message for _, message in result.join.forwards)
            self._clock = max([self._clock, *result.join.clocks.values()])
            for scored in result.scored:
                if len(scored.outcomes.rows):
                    yield scored.batch.take(scored.outcomes.rows)
            messages = result.unprocessed
            if not messages:
                return
