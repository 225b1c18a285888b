"""Made-up replay results of any shape."""

from collections import Counter

import numpy as np

from stream_nb.offline.backtest.conditions import Conditions
from stream_nb.offline.backtest.judgement import judge_replay
from stream_nb.offline.backtest.pairing import Entry, Folds
from stream_nb.offline.backtest.results import (
    ClassScore,
    Contender,
    Metrics,
    Reliability,
    Results,
)
from stream_nb.offline.backtest.thresholds import THRESHOLDS, Curve
from stream_nb.scoring.judge import Judge
from stream_nb.scoring.names import NO_PREDICTION
from stream_nb.scoring.tally import BaselineCounts, Tally


def contender(name, supports, skill):
    """Right for `skill` of each class; otherwise it names the next class, and once nothing."""
    names = list(supports)
    confusion, classes = {}, {}
    for label, following in zip(names, names[1:] + names[:1], strict=True):
        right = int(supports[label] * skill)
        row = Counter({label: right, NO_PREDICTION: 1})
        row[following] += supports[label] - right - 1
        confusion[label] = dict(+row)
        classes[label] = ClassScore(supports[label], skill / 2, skill, skill / 1.5)
    labelled = sum(supports.values())
    metrics = Metrics(labelled, *[skill if labelled else None] * 6, confusion, classes)
    ends = np.unique(np.linspace(0, labelled or 100, 513).astype(int))[1:]
    counts = np.diff(ends, prepend=0) * bool(labelled)
    return Contender(
        name, metrics, metrics, ends, counts, np.random.default_rng(0).binomial(counts, skill)
    )


def curve(name, support):
    """Recall falls as 1 - t², and precision rises from 20% towards 80%."""
    found = np.round(support * (1 - THRESHOLDS**2)).astype(int)
    return Curve(name, found, np.round(found / (0.2 + 0.6 * THRESHOLDS)).astype(int))


def make_results(supports, **changes):
    counts = np.array([0] * 5 + [sum(supports.values()) // 5] * 5)
    confidence = np.where(counts, np.arange(10) / 10 + 0.05, np.nan)
    fields = {
        "conditions": Conditions("payments.csv", "label", "adaptive"),
        "records": sum(supports.values()) or 100,
        "rejections": {},
        "first_rejections": [],
        "warnings": [],
        "records_per_second": 1e5,
        "model": contender("model", supports, 0.9),
        "majority": contender("majority", supports, 0.6),
        "no_change": contender("last label", supports, 0.5),
        "challengers": [],
        "drift": [],
        "reliability": Reliability(counts, confidence, confidence - 0.04),
        "curves": {name: curve(name, supports[name]) for name in list(supports)[::-1][:20]},
        "telling_features": {"amount": 2.0, "country": 0.5},
    }
    fields |= changes
    return Results(judgement=judgement(fields), **fields)


def entry(contender, baselines=None):
    """Its tally and folds, with errors that are independent of any other contender's."""
    metrics = contender.metrics
    count = metrics.labelled
    right = round((metrics.accuracy or 0) * count)
    hits = {name: row.get(name, 0) for name, row in metrics.confusion.items()}
    if hits:
        first = next(iter(hits))
        hits[first] += right - sum(hits.values())
    counts = {}
    for name, baseline in (baselines or {}).items():
        share = baseline.metrics.accuracy or 0
        counts[name] = BaselineCounts(round(share * count), round(right * (1 - share)))
    folds = Folds()
    random = np.random.default_rng(right)
    folds.sums[:2] = count / folds.sums.shape[1]
    folds.sums[2] = folds.sums[0] - random.multinomial(count - right, [1 / 64] * 64)
    return Entry(Tally(metrics.confusion, hits, {}, counts), folds)


def judgement(fields):
    baselines = {name: fields[name] for name in ("majority", "no_change")}
    rivals = {rival.name: entry(rival) for rival in fields["challengers"]}
    return judge_replay(Judge(), entry(fields["model"], baselines), rivals, {})
