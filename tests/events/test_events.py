"""POST /events, through the real server, with workers on the in-memory cluster."""

import json
import tomllib
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import jsonschema
import pytest
from support.checkout import post
from support.histories import COUNTED, counts_in
from support.streams import FEATURES, mixed_records
from support.topics import wait_for

from stream_nb.consumers.config.loading import make_config
from stream_nb.consumers.http import events, relay
from stream_nb.consumers.http.events import EventsRoute
from stream_nb.consumers.http.relay import Relay, RelayClients
from stream_nb.consumers.http.server import http_server
from stream_nb.consumers.kafka.port import KafkaTroubleError, Partition
from stream_nb.consumers.kafka.retries import REMEMBERED_S, REQUEST_HEADER
from stream_nb.consumers.kafka.service_topics import prepare_topics
from stream_nb.consumers.model_store.candidate import candidate_config
from stream_nb.consumers.replay.merged_topics import MergedTopics
from stream_nb.errors import InputError

HOUR = 3_600_000


def event(id, **fields):
    return {"id": id, "size": 1.0, "colour": "new"} | fields


def request(service, *records):
    """Append requests as a worker does, with no caller waiting."""
    ids = [str(record["id"]) for record in records]
    service.cluster.produce("m.events", records, ids, headers=[REQUEST_HEADER])


def answers(service):
    return [json.loads(message.value) for message in service.cluster.read("m.answers")]


def seen(service):
    return counts_in(service.stored().current()[0], ["new"]).get("new", 0)


class Door:
    """One worker's server. Its relay, and all the workers, are turned in the test's thread."""

    def __init__(self, service, worker, cleanup):
        self._service = service
        self._callers = cleanup.enter_context(ThreadPoolExecutor(4))
        self.relay = Relay()
        self.clients = RelayClients(service.cluster, worker.config, self.relay, cleanup)
        route = EventsRoute(worker.config, self.relay, worker.monitor)
        self.url = cleanup.enter_context(http_server("127.0.0.1", 0, worker.monitor, events=route))

    def call(self, body, **headers):
        return self._callers.submit(post, self.url, body, **headers)

    def ask(self, body, **headers):
        call = self.call(body, **headers)
        while not wait([call], 0.002).done:
            self.clients.send(0)
            self._service.settle()
            self.clients.listen()
        return call.result()


@pytest.fixture
def service(simulate):
    return simulate(FEATURES | COUNTED, http={"events": True}, model={"mode": "classic"})


@pytest.fixture
def door(service, monkeypatch):
    monkeypatch.setattr("sys.setswitchinterval", lambda seconds: None)  # it would outlast the test
    with ExitStack() as cleanup:
        yield lambda worker: Door(service, worker, cleanup)


def test_any_worker_answers_with_the_published_prediction_and_counts_it_once(service, door):
    service.configure(
        labels={"wait": "1h"},
        decisions={"top_features": 5},
        output={"keep": ["colour"], "routes": {"b": "review"}, "headers": True},
    )
    doors = [door(service.start()) for _ in range(3)]  # two of them own nothing
    service.send(mixed_records(300, labelled=1))
    records = [event(f"e{n}", size=n - 1.0) for n in range(6)]
    told = [doors[n].ask(records[n])[1] for n in range(3)]
    told += doors[1].ask([*records[3:], records[3]])[1]
    assert told.pop() == told[3]

    assert doors[2].ask(records) == (200, told)
    messages = service.cluster.read("review") + service.cluster.read("m.predictions")
    published = {m.key: json.loads(m.value) for m in messages if m.key}
    assert told == [published[record["id"].encode()] for record in records]
    assert (len(messages), seen(service)) == (306, 6)
    assert not any(message.headers for message in messages)
    assert "b" in {each["prediction"] for each in told}
    assert [round(each["explanation"]["derived"]["seen"]) for each in told] == [*range(6)]
    assert service.workers[0].metric("event_retries_total") == 7
    assert service.workers[1].metric("event_requests_total", "200") == 2

    service.send([{"id": "e4", "label": "late"}])
    assert service.model()["class_counts"]["late"] == 1
    api = post(doors[0].url, None, "/openapi.json")[1]
    assert list(api["paths"]) == ["/events"]
    for name, value in (("Event", records[0]), ("Prediction", told[0])):
        schema = api["components"]["schemas"][name]
        jsonschema.validate(value, schema | {"additionalProperties": False})


def test_a_retry_after_a_crash_gets_the_same_answer_and_an_aborted_one_is_never_given(
    service, door
):
    owner = service.start()
    other = door(service.start())
    first = other.ask(event(17, label="a"))
    request(service, event(18, label="a"))
    service.cluster.evict_at_next_commit()
    with pytest.raises(KafkaTroubleError):
        owner.turn()
    assert len(answers(service)) == 1

    assert other.ask(event("17", label="a")) == other.ask(event(17.0, label="a")) == first
    assert other.ask(event(18, label="a")) == (200, service.predictions()[1])
    assert (len(service.predictions()), service.model()["class_counts"]) == (2, {"a": 2})


