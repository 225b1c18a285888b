"""`replay` holds a goal on the payments of `stream-nb sample`, with labels two days late."""

import csv
from pathlib import Path

import numpy as np
import pytest

from stream_nb.consumers.dev.payments import COLUMNS, payments
from stream_nb.errors import InputError
from stream_nb.model.file import read_model

CONFIG = (Path(__file__).parents[2] / "configs" / "payments.toml").read_text()


def prepare(days, goal):
    with Path("in.csv").open("w", newline="") as file:
        csv.writer(file).writerows([COLUMNS, *payments(range(days), 1)])
    Path("c.toml").write_text(f'{CONFIG}\n[goal]\nfind = "fraud"\n{goal}')


@pytest.mark.parametrize("goal", ["precision = 0.7", "recall = 0.5", 'alerts = "50/d"'])
def test_the_second_half_keeps_the_goal(replay, goal):
    prepare(30, goal)
    results = replay("in.csv", "-c", "c.toml", "--label-delay", "2d", "--save", "m.snb")
    half = results["predictions"][30_000:]
    flagged = np.array([each["prediction"] == "fraud" for each in half])
    fraud = np.array([each["label"] == "fraud" for each in half])
    got, wanted = {
        "precision": (fraud[flagged].mean(), pytest.approx(0.7, abs=0.08)),
        "recall": (flagged[fraud].mean(), pytest.approx(0.5, abs=0.08)),
        "alerts": (flagged.sum() / 15, pytest.approx(50, rel=0.15)),
    }[goal.split()[0]]
    assert got == wanted
    assert results["goal"]["state"] == "holding"
    assert read_model("m.snb")[0].threshold.value == results["goal"]["threshold"]


def test_it_says_when_labels_were_too_few(replay):
    prepare(3, "precision = 0.7")
    Path("in.csv").write_text("".join(Path("in.csv").read_text().splitlines(True)[:500]))
    results = replay("in.csv", "-c", "c.toml")
    assert results["goal"]["state"] == "too_few_labels"
    assert any("Not yet holding 70% precision" in warning for warning in results["warnings"])
    assert {each["threshold"] for each in results["predictions"]} == {1}


def test_a_rate_needs_record_times(run):
    prepare(1, "")
    goal = 'goal = {find = "fraud", alerts = "50/d"}'
    Path("c.toml").write_text(f'name = "c"\nfeatures.amount = "gaussian"\n{goal}')
    with pytest.raises(InputError, match=r"goal\.alerts needs record times"):
        run("in.csv", "-c", "c.toml")
