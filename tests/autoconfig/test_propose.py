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
from stream_nb.offline.autoconfig.times import with_times
from stream_nb.records.derivations import Derivation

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
    found = with_times(infer(rows[:sample], "label"), time)
    return propose(found, stream, parse_delay(delay), NOW)


def kept(found):
    return {(each.derive, *each.by) for each in map(derivation, found.derived.values())}


def derivation(described):
    return Derivation.parse("", described[0])


def test_init_writes_what_helps_and_what_it_means(tmp_path, capsys):
    (tmp_path / "pumps.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    init(str(tmp_path / "pumps.jsonl"))
    text, progress = capsys.readouterr()
    (tmp_path / "pumps.toml").write_text(text)
    config = load_config(tmp_path / "pumps.toml")
    derived = {(each.derive, *each.by) for each in config.feature_schema.of_history.values()}
    assert config.record.time == "seen"
    assert {("ratio", "pump"), ("label_share", "site")} <= derived
    assert "# load over this pump's usual load\n" in text
    assert "trying the history of each pump...\n" in progress
    assert config.labels is None
    assert "labels; judged with labels arriving at once\n" in text


def test_a_file_that_is_newest_first_gets_the_same_features(tmp_path, capsys):
    features = []
    for rows in (ROWS, ROWS[::-1]):
        (tmp_path / "pumps.jsonl").write_text("\n".join(map(json.dumps, rows)))
        init(str(tmp_path / "pumps.jsonl"), label_delay="1h")
        text, notes = capsys.readouterr()
        features.append(tomllib.loads(text)["features"])
    assert features[0] == features[1]
    assert "pump_load_ratio" in str(features[1])
    assert "Give `replay` --sort" in notes


def test_nothing_is_derived_from_a_likely_leak():
    rows = [
        row | {"repair": 1 + n % 97 / 2 if row["label"] == "failed" and n % 5 else None}
        for n, row in enumerate(ROWS)
    ]
    found = proposed(rows)
    assert found.assessments["repair"].seen.startswith("a likely leak")
    assert found.derived
    assert "repair" not in str(found.derived)


@pytest.mark.parametrize(("later", "is_used"), [(1, False), (-1, True)])
def test_a_later_time_that_ranks_the_classes_is_a_leak_but_no_earlier_one(later, is_used):
    random = np.random.default_rng(0)
    gaps = (random.lognormal(8 + 3 * (row["label"] == "failed")) for row in ROWS)
    rows = [
        row | {"updated_at": row["seen"] + later * round(gap)}
        for row, gap in zip(ROWS, gaps, strict=True)
    ]
    assert ("updated_at" in str(proposed(rows, time="seen").derived)) == is_used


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
    assert all(derive != "label_share" for derive, *_ in kept(found))


def test_it_says_when_the_labels_are_too_few():
    found = proposed(ROWS[:300])
    assert not found.derived
    assert "cannot judge derived features" in found.notes[-1]


def test_nothing_helps_with_shuffled_labels():
    labels = np.random.default_rng(2).permutation([row["label"] for row in ROWS]).tolist()
    rows = [row | {"label": label} for row, label in zip(ROWS, labels, strict=True)]
    found = proposed(rows)
    assert not found.derived
    assert found.features.items() <= infer(rows, "label").features.items()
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
def test_without_a_time_or_a_key_no_history_is_proposed(change):
    rows = [row | change(row) for row in ROWS]
    found = proposed(rows)
    assert not any(derivation(each).by for each in found.derived.values())
    assert found.features == infer(rows, "label").features


def test_a_named_time_is_written_even_if_the_records_do_not_follow_it():
    found = proposed(ROWS[::-1], time="seen")
    assert found.time == "seen"
    assert not any(derivation(each).by for each in found.derived.values())
    assert "not in order" in found.notes[0]


@pytest.mark.parametrize(("time", "error"), [("when", "no sampled record"), ("pump", "not a time")])
def test_a_wrong_time_field_is_refused(time, error):
    with pytest.raises(InputError, match=error):
        proposed(ROWS[:100], time=time)


def test_the_shipped_payments_get_their_card_and_terminal_features():
    rows = [dict(zip(COLUMNS, row, strict=True)) for row in payments(range(15), seed=1)]
    assert {("ratio", "card"), ("label_share", "terminal")} <= kept(proposed(rows, "1d"))


def events(chance, count=6_000, **columns):
    """Rows with these columns, one a minute. `chance` gives each one's of the label "yes"."""
    labels = np.where(np.random.default_rng(3).random(count) < chance, "yes", "no")
    columns |= {"seen": START + 60 * np.arange(count), "label": labels}
    rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def untimed(rows):
    return [row | {"seen": None} for row in rows]


def test_whole_numbers_are_read_as_the_labels_show():
    random = np.random.default_rng(4)
    shop = random.integers(100, 250, 6_000)  # spread as smoothly as a measurement
    height = (random.normal(0, 400, 6_000) // 1 * 3.28) // 1  # as jagged as codes
    log_odds = random.normal(0, 1.5, 250)[shop] + height / 800
    rows = events(1 / (1 + np.exp(-log_odds)), shop=shop, height=height)
    assert proposed(untimed(rows)).features == {"shop": "categorical", "height": "gaussian"}


def test_where_labels_cannot_tell_the_spread_of_the_numbers_decides():
    random = np.random.default_rng(5)
    rows = events(
        0.008,
        app=random.permutation(200)[random.zipf(1.3, 6_000) % 200],
        age=random.normal(40, 10, 6_000) // 1,
        price=random.choice([10, 20, 50, 100, 150, 200, 250, 300, 400, 500, 999, 1500], 6_000),
        visitor=random.integers(10**5, 10**8, 2_500)[random.integers(2_500, size=6_000)],
    )
    found = proposed(untimed(rows))
    assert found.features == {"app": "categorical", "age": "gaussian", "price": "gaussian"}
    assert "too rare" in found.left_out["visitor"]


def test_a_counter_is_left_out_and_a_code_is_never_averaged():
    random = np.random.default_rng(6)
    user = random.integers(300, size=6_000)
    # Its mean for a user would tell the user's risk.
    system = np.where(user % 2, 11, 61) + 7 * random.integers(7, size=6_000)
    order = random.integers(50, size=6_000).cumsum()
    found = proposed(events(0.1 + 0.3 * (user % 2), user_id=user, system=system, order=order))
    assert "a counter" in found.left_out["order"]
    assert "gaussian" not in found.features.values()
    assert not any(derivation(each).value_field for each in found.derived.values())


def test_a_key_of_two_fields_is_found_for_a_common_class():
    random = np.random.default_rng(7)
    pupil, skill = random.integers(20, size=(2, 6_000))
    chance = random.choice([0.35, 0.85], (20, 20))[pupil, skill]
    found = proposed(events(chance, pupil_id=pupil, skill_id=skill))
    assert ("label_share", "pupil_id", "skill_id") in kept(found)


def test_the_gap_to_another_time_is_found_under_a_delay_longer_than_the_records():
    days = np.random.default_rng(8).integers(30, size=6_000)
    due = (START + 60 * np.arange(6_000) + days * 86_400).astype("datetime64[s]").astype(str)
    found = proposed(events(0.05 + days / 50, due=due, noise=np.arange(6_000) % 7 / 2), "14d")
    assert [spec for spec, _ in found.derived.values()] == [{"derive": "between", "of": "due"}]


GAPS = np.random.default_rng(8).integers(86_400, size=1_000)
LATER = (START + 60 * np.arange(1_000) + GAPS).astype("datetime64[s]").astype(str)


@pytest.mark.parametrize(
    ("chance", "closed"),
    [
        (GAPS % 2, np.where(GAPS % 2, LATER, "")),
        (GAPS % 2, np.where((GAPS % 2) | (GAPS < 500), LATER, "NA")),
        (GAPS > 50_000, LATER),
    ],
)
def test_nothing_is_derived_from_a_time_that_tells_the_label(chance, closed):
    found = proposed(events(chance, 1_000, closed=closed, noise=GAPS % 7 / 2), time="seen")
    assert not found.derived
    assert "gives the label away" in found.left_out["closed"]


def test_a_time_that_is_sometimes_missing_is_used():
    due = np.where(GAPS % 5, LATER, "NA")
    found = proposed(events(GAPS / 86_400, 1_000, due=due, noise=GAPS % 7 / 2), time="seen")
    assert {"derive": "between", "of": "due"} in [spec for spec, _ in found.derived.values()]


def test_dates_with_many_ties_are_in_order():
    rows = [row | {"seen": f"2024-03-0{4 + row['id'] // 150}"} for row in ROWS[:200]]
    assert proposed(rows).time == "seen"


def test_plain_dates_have_no_hour():
    days = np.arange(400) // 8
    dates = (np.datetime64("2024-03-04") + days).astype(str).tolist()
    rows = events(days % 7 == 0, 400, noise=GAPS[:400] / 7)
    found = proposed([row | {"seen": date} for row, date in zip(rows, dates, strict=True)])
    assert list(found.derived) == ["weekday"]


def test_a_field_whose_values_recur_is_not_the_records_id():
    rows = [row | {"id": row["pump"], "device": f"d{row['id'] % 190}"} for row in ROWS[:200]]
    found = proposed(rows, "1h")
    assert found.id == "no_id"
    assert found.features["id"] == "categorical"


def test_labels_that_stop_early_do_not_stop_the_trial():
    rows = [row | {"label": row["label"] if row["id"] < 1_900 else None} for row in ROWS]
    assert kept(proposed(rows))


def test_without_enough_labels_codes_are_still_told_from_prices():
    random = np.random.default_rng(5)
    app = random.permutation(200)[random.zipf(1.3, 3_000) % 200]
    cents = random.lognormal(3, 1, 3_000) // 1 * 100 + 99
    found = proposed(events(0.002, 3_000, app=app, cents=cents))
    assert found.features == {"app": "categorical", "cents": "gaussian"}


@pytest.mark.parametrize(
    ("delay", "time", "wait"),
    [("7d", 1, "14d"), ("90m", 1, "3h"), ("1s", 1, "1m"), ("100", 1, "4h"), ("100", None, "30d")],
)
def test_a_delay_gives_a_wait_that_covers_it(delay, time, wait):
    found = proposed([row | {"seen": time and row["seen"]} for row in ROWS[:200]], delay)
    assert tomllib.loads(config_text(found, "pumps", [], None, []))["labels"] == {"wait": wait}


@pytest.mark.parametrize(("classes", "output"), [(3, None), (40, {"top_classes": 5})])
def test_many_classes_get_top_classes(classes, output):
    found = proposed([row | {"label": f"c{row['id'] % classes}"} for row in ROWS[:200]])
    assert tomllib.loads(config_text(found, "pumps", [], None, [])).get("output") == output


def order_matters(random, label):
    return "not good but bad" if label else "not bad but good"


def misspelled(random, label):
    word = list("reimbursement" if label else "configuration")
    word[random.integers(13)] = "".join(random.choice(list("abcdefgh"), 4))
    return "".join(word)


def plain(random, label):
    return "ab"[label ^ (random.random() < 0.2)]


@pytest.mark.parametrize(
    ("telling", "options"),
    [(order_matters, {"word_pairs": True}), (misspelled, {"letters": 4}), (plain, {})],
)
def test_pairs_and_letters_are_proposed_where_they_help(telling, options):
    random = np.random.default_rng(9)
    rows = [
        {"text": f"{telling(random, n % 2)} x y w{random.integers(50)}", "label": n % 2}
        for n in range(600)
    ]
    written = tomllib.loads(config_text(proposed(rows), "notes", [], None, []))["features"]["text"]
    assert written == ({"kind": "multinomial", **options} if options else "multinomial")
