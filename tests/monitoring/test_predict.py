"""POST /predict, on real workers and the real server."""

import json
import socket
import sys
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import jsonschema
import pytest
from support.monitored import Monitored
from support.streams import FEATURES, mixed_records

from stream_nb.consumers.http import posting
from stream_nb.consumers.http.predict import PredictRoute
from stream_nb.consumers.http.server import http_server
from stream_nb.consumers.kafka.port import KafkaTroubleError
from stream_nb.errors import InputError

RECORDS = [row | {"card": f"c{n % 5}"} for n, row in enumerate(mixed_records(400, labelled=1))]
PROBE = {key: value for key, value in RECORDS[3].items() if key != "label"}
VELOCITY = {"velocity": {"derive": "count", "by": "card", "half_life": "1000w"}}


def ask(url, body=PROBE, path="/predict", method="POST", **headers):
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=30)) as client:
        data = json.dumps(body) if isinstance(body, dict | list) else body
        client.request(method, path, data if method == "POST" else None, headers)
        response = client.getresponse()
        is_json = response.headers["Content-Type"] == "application/json"
        return response.status, (json.loads if is_json else bytes.decode)(response.read())


def probe(url, path):
    return ask(url, path=path, method="GET")[0]


@pytest.fixture
def listen():
    interval = sys.getswitchinterval()
    with ExitStack() as servers:

        def url_of(worker):
            route = PredictRoute(worker.config, worker.committed, worker.monitor)
            return servers.enter_context(http_server("127.0.0.1", 0, worker.monitor, route))

        yield url_of
    sys.setswitchinterval(interval)


@pytest.fixture
def service(simulate):
    return simulate(http={"predict": True}, model={"mode": "classic"})


@pytest.fixture
def url(service, listen):
    worker = service.start()
    service.send(RECORDS)
    service.wait(1)
    return listen(worker)


def test_every_worker_gives_the_topics_prediction_and_remembers_nothing(simulate, listen):
    service = simulate(
        FEATURES | VELOCITY,
        http={"predict": True},
        record={"time": "at"},
        decisions={"top_features": 4, "costs": {RECORDS[0]["label"]: 3}},
        output={"keep": ["card"], "top_classes": 2, "routes": {RECORDS[3]["label"]: "review"}},
    )
    busy, idle = service.start(), service.start()  # there is one partition
    service.send(RECORDS)
    service.wait(1)
    service.send([PROBE] * 3)  # these change only the history
    service.wait(1)
    record, urls = PROBE | {"at": service.clock.now + 5}, [listen(busy), listen(idle)]
    labelled = record | {"label": "new"}
    answers = [ask(url, [labelled, record, record])[1][-1] for url in urls]
    answers += [ask(url, record)[1] for url in urls]

    service.send([record])
    messages = service.cluster.read("review") + service.cluster.read("m.predictions")
    published = max((json.loads(m.value) for m in messages), key=lambda p: p["source"]["offset"])
    assert published.pop("source")["offset"] == 403
    assert published.keys() >= {"explanation", "fields"}
    assert answers == [published] * 4

    api = ask(urls[0], path="/openapi.json", method="GET")[1]
    for name, value in (("Record", record), ("Prediction", published)):
        schema = api["components"]["schemas"][name]
        jsonschema.validate(value, schema | {"additionalProperties": False})