@pytest.mark.parametrize("restart", [False, True])
def test_an_id_is_remembered_for_ten_minutes_however_late_its_retry_is_read(service, restart):
    worker = service.start()
    request(service, event(1))
    service.settle()
    if restart:
        worker.kill()
    service.clock.now += REMEMBERED_S - 1
    request(service, event(1))
    service.clock.now += 86_400
    request(service, event(2))
    service.start() if restart else service.settle()
    assert [each["id"] for each in service.predictions()] == [1, 2]
    assert sorted(each["id"] for each in answers(service)) == [1, 1, 2]

    request(service, event(1))
    service.settle()
    assert [each["id"] for each in service.predictions()] == [1, 2, 1]
    assert service.workers[-1]._session._requests._retries.answer("m.events", b"2")
    service.clock.now += 2 * REMEMBERED_S
    request(service, event(3))
    service.settle()
    assert not service.workers[-1]._session._requests._retries.answer("m.events", b"2")


def test_one_bad_record_refuses_the_request_and_nothing_counts(service, door):
    front = door(service.start())
    front.relay.room = 1000
    cases = [
        (b"{", 400, "invalid_json", None),
        ({"size": 1}, 400, "no_id", None),
        ([event(1), event(" ")], 400, "no_id", 1),
        ([event(1), event(2, size="big")], 400, "bad_value", 1),
        ([event(1), {"id": 1, "label": "a"}], 400, "late_label", 1),
        ([event(1), event(2, note="x" * 1000)], 413, "too_large", 1),
        ([event(1)] * 1001, 413, "too_large", None),
    ]
    for body, *expected in cases:
        status, answer = front.ask(body)
        assert [status, answer["reason"], answer.get("index")] == expected
    assert front.ask([]) == (200, [])
    assert (service.cluster.read("m.events"), post(front.url, {}, "/predict")[0]) == ([], 404)


def test_a_record_that_becomes_a_dead_letter_is_answered_so_each_time(service, door):
    service.configure(output={"keep": ["other"]})
    service.cluster.create_topic("m.predictions", 1, {"max.message.bytes": "2000"})
    front = door(service.start())
    for _ in range(2):
        status, why = front.ask([event(1), event(2, other="x" * 3000)])
        assert (status, why["reason"], why["index"], why["counted"]) == (
            422,
            "too_large",
            1,
            "maybe",
        )
    assert (len(service.predictions()), len(service.dead_letters())) == (1, 1)


def test_a_503_says_whether_the_event_may_have_counted(service, door, monkeypatch):
    front = door(service.start())
    monkeypatch.setattr(relay, "MAX_WAITING_REQUESTS", 1)

    def refusal(call):
        status, why = call.result()
        return status, why["reason"], why["counted"]

    sent = front.call(event(1))
    wait_for(lambda: front.clients.send(0.05) or service.cluster.read("m.events"), "the request")
    assert refusal(front.call(event(2))) == (503, "busy", "no")
    front.relay.disconnect()
    assert refusal(sent) == (503, "unconfirmed", "maybe")
    assert refusal(front.call(event(3))) == (503, "not_connected", "no")
    assert post(front.url, None, "/readyz/events")[0] == 503

    front.relay.room = 1000
    monkeypatch.setattr(events, "PATIENCE_S", 0.05)
    assert refusal(front.call(event(4))) == (503, "not_connected", "no")
    front.clients.send(0)
    service.settle()
    assert [each["id"] for each in service.predictions()] == [1]


def test_the_token_guards_it(service, door, tmp_path):
    (tmp_path / "token").write_text("s3cret")
    service.configure(http={"token_file": tmp_path / "token"})
    front = door(service.start())
    statuses = [front.ask(event(n), Authorization=f"Bearer {n}")[0] for n in ("wrong", "s3cret")]
    assert (statuses, len(service.cluster.read("m.events"))) == ([401, 200], 1)


def test_a_plain_record_is_answered_where_the_inputs_are_enveloped(service, door):
    service.configure(record={"envelope": "debezium"})
    front = door(service.start())
    created = {"op": "c", "before": None, "after": event(2)}
    status, told = front.ask([event(1), created])
    assert (status, told) == (200, service.predictions())
    update = created | {"op": "u", "after": event(1, label="a")}
    assert front.ask(update)[0] == 400
    service.send([update])
    assert service.model()["class_counts"] == {"a": 1}


def test_requests_overtake_a_backlog_that_the_member_reads_first(simulate):
    service = simulate(http={"events": True})
    worker = service.start()
    member = worker._session._member
    service.cluster.produce("in", mixed_records(6000))
    for id in ("x", "y", "x"):
        request(service, event(id))
        member.focus([Partition("in", 0)])  # as when it has prefetched only that
        service.clock.now += 1
        worker.turn()
        assert answers(service)[-1]["id"] == id
    assert len(service.predictions()) < 6000
    member.focus([Partition("in", 0), Partition("m.events", 0)])
    service.wait(2)
    assert (len(service.predictions()), len(answers(service))) == (6002, 3)


