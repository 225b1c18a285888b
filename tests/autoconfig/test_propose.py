import json
import tomllib

import numpy as np
import pytest

from stream_nb.consumers.cli.init import init
from stream_nb.consumers.config.loading import load_config
from stream_nb.consumers.dev.payments import COLUMNS, payments
from stream_nb.consumers.replay.timing import parse_delay
from stream_nb.errors import InputError
from stream_nb.offline.autoconfig.config_text import config_text
from stream_nb.offline.autoconfig.infer import infer
from stream_nb.offline.autoconfig.propose import propose

START, NOW = 1_700_000_000, 1_800_000_000_000


def readings(count=8_000):
    """One a minute. A pump fails at four times its own usual load; a site, for hours on end."""
    random = np.random.default_rng(1)
    usual = random.lognormal(3, 1.5, 100)
    outages = random.random((20, count // 240 + 1)) < 0.03
    rows = []
    for n in range(count):
        pump, site, overloaded = random.integers(100), random.integers(20), random.random() < 0.02
        load = usual[pump] * random.uniform(0.8, 1.2) * (4 if overloaded else 1)
        label = "failed" if overloaded or outages[site, n // 240] else "fine"
        keys = {"pump": f"p{pump}", "site": f"s{site}"}
        rows.append({"id": n, "seen": START + 60 * n, **keys, "load": load, "label": label})
    return rows


ROWS = readings()


def proposed(rows, delay="0", time=None, sample=50_000):
    stream = (rows[at : at + 500] for at in range(0, len(rows), 500))
    return propose(infer(rows[:sample], "label"), stream, time, parse_delay(delay), NOW)


def kept(found):
    return {(spec["derive"], spec.get("by")) for spec, _ in found.derived.values()}


def test_init_writes_what_helps_and_what_it_means(tmp_path, capsys):
    (tmp_path / "pumps.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    init(str(tmp_path / "pumps.jsonl"))
    text = capsys.readouterr().out
    (tmp_path / "pumps.toml").write_text(text)
    config = load_config(tmp_path / "pumps.toml")
    derived = {(each.derive, *each.by) for each in config.feature_schema.of_history.values()}
    assert config.record.time == "seen"
    assert {("ratio", "pump"), ("label_share", "site")} <= derived
    assert "# load over this pump's usual load\n" in text
    assert "labels; judged with labels arriving at once\n" in text


@pytest.mark.parametrize("delay", ["12h", "720"])
def test_a_share_that_comes_too_late_to_help_is_dropped(delay):
    found = kept(proposed(ROWS, delay))
    assert ("ratio", "pump") in found
    assert ("label_share", "site") not in found


def test_it_reads_as_far_as_the_delay_needs():
    assert (
        "tried on 6,000 records, with labels 1d late" in proposed(ROWS, "1d", sample=999).notes[0]
    )


def test_it_says_when_the_records_are_too_few_for_the_delay():
    found = proposed(ROWS, "30d")
    assert "cannot judge a label_share" in found.notes[0]
    assert ("ratio", "pump") in kept(found)
    assert all(derive != "label_share" for derive, _ in kept(found))


def test_it_says_when_the_labels_are_too_few():
    found = proposed(ROWS[:300])
    assert not found.derived
    assert "cannot judge derived features" in found.notes[-1]


def test_nothing_helps_with_shuffled_labels():
    labels = np.random.default_rng(2).permutation([row["label"] for row in ROWS]).tolist()
    rows = [row | {"label": label} for row, label in zip(ROWS, labels, strict=True)]
    found = proposed(rows)
    assert (found.derived, found.features) == ({}, infer(rows, "label").features)
    assert "none helped" in found.notes[-1]


def test_labels_that_come_alone_count_for_their_records():
    rows = []
    for row in ROWS:
        rows += [row | {"label": None}, {"id": row["id"], "label": row["label"]}]
    assert ("ratio", "pump") in kept(proposed(rows))


def test_a_bad_or_absurd_time_does_not_stop_the_trial():
    rows = [ROWS[0] | {"seen": 0}, ROWS[1] | {"seen": "soon"}, *ROWS[2:]]
    assert ("ratio", "pump") in kept(proposed(rows, "12h", time="SEEN"))


def test_a_derived_feature_takes_no_name_of_a_field():
    name = next(iter(proposed(ROWS).derived))
    found = proposed([row | {name: "same"} for row in ROWS])
    features = tomllib.loads(config_text(found, "pumps", [], None, []))["features"]
    assert name not in features
    assert "derive" in features[f"{name}_derived"]


@pytest.mark.parametrize(
    "change",
    [
        lambda row: {"seen": None},
        lambda row: {"seen": START + row["id"] * 7919 % 8000},  # as a date of birth
        lambda row: {"pump": None, "site": None},
    ],
)
def test_without_a_time_or_a_key_nothing_changes_and_no_more_is_read(change):
    found, stream = infer([row | change(row) for row in ROWS], "label"), iter([ROWS])
    assert propose(found, stream, None, parse_delay("0"), NOW) is found
    assert next(stream) is ROWS


def test_a_named_time_is_written_even_if_the_records_do_not_follow_it():
    found = proposed(ROWS[::-1], time="seen")
    assert (found.time, found.derived) == ("seen", {})
    assert "not in order" in found.notes[-1]


@pytest.mark.parametrize(("time", "error"), [("when", "no sampled record"), ("pump", "not a time")])
def test_a_wrong_time_field_is_refused(time, error):
    with pytest.raises(InputError, match=error):
        proposed(ROWS[:100], time=time)


def test_the_shipped_payments_get_their_card_and_terminal_features():
    rows = [dict(zip(COLUMNS, row, strict=True)) for row in payments(range(15), seed=1)]
    assert {("ratio", "card"), ("label_share", "terminal")} <= kept(proposed(rows, "1d"))
