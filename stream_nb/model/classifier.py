"""What the pipeline asks of a classifier, and the product's model in that form."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from stream_nb.features.history import History
from stream_nb.model.decisions import DecisionSettings, decide, explain_decisions
from stream_nb.model.held_threshold import HeldThreshold
from stream_nb.model.model import Model
from stream_nb.model.saved_evidence import SavedEvidence
from stream_nb.model.scores import Scores, join_scores
from stream_nb.records.batch import Batch
from stream_nb.records.schema import Schema

_MAX_CONTRIBUTIONS = 2**22  # numbers held at once

PendingScores = Callable[[], Scores]  # call it once; it waits for the work to end


class ModelShape(Protocol):
    """What the pipeline and the join need to know of a classifier's model."""

    @property
    def schema(self) -> Schema: ...

    @property
    def classes(self) -> list[str]: ...

    @property
    def evidence_bytes(self) -> int: ...

    @property
    def history(self) -> History | None: ...

    @property
    def threshold(self) -> HeldThreshold | None: ...


class Classifier(Protocol):
    """Anything that predicts and learns batches: the model, a wrapper of it, or a challenger."""

    @property
    def model(self) -> ModelShape: ...

    def start(
        self, batch: Batch, saved: SavedEvidence | None = None, *, background: bool = False
    ) -> PendingScores:
        """Predict each row, then learn it if it has a label. A late row's scores mean nothing.

        With `background` it may work on another core, and must be left alone until it has ended.
        """

    def learn(self, batch: Batch, saved: SavedEvidence) -> None:
        """Learn rows whose labels came late, from the evidence that their predictions saved."""


@dataclass(frozen=True)
class DecidingModel:
    """The model as a classifier, which decides and explains by [decisions] or by a held goal."""

    model: Model
    decisions: DecisionSettings = DecisionSettings()  # noqa: RUF009
    learning: bool = True

    def start(
        self, batch: Batch, saved: SavedEvidence | None = None, *, background: bool = False
    ) -> PendingScores:
        """Predict and learn the rows. The returned function waits, and gives their decisions."""
        if self.decisions.top_features:
            explained = self._explained(batch, saved)
            return lambda: explained
        pending = self.model.start(self._to_learn(batch), saved, background=background)
        return lambda: self._decide(batch, pending(), saved)

    def learn(self, batch: Batch, saved: SavedEvidence) -> None:
        if self.learning:
            self.model.learn(batch, saved)

    def _to_learn(self, batch: Batch) -> Batch:
        return batch if self.learning else batch.unlabelled()

    def _decide(self, batch: Batch, scores: Scores, saved: SavedEvidence | None) -> Scores:
        """Choose each row's class, by the held threshold if there is one, else by [decisions]."""
        if self.model.threshold:
            return self.model.threshold.decide(batch, scores, saved.late if saved else None)
        return decide(scores, self.decisions)

    def _explained(self, batch: Batch, saved: SavedEvidence | None) -> Scores:
        """Run the batch with explanations, in parts, so that their terms fit in memory."""
        model = self.model
        parts = []
        classes = min(len({*model.classes, *batch.classes}), model.settings.max_classes)
        cells = np.cumsum(model.explained_terms(batch)) * classes
        ends = np.flatnonzero(np.diff(cells // _MAX_CONTRIBUTIONS)) + 1
        for rows in np.split(np.arange(len(batch)), ends):
            part = batch.take(rows).with_schema(model.schema)
            saved_part = saved.take(rows) if saved else None
            scores = model.run(self._to_learn(part), saved_part, explain=True)
            scores = self._decide(part, scores, saved_part)
            reasons = explain_decisions(part, scores, self.decisions.top_features)
            scores = replace(scores, contributions=None, terms=None, words=(), ranges=None)
            parts.append(replace(scores, reasons=reasons))
        return join_scores(parts)
