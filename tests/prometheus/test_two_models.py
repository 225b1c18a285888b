from contextlib import ExitStack
from string import Template
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry, start_http_server
from support.prometheus import PANELS, Prometheus
from support.streams import FEATURES, mixed_records
from support.topics import wait_for

from stream_nb.consumers.metrics.collector import Collector

pytestmark = pytest.mark.prometheus

MODELS = {"live": {"colour": "categorical"}, "trial-1": FEATURES, "other": FEATURES}


def exposed(worker, cleanup):
    registry = CollectorRegistry()
    registry.register(Collector(worker.monitor))
    server, _ = start_http_server(0, "127.0.0.1", registry)
    cleanup.callback(server.server_close)
    cleanup.callback(server.shutdown)
    return SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}")


def test_the_dashboard_shows_the_chosen_models_side_by_side(simulate, tmp_path):
    service, workers = simulate(), {}
    for name, features in MODELS.items():
        service.settings["features"] = features
        service.rename(name)
        workers[name] = service.start()

    def counts():
        return {name: worker.metric("correct_total") for name, worker in workers.items()}

    with ExitStack() as cleanup:
        targets = [exposed(worker, cleanup) for worker in workers.values()]
        service.send(mixed_records(500, labelled=1))
        service.wait(2)
        prometheus, before = cleanup.enter_context(Prometheus(tmp_path, targets)), counts()
        scored = 'streamnb_scored_total{basis="on_arrival"}'
        wait_for(lambda: prometheus.values(scored) == [500] * 3, "the first scrapes")
        service.send(mixed_records(5000, seed=1, labelled=1))
        service.wait(2)
        wait_for(lambda: prometheus.values(scored) == [5500] * 3, "the next scrapes")
        # Grafana joins the values of a multi-value variable like this.
        variables = {"compare": "(live|trial-1)", "basis": "on_arrival", "window": "5m"}
        drawn = {
            panel["title"]: prometheus.query(Template(target["expr"]).safe_substitute(variables))
            for panel in PANELS
            for target in panel["targets"]
            if "$compare" in target["expr"]
        }

    assert len(drawn) == 6
    for title, series in drawn.items():
        each = 3 if "class" in title else 1
        models = sorted(labels["model"] for labels, _ in series)
        assert models == ["live"] * each + ["trial-1"] * each, title
    accuracy = {labels["model"]: value for labels, value in drawn["Accuracy by model"]}
    expected = {name: (counts()[name] - before[name]) / 5000 for name in accuracy}
    assert accuracy == pytest.approx(expected, abs=0.02)
    assert accuracy["trial-1"] > accuracy["live"] + 0.1
    for title in ("Recall by model and class", "Precision by model and class"):
        for name, overall in accuracy.items():
            shares = [value for labels, value in drawn[title] if labels["model"] == name]
            assert min(shares) - 0.02 <= overall <= max(shares) + 0.02
