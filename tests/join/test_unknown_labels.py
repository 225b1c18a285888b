"""`labels.unknown` in a service and in a replay."""

import json

import pytest
from support.service import as_toml
from typer.testing import CliRunner

from stream_nb.consumers.cli.main import app
from stream_nb.consumers.config.loading import make_config
from stream_nb.errors import InputError

RISK = {"derive": "label_share", "of": "fraud", "by": "shop", "half_life": 1e12}
FEATURES = {"size": "gaussian", "risk": RISK}
LABELS = {"wait": "1m", "otherwise": "ok", "unknown": ["blocked"]}


@pytest.mark.parametrize("on_conflict", ["first", "latest"])
def test_a_blocked_event_is_predicted_and_no_more_wherever_its_label_is(simulate, on_conflict):
    labels = LABELS | {"on_conflict": on_conflict}
    service = simulate(FEATURES, labels=labels, model={"classes": ["ok", "fraud"]})
    worker = service.start()
    event = {"size": 1, "shop": 1}
    service.send([{"id": "early", "label": "blocked"}])
    service.send([event | {"id": id} for id in ("early", "late", "copy", "fraud", "ok")])
    service.send([event | {"id": id, "label": "blocked"} for id in ("own", "copy", None)])
    service.send([{"id": "late", "label": "blocked"}, {"id": "fraud", "label": "fraud"}])
    counted = worker.metric("unlearned_events_total", "unknown")
    worker = service.recover(worker)
    service.wait(80, in_steps_of=4)
    assert counted + worker.metric("unlearned_events_total", "unknown") == 5
    assert (len(service.predictions()), service.dead_letters()) == (8, [])
    assert service.model()["class_counts"] == {"fraud": 1, "ok": 1}
    assert worker.metric("scored_total") == 2
    (group,) = service.stored().current()[0].history.export().groups.values()
    total, weight = (memoryview(data).cast("d")[0] for data in group.slots.values())
    assert total / weight == pytest.approx(0.5)


@pytest.mark.parametrize("options", [[], ["--label-delay", "20"]])
def test_a_replay_neither_learns_nor_scores_them(tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    names = ["ok", "fraud", "blocked"]
    rows = [
        {"id": n, "size": n % 3 + n / 999, "shop": 1, "label": names[n % 3]} for n in range(300)
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    labels = as_toml({"wait": "1h", "unknown": ["blocked"]})
    goal = as_toml({"find": "fraud", "precision": 0.5})
    config = f'name = "m"\nfeatures = {as_toml(FEATURES)}\nlabels = {labels}\ngoal = {goal}'
    (tmp_path / "m.toml").write_text(config)
    words = ["replay", "a.jsonl", "-c", "m.toml", "--json", "--predictions", "p", *options]
    run = CliRunner().invoke(app, [*words, "--compare", "classic"], catch_exceptions=False)
    results = json.loads(run.stdout)
    assert (results["labelled"], results["late_labels"]["events_unknown"]) == (200, 100)
    assert "blocked" not in (tmp_path / "p").read_text().replace('"label":"blocked"', "")
    assert "let some through to get real labels" in run.stderr


def test_a_recall_cannot_be_held_beside_them():
    settings = {"name": "m", "features": FEATURES, "labels": LABELS}
    with pytest.raises(InputError, match=r"goal\.recall cannot be held beside labels\.unknown"):
        make_config(settings | {"goal": {"find": "fraud", "recall": 0.5}}, "m.toml")


@pytest.mark.parametrize(
    "section",
    [
        {"labels": LABELS | {"otherwise": "blocked"}},
        {"goal": {"find": "blocked"}},
        {"model": {"classes": ["ok", "blocked"]}},
    ],
)
def test_an_unknown_label_cannot_be_a_class_too(section):
    with pytest.raises(InputError, match=r"'blocked' is in labels\.unknown"):
        make_config({"name": "m", "features": FEATURES, "labels": LABELS} | section, "m.toml")
