from pathlib import Path

import pytest
from typer.testing import CliRunner

from stream_nb.consumers.cli.main import app
from stream_nb.offline.backtest.doubtful_labels import doubtful_labels


@pytest.mark.parametrize(
    ("stray", "said"),
    [
        ("NA", "'NA' counts as a class"),
        ("fraud.", "['fraud', 'fraud.'] differ only in how"),
        ("\uff4f\uff4b", "['ok', '\uff4f\uff4b'] differ only in how"),
    ],
)
def test_init_and_replay_each_warn_once(replay, stray, said):
    labels = ["ok", "fraud", "ok", "ok", "fraud", "fraud", stray] * 20
    Path("r.csv").write_text(
        "size,label\n" + "".join(f"{n % 9},{x}\n" for n, x in enumerate(labels))
    )
    assert said in CliRunner().invoke(app, ["init", "r.csv"]).output
    for options in ([], ["-c", "mixed.toml"]):
        assert sum(said in warning for warning in replay("r.csv", *options)["warnings"]) == 1


@pytest.mark.parametrize(
    "names",
    [
        "<=50K >50K",
        "-1 1",
        "A A+ A-",
        "C C# C++",
        "1.5 15 .5 5",
        ". , :",
        "none mild bad",
        "1-2 12",
    ],
)
def test_real_classes_are_left_in_peace(names):
    assert not list(doubtful_labels(dict.fromkeys(names.split(), 50)))


def test_a_word_that_may_be_a_class_is_doubted_only_as_a_rare_third():
    assert not list(doubtful_labels({"ok": 900, "unknown": 9}))
    (warning,) = doubtful_labels({"ok": 900, "fraud": 90, "unknown": 9})
    assert "'unknown' counts as a class" in warning
