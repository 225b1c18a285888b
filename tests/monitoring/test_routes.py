import json

import pytest
from support.streams import mixed_records
from support.topics import wait_for

from stream_nb.consumers.monitoring.live import HISTORY_POINTS, LiveView


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ("localhost", "LOCALHOST:8000", "127.0.0.1:1", "[::1]:9464")),
        *((host, 403) for host in ("other.test", "localhost.test", "127.0.0.1.test:80", "[", "")),
    ],
)
def test_only_the_page_asks_for_a_local_host_header(monitored, host, status):
    worker = monitored()
    worker.monitor.health.ready = True
    assert {worker.get(path, host)[0] for path in ("/", "/live.json", "/live.js")} == {status}
    assert {worker.get(path, host)[0] for path in ("/metrics", "/healthz", "/readyz")} == {200}


def test_only_the_page_s_own_files_are_served_under_a_strict_policy(monitored):
    worker = monitored()
    policy = worker.get("/")[2]["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    assert {worker.get(path)[0] for path in ("/../server.py", "/report.html", "/page")} == {404}


def test_history_grows_with_nobody_looking(monitored):
    worker = monitored()
    worker.step(mixed_records(100))
    history = wait_for(lambda: [p for p in worker.live()["history"] if p["records"]], "a point")
    assert history[0]["accuracy"] == worker.value("accuracy_ratio")


def test_history_is_bounded_and_the_warning_follows_recent_traffic(monitored):
    worker = monitored()
    view = LiveView(worker.monitor)
    view.sample()
    worker.step(mixed_records(1000, labelled=1))
    worker.step(mixed_records(100, labelled=0))
    assert not json.loads(view.json())["may_flatter"]
    for _ in range(HISTORY_POINTS + 1):
        view.sample()
    worker.step(mixed_records(100, labelled=0.1))
    shown = json.loads(view.json())
    assert len(shown["history"]) == HISTORY_POINTS
    assert shown["may_flatter"]
