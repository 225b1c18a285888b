import json
import random
from collections import Counter

import pytest
from support.late_streams import START
from support.reference import essence
from support.service import as_toml
from support.streams import mixed_records
from typer.testing import CliRunner

from stream_nb.consumers.cli.main import app
from stream_nb.consumers.replay.replayed_model import step_length


def history():
    """A record a second. Labels come early, late, too late, twice, in conflict, or never."""
    rng, placed = random.Random(0), []
    for record in mixed_records(500, labelled=1):
        place, label = record["id"], {"id": record["id"], "label": record.pop("label")}
        placed.append((place, record))
        for _ in range(rng.choice([0, 1, 1, 1, 2])):
            other = {"label": "a"} if rng.random() < 0.1 else {}
            placed.append((place + rng.uniform(-3, 40), label | other))
    records = [record for _, record in sorted(placed, key=lambda pair: pair[0])]
    return [record | {"at": START + 1000 * second} for second, record in enumerate(records)]


@pytest.mark.parametrize(
    ("otherwise", "backfill"), [({}, False), ({}, True), ({"otherwise": "b"}, False)]
)
def test_the_same_steps_give_the_same_predictions_outcomes_and_scores(
    simulate, tmp_path, monkeypatch, otherwise, backfill
):
    if not (backfill or otherwise):  # these records are old, so a worker would put off expiry
        monkeypatch.setattr("stream_nb.join.horizon._LONGEST_PAUSE_MS", 0)
    records, service = history(), simulate(labels={"wait": "1m"} | otherwise)
    worker, sent = service.start(), 0
    while sent < len(records):
        step = records[sent : sent + step_length(sent)]
        for record in step:
            service.cluster.produce("in", [record], timestamp=record["at"])
        sent += len(step)
        service.settle()
        service.wait(1)  # a worker looks for what has expired once a second

    service.wait(1)  # and counts what waits

    source, config, output = (tmp_path / name for name in ("in.jsonl", "m.toml", "p.jsonl"))
    source.write_text("\n".join(map(json.dumps, records)))
    config.write_text("".join(f"{k} = {as_toml(v)}\n" for k, v in service.settings.items()))
    words = ["replay", source, "-c", config, "--time", "at", "--json", "--predictions", output]
    replayed = json.loads(CliRunner().invoke(app, list(map(str, words))).stdout)

    predictions = list(map(json.loads, output.read_text().splitlines()))
    assert essence(predictions) == essence(service.predictions())
    outcomes = Counter({k: n for (k,), n in worker.series("late_labels_total").items()})
    outcomes.update(
        {f"events_{k}": n for (k,), n in worker.series("unlearned_events_total").items()}
    )
    outcomes.update({f"{k}s_waiting": n for (k,), n in worker.series("waiting_records").items()})
    expected = Counter(replayed["late_labels"])
    if backfill:  # what the replay has given up still waits
        expected["events_waiting"] += expected.pop("events_expired")
        expected["labels_waiting"] += expected["orphan"] - outcomes["orphan"]
        expected["orphan"] = outcomes["orphan"]
    assert +expected == +outcomes
    assert all(outcomes[outcome] for outcome in ("joined", "duplicate", "conflict", "orphan"))
    confusion = replayed["confusion"].items()
    cells = {(a, p, "as_served"): n for a, row in confusion for p, n in row.items()}
    assert cells == worker.series("evaluated_total")
    scores = {
        "accuracy": "accuracy_ratio",
        "log_loss": "log_loss",
        "ece": "calibration_error_ratio",
    }
    for key, metric in scores.items():
        assert replayed[key] == pytest.approx(worker.metric(metric, "as_served"), rel=1e-12)
    for name, score in replayed["classes"].items():
        assert score["precision"] == worker.metric("precision_ratio", name)
        assert score["recall"] == worker.metric("recall_ratio", name)
