import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support.drifting import (
    FEATURE_CHANGES,
    SCHEMA,
    Watched,
    one_telling_feature,
    outcomes,
    stationary,
)
from support.hard_streams import heavy_tails
from support.streams import mixed_records

from stream_nb.consumers.worker.drift_keeper import REFERENCES
from stream_nb.drift.concept import ConceptDrift
from stream_nb.drift.features import FeatureDrift
from stream_nb.drift.predictions import PredictionDrift
from stream_nb.drift.watch import DriftWatch
from stream_nb.drift.windows import MIN_REFERENCE, Windows, advance
from stream_nb.kernels.jit import entry_point
from stream_nb.model.scores import Scores
from stream_nb.records.batch import concatenate
from stream_nb.records.columns import build_batch
from stream_nb.records.schema import Schema

GOLDEN = Path(__file__).parents[1] / "golden"

advance_from_python = entry_point(advance.py_func)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("positives", [0.3, 0.02])
def test_a_stationary_stream_raises_no_alarm(rng, positives):
    assert Watched().feed(stationary(rng, 100_000, positives)) == []


@pytest.mark.parametrize("positives", [0.3, 0.02])
def test_the_first_labels_arrival_is_no_prediction_drift(rng, positives):
    alarms = Watched(delay=10_250).feed(stationary(rng, 50_000, positives))
    assert [alarm for alarm in alarms if alarm.kind == "prediction"] == []


@pytest.mark.parametrize(("rise_at", "alarms"), [(1000, 0), (6000, 1)])
def test_errors_raise_no_alarm_until_a_second_label_delay_has_passed(rng, rise_at, alarms):
    concept = ConceptDrift()
    concept.settle(3000)
    found = concept.update(*outcomes(rng, rise_at, 0.1))
    found += concept.update(*outcomes(rng, 4000, 0.6))
    assert len(found) == alarms


@pytest.mark.parametrize("what", FEATURE_CHANGES)
def test_one_change_is_one_alarm_that_names_its_feature(rng, what):
    (feature, change), drift = FEATURE_CHANGES[what], FeatureDrift(SCHEMA)
    drift.update(stationary(rng, 5321))
    assert max(score.score for score in drift.take_scores().values()) < 1
    (alarm,) = drift.update(change(rng, stationary(rng, 20_000)))
    assert (alarm.feature, alarm.row < 2000) == (feature, True)
    assert f"'{feature}'" in alarm.message
    assert ("'new'" in alarm.message) == ("new category" in what)
    assert ("missing" in alarm.message) == ("missing" in what)
    assert [name for name, (score, _) in drift.take_scores().items() if score >= 1] == [feature]


def test_bursty_but_unchanging_traffic_soon_stops_alarming(rng):
    batch = stationary(rng, 200_000)
    batch.numbers[:, 0] += np.repeat(rng.normal(0, 0.6, 1000), 200)
    assert [a for a in FeatureDrift(SCHEMA).update(batch) if a.row > 10_000] == []


def restarted(watch, schema=SCHEMA):
    return DriftWatch(schema, REFERENCES.open(REFERENCES.seal(watch.references())))


def test_a_counter_alarms_once_even_across_restarts_and_again_when_it_goes_missing(rng):
    watch, alarms = DriftWatch(SCHEMA), []
    for part in range(8):
        batch = stationary(rng, 10_000)
        batch.numbers[:, 0] = part * 10_000 + np.arange(10_000) if part < 7 else np.nan
        alarms += [(part, alarm.measure) for alarm in watch.features.update(batch)]
        watch = restarted(watch)
    assert [part for part, _ in alarms] == [0, 7]
    assert alarms[1][1] == "the missing share of 'n0'"


@pytest.mark.parametrize(("calm", "shift", "alarms"), [(8000, 1, 1), (8000, 50, 2), (25_000, 1, 2)])
def test_a_second_change_alarms_after_a_calm_or_if_it_dwarfs_the_first(rng, calm, shift, alarms):
    batch = stationary(rng, 5000 + calm + 3000)
    batch.numbers[5000:, 0] += 0.5
    batch.numbers[5000 + calm :, 0] += shift - 0.5
    assert [alarm.feature for alarm in FeatureDrift(SCHEMA).update(batch)] == ["n0"] * alarms


def bursty_errors(rng):
    """The error rate jumps about between 5% and 40%, and is 80% from label 60,000."""
    rates = np.repeat(rng.uniform(0.05, 0.4, 220), 300)
    rates[60_000:] = 0.8
    return outcomes(rng, len(rates), rates)


@pytest.mark.parametrize("seed", range(5))
def test_bursts_of_errors_are_learned_and_a_change_beyond_them_still_alarms(seed):
    rows = [a.row for a in ConceptDrift().update(*bursty_errors(np.random.default_rng(seed)))]
    assert sum(row < 60_000 for row in rows) <= 2
    (change,) = (row for row in rows if row > 10_000)
    assert 60_000 <= change < 62_000


