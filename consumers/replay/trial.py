"""One pass over a source: every entrant predicts each record, is scored, then learns."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import BinaryIO

from stream_nb.errors import quote
from stream_nb.evaluation.baselines import Baselines
from stream_nb.evaluation.drift import DriftWatch
from stream_nb.evaluation.insights import Insights
from stream_nb.evaluation.results import DriftMark, Results
from stream_nb.evaluation.scorecard import Scorecard
from stream_nb.model.model import Model
from stream_nb.records.encoder import encode_predictions

from .entrants import Entrant
from .pieces import Piece

_SHOWN_REJECTIONS = 5


class Trial:
    def __init__(
        self,
        model: Model,
        main: Entrant,
        challengers: Sequence[Entrant],
        delay: int,
        *,
        with_insights: bool,
        predictions: BinaryIO | None,
    ) -> None:
        self._model, self._main, self._challengers, self._delay = model, main, challengers, delay
        self._predictions = predictions
        self._baselines = Baselines(delay)
        self._baseline_cards = Scorecard("majority class"), Scorecard("last label")
        self._watch = DriftWatch(model.schema)
        self._insights = Insights()
        self._with_insights = with_insights
        self._drift: list[DriftMark] = []
        self._rejections = Counter[str]()
        self._first_rejections: list[str] = []
        self._started = time.perf_counter()
        self.records = 0

    def feed(self, piece: Piece) -> None:
        decoded = piece.decode(self._main.decoder)
        for place, rejection in piece.rejections(decoded):
            self._rejections[rejection.reason] += 1
            if len(self._first_rejections) < _SHOWN_REJECTIONS:
                self._first_rejections.append(f"{place}: {rejection.error}")

        batch, numbers = decoded.batch, self.records + decoded.messages
        scores = self._main.run(batch)
        self._main.scorecard.add(numbers, batch, scores)
        guesses = self._baselines.guess(batch.labels, batch.classes)
        for card, guessed in zip(self._baseline_cards, guesses, strict=True):
            card.add_guesses(numbers, batch, guessed, self._baselines.classes)
        for alarm in self._watch.update(batch, scores):
            record = int(numbers[alarm.row]) + 1
            self._drift.append(DriftMark(record, alarm.kind, alarm.feature, alarm.message))
        if self._with_insights:
            self._insights.add(batch, scores)
        if self._predictions and len(batch):
            lines = encode_predictions(batch, scores, decoded.ids, piece.sources(decoded.messages))
            self._predictions.write(b"\n".join(lines) + b"\n")

        for rival in self._challengers:
            own = decoded if rival.decoder is self._main.decoder else piece.decode(rival.decoder)
            rival.scorecard.add(self.records + own.messages, own.batch, rival.run(own.batch))
        self.records += len(piece)

    def finish(self, source: str, warnings: Iterable[str]) -> Results:
        self._main.finish()
        records, model = self.records, self._model
        main = self._main.scorecard.contender(records)
        majority, no_change = (card.contender(records) for card in self._baseline_cards)
        rivals = [rival.scorecard.contender(records) for rival in self._challengers]
        warnings = [*warnings, *_case_clashes(main.metrics.classes)]
        warnings += (
            f"model.max_{cap} was reached, so {ignored:,} values were not learned"
            for cap, ignored in model.capped.items()
            if ignored
        )
        warnings += (
            f"{rival.name} scored {rival.metrics.labelled:,} records, not {main.metrics.labelled:,}"
            for rival in rivals
            if rival.metrics.labelled != main.metrics.labelled
        )
        return Results(
            source=source,
            mode=model.mode,
            label_delay=self._delay,
            records=records,
            rejections=dict(self._rejections.most_common()),
            first_rejections=self._first_rejections,
            warnings=warnings,
            records_per_second=records / (time.perf_counter() - self._started),
            model=main,
            majority=majority,
            no_change=no_change,
            challengers=rivals,
            drift=self._drift,
            reliability=self._main.scorecard.reliability(),
            curves=self._insights.curves(model.classes),
            telling_features=self._insights.telling_features(model),
        )


def _case_clashes(classes: Iterable[str]) -> list[str]:
    spellings = defaultdict(list)
    for name in classes:
        spellings[name.casefold()].append(name)
    clashes = [names for names in spellings.values() if len(names) > 1]
    return [
        f"the labels {quote(names)} differ only in case, and count as different classes"
        for names in clashes[:5]
    ]
