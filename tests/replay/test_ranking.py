import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from model.streams import batch_of
from sklearn.metrics import average_precision_score, roc_auc_score

from stream_nb.consumers.metrics.quality import LONG_WINDOW, Quality
from stream_nb.scoring.class_codes import ClassCodes
from stream_nb.scoring.judge import Judge
from stream_nb.scoring.outcomes import mark_predictions
from stream_nb.scoring.ranking import Ranking, Ranks, average_precision

# Each lies in a bin of its own.
LEVELS = [0, 1e-300, 1e-200, 1e-9, 0.01, 0.011, 0.5, 0.51, 1 - 1e-9, 1 - 1e-13, 1]


def outcomes(is_yes, chances, classes=("yes", "no")):
    batch = batch_of([{"label": "yes" if yes else "no"} for yes in is_yes])
    columns = {"yes": chances, "no": 1 - chances}
    table = np.column_stack([columns[name] for name in classes])
    return mark_predictions(batch, classes, table.argmax(axis=1).astype(np.int32), table)


@given(st.lists(st.tuples(st.booleans(), st.sampled_from(LEVELS)), max_size=30))
def test_ties_and_extremes_rank_as_in_scikit_learn(rows):
    is_yes, chances = map(np.array, zip(*rows, (True, 0.5), (False, 0.5), strict=True))
    ranking = Ranking()
    ranking.add(outcomes(is_yes[:1], chances[:1]))
    ranking.add(outcomes(is_yes[1:], chances[1:], ("no", "yes")))
    rest, own = ranking.counts("yes")
    ranks = Ranks.of_bins(own, rest, is_yes.sum(), len(is_yes))
    for score in ranks.average_precision, average_precision(chances, is_yes):
        assert score == pytest.approx(average_precision_score(is_yes, chances))
    assert ranks.roc_auc == pytest.approx(roc_auc_score(is_yes, chances))


@pytest.mark.parametrize("count", [900, 7000])
def test_the_live_average_precision_covers_the_window(count):
    random = np.random.default_rng(0)
    chances = random.random(count) ** 9
    is_yes = (random.random(count) < chances) & (np.arange(count) > 300)
    quality = Quality("as_served", Judge(), ClassCodes())
    for step, rows in enumerate(np.array_split(np.arange(count), 100)):
        part = outcomes(is_yes[rows], chances[rows], ("yes", "no")[:: 1 if step % 5 else -1])
        quality.add(part, np.ones(len(rows), np.bool_))
        if step == 1:  # before the first label of the class
            quality.assess()
    samples = {s[:2]: s[2] for s in quality.assess().samples()}
    expected = average_precision_score(is_yes[-LONG_WINDOW:], chances[-LONG_WINDOW:])
    assert samples["average_precision_ratio", ("yes", "as_served")] == pytest.approx(expected)
