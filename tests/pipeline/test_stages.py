import json
from contextlib import closing

import numpy as np
from support.late_streams import split_labels
from support.reference import essence, one_by_one
from support.streams import FEATURES, as_messages, mixed_records

from stream_nb.consumers.config.service import Config
from stream_nb.formats import json_values
from stream_nb.join.late_join import LateJoin
from stream_nb.model.classifier import DecidingModel
from stream_nb.model.file import dump_model
from stream_nb.model.model import Model
from stream_nb.pipeline import Pipeline
from stream_nb.records.messages import NO_MESSAGES, concatenate_messages


def pipeline_for(features=FEATURES, join=None, **sections):
    config = Config(name="m", features=features, **sections)
    model = Model(config.feature_schema, config.model)
    return Pipeline(config.decoder(), DecidingModel(model), join)


def published(result):
    return [json.loads(value) for part in result.predictions for value in part.values]


def test_a_large_step_accounts_for_every_message_in_order():
    records = mixed_records(8100)
    messages = [*records[:5000], b"{", None, *records[5000:]]
    result = pipeline_for().process(as_messages(messages), 0)
    assert essence(published(result)) == one_by_one(records, FEATURES, "adaptive")
    places = [*range(5000), *range(5002, 8102)]
    assert [p["source"]["offset"] for p in published(result)] == places
    assert np.concatenate([scored.positions for scored in result.scored]).tolist() == places
    assert [letter.message.offset for letter in result.dead_letters] == [5000]
    assert (result.counts.total(), result.counts["tombstone"]) == (8102, 1)
    assert sum(len(batch) for batch, _ in result.learned) == sum("label" in r for r in records)
    assert list(result.offsets.values()) == [8102]


def test_the_read_only_call_gives_the_next_prediction_and_changes_nothing():
    pipeline, (*history, last) = pipeline_for(), mixed_records(200, labelled=1)
    pipeline.process(as_messages(history), 0)
    before, asked = dump_model(pipeline.classifier.model), as_messages([b"[]", last])
    answer = pipeline.predict(asked)
    assert dump_model(pipeline.classifier.model) == before
    served = pipeline.process(asked, 0)
    assert (published(answer), answer.dead_letters) == (published(served), served.dead_letters)


def test_a_label_topic_s_message_is_not_read_slowly(monkeypatch):
    parsed, parse = [], json_values._parse_object
    monkeypatch.setattr(json_values, "_parse_object", lambda m: parsed.append(m) or parse(m))
    sources = [{"topic": "chargebacks", "id": "payment.id", "value": "fraud"}]
    decoder = pipeline_for(labels={"wait": "1h", "sources": sources}).decoder
    label = as_messages([{"payment": {"id": 7}, "size": "big"}], topic="chargebacks")
    decoded = decoder.decode(concatenate_messages([as_messages(mixed_records(50)), label]))
    assert (len(decoded.batch), decoded.late.ids, [*decoded.late.labels]) == (50, [7], ["fraud"])
    assert parsed == []


def test_label_topics_of_several_shapes_mix_with_records_and_bad_messages():
    sources = [
        {"topic": "chargebacks", "id": "payment.id", "value": "fraud"},
        {"topic": "reviews", "label": "verdict"},
    ]
    decoder = pipeline_for(labels={"wait": "1h", "sources": sources}).decoder
    chargebacks = [{"payment": {"id": "a"}}, b"{", None, {"id": "b"}]
    reviews = [{"id": "c", "verdict": "ok", "size": 1}, {"id": "d", "label": "ok"}]
    parts = [
        as_messages(chargebacks, topic="chargebacks"),
        as_messages(reviews, topic="reviews"),
        as_messages([{"id": "e", "size": 2}, {"id": "f", "label": "ok"}]),
    ]
    decoded = decoder.decode(concatenate_messages(parts).take(np.array([6, 4, 0, 7, 1, 5, 2, 3])))
    late = list(zip(*decoded.late, strict=True))
    assert late == [(1, "c", "ok"), (2, "a", "fraud"), (3, "f", "ok")]
    assert (list(decoded.ids), decoded.skipped) == (["e"], {"tombstone": 1})
    reasons = {at: why.reason for at, why in decoded.rejections.items()}
    assert reasons == {4: "invalid_json", 5: "bad_label", 7: "bad_label"}


def test_a_late_label_is_ordered_by_its_timestamp_and_a_record_by_its_own_time():
    decoder = pipeline_for(labels={"wait": "1h"}, record={"time": "at"}).decoder
    fields = [{"size": 1}, {"size": 1, "label": "ok"}, {"label": "ok"}]
    messages = as_messages([each | {"id": 1, "at": 5} for each in fields])
    messages.times[:] = 9000
    assert decoder.earliest_times(messages).tolist() == [5000, 5000, 9000]


def test_small_labels_for_large_events_are_spread_over_steps():
    config = Config(name="m", features={"note": "multinomial"}, labels={"wait": "1h"})
    note = [f"{word:01000}" for word in range(10)]
    events, labels = split_labels([{"id": id, "note": note, "label": "a"} for id in range(1500)])
    with closing(LateJoin(config.join_settings(1, durable=True))) as join:
        join.own(0)
        join.step_bytes = 4_000_000
        pipeline = pipeline_for(config.features, join=join, labels={"wait": "1h"})

        def steps(records):
            forwards = pipeline.process(as_messages(records), 0).join.forwards
            yield pipeline.process(as_messages([m for _, m in forwards], topic="m.join"), 0)
            while join.due:
                yield pipeline.process(NO_MESSAGES, 0)

        list(steps(events))
        taken = [(*step.offsets.values(), step.join.labels["joined"]) for step in steps(labels)]
    assert taken == [(2, 500), (4, 500), (6, 500)]
