"""The report's counts, held against the file and against a second replay."""

import json
import re
from html import unescape
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from stream_nb.consumers.cli.main import app
from stream_nb.offline.backtest import insights

ROWS = 8000
RECORDS_A_DAY = 200
CONFIG = """
name = "m"
[record]
time = "time"
[features]
days = "gaussian"
faded = "gaussian"
shop = "categorical"
busy = { derive = "count", by = "shop", half_life = "1d" }
"""
FIND = '[goal]\nfind = "yes"\nsegments = ["shop"]\n'


@pytest.fixture
def columns(tmp_path, monkeypatch):
    """`days` is always -1 at first, so its bins are split late. `faded` is mostly next to 0."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    days = np.where(np.arange(ROWS) < 5000, -1, rng.integers(-1, 40, ROWS))
    faded = 10 ** rng.uniform(-40, 0, ROWS)
    shop = rng.choice(["a", "b", "c"], ROWS)
    chance = 0.02 + 0.7 * ((days > 2) & (days < 13)) + 0.2 * (faded < 1e-36) + 0.05 * (shop == "a")
    label = np.where(rng.random(ROWS) < chance, "yes", "no")
    time = 1_700_000_000 + np.arange(ROWS) * 86_400 // RECORDS_A_DAY
    columns = {"time": time, "days": days, "faded": faded, "shop": shop, "label": label}
    rows = [columns, *zip(*(column.tolist() for column in columns.values()), strict=True)]
    Path("in.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return columns


def replay(settings="", *words):
    """The JSON, and the report's sections by their ids."""
    Path("c.toml").write_text(CONFIG + settings)
    words = ["replay", "in.csv", "-c", "c.toml", "--json", "--report", "r.html", *words]
    done = CliRunner().invoke(app, words, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    page = Path("r.html").read_text(encoding="utf-8")
    return json.loads(done.stdout), dict(
        re.findall(r'(?s)<section id="(\w+)"(.*?)</section>', page)
    )


def text(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", "", html)).split())


def table_rows(html):
    rows = re.findall(r"(?s)<tr[^>]*>(.*?)(?=<tr|</table)", re.sub("<thead>.*</thead>", "", html))
    return [[text(cell) for cell in re.split(r"<t[hd][^>]*>", row)[1:]] for row in rows]


def within(name, values):
    """Evaluate a range's name, such as `2 < x <= 12.5`."""
    test = compile(name.replace(" = ", " == "), name, "eval")
    return np.array([eval(test, {"x": x}) for x in values.tolist()])


def test_seen_in_the_class_is_the_count_in_the_file(columns):
    checked = set()
    for block in replay()[1]["values"].split("<details")[1:]:
        own = columns["label"] == text(re.search("<summary>(.*)</summary>", block)[1])
        for value, feature, count, share, _ in table_rows(block):
            assert "e-" not in value
            if feature != "busy":
                values = columns[feature]
                shown = values == value if feature == "shop" else within(value, values)
                assert (count, share) == (f"{(shown & own).sum():,}", f"{own[shown].mean():.1%}")
                checked.add(feature)
    assert checked >= {"days", "shop"}


def test_a_range_that_was_judged_on_a_sample_has_no_count(columns, monkeypatch):
    monkeypatch.setattr(insights, "_MAX_KEPT_NUMBERS", 20_000)
    counts = {row[2] for row in table_rows(replay()[1]["values"]) if row[1] == "days"}
    assert counts == {"\N{EN DASH}"}


def test_a_class_to_find_gets_its_alerts_budgets_dates_and_segments(columns):
    found, sections = replay(FIND)
    assert "warm-up of" in sections["summary"]
    assert "Record time" in sections["goal"]
    assert {row[0] for row in table_rows(sections["segments"])} == {"a", "b", "c"}
    assert "earlier records with the same 'shop', with a half-life of 1d" in text(
        sections["derived"]
    )
    labelled = found["settled"]["labelled"]
    budgets = table_rows(sections["thresholds"].split('by-budget">')[1].split("<thead")[0])
    budget, _, _, caught, false, daily, line = budgets[-2]
    alerts = int(caught.replace(",", "")) + int(false.replace(",", ""))
    assert alerts <= float(budget[:-1]) / 100 * labelled
    assert float(daily) == pytest.approx(alerts / labelled * RECORDS_A_DAY, rel=0.06)
    said = text(replay(f"{FIND}[decisions]\n{line}\n")[1]["goal"])
    assert f"raised {alerts:,} alerts on the {labelled:,} scored records: {caught} true" in said
    assert float(re.search(r"([\d.]+) a day", said)[1]) == pytest.approx(float(daily), rel=0.1)


def test_a_value_of_abstain_below_gives_the_share_and_accuracy_of_its_row(columns):
    _, sections = replay("[decisions]\nabstain_below = 0.7\n")
    _, right, answered, threshold = table_rows(sections["answers"])[-1]
    _, sections = replay(f"[decisions]\nabstain_below = {threshold}\n")
    assert table_rows(sections["summary"])[0][2:] == [answered, right]


def test_a_handful_of_records_gets_no_threshold_and_nothing_telling(columns):
    _, sections = replay("", "--from", "7940")
    assert sections.keys().isdisjoint({"thresholds", "features", "values"})
    assert "confusion" in sections
