"""Fields and classes that a config names and no record has, in all three places."""

import json

import pytest
from support.service import as_toml
from support.simulation import logged
from typer.testing import CliRunner

from stream_nb.consumers.check import checks
from stream_nb.consumers.cli.main import app
from stream_nb.consumers.config.absent_fields import AbsentFields

SLIPS = {
    "contry": "categorical",
    "amout": "gaussian",
    "tip": "gaussian",
    "rare": "gaussian",
    "spent": {"derive": "sum", "of": "prise", "by": ["crad", "shop.id"], "half_life": "1h"},
    "risk": {"derive": "label_share", "of": "Fraud", "by": "shop.id", "half_life": 4},
}
NAMED = {
    "a feature reads the field 'contry', which no record has had so far."
    " The nearest is 'shop.country'",
    "a feature reads the field 'amout', which no record has had so far. The nearest is 'amount'",
    "a feature reads the field 'tip', which no record has had a value for so far",
    "`by` of feature 'spent' reads the field 'crad', which no record has had so far."
    " The nearest is 'card'",
    "`of` of feature 'spent' reads the field 'prise', which no record has had so far."
    " The nearest is 'price'",
    "label_share feature 'risk' names the class 'Fraud', which no label has had so far."
    " The nearest is 'fraud'",
}


def records(count):
    shop = {"id": 1, "country": "NZ"}
    same = {"amount": 1, "price": 2, "tip": None, "card": 7, "shop": shop}
    rows = [
        same | {"time": 1_600_000_000 + n, "label": ("ok", "fraud")[n % 2]} for n in range(count)
    ]
    rows[-1]["rare"] = 1
    return rows


def absences(texts):
    return [text for text in texts if "so far" in text]


def test_replay_names_them(tmp_path):
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, records(3000))))
    (tmp_path / "m.toml").write_text(f'name = "m"\nfeatures = {as_toml(SLIPS)}')
    words = [str(tmp_path / "in.jsonl"), "-c", str(tmp_path / "m.toml"), "--time", "time", "--json"]
    result = CliRunner().invoke(app, ["replay", *words], catch_exceptions=False)
    assert set(absences(json.loads(result.stdout)["warnings"])) == NAMED


def test_check_names_them(simulate, monkeypatch):
    service = simulate(features=SLIPS)
    service.send(records(50))
    monkeypatch.setattr(checks, "connect", lambda _: service.cluster)
    monkeypatch.setattr(checks, "check_permissions", lambda *_: ())
    monkeypatch.setattr(checks, "check_own_topics", lambda *_: ())
    found = checks.run_checks(service.config)
    assert set(absences(each.message for each in found if each.status == "warning")) == NAMED


@pytest.mark.parametrize("envelope", [None, "debezium"])
def test_a_worker_names_them_once_and_then_stops_looking(simulate, monkeypatch, envelope):
    def warnings(count):
        rows = records(count)
        with logged() as entries:
            service.send(
                [{"op": "c", "before": None, "after": r} for r in rows] if envelope else rows
            )
        return absences(entry["event"] for entry in entries)

    service = simulate(features=SLIPS, record={"envelope": envelope})
    service.start()
    early = warnings(4)
    assert "'contry'" in str(early)
    assert "'tip'" not in str(early)
    assert sorted(early + warnings(1000)) == sorted(NAMED)
    monkeypatch.delattr(AbsentFields, "_note")
    assert warnings(4) == []
