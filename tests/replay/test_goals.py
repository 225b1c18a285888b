"""`replay` judges by the goal, also where accuracy would say the opposite."""

import csv
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from stream_nb.errors import InputError
from stream_nb.model.decisions import DecisionSettings
from stream_nb.offline.backtest.judgement import judge_replay
from stream_nb.offline.backtest.pairing import Entry, Folds, compare_models
from stream_nb.offline.backtest.timeline import ClassSeries, Series
from stream_nb.scoring.goal import GoalSettings
from stream_nb.scoring.judge import Aim, Judge
from stream_nb.scoring.outcomes import Marks, Outcomes
from stream_nb.scoring.scorekeeper import Scorekeeper
from stream_nb.scoring.tally import Tally


def write(**columns):
    with Path("in.csv").open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


def configure(*lines, features=("signal",), name="c.toml"):
    kinds = (f'features.{feature} = "gaussian"' for feature in features)
    Path(name).write_text("\n".join(['name = "c"', *kinds, *lines]))
    return name


@pytest.fixture
def frauds(run):
    """1% fraud. `signal` tells it well, and `amount` hardly does."""
    random = np.random.default_rng(0)
    count = 12_000
    fraud = random.random(count) < 0.01
    write(
        id=range(count),
        signal=random.normal(2.5 * fraud).round(3),
        amount=random.normal(0.7 * fraud).round(3),
        label=np.where(fraud, "fraud", "ok"),
    )
    return fraud


@pytest.fixture
def tickets(run):
    """Four teams. `signal` tells two of them apart, but not where the priority is 1."""
    random = np.random.default_rng(0)
    count = 4000
    team = random.integers(4, size=count)
    priority = random.choice(["1", "2", "3", ""], count, p=[0.1, 0.4, 0.4, 0.1])
    centres = np.array([-4, 0, 0, 4])[team] * (priority != "1")
    write(
        id=range(count),
        signal=random.normal(centres).round(3),
        noise=random.normal(size=count).round(3),
        priority=priority,
        label=np.array(list("abcd"))[team],
    )
    return priority


def test_a_weak_feature_that_catches_no_fraud_is_told_so(frauds, replay):
    found = replay("in.csv", "-c", configure(features=["amount"]))
    goal = found["goal"]
    assert found["accuracy"] > 0.98
    assert (goal["measure"], goal["class"]) == ("average_precision", "fraud")
    assert goal["standing"] == "misses"
    assert f"catches 0 of {frauds[goal['settled_from'] :].sum()} 'fraud'" in found["verdict"]
    assert found["verdict"] in found["warnings"]


def test_costs_are_judged_by_cost_and_so_are_challengers(frauds, replay):
    amount = configure(features=["amount"], name="amount.toml")
    found = replay("in.csv", "-c", configure("decisions.costs.fraud = 20"), "--compare", amount)
    goal = found["goal"]
    assert found["accuracy"] < found["baselines"]["majority"]
    assert found["accuracy"] < found["compared"][amount]["accuracy"]
    flagged = np.array([p["prediction"] == "fraud" for p in found["predictions"]])
    costs = np.where(frauds, 20 * ~flagged, flagged)[goal["settled_from"] :]
    assert (goal["measure"], goal["value"]) == ("cost", pytest.approx(costs.mean()))
    assert goal["value"] < 0.6 * goal["baseline"]
    assert (goal["standing"], found["beaten_by"], found["warnings"]) == ("beats", [], [])
    assert "It beats amount.toml (cost " in found["verdict"]


@pytest.mark.parametrize("late", [[], ['labels.wait = "1h"']])
def test_a_challenger_that_ranks_better_wins(frauds, replay, late):
    main = configure(*late, features=["amount"])
    better = configure(name="better.toml")
    found = replay(
        "in.csv", "-c", main, "--compare", better, "--compare", main, "--label-delay", 90
    )
    assert found["beaten_by"] == [better]
    assert "It is beaten by better.toml (average precision 0." in found["verdict"]
    assert "It is level with c.toml" in found["verdict"]


def test_a_challenger_with_another_label_is_refused(tickets, run):
    other = configure('record.label = "priority"', name="other.toml")
    with pytest.raises(InputError, match="predicts 'priority', not 'label'"):
        run("in.csv", "-c", configure(), "--compare", other)


def test_abstaining_is_judged_on_the_answers(tickets, replay):
    bold = configure(features=["noise"], name="bold.toml")
    found = replay("in.csv", "-c", configure("decisions.abstain_below = 0.9"), "--compare", bold)
    answered = np.mean([p["prediction"] is not None for p in found["predictions"]])
    assert found["answered"] == answered < 0.5
    assert found["answered_accuracy"] > 0.95
    assert (found["goal"]["measure"], found["goal"]["standing"]) == ("answered", "beats")
    assert "It beats bold.toml (answers 100.0%" in found["verdict"]


def test_a_held_goal_is_forecast_and_a_river_challenger_holds_it_too(tickets, replay):
    config = configure("goal.accuracy = 0.9")
    found = replay("in.csv", "-c", config, "--label-delay", 50, "--compare", "GaussianNB")
    held = found["goal"]["held"]
    assert held["low"] < held["value"] == found["settled"]["answered_accuracy"] < held["high"]
    assert held["value"] == pytest.approx(0.9, abs=0.03)
    assert "Holding the goal of 90% accuracy yields" in found["verdict"]
    rival = found["goal"]["compared"]["GaussianNB"]["scores"]
    assert rival["answered_accuracy"] == pytest.approx(0.9, abs=0.03)