@pytest.mark.parametrize("step", [7, 333, 5000])
def test_what_is_learned_of_bursts_does_not_depend_on_the_batches(rng, step):
    rows, labels, classes, wrong, _ = bursty_errors(rng)
    whole, split, found = ConceptDrift(), ConceptDrift(), []
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        found += split.update(rows[part], labels[part], classes, wrong[part], wrong[part])
    assert found == whole.update(rows, labels, classes, wrong, wrong) != []
    assert split.store() == whole.store()


def test_a_restart_keeps_what_was_learned_of_bursts(rng):
    rows, labels, classes, wrong, _ = bursty_errors(rng)
    concept, found = ConceptDrift(), []
    for part in np.split(rows, range(1600, len(rows), 1600)):
        found += concept.update(part, labels[part], classes, wrong[part], wrong[part])
        concept = ConceptDrift.restore(concept.store())
    (change,) = (alarm.row for alarm in found if alarm.row > 10_000)
    assert 60_000 <= change < 62_000


def test_a_baseline_beyond_its_history_is_refused():
    stored = ConceptDrift().store()
    stored.served.baseline = 1
    with pytest.raises(ValueError, match="shorter than its baseline"):
        ConceptDrift.restore(stored)


def test_more_errors_alarm_once_and_fewer_never(rng):
    concept = ConceptDrift()
    assert (
        concept.update(*outcomes(rng, 5000, 0.4)) == concept.update(*outcomes(rng, 1500, 0.1)) == []
    )
    (alarm,) = concept.update(*outcomes(rng, 20_000, 0.3))
    assert alarm.row < 500
    assert (alarm.before, alarm.after) == pytest.approx((0.1, 0.3), abs=0.06)


def test_a_short_burst_of_errors_soon_after_the_start_alarms(rng):
    concept = ConceptDrift()
    assert (
        concept.update(*outcomes(rng, 100, 0.5)) == concept.update(*outcomes(rng, 600, 0.05)) == []
    )
    assert len(concept.update(*outcomes(rng, 150, 0.45))) == 1


def test_errors_on_a_small_class_alarm_though_the_overall_rate_barely_moves(rng):
    concept, rows = ConceptDrift(), np.arange(40_000)
    labels = (rng.random(len(rows)) < 0.02).astype(np.int32)
    wrong = rng.random(len(rows)) < np.where(labels & (rows > 30_000), 0.8, 0.1)
    (alarm,) = concept.update(rows, labels, ["ok", "fraud"], wrong, wrong)
    assert alarm.row > 30_000
    assert "the error rate on 'fraud' rose" in alarm.message


@pytest.mark.parametrize("delay", [0, 100])
@pytest.mark.parametrize("swap_at", [1000, 5000])
@pytest.mark.parametrize("seed", range(5))
def test_swapped_labels_are_one_alarm_however_soon_the_model_recovers(seed, swap_at, delay):
    stream = one_telling_feature(np.random.default_rng(seed), 15_000, swap_at)
    (alarm,) = Watched(schema=stream.schema, delay=delay).feed(stream)
    assert (alarm.kind, swap_at <= alarm.row < swap_at + 100) == ("concept", True)


@pytest.mark.parametrize("stop", [0, 500, 900, 1010])
def test_an_absorbed_change_names_the_lasting_statistics_even_after_a_restart(rng, stop):
    stream = one_telling_feature(rng, 4000, 1000)
    watched = Watched(schema=stream.schema)
    assert watched.feed(stream.take(np.arange(stop))) == []
    watched.watch = restarted(watched.watch, stream.schema)
    (alarm,) = watched.feed(stream.take(np.arange(stop, 4000)))
    assert alarm.message.startswith("the error rate of the lasting statistics alone rose")
    assert alarm.before < 0.05 < 0.5 < alarm.after


@pytest.mark.parametrize("seed", range(10))
def test_outliers_that_spoil_only_the_lasting_statistics_raise_no_alarm(seed):
    features, columns, labels = heavy_tails(np.random.default_rng(seed), 20_000)
    stream, _ = build_batch(Schema.parse(features), len(labels), columns, labels)
    assert Watched(schema=stream.schema).feed(stream) == []


def test_a_rare_class_that_grows_is_found_without_labels(rng):
    watched = Watched()
    assert watched.feed(stationary(rng, 20_000, 0.002, gap=3)) == []
    (alarm,) = watched.feed(stationary(rng, 20_000, 0.01, gap=3).unlabelled())
    assert (alarm.kind, alarm.row < 10_000) == ("prediction", True)
    assert "'yes' rose" in alarm.message


