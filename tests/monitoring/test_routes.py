import asyncio
import http.client
import json
import resource
import socket
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import psutil
import pytest
from support.monitored import Monitored
from support.service import COMMAND
from support.streams import FEATURES, mixed_records
from support.topics import wait_for

from stream_nb.consumers.http.server import http_server
from stream_nb.consumers.live_page.live import CHART_POINTS, LiveView
from stream_nb.errors import StreamNBError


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


def test_an_idle_connection_outlasts_a_load_balancer_s(monkeypatch, monitored):
    skipped = [0]
    real_time = asyncio.BaseEventLoop.time
    monkeypatch.setattr(asyncio.BaseEventLoop, "time", lambda loop: real_time(loop) + skipped[0])
    worker = monitored()
    with closing(http.client.HTTPConnection(urlsplit(worker.url).netloc)) as idle:
        for _ in range(2):
            idle.request("GET", "/metrics")
            assert idle.getresponse().read()
            worker.get("/metrics")  # by its answer, the server has set the idle one's timer
            skipped[0] += 600
            worker.get("/metrics")  # and by this one, it has run the timers that are due


def test_history_grows_with_nobody_looking(monitored):
    worker = monitored()
    worker.step(mixed_records(200))
    history = wait_for(lambda: [p for p in worker.live()["points"] if p["records"]], "a point")
    assert history[0]["scores"]["on_arrival"]["lines"]["score"] == worker.value("accuracy_ratio")


def test_history_is_bounded_and_the_warning_follows_recent_traffic(monitored):
    worker = monitored()
    view = LiveView(worker.monitor)
    view.sample()
    worker.step(mixed_records(1000, labelled=1))
    worker.step(mixed_records(100, labelled=0))
    assert not json.loads(view.json())["may_flatter"]
    for _ in range(CHART_POINTS + 1):
        view.sample()
    worker.step(mixed_records(100, labelled=0.1))
    shown = json.loads(view.json())
    assert len(shown["points"]) == CHART_POINTS
    assert shown["may_flatter"]


def connect(url):
    return closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=10))


def ask(client, method, path):
    client.request(method, path)
    response = client.getresponse()
    return response.status, response.read(), response.headers


@pytest.mark.parametrize(
    ("path", "status", "content_type"),
    [
        ("/", 200, "text/html; charset=utf-8"),
        ("/style.css", 200, "text/css; charset=utf-8"),
        ("/live.js", 200, "text/javascript; charset=utf-8"),
        ("/live.json", 200, "application/json"),
        ("/metrics", 200, "text/plain; version=0.0.4; charset=utf-8"),
        ("/healthz?verbose", 200, "text/plain; charset=utf-8"),
        ("//healthz", 200, "text/plain; charset=utf-8"),
        ("/readyz", 503, "text/plain; charset=utf-8"),
        ("/healthz/", 404, "text/plain; charset=utf-8"),
    ],
)
def test_head_and_get_share_a_status_and_headers(monitored, path, status, content_type):
    with connect(monitored().url) as client:
        for method in ("HEAD", "GET"):
            answered, body, headers = ask(client, method, path)
            assert (answered, headers["Content-Type"]) == (status, content_type)
            assert bool(body) == (method == "GET")
            assert int(headers["Content-Length"]) > 0
            assert headers["Cache-Control"] == "no-store"
            assert headers["X-Content-Type-Options"] == "nosniff"
        assert ask(client, "POST", path)[0] == 501


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="needs IPv6")
def test_it_listens_on_ipv6():
    with http_server("::1", 0, Monitored(FEATURES).monitor) as url, connect(url) as client:
        assert url.startswith("http://[::1]:")
        assert ask(client, "GET", "/")[0] == 200


def test_a_taken_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with (
            pytest.raises(StreamNBError, match=rf":{port}: Address already in use\. Give each"),
            http_server("127.0.0.1", port, Monitored(FEATURES).monitor),
        ):
            pass


def test_clients_that_hold_connections_starve_neither_probes_nor_kafka(service):
    worker = service.start(command=["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh", *COMMAND])
    address = ("127.0.0.1", urlsplit(worker.ready().url).port)
    process = psutil.Process(worker.process.pid)
    most_files = process.num_fds() + 100
    unfinished = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
    openings = [unfinished, b"", unfinished + b"\r\n", unfinished + b"Content-Length: 9\r\n\r\n"]
    with ExitStack() as clients:
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
        clients.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        for done, opening in enumerate(openings, 1):
            for _ in range(300):
                clients.enter_context(socket.create_connection(address, 30)).sendall(opening)
                assert process.num_fds() < most_files
            assert worker.get("/healthz")[0] == 200
            service.send(mixed_records(10))
            worker.reaches("records_total", 10 * done)
        worker.stop()
    assert "Too many open files" not in worker.log
    assert "Traceback" not in worker.log