def test_a_record_without_a_time_is_dated_now(simulate, listen):
    service = simulate({"day": {"derive": "weekday"}, "x": "gaussian"}, http={"predict": True})
    service.configure(record={"time": "at"}, model={"mode": "classic"})
    worker, now = service.start(), time.time()
    service.send([{"x": 0, "at": now + n * 86_400, "label": n % 7} for n in range(-70, 0)])
    service.wait(1)
    days_on = ask(listen(worker), {"x": 0})[1]["prediction"]
    assert days_on in ("0", str(int(time.time() // 86_400 - now // 86_400)))  # midnight may pass


def test_an_aborted_step_never_answers_and_an_outage_does_not_stop_answers(service, url):
    (worker,), before = service.workers, ask(url)
    service.cluster.evict_at_next_commit()
    service.clock.now += 1
    with pytest.raises(KafkaTroubleError):
        service.send([PROBE | {"label": "late"}] * 50)
    worker.monitor.health.ready = False
    assert (ask(url), probe(url, "/readyz"), probe(url, "/readyz/predict")) == (before, 503, 200)

    service.recover(worker)
    service.wait(1)
    assert (before[1]["model_version"], ask(url)[1]["model_version"]) == (400, 450)
    service.stored().drop_classes(["late"], others=False)
    service.wait(2)
    assert "late" not in ask(url)[1]["probabilities"]


def test_there_is_no_answer_before_the_model_is_loaded(service, listen):
    url = listen(service.start(settle=False))
    assert (ask(url)[0], ask(url)[1]["reason"], probe(url, "/readyz/predict")) == (
        503,
        "no_model",
        503,
    )
    service.settle()
    assert (ask(url)[1]["prediction"], probe(url, "/readyz/predict")) == (None, 200)


def test_bad_requests_name_their_cause_and_are_counted(service, url):
    chunked = iter([b" " * 2**20] * 3)
    cases = [
        (b"{", 400, "invalid_json", None),
        (b"", 400, "invalid_json", None),
        (b"[{}", 400, "invalid_json", None),
        (b"7", 400, "not_an_object", None),
        ({"other": 1}, 400, "no_features", None),
        ([PROBE, {"size": "big"}, None], 400, "bad_value", 1),
        ([PROBE, None], 400, "not_an_object", 1),
        (b'[{"size": 1, "id": "\\ud800"}]', 400, "bad_value", 0),
        ([PROBE] * 1001, 413, "too_large", None),
        (b"[" * 100_000, 413, "too_large", None),
        (b" " * (2**21 + 1), 413, "too_large", None),
        (chunked, 413, "too_large", None),
    ]
    for body, *expected in cases:
        status, answer = ask(url, body)
        assert [status, answer["reason"], answer.get("index")] == expected
    assert ask(url, []) == (200, [])
    assert ask(url, [PROBE] * 1000)[1] == [ask(url)[1]] * 1000
    assert ask(url, b'[{"size": NaN}]')[0] == 200
    assert (probe(url, "/predict"), ask(url, Host="evil.example")[0]) == (405, 403)
    worker = service.workers[0]
    assert [worker.metric("requests_total", status) for status in ("200", "400", "413")] == [
        4,
        8,
        4,
    ]
    assert worker.scrape("request_seconds_count")[0].value == 4
    assert (worker.metric("records_total"), worker.metric("rejections_total")) == (400, 0)


def test_slow_clients_hold_up_nobody_and_are_let_go(service, url, monkeypatch):
    monkeypatch.setattr(posting, "_BODY_PATIENCE_S", 2)
    monkeypatch.setattr(posting, "_MAX_HELD_BYTES", 20_000)
    with ExitStack() as stack:
        address = urlsplit(url).hostname, urlsplit(url).port
        slow = [stack.enter_context(socket.create_connection(address, 30)) for _ in range(4)]
        for client in slow:
            client.sendall(
                b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n\r\n"
            )
            client.sendall(b" " * 4500)
        service.send(RECORDS[:5])
        assert ask(url)[0] == 200
        assert ask(url, [PROBE] * 200)[1]["reason"] == "busy"
        assert all(b" 408 " in client.recv(100) for client in slow)
    assert (ask(url, [PROBE] * 60)[0], len(service.predictions())) == (200, 405)


def test_a_token_guards_the_route(service, listen, tmp_path):
    (token := tmp_path / "token").write_text("s3cret\n")
    service.configure(http={"token_file": token})
    url = listen(service.start())
    headers = ["Bearer s3cret", "bearer s3cret", "Bearer s3cre", "Basic s3cret", "Bearer é", ""]
    assert [ask(url, Authorization=header)[0] for header in headers] == [200, 200, *[401] * 4]
    assert "s3cret" not in json.dumps(ask(url, path="/openapi.json", method="GET"))
    token.write_text("two words")
    with pytest.raises(InputError, match="one line of ASCII"):
        listen(service.workers[0])


def test_it_is_off_by_default_and_then_keeps_no_copy(simulate):
    assert simulate().start().committed is None
    with http_server("127.0.0.1", 0, Monitored(FEATURES).monitor) as url:
        status, text = ask(url)
        assert (status, "http.predict" in text, probe(url, "/readyz/predict")) == (404, True, 404)
