"""A replay's progress and results, for people and for scripts."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from itertools import islice
from typing import Any, get_args

from msgspec import to_builtins
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from stream_nb.offline.backtest.results import Contender, Metrics, Results
from stream_nb.offline.backtest.thresholds import Aim, Curve
from stream_nb.scoring.names import NO_PREDICTION, count_of

from ..runtime.logs import printable
from .tables import print_table

_SHOWN_CLASSES = 20
_SHOWN_DRIFT = 5
_SHOWN_SEGMENTS = 10  # values of each field
_SHOWN_WEAK_SEGMENTS = 5
# The goal's scores in the table of segments: each one's heading and format.
_SEGMENT_COLUMNS = {
    "labelled": ("records", ","),
    "accuracy": ("accuracy", ".1%"),
    "answered": ("answered", ".1%"),
    "answered_accuracy": ("of those right", ".1%"),
    "cost": ("cost", ".3g"),
    "average_precision": ("avg precision", ".3f"),
    "support": ("to find", ","),
    "precision": ("precision", ".1%"),
    "recall": ("recall", ".1%"),
}


@contextmanager
def progress_bar() -> Iterator[Callable[[int, float | None], None]]:
    """Yield a function that shows progress, on a terminal only, from its first call on."""
    console = Console(stderr=True)
    columns = BarColumn(), TextColumn("{task.description}"), TimeRemainingColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task("", total=None)

    def update(records: int, share: float | None) -> None:
        status = f"{records:,} records" if records else "loading the kernel (slow the first time)"
        bar.update(task, description=status, total=1 if share else None, completed=share)
        bar.start()

    try:
        yield update
    finally:
        if console.is_terminal:
            bar.stop()


def as_document(results: Results) -> dict[str, Any]:
    """Return the results as `--json` prints them."""

    def scores(of: Callable[[Contender], Metrics], curves: dict[str, Curve]) -> dict[str, Any]:
        return _metrics(of(results.model)) | {
            "baselines": {
                "majority": of(results.majority).accuracy,
                "no_change": of(results.no_change).accuracy,
            },
            "compared": {rival.name: _metrics(of(rival)) for rival in results.challengers},
            "thresholds": _thresholds(curves, of(results.model)),
        }

    conditions = results.conditions
    delay = conditions.delay
    judgement = results.judgement
    cautions = [_rejected(results)] if results.rejections else []
    if results.model.metrics.labelled and not judgement.satisfied:
        cautions.append(results.verdict)
    return {
        "records": results.records,
        "rejected": sum(results.rejections.values()),
        **scores(lambda contender: contender.metrics, results.all_curves),
        "warm_up": results.warm_up,
        "after_warm_up": scores(lambda contender: contender.after_warm_up, results.all_curves),
        "settled": scores(results.leading, results.curves),
        "goal": _goal(results),
        "segments": judgement.segments,
        "weak_segments": to_builtins(judgement.weak_segments),
        "score_from": results.score_from,
        "verdict": results.verdict,
        "beaten_by": [rival.name for rival in results.beaten_by],
        "threshold_caveats": conditions.threshold_caveats,
        "drift": list(map(asdict, results.drift)),
        "drift_untested": results.drift_untested,
        "drift_untested_features": results.untested_features,
        "late_labels": results.late_labels,
        "skipped": results.skipped,
        "rejections": results.rejections,
        "warnings": results.warnings + cautions,
        "run": {
            "source": conditions.source,
            "config": conditions.config,
            "label": conditions.label,
            "from": conditions.start,
            "to": conditions.end,
            "resumed": conditions.resumed,
            "shuffle_seed": conditions.seed,
            "model": conditions.saved_model,
            "learn": conditions.learning,
            "decisions": conditions.decisions,
        },
        "mode": conditions.mode,
        "label_delay": None if delay.by_time else delay.amount,
        "label_delay_seconds": delay.amount / 1000 if delay.by_time else None,
        "records_per_second": results.records_per_second,
    }


def _metrics(metrics: Metrics) -> dict[str, Any]:
    """Return a contender's scores, with how many records it answered and how rightly."""
    unanswered = sum(row.get(NO_PREDICTION, 0) for row in metrics.confusion.values())
    answered = metrics.labelled - unanswered
    right = round((metrics.accuracy or 0) * metrics.labelled)
    return asdict(metrics) | {
        "answered": answered / metrics.labelled if metrics.labelled else None,
        "answered_accuracy": right / answered if answered else None,
    }


def _goal(results: Results) -> dict[str, Any]:
    """Return the headline, and all else that follows from the goal."""
    judgement = results.judgement
    verdict = judgement.verdict
    return {
        "measure": verdict.measure,
        "class": verdict.sought,
        "value": verdict.value,
        "baseline": verdict.baseline,
        "standing": verdict.standing,
        "scores": judgement.scores,
        "alerts_per_day": judgement.alerts_per_day,
        "held": to_builtins(judgement.held),
        "threshold": results.threshold.threshold if results.threshold else None,
        "state": results.threshold.state if results.threshold else None,
        "compared": {
            rival.name: {"result": rival.result, "scores": rival.scores}
            for rival in judgement.rivals
        },
        "left_out": results.left_out,
        "settled_from": results.settled_from,
    }