def stormy_predictions(rng, shares):
    """Each share of "yes" lasts for 500 predictions."""
    yes = rng.random(500 * len(shares)) < np.repeat(shares, 500)
    chances = np.column_stack([0.9 - 0.8 * yes, 0.1 + 0.8 * yes])
    known = np.ones(chances.shape, np.bool_)
    return Scores(["no", "yes"], known, chances, yes.astype(np.int32), np.zeros(len(yes), np.int64))


@pytest.mark.parametrize("seed", range(5))
def test_a_class_that_takes_over_a_bursty_stream_raises_one_alarm(seed):
    rng = np.random.default_rng(seed)
    storms = rng.choice([0.02, 0.1, 0.2, 0.45], 200)
    drift = PredictionDrift()
    drift.update(stormy_predictions(rng, storms[:150]))
    (alarm,) = drift.update(stormy_predictions(rng, 1 - storms[150:] / 2))
    assert alarm.row < 1500


def test_classes_that_take_turns_soon_stop_alarming(rng):
    turns = np.tile(np.repeat([0.1, 0.9], 10), 20)
    alarms = PredictionDrift().update(stormy_predictions(rng, turns))
    assert 1 <= len(alarms) <= 2


def test_a_restart_keeps_the_usual_shares_that_a_takeover_is_held_against(rng):
    watched = Watched()
    watched.feed(stationary(rng, 6000))
    stored = watched.watch.references().takeover
    assert restarted(watched.watch).references().takeover == stored
    assert DriftWatch(SCHEMA).references().takeover != stored


def changing_stream():
    rng = np.random.default_rng(1)
    after = FEATURE_CHANGES["text in another language"][1](rng, stationary(rng, 2000, 0.8, gap=-1))
    return concatenate([stationary(rng, 4000, gap=1), after])


@settings(max_examples=10)
@given(st.lists(st.integers(0, 6000), max_size=8))
def test_alarms_do_not_depend_on_the_batches(cuts):
    stream, split, found = changing_stream(), Watched(), []
    whole = [(a.row, a.kind, a.feature, a.before, a.after) for a in Watched().feed(stream)]
    for start, end in pairwise([0, *sorted(cuts), len(stream)]):
        alarms = split.feed(stream.take(np.arange(start, end)))
        found += [(start + a.row, a.kind, a.feature, a.before, a.after) for a in alarms]
    assert found == whole
    assert {kind for _, kind, *_ in whole} == {"concept", "feature", "prediction"}


@given(st.lists(st.tuples(st.integers(1, 300), st.integers(1, 300)), min_size=2, max_size=9))
def test_significance_is_the_g_statistic_over_its_quantile(cells):
    old, new = np.array(cells, float).T.copy()
    windows, out = Windows.empty(1, len(cells), 1), np.empty((2, 1))
    for block in [old] * MIN_REFERENCE + [new]:
        advance_from_python(windows, block[None], len(cells), 3.0, out)
    table = [MIN_REFERENCE * old, new]
    g = stats.chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic
    quantile = stats.chi2.isf(stats.norm.sf(3), len(cells) - 1)
    assert out[0, 0] == pytest.approx(g / quantile, rel=0.03, abs=1e-9)


@pytest.mark.parametrize("version", [1, 2])
def test_the_golden_references_still_catch_a_change_at_once(version):
    stream, watched = changing_stream(), Watched()
    watched.feed(stream.take(np.arange(4000)))
    stored = REFERENCES.open((GOLDEN / f"drift-references-v{version}.bin").read_bytes())
    watched.watch = DriftWatch(SCHEMA, stored)
    alarms = watched.feed(stream.take(np.arange(4000, 5000)))
    assert {alarm.kind for alarm in alarms} == {"concept", "feature", "prediction"}
    other = DriftWatch(Schema.parse({"n0": "gaussian", "n1": "categorical"}), stored)
    assert other.features.windows.ages.tolist() == [8, 0]


def test_a_worker_publishes_one_alarm_against_references_from_before_a_restart(service):
    service.send(mixed_records(4000, labelled=0))
    service.start().reaches("records_total", 4000).stop()
    shifted = [
        r | {"size": r["size"] and r["size"] + 5} for r in mixed_records(5000, 1, labelled=0)
    ]
    service.send(shifted[:1000])
    worker = service.start().reaches("records_total", 1000)
    assert worker.metric("drift_events_total", kind="feature") == 1
    assert worker.metric("feature_drift_score", feature="size") >= 1
    assert "the median of 'size' rose" in worker.log
    worker.stop()
    service.send(shifted[1000:])
    service.start().reaches("records_total", 4000)
    (alarm,) = (json.loads(m.value()) for m in service.topics.read(f"{service.name}.drift"))
    assert (alarm["kind"], alarm["feature"]) == ("feature", "size")
    assert alarm["after"] - alarm["before"] == pytest.approx(5, abs=0.5)