def test_todays_events_neither_expire_a_backfill_nor_hold_expiry_up(service):
    service.configure(labels={"wait": "1h", "otherwise": "ok"})
    service.start()
    last_week = round(service.clock.now * 1000) - 7 * 24 * HOUR
    for second in range(20):
        request(service, event(f"today-{second}"))
        old = [event(second)] if second < 10 else [{"id": second - 10, "label": "fraud"}]
        service.send([*old, event(f"old-{second}")], timestamp=last_week + second * 1000)
        service.wait(1)
    assert service.model()["class_counts"] == {}  # with `otherwise`, each is learned when it is due
    for second in range(10):
        request(service, event(f"later-{second}"))
        service.wait(1)
    assert service.model()["class_counts"] == {"fraud": 10, "ok": 20}


def test_a_trickle_of_requests_does_not_starve_the_backlog_of_a_slow_worker(simulate):
    service = simulate(FEATURES | COUNTED, partitions=2, http={"events": True})
    service.configure(labels={"wait": "1h"}, model={"mode": "classic"})
    worker = service.start()
    member = worker._session._member
    yesterday = round(service.clock.now * 1000) - 24 * HOUR
    for n in range(600):
        service.cluster.produce("in", [event(n)], partition=n % 2, timestamp=yesterday + n * 9000)
    for turn in range(40):
        # Each turn takes a second, and its poll misses one of the join's partitions.
        member._in_focus = [
            p for p in worker._session._intake._reading if p != ("m.join", turn % 2)
        ]
        request(service, *(event(f"{turn}-{n}") for n in range(6)))
        service.clock.now += 1
        worker.turn()
    assert sum(each["source"]["topic"] == "in" for each in service.predictions()) == 600


def test_a_replay_and_a_candidate_count_each_event_once(service, tmp_path):
    service.start()
    request(service, event(1, label="a"), event(2), event(1, label="a"))
    service.settle()
    live = tmp_path / "live.toml"
    live.write_text(
        'name = "m"\ntopics.inputs = ["in"]\nhttp.events = true\nfeatures.x = "gaussian"'
    )
    copied = tomllib.loads(candidate_config(live, "c", "127.0.0.1:0"))
    service.rename("c")
    service.configure(topics=copied["topics"])
    service.start().kill()
    request(service, event(2), event(3))
    service.start()
    assert [each["id"] for each in service.predictions()] == [1, 2, 3]
    assert (seen(service), service.model()["class_counts"]) == (3, {"a": 1})

    for start, ids in ((None, [b"1", b"2", b"3"]), ("2", [b"3"])):
        pieces = MergedTopics(service.cluster, ["in", "m.events"], start).pieces()
        assert [key for piece in pieces for key in piece.messages.keys] == ids


def test_an_erasure_covers_requests_that_are_still_unread(service):
    service.start().stop()
    request(service, event(1, label="a"))
    service.stored().forget(["colour=new"])
    service.stored().forget(["colour=other"])
    service.start()
    assert service.model()["features"]["colour"]["classes"]["a"]["counts"] == {}
    assert (len(answers(service)), seen(service)) == (1, 0)


def test_a_users_own_topic_of_that_name_is_left_alone(simulate):
    service = simulate(topics={"inputs": ["m.events"]})
    service.cluster.create_topic("m.events", 2, {})
    service.start()
    service.send([event(1)] * 2, "m.events", keys=["card"] * 2)
    assert len(service.predictions()) == 2
    settings = service.settings | {"http": {"events": True}}
    with pytest.raises(InputError, match="choose another `name`"):
        make_config(settings, "it")
    with pytest.raises(InputError, match="has 2 partitions, and must have 1"):
        prepare_topics(service.cluster, make_config(settings | {"topics": {"inputs": ["in"]}}, ""))


def test_a_renamed_class_is_allowed_under_either_name(service, door):
    service.configure(model={"classes": ["a", "c"]})
    worker = service.start()
    entrance = door(worker)
    first = entrance.ask(event(0, label="a"))
    service.stored().rename_class("a", "b")
    service.recover(worker, monitor=worker.monitor)
    assert entrance.ask(event(0, label="a")) == first
    assert [entrance.ask(event(n, label=x))[0] for n, x in enumerate("abz", 1)] == [200, 200, 400]
    assert service.model()["class_counts"] == {"b": 3}


@pytest.mark.parametrize("other", [event("c"), event("c", size="big"), {"size": 1.0}, []])
def test_requests_that_are_checked_together_get_their_own_answers(
    service, door, monkeypatch, other
):
    monkeypatch.setattr(events, "_ROUND_S", 0.3)
    asked = door(service.start())
    asked.ask(event("first"))  # so that the next ones wait for the same round
    calls = [asked.call(body) for body in ([event("a"), event("b")], other)]
    assert asked.ask(event("d"))[1]["id"] == "d"
    while wait(calls, 0.002).not_done:
        asked.clients.send(0)
        service.settle()
        asked.clients.listen()
    assert [each["id"] for each in calls[0].result()[1]] == ["a", "b"]
    assert calls[1].result()[0] == (200 if other in (event("c"), []) else 400)
    assert seen(service) == 4 + (other == event("c"))
