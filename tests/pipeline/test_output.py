"""The [output] section, and the warning of a class that never appears."""

import json

import pytest
from support.simulation import logged
from support.streams import FEATURES, as_messages, mixed_records
from support.verifier import output_faults

from stream_nb.consumers.config.loading import make_config
from stream_nb.consumers.kafka.port import KafkaTroubleError
from stream_nb.errors import InputError
from stream_nb.model.classifier import DecidingModel
from stream_nb.model.model import Model
from stream_nb.pipeline import Pipeline

TRACE = ("traceparent", b"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01")
KEY_SCHEMA = ("__key_schema_id", b"\x01" + bytes(16))


def configured(**output):
    settings = {"name": "m", "features": FEATURES, "topics": {"inputs": ["in"]}, "output": output}
    return make_config(settings, "the config")


def served(simulate, records, headers=(), **sections):
    service = simulate(**sections)
    service.start()
    service.send(records, headers=headers)
    return service


def values_in(service, topic):
    return [json.loads(message.value) for message in service.cluster.read(topic)]


def test_kept_fields_are_as_they_were_given(simulate):
    record = {"id": 1, "size": 3, "card": {"country": "NZ"}, "tags": [1, {"a": "\n"}], "n": 2**70}
    keep = ["size", "card.country", "tags", "n", "absent"]
    service = served(simulate, [b"{", record], output={"keep": keep})
    (message,) = service.cluster.read("m.predictions")
    assert message.value.endswith(
        b',"fields":{"size":3,"card.country":"NZ","tags":[1,{"a":"\\n"}],"n":%d,"absent":null}}'
        % 2**70
    )


def test_no_depth_of_a_kept_field_stops_the_worker(simulate):
    records = [b'{"size":1,"deep":%b}' % (b"[" * n + b"]" * n) for n in range(850, 1010)]
    service = served(simulate, records, output={"keep": ["deep"]})
    assert len(service.cluster.read("m.predictions")) + len(service.dead_letters()) == len(records)


def test_top_classes_are_the_likeliest_and_change_nothing_else(simulate):
    records = mixed_records(60)
    whole = served(simulate, records).predictions()
    for prediction in whole:
        prediction["probabilities"] = dict(list(prediction["probabilities"].items())[:2])
    assert served(simulate, records, output={"top_classes": 2}).predictions() == whole


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        (False, [KEY_SCHEMA]),
        ([], [KEY_SCHEMA]),
        (["traceparent", "hop"], [("hop", b"1"), TRACE, ("hop", b"2"), KEY_SCHEMA]),
        (True, [("hop", b"1"), TRACE, ("null", None), ("hop", b"2"), KEY_SCHEMA]),
    ],
)
def test_headers_are_carried_in_order(simulate, wanted, expected):
    headers = [("hop", b"1"), TRACE, ("null", None), ("hop", b"2"), KEY_SCHEMA]
    service = served(simulate, mixed_records(2), headers, output={"headers": wanted})
    service.send(mixed_records(1))
    assert [m.headers for m in service.cluster.read("m.predictions")] == [expected, expected, []]


def test_the_schema_of_a_value_is_never_carried():
    headers = [("__value_schema_id", KEY_SCHEMA[1]), KEY_SCHEMA]
    assert configured(headers=True).output.carried(headers) == [KEY_SCHEMA]


def test_routes_share_out_the_same_predictions(simulate):
    records = mixed_records(200)
    whole = served(simulate, records).predictions()
    service = served(simulate, records, output={"routes": {"a": "review", "c": "review"}})
    routed = [prediction for prediction in whole if prediction["prediction"] in ("a", "c")]
    assert 0 < len(routed) < len(whole)
    assert values_in(service, "review") == routed
    assert service.predictions() == [each for each in whole if each not in routed]


def test_routed_predictions_are_in_the_steps_transaction(simulate):
    service = simulate(output={"routes": {"a": "review"}})
    worker = service.start()
    service.cluster.evict_at_next_commit()
    with pytest.raises(KafkaTroubleError):
        service.send(mixed_records(50))
    assert service.cluster.span("review")[1] > 0
    assert values_in(service, "review") == []
    service.recover(worker)
    ids = [each["id"] for each in values_in(service, "review") + service.predictions()]
    assert sorted(ids) == list(range(50))


