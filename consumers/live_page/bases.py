"""The page's section for each basis: the judge's verdict, the goal's figures, and the segments."""

from msgspec import Struct

from stream_nb.scoring.judge import FEWEST_LABELS, Held, Verdict
from stream_nb.scoring.names import count_of, shorten
from stream_nb.scoring.tally import Tally

from ..metrics.catalogue import SCORE_TITLES
from ..metrics.quality import Assessment
from ..metrics.reading import Reading, describe_skipped
from .service import Headline

_MOST_SEGMENTS = 12  # of a field, beside those that are clearly worse
_BASELINE_TITLES = {
    "average_precision": "Guessing",
    "cost": "Best fixed answer",
    "answered": "Commonest class",
}


class Figure(Struct):
    """A score in a tile. Those with a `line` are drawn in the chart too."""

    title: str
    value: float | None
    is_share: bool = True
    line: str | None = None


class SegmentRow(Struct):
    """One value of a field in `goal.segments`, with its scores in the order of the columns."""

    field: str
    value: str
    labels: int
    scores: list[float | None]
    weak: bool


class BasisView(Struct):
    """What the page shows of one basis. While the verdict is unknown, it has no figures."""

    basis: str
    verdict: Verdict
    held: Held | None
    sentence: str
    headline: Headline
    warm_up: int  # labels that are left out
    figures: list[Figure]

    @property
    def lines(self) -> dict[str, float | None]:
        """The present value of each of the chart's lines."""
        return {figure.line: figure.value for figure in self.figures if figure.line}


def view_bases(reading: Reading) -> list[BasisView]:
    """Return the bases that have labels, the most trustworthy first; or one that says why none has.

    `as_served` leads, unless it has too few labels and the other basis has more.
    """
    views = [_view(reading, reading.assessments[basis]) for basis in sorted(reading.assessments)]
    views.sort(key=lambda view: -min(view.headline.labels, FEWEST_LABELS))
    return [view for view in views if view.headline.labels or view.warm_up] or views[:1]


def view_segments(assessment: Assessment) -> dict[str, object] | None:
    """Return the table of segments: for each field, the weak values and the commonest ones."""
    if not assessment.judge.goal.segments:
        return None
    weak = {(each.field, each.value): each.sentence for each in assessment.weak_segments}
    rows = []
    for field, values in assessment.segments.items():
        commonest_first = sorted(values, key=lambda value: -values[value].labelled)
        for rank, value in enumerate(commonest_first):
            is_weak = (field, value) in weak
            if is_weak or rank < _MOST_SEGMENTS:
                scores = [figure.value for figure in _goal_figures(assessment, values[value])]
                rows.append(SegmentRow(field, value, values[value].labelled, scores, is_weak))
    return {
        "columns": _goal_figures(assessment, Tally()),
        "rows": rows,
        "unlisted": sum(map(len, assessment.segments.values())) - len(rows),
        "sentences": list(weak.values()),
    }


def _view(reading: Reading, assessment: Assessment) -> BasisView:
    """Put one basis's assessment into the page's words and figures."""
    basis = assessment.basis
    verdict = assessment.verdict
    labels = assessment.judged.labelled
    scores = _goal_figures(assessment, assessment.judged)
    headline = Headline(scores[0].title, None, labels, reading.last_labels.get(basis))
    figures = []
    if verdict.standing != "unknown":
        headline.value = scores[0].value
        headline.is_share = scores[0].is_share
        scores[0].line = "score"
        if len(scores) > 1:
            headline.companion_title = scores[1].title
            headline.companion = scores[1].value
            scores[1].line = "companion" if verdict.measure != "cost" else None  # another scale
        figures = [
            *scores,
            *_baseline_figures(assessment),
            Figure("Log loss", reading.series["log_loss"].get((basis,)), is_share=False),
            Figure("Calibration error", reading.series["calibration_error_ratio"].get((basis,))),
        ]
    sentence = verdict.sentence if labels else _why_unjudged(reading, assessment)
    return BasisView(
        basis, verdict, assessment.held, sentence, headline, assessment.warm_up, figures
    )


def _goal_figures(assessment: Assessment, tally: Tally) -> list[Figure]:
    """Return a tally's score on the goal's measure, and then the scores that go with it."""
    measure, sought = assessment.aim
    scores = assessment.judge.scores(tally, assessment.aim)
    companions = [name for name in ("answered_accuracy", "recall", "precision") if name in scores]
    figures = []
    for name in (measure, *companions):
        title = SCORE_TITLES[name].format(shorten(sought or "", 24))
        figures.append(Figure(title, scores[name], name not in ("cost", "average_precision")))
    return figures


def _baseline_figures(assessment: Assessment) -> list[Figure]:
    """Return what guessing scores, on the labels that were judged."""
    verdict = assessment.verdict
    if verdict.measure != "accuracy":
        is_share = verdict.measure == "answered"
        return [Figure(_BASELINE_TITLES[verdict.measure], verdict.baseline, is_share, "majority")]
    judged = assessment.judged
    titles = {"majority": "Majority class", "no_change": "Last label"}
    return [
        Figure(titles[name], counts.right / judged.labelled, line=name)
        for name, counts in judged.baselines.items()
    ]


def _why_unjudged(reading: Reading, assessment: Assessment) -> str:
    """Say why a basis has no label to judge on, from what became of the records so far."""
    if assessment.warm_up:
        return "The model is still warming up, so there is no verdict yet."
    kinds = reading.counts("records_total")
    orphans = reading.counts("late_labels_total").get("orphan", 0)
    unmatched = orphans + reading.counts("waiting_records").get("label", 0)
    if unmatched:
        return f"Nothing is scored yet: {count_of(unmatched, 'label')} matched no event."
    if kinds["late_label"]:
        arrived = count_of(kinds["late_label"], "late label")
        return f"Nothing is scored yet: {arrived} arrived, none settled."
    unread = [f"{count_of(kinds['rejected'], 'record')} rejected"] if kinds["rejected"] else []
    skipped = describe_skipped(kinds)
    if skipped:
        unread.append(f"{skipped} skipped")
    aside = f" ({'; '.join(unread)})" if unread else ""
    return f"No label has been read since this worker started{aside}."