def _thresholds(curves: dict[str, Curve], metrics: Metrics) -> dict[str, Any]:
    """Return, for each class with a curve, the thresholds that reach each recall and precision."""
    return {
        name: {
            f"by_{aim}": list(map(asdict, curve.choices(aim, score.support, metrics.labelled)))
            for aim in get_args(Aim)
        }
        for name, curve in curves.items()
        if (score := metrics.classes.get(name)) and score.support
    }


def _rejected(results: Results) -> str:
    return "rejected " + ", ".join(f"{n:,} {reason}" for reason, n in results.rejections.items())


def print_warnings(results: Results) -> None:
    """Print the warnings and the first rejections, to stderr."""
    lines = [f"warning: {warning}" for warning in results.warnings]
    if results.rejections:
        lines += [
            f"warning: {_rejected(results)}. The first:",
            *map("  ".__add__, results.first_rejections),
        ]
    for line in lines:
        print(printable(line), file=sys.stderr)


def print_summary(results: Results) -> None:
    """Print what was run, the headline's tables, drift, and last of all the verdict."""
    metrics = results.model.metrics
    print(
        f"{count_of(results.records, 'record')}, {metrics.labelled:,} labelled,"
        f" {sum(results.rejections.values()):,} rejected;"
        f" {results.records_per_second:,.0f} records/s"
    )
    for name, fact in results.conditions.facts(results.records).items():
        print(printable(f"  {name:<10} {fact}"))
    if results.skipped:
        print("Skipped:", ", ".join(f"{n:,} {kind}" for kind, n in results.skipped.items()))
    if results.late_labels:
        counts = results.late_labels.items()
        print("Late labels:", ", ".join(f"{n:,} {what.replace('_', ' ')}" for what, n in counts))
    if results.threshold:
        print(printable(f"At the end: {results.threshold.sentence}"))
    for sentence in results.scope:
        print(sentence)
    leading = results.leading(results.model)
    if leading.rare_classes:
        print("", *map(printable, results.rare_verdicts), sep="\n")
        _print_classes(leading)
        _print_scores(results)
    elif leading.labelled:
        _print_scores(results)
        _print_classes(leading)
    _print_segments(results)
    print()
    if results.drift:
        kinds = Counter(mark.kind for mark in results.drift)
        print("Drift alarms:", ", ".join(f"{count} {kind}" for kind, count in kinds.items()))
        for mark in results.drift[-_SHOWN_DRIFT:]:
            print(printable(f"  record {mark.record:,}: {mark.message}"))
    for sentence in results.drift_notes:
        print(printable(sentence))
    print(f"\n{printable(results.verdict)}")


def _cell(value: float | None, spec: str) -> str:
    return "-" if value is None else format(value, spec)


def _print_segments(results: Results) -> None:
    """Print the goal's scores for each field's largest segments, and point out the weak ones."""
    judgement = results.judgement
    columns = {name: form for name, form in _SEGMENT_COLUMNS.items() if name in judgement.scores}
    for field, values in judgement.segments.items():
        print_table(
            [field, *(heading for heading, _ in columns.values())],
            (
                [value, *(_cell(scores[name], spec) for name, (_, spec) in columns.items())]
                for value, scores in islice(values.items(), _SHOWN_SEGMENTS)
            ),
        )
        if len(values) > _SHOWN_SEGMENTS:
            print(f"and {len(values) - _SHOWN_SEGMENTS:,} smaller segments, which --json lists")
    for weak in judgement.weak_segments[:_SHOWN_WEAK_SEGMENTS]:
        print(printable(weak.sentence))


def _print_scores(results: Results) -> None:
    """Print a row of scores for the model, each challenger and each baseline."""
    contenders = [results.model, *results.challengers, results.majority, results.no_change]
    print_table(
        ["", "accuracy", "balanced", "macro F1", "kappa", "log loss", "ECE"],
        (
            [
                name,
                *(_cell(share, ".1%") for share in (m.accuracy, m.balanced_accuracy)),
                *(_cell(value, ".3f") for value in (m.macro_f1, m.kappa, m.log_loss, m.ece)),
            ]
            for name, m in (
                (contender.name, results.leading(contender)) for contender in contenders
            )
        ),
    )


def _print_classes(metrics: Metrics) -> None:
    """Print a row of scores for each of the commonest classes."""
    classes = metrics.classes
    print_table(
        ["class", "records", "precision", "recall", "avg precision", "ROC AUC"],
        (
            [
                name,
                f"{score.support:,}",
                f"{score.precision:.1%}",
                f"{score.recall:.1%}",
                _cell(score.average_precision, ".3f"),
                _cell(score.roc_auc, ".3f"),
            ]
            for name, score in islice(classes.items(), _SHOWN_CLASSES)
        ),
    )
    if len(classes) > _SHOWN_CLASSES:
        print(f"and {len(classes) - _SHOWN_CLASSES:,} rarer classes, which --json lists")
