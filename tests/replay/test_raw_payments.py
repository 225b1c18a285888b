"""Backtests on the payments that `stream-nb sample` prints."""

import re
from pathlib import Path

import pytest
from support.prometheus import CONFIGS
from typer.testing import CliRunner

from stream_nb.consumers.cli.main import app

VELOCITY = """
name = "p"
record.time = "time"
features.velocity = { derive = "count", by = "card", half_life = "3d" }
features.hour = { derive = "hour" }
"""


def sample(*options):
    return CliRunner().invoke(app, ["sample", *map(str, options)]).stdout.splitlines(keepends=True)


def feature_alarms(found):
    return [alarm["feature"] for alarm in found["drift"] if alarm["kind"] == "feature"]


def test_later_days_continue_the_same_stream():
    header, *rows = sample("--days", 3)
    assert sample("--after", 2, "--days", 1) == [header, *rows[4000:]]
    assert sample("--days", 3, "--seed", 2)[1:] != rows


def test_histories_find_frauds_that_the_raw_fields_hide(replay):
    Path("in.csv").write_text("".join(sample()))
    Path("raw.toml").write_text('name = "p"\nrecord.time = "time"\nfeatures.amount = "gaussian"')
    derived, raw = (
        replay("in.csv", "-c", config, "--label-delay", "2d", "--score-from", 20_000)
        for config in (CONFIGS / "payments.toml", "raw.toml")
    )
    assert derived["classes"]["fraud"]["average_precision"] > 0.45
    assert raw["classes"]["fraud"]["average_precision"] < 0.15
    assert feature_alarms(derived) == []


def test_the_score_that_init_gives_holds_on_the_records_that_it_names(replay):
    Path("in.csv").write_text("".join(sample("--days", 10)))
    init = CliRunner().invoke(app, ["init", "in.csv", "--label-delay", "2d"])
    Path("c.toml").write_text(init.stdout)
    score, count = re.search(r"to (0\.\d+) on the last ([\d,]+) labelled", init.stderr).groups()
    first = 20_000 - int(count.replace(",", ""))
    found = replay("in.csv", "-c", "c.toml", "--label-delay", "2d", "--score-from", first)
    assert first == pytest.approx(12_000, abs=10)  # three delays of 4,000 records
    assert found["log_loss"] == pytest.approx(float(score), rel=0.01)


@pytest.mark.parametrize("labels", ["", 'labels.wait = "9d"'])
def test_the_first_late_labels_train_the_model_though_it_was_empty_when_it_served(replay, labels):
    Path("in.csv").write_text("".join(sample("--days", 10)))
    Path("c.toml").write_text(f"{labels}\n{(CONFIGS / 'payments.toml').read_text()}")
    fraud = replay("in.csv", "-c", "c.toml", "--label-delay", "5d")["after_warm_up"]["classes"][
        "fraud"
    ]
    assert fraud["precision"] > 0.3  # an untrained model has 0.19


def test_a_history_that_fills_is_no_drift_but_a_change_in_it_is(replay):
    Path("c.toml").write_text(VELOCITY)
    rows = sample()
    Path("in.csv").write_text("".join(rows))
    assert feature_alarms(replay("in.csv", "-c", "c.toml")) == []
    new_cards = [row.replace("Z,c", "Z,new") for row in sample("--after", 30, "--days", 2)[1:]]
    Path("in.csv").write_text("".join(rows + new_cards))
    assert feature_alarms(replay("in.csv", "-c", "c.toml"))[:1] == ["velocity"]
