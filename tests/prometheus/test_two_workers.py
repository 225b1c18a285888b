import math
import re
import time
from collections import Counter
from string import Template

import pytest
from support.late_streams import split_labels
from support.prometheus import DASHBOARD, Prometheus, draw, promtool
from support.streams import mixed_records
from support.topics import wait_for

pytestmark = pytest.mark.prometheus

# tests/monitoring/test_live_goals.py draws these.
NEEDING_A_GOAL = [
    "Held goal",
    "Held score",
    "Threshold",
    "Segments",
    "Segments that are clearly worse",
]


def records(count, seed, shift=0):
    made = mixed_records(count, seed)
    return [r | {"size": r["size"] and r["size"] + shift} for r in made] + [b"{"] * 10


def kind(record):
    return "rejected" if record == b"{" else "labelled" if "label" in record else "unlabelled"


def test_the_dashboard_shows_what_two_workers_did(make_service, tmp_path):
    service = make_service(partitions=2, snapshots={"every_records": 1000}, labels={"wait": "1h"})
    workers = [service.start(), service.start()]
    with Prometheus(tmp_path, workers) as prometheus:
        owned = f'count by (instance) (streamnb_consumer_lag_records{{topic="{service.input}"}})'
        wait_for(lambda: prometheus.values(owned) == [1, 1], "a partition for each worker")
        sent = Counter()

        def feed(count, shift=0):
            for partition in (0, 1):
                batch = records(count, f"{partition}-{sent.total()}", shift)
                service.send(batch, partition=partition)
                sent.update(map(kind, batch))
            total = "sum(streamnb_records_total)"
            wait_for(lambda: prometheus.values(total) == [sent.total()], "the input to be counted")

        feed(5000)
        feed(3000, shift=1.5)
        wait_for(lambda: prometheus.query('ALERTS{alertname="StreamNbFeatureDrift"}'), "the alert")

        counted = prometheus.query("sum by (kind) (streamnb_records_total) > 0")
        assert {labels["kind"]: count for labels, count in counted} == sent
        assert prometheus.values("sum by (instance) (streamnb_records_total)") == [8020, 8020]
        for counter, expected in {
            "predictions": sent["labelled"] + sent["unlabelled"],
            "evaluated": sent["labelled"],
            "rejections": sent["rejected"],
        }.items():
            assert prometheus.values(f"sum(streamnb_{counter}_total)") == [expected]

        late = [r | {"id": f"late-{r['id']}"} for r in mixed_records(400, labelled=1)]
        events, labels = split_labels([r | {"size": r["size"] and r["size"] + 1.5} for r in late])
        waiting = 'sum(streamnb_waiting_records{kind="event"})'
        service.send(events)
        for part in (100, 200, 300):  # a series' first sample is no increase
            service.send(labels[part - 100 : part])
            scored = 'sum(streamnb_scored_total{basis="as_served"})'
            wait_for(lambda s=scored, n=part: prometheus.values(s) == [n], "the labels to join")
        assert prometheus.values(waiting)[0] >= 100
        for worker in workers:
            promtool("check", "metrics", input=worker.get("/metrics")[1])
        groups = prometheus.api("rules")["groups"]
        assert not [rule for group in groups for rule in group["rules"] if rule.get("lastError")]

        for variable in DASHBOARD["templating"]["list"]:
            if variable["type"] == "query":
                metric, label = re.fullmatch(
                    r"label_values\((.+), (\w+)\)", variable["query"]
                ).groups()
                metric = Template(metric).substitute(model=service.name)
                assert prometheus.api(f"label/{label}/values", **{"match[]": metric})

        busy = draw(prometheus, service.name, "5m")
        assert [title for (title, _), series in busy.items() if not series] == NEEDING_A_GOAL
        assert [labels for labels, _ in busy["Verdict", "A"]] == [{"standing": "beats"}]
        assert [labels for labels, _ in busy["Inputs that changed", "A"]] == [{"feature": "size"}]
        alerts = [labels for labels, _ in busy["Alerts firing", "A"]]
        assert [labels["feature"] for labels in alerts if "feature" in labels] == ["size"]
        assert "critical" not in {labels["severity"] for labels in alerts}
        (right,) = prometheus.values('sum(streamnb_correct_total{basis="on_arrival"})')
        assert busy["Accuracy", "A"] == [({}, pytest.approx(right / sent["labelled"], abs=0.01))]
        for title in ("Recall by class", "Precision by class"):
            assert [0.5 < value < 1 for _, value in busy[title, "A"]] == [True] * 3

        served = draw(prometheus, service.name, "5m", "as_served")
        empty = [panel for panel, series in served.items() if not series]
        last_label = ("Accuracy against the baselines", "C")
        assert empty == [*((title, "A") for title in NEEDING_A_GOAL), last_label]
        (right,) = prometheus.values('sum(streamnb_correct_total{basis="as_served"})')
        assert served["Accuracy", "A"] == [({}, pytest.approx(right / 300, abs=0.01))]
        assert served["Label coverage", "A"] == [({}, pytest.approx(1))]

        time.sleep(4)
        idle = draw(prometheus, service.name, "4s")
        assert idle["Accuracy", "A"] == idle["Log loss, by worker", "A"] == []
        for panel, series in [*busy.items(), *served.items(), *idle.items()]:
            assert all(math.isfinite(value) for _, value in series), panel
