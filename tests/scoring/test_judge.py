import msgspec
import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from stream_nb.model.decisions import DecisionSettings
from stream_nb.scoring.goal import GoalSettings
from stream_nb.scoring.judge import Aim, Judge
from stream_nb.scoring.outcomes import Marks, Outcomes
from stream_nb.scoring.scorekeeper import Scorekeeper
from stream_nb.scoring.segments import add_segments, weak_segments
from stream_nb.scoring.tally import Tally


def judge_of(decisions=None, **goal):
    return Judge(GoalSettings(**goal), DecisionSettings(**decisions or {}))


def tally_of(**confusion):
    hits = {name: row.get(name, 0) for name, row in confusion.items()}
    return Tally(confusion, hits, {name: sum(row.values()) for name, row in confusion.items()})


def payments(count, strength, cut_off=0.5, seed=0, share=0.01, shops=None):
    """Outcomes of a calibrated model that sees one normal feature."""
    random = np.random.default_rng(seed)
    fraud = (random.random(count) < share).astype(np.int32)
    odds = (
        share / (1 - share) * np.exp(strength * random.normal(strength * fraud) - strength**2 / 2)
    )
    chance = odds / (1 + odds) if strength else random.random(count) / 50
    predicted = (chance >= cut_off).astype(np.int32)
    marks = Marks(predicted == fraud, chance, np.maximum(chance, 1 - chance), predicted == fraud)
    segments = (
        {"shop": (random.integers(len(shops), size=count, dtype=np.int32), shops)} if shops else {}
    )
    chances = np.column_stack([1 - chance, chance])
    return Outcomes(np.arange(count), ["ok", "fraud"], fraud, predicted, marks, chances, segments)


def kept(judge, *parts, **options):
    keeper = Scorekeeper(judge, **options)
    for outcomes in parts:
        keeper.add(outcomes, {"majority": outcomes.actual == 0})
    return keeper


@pytest.mark.parametrize(
    ("judge", "supports", "aim"),
    [
        (judge_of(), (900, 100), Aim("accuracy")),
        (judge_of(), (990, 10), Aim("average_precision", "b")),
        (judge_of(), (990, 2), Aim("accuracy")),
        (judge_of(), (500, 490, 10), Aim("accuracy")),
        (judge_of(), (990, *[30] * 20), Aim("accuracy")),
        (judge_of({"costs": {"b": 20}}), (990, 10), Aim("cost", "b")),
        (judge_of({"costs": {"b": 20}}, find="a"), (990, 10), Aim("average_precision", "a")),
        (judge_of({"thresholds": {"a": 0.9, "b": 0.2}}), (6, 4), Aim("average_precision", "b")),
        (judge_of({"abstain_below": 0.6}), (990, 10), Aim("answered")),
        (judge_of(accuracy=0.9), (990, 10), Aim("answered")),
    ],
)
def test_the_measure_follows_the_config_and_then_the_classes(judge, supports, aim):
    confusion = {chr(ord("a") + at): {"a": count} for at, count in enumerate(supports)}
    assert judge.aim(tally_of(**confusion)) == aim


def test_a_model_that_ranks_well_but_catches_nothing_is_of_no_use():
    verdict = Judge().verdict(kept(Judge(), payments(6000, 0.8)).total())
    assert (verdict.standing, verdict.value > verdict.baseline) == ("misses", True)
    assert "catches 0 of " in verdict.sentence


def test_costs_are_set_against_the_cheapest_fixed_answer():
    tally = tally_of(ok={"ok": 9500, "fraud": 400}, fraud={"fraud": 73, "ok": 27})
    verdict = judge_of({"costs": {"fraud": 20}}).verdict(tally)
    assert verdict.standing == "beats"
    assert (verdict.value, verdict.baseline) == pytest.approx((0.094, 0.2))
    assert judge_of({"costs": {"fraud": 2}}).verdict(tally).standing == "loses"
    assert judge_of({"costs": {"fraud": 1000}}).verdict(tally).baseline == pytest.approx(0.99)


def test_abstentions_are_not_errors():
    tally = tally_of(a={"a": 120, "b": 4, "__none__": 400}, b={"b": 100, "a": 6, "__none__": 370})
    verdict = judge_of({"abstain_below": 0.6}).verdict(tally)
    assert (verdict.standing, verdict.value) == ("beats", 0.23)
    assert "answers 23.0% of records, and 95.7% of those rightly" in verdict.sentence
    assert judge_of(accuracy=0.95).verdict(tally).held.met
    always_wrong = tally_of(a={"a": 500, "b": 100}, b={"b": 300, "a": 100})
    assert not judge_of(accuracy=0.95).verdict(always_wrong).held.met


def test_a_random_ranking_seldom_passes_for_skill():
    judge = judge_of({"thresholds": {"fraud": 0.01}})
    tallies = (kept(judge, payments(3000, 0, 0.01, seed)).total() for seed in range(200))
    assert sum(judge.verdict(tally).standing == "beats" for tally in tallies) <= 10


def test_workers_tallies_add_up_to_the_whole_and_survive_json():
    judge = judge_of(find="fraud", segments=["shop"])
    parts = [payments(4000, 2.5, seed=seed, shops=["a", "b"]) for seed in range(3)]
    sent = [msgspec.json.encode(kept(judge, part).total()) for part in parts]
    whole = sum((msgspec.json.decode(text, type=Tally) for text in sent), Tally())
    assert whole == kept(judge, *parts).total()
    actual = np.concatenate([part.actual for part in parts])
    chances = np.concatenate([part.chances[:, 1] for part in parts])
    expected = average_precision_score(actual, chances)
    assert judge.verdict(whole).value == pytest.approx(expected, abs=0.002)
    halves = kept(judge, parts[0]).total_segments(), kept(judge, *parts[1:]).total_segments()
    assert add_segments(*halves) == kept(judge, *parts).total_segments()


def test_a_window_holds_only_the_last_labels():
    last = payments(3000, 3, seed=1)
    keeper = kept(Judge(), payments(30_000, 0), last, window=3000)
    assert keeper.recent() == kept(Judge(), last).total()
    assert (keeper.total().labelled, keeper.recent(10).labelled) == (33_000, 10)


def test_segments_are_bounded_and_equal_ones_are_not_pointed_out():
    judge = judge_of(segments=["shop"])
    outcomes = payments(50_000, 1.5, share=0.4, shops=[str(n) for n in range(500)])
    segments = kept(judge, outcomes).total_segments()
    assert len(segments["shop"]) <= 101
    assert sum(tally.labelled for tally in segments["shop"].values()) == 50_000
    assert weak_segments(judge, segments, Aim("accuracy")) == []


def test_a_segment_that_is_clearly_worse_is_pointed_out():
    values = {"1": (38, 62), "2": (3, 5), "3": (6200, 3800), "4": (590, 410)}
    segments = {"priority": {v: tally_of(a={"a": r, "b": w}) for v, (r, w) in values.items()}}
    (weak,) = weak_segments(Judge(), segments, Aim("accuracy"))
    assert (weak.value, weak.own) == ("1", 0.38)
    assert weak.sentence.startswith(
        "Where priority is '1', accuracy is clearly worse: 38.0% on 100"
    )