def test_a_goal_out_of_reach_is_told_so(frauds, replay):
    config = configure('goal = {find = "fraud", precision = 0.9}', features=["amount"])
    found = replay("in.csv", "-c", config)
    assert "The goal of 90% precision cannot be reached" in found["warnings"][-1]


def test_the_headline_leaves_out_two_delays_with_a_label_share(frauds, replay, run):
    share = 'features.risk = {derive = "label_share", of = "fraud", by = "amount", half_life = 2}'
    words = "in.csv", "--label-delay", 2000, "-c"
    enough = [np.flatnonzero(frauds[start:])[9] + start + 2001 for start in (0, 2001)]
    for lines, first in zip([[], [share]], enough, strict=True):
        found = replay(*words, configure(*lines))
        goal = found["goal"]
        assert (goal["settled_from"], goal["left_out"], found["warm_up"]) == (first, first, 2001)
        chances = [p["probabilities"]["fraud"] for p in found["predictions"][first:]]
        expected = average_precision_score(frauds[first:], chances)
        assert goal["value"] == pytest.approx(expected, abs=0.002)
    assert f"leave out a warm-up of {first:,} labelled records" in run(*words, "c.toml").stdout


@pytest.mark.parametrize("late", [[], ['labels.wait = "1h"']])
def test_segments_need_not_be_features_and_a_weak_one_is_pointed_out(tickets, replay, run, late):
    words = "in.csv", "-c", configure('goal.segments = ["priority"]', *late), "--label-delay", 100
    found = replay(*words)
    settled = slice(found["goal"]["settled_from"], None)
    labels = [row["label"] for row in csv.DictReader(Path("in.csv").read_text().splitlines())]
    right = (np.array([p["prediction"] for p in found["predictions"]]) == labels)[settled]
    for value, scores in found["segments"]["priority"].items():
        own = tickets[settled] == value.replace("__none__", "")
        assert (scores["labelled"], scores["accuracy"]) == (own.sum(), right[own].mean())
    assert len(found["segments"]["priority"]) == 4
    assert [weak["value"] for weak in found["weak_segments"]] == ["1"]
    assert "Where priority is '1', accuracy is clearly worse" in run(*words).stdout


def entry(judge, fraud, chance):
    predicted = (chance > 0.5).astype(np.int32)
    marks = Marks(predicted == fraud, chance, np.maximum(chance, 1 - chance), predicted == fraud)
    chances = np.column_stack([1 - chance, chance])
    outcomes = Outcomes(
        np.arange(len(fraud)), ["ok", "fraud"], fraud, predicted, marks, chances, {}
    )
    keeper = Scorekeeper(judge)
    keeper.add(outcomes)
    folds = Folds()
    folds.add(outcomes, judge)
    return Entry(keeper.total(), folds)


@pytest.mark.parametrize("measure", ["average_precision", "accuracy", "cost"])
def test_pairs_show_a_small_lead_and_seldom_invent_one(measure):
    judge = Judge(GoalSettings(find="fraud"), DecisionSettings(costs={"fraud": 2}))
    random = np.random.default_rng(0)
    equal = []
    ahead = []
    for _ in range(40):
        fraud = (random.random(4000) < 0.2).astype(np.int32)
        seen = random.normal(2 * fraud)
        ours, twin, worse = (
            entry(judge, fraud, 1 / (1 + np.exp(3.4 - 2 * random.normal(seen, noise))))
            for noise in (0.1, 0.1, 0.6)
        )
        equal.append(compare_models(judge, Aim(measure, "fraud"), ours, twin)[0])
        ahead.append(compare_models(judge, Aim(measure, "fraud"), ours, worse)[0])
    assert equal.count("ties") >= 35
    assert ahead.count("beats") >= 35


@pytest.mark.parametrize(
    ("goal", "caught", "false_alarms", "said"),
    [
        ({"precision": 0.7}, 700, 300, "Holding the goal of 70% precision yields 70.0% (67.0% to"),
        ({"precision": 0.9}, 700, 300, "The goal of 90% precision cannot be reached on these"),
        ({"precision": 0.9}, 2, 0, "The goal of 90% precision cannot be reached: next to no"),
        ({"alerts": "50/d"}, 700, 300, "Holding the goal of 50 alerts a day yields 50.0 ("),
        ({"alerts": "80/d"}, 700, 300, "The goal of 80 alerts a day is not reached"),
    ],
)
def test_a_held_goal_gives_its_yield_or_says_that_it_fails(goal, caught, false_alarms, said):
    confusion = {
        "fraud": {"fraud": caught, "ok": 1000 - caught},
        "ok": {"fraud": false_alarms, "ok": 50_000},
    }
    tally = Tally(confusion, {"fraud": caught, "ok": 50_000})
    days = np.arange(1, 21)
    each = np.ones(20, np.int64)
    fraud = ClassSeries(50 * each, 35 * each, 50 * each, 50 * each)
    series = Series(days * 2500, each, each, each, {"fraud": fraud}, days * 86_400_000)
    judge = Judge(GoalSettings(find="fraud", **goal))
    judgement = judge_replay(judge, Entry(tally, Folds()), {}, {}, series)
    assert judgement.held_sentence.startswith(said)
    assert judgement.held.met == said.startswith("Holding")
