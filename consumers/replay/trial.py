"""One pass over a source: every entrant predicts each record, is scored, then learns."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import BinaryIO

from stream_nb.drift.alarm import Alarm
from stream_nb.drift.watch import DriftWatch
from stream_nb.errors import quote
from stream_nb.evaluation.insights import Insights
from stream_nb.evaluation.results import DriftMark, Results
from stream_nb.evaluation.scorecard import Scorecard
from stream_nb.formats.encoder import encode_predictions
from stream_nb.model.model import Model
from stream_nb.records.columns import Rejection

from .entrants import Entrant, Scored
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
        time_field: str | None,
    ) -> None:
        self._model, self._main, self._challengers, self._delay = model, main, challengers, delay
        self._predictions = predictions
        self._time_field = time_field
        self._baseline_cards = Scorecard("majority class"), Scorecard("last label")
        self._watch = DriftWatch(model.schema)
        self._insights = Insights()
        self._with_insights = with_insights
        self._drift: list[DriftMark] = []
        self._rejections = Counter[str]()
        self._first_rejections: list[str] = []
        self._started = time.perf_counter()
        self.records = 0
        main.on_late = self._record_late

    def feed(self, piece: Piece) -> None:
        main, stamps = self._main, cache(partial(piece.times, self._time_field))
        decoded = main.decode(piece)
        own = main.feed(decoded, stamps, self.records)
        self._record(own, self._watch.update(own.batch, own.scores))
        if self._predictions and len(own.batch):
            lines = encode_predictions(
                own.batch, own.scores, decoded.ids, piece.sources(decoded.messages)
            )
            self._predictions.write(b"\n".join(lines) + b"\n")
        rejections = dict(decoded.rejections)
        if main.join:
            rejections |= {label.origin: why for label, why in main.join.found.conflicts}
            main.join.found.conflicts.clear()
        for place, rejection in piece.rejections(rejections):
            self._reject(place, rejection)

        for rival in self._challengers:
            rival.feed(
                decoded if rival.config is main.config else rival.decode(piece),
                stamps,
                self.records,
            )
        self.records += len(piece)

    def _reject(self, place: str, rejection: Rejection) -> None:
        self._rejections[rejection.reason] += 1
        if len(self._first_rejections) < _SHOWN_REJECTIONS:
            self._first_rejections.append(f"{place}: {rejection.error}")

    def _record_late(self, late: Scored) -> None:
        self._record(late, self._watch.judge(late.batch, late.scores, "as_served"))

    def _record(self, scored: Scored, alarms: list[Alarm]) -> None:
        records, batch, scores, guesses = scored
        for card, guessed in zip(self._baseline_cards, guesses.T, strict=True):
            card.add_guesses(records, batch, guessed, self._main.baselines.classes)
        for alarm in alarms:
            record = int(records[alarm.row]) + 1
            self._drift.append(DriftMark(record, alarm.kind, alarm.feature, alarm.message))
        if self._with_insights:
            self._insights.add(batch, scores)

    def finish(self, source: str, warnings: Iterable[str]) -> Results:
        for entrant in (self._main, *self._challengers):
            entrant.finish(self.records)
        join = self._main.join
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
            drift=sorted(self._drift, key=lambda mark: mark.record),
            late_labels=join.summary() if join else {},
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