def test_what_cannot_fit_its_own_topic_is_a_dead_letter(simulate):
    output = {"keep": ["memo"], "headers": True, "routes": {"a": "review"}}
    service = simulate({"colour": "categorical"}, partitions=2, output=output)
    service.cluster.create_topic("review", 1, {"max.message.bytes": "2000"})
    service.start()
    service.send([{"colour": name, "label": name} for name in "ab" * 20], partition=1)
    before = len(service.predictions())
    pair = [{"id": name, "colour": name} for name in "ab"]
    service.send([record | {"memo": "x" * 2000} for record in pair])
    service.send(pair, headers=[("large", bytes(2000))])
    assert len(service.predictions()) == before + 2
    assert [json.loads(m.value)["id"] for m in service.dead_letters()] == ["a", "a"]
    for letter in service.dead_letters():
        assert b"kept fields and headers" in dict(letter.headers)["error"]


def test_a_dead_letter_keeps_the_records_headers_while_they_fit(simulate):
    service = simulate()
    service.cluster.create_topic("m.dead-letters", 1, {"max.message.bytes": "6000"})
    service.start()
    service.send([b"{"], headers=[TRACE, ("reason", b"stale"), ("null", None)])
    service.send([b"{"], headers=[TRACE, ("large", bytes(6000))])
    whole, cut = service.dead_letters()
    assert whole.headers[0] == ("reason", b"invalid_json")
    assert whole.headers[5:] == [TRACE, ("null", None)]
    assert (cut.value, cut.headers[5:]) == (b"{", [("omitted_headers", b"2")])


def test_predict_gives_the_same_form_in_the_records_order():
    config = configured(keep=["colour"], top_classes=1, routes={"a": "review"})
    model, records = DecidingModel(Model(config.feature_schema, config.model)), mixed_records(50)
    pipeline = Pipeline(config.decoder(), model, output=config.output, route_bytes={"review": 999})
    assert pipeline.process(as_messages(records), 0).routed
    (answers,) = pipeline.predict(as_messages(records)).predictions
    assert [(p["fields"], len(p["probabilities"])) for p in map(json.loads, answers.values)] == [
        ({"colour": record["colour"]}, 1) for record in records
    ]


@pytest.mark.parametrize(
    ("output", "said"),
    [
        ({"routes": {"a": "in"}}, "'in' has two roles"),
        ({"routes": {"a": "m.learning-log"}}, "two roles"),
        ({"routes": {"a": "no spaces"}}, "not a Kafka name"),
        ({"top_classes": 0}, "output.top_classes"),
        ({"headers": ["__value_schema_id"]}, "plain JSON"),
    ],
)
def test_bad_settings_are_refused(output, said):
    with pytest.raises(InputError, match=said):
        configured(**output)


@pytest.mark.parametrize(("text", "headers"), [("true", True), ("a,b", ["a", "b"])])
def test_the_environment_sets_lists(monkeypatch, text, headers):
    monkeypatch.setenv("STREAM_NB_OUTPUT__HEADERS", text)
    monkeypatch.setenv("STREAM_NB_OUTPUT__KEEP", "tenant")
    assert (configured().output.headers, configured().output.keep) == (headers, ["tenant"])


def test_a_worker_warns_once_of_each_class_that_never_appears(simulate):
    def warnings(count):
        with logged() as entries:
            service.send([{"size": 1, "label": name} for name in ("billing", "sales")] * count)
        return [entry["event"] for entry in entries if "names the class" in entry["event"]]

    costs = {"sails": 2, "billing": 3}
    service = simulate(output={"routes": {"Billing": "review"}}, decisions={"costs": costs})
    service.start()
    assert warnings(1) == [
        "output.routes names the class 'Billing', which no label has had so far."
        " The nearest is 'billing'"
    ]
    (later,) = warnings(500)
    assert later.startswith("decisions.costs names the class 'sails'")
    assert later.endswith("'sales'")
    assert warnings(1) == []


def test_listed_classes_settle_at_once_which_names_are_wrong(simulate):
    model = {"classes": ["a", "b", "c", "rare"]}
    with logged() as entries:
        served(simulate, mixed_records(3), model=model, decisions={"costs": {"rare": 9, "rar": 9}})
    (warning,) = (entry["event"] for entry in entries if "names the class" in entry["event"])
    assert warning.endswith("'rar', which is not in model.classes. The nearest is 'rare'")


@pytest.mark.parametrize("client", ["kafka-python", "confluent"])
def test_a_trace_id_survives_on_kafka(make_service, client):
    service = make_service(kafka={"client": client})
    routes = {"a": f"{service.name}.review"}
    service.configure(output={"keep": ["colour"], "headers": True, "routes": routes})
    service.send([*mixed_records(60), b"{"], headers=[TRACE, ("null", None), TRACE])
    service.start().reaches("records_total", 61).stop()
    assert output_faults(service.topics, [service.input], service.name, routes) == []
    for topic in ("review", "predictions", "dead-letters"):
        messages = service.topics.read(f"{service.name}.{topic}")
        assert {tuple(m.headers()[-3:]) for m in messages} == {(TRACE, ("null", None), TRACE)}
