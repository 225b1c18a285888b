import json
from itertools import pairwise

from support.simulation import logged
from support.streams import mixed_records

from stream_nb.consumers.metrics.health import Health
from stream_nb.pipeline import Pipeline

LONG_LABELS = [{"id": n, "size": n, "label": chr(0x1F600 + n) * 1024} for n in range(260)]


def test_a_prediction_that_outgrows_its_topic_loses_its_least_likely_classes(simulate):
    service = simulate()
    service.start()
    with logged() as entries:
        service.send(LONG_LABELS)
    messages = service.cluster.read("m.predictions")
    predictions = [json.loads(message.value) for message in messages[-6:]]
    assert (len(messages), service.dead_letters()) == (260, [])
    for prediction in predictions:
        assert next(iter(prediction["probabilities"])) == prediction["prediction"]
        known = min(prediction["id"], 256)
        assert len(prediction["probabilities"]) + prediction["omitted_classes"] == known
        assert prediction["omitted_classes"] > 0
    assert service.model()["model_version"] == 256
    # Each commit leaves a marker: 140 MB of output did not go into one step.
    assert messages[-1].offset - 259 >= 8
    assert sum("model.max_classes is reached" in entry["event"] for entry in entries) == 1


def test_a_record_whose_key_leaves_no_room_is_a_dead_letter(simulate):
    service = simulate()
    service.cluster.create_topic("m.predictions", 1, {"max.message.bytes": "2000"})
    service.start()
    service.send(mixed_records(3), keys=["a", "k" * 1900, "b"])
    assert [prediction["id"] for prediction in service.predictions()] == [0, 2]
    ((key, _, headers, *_),) = service.dead_letters()
    assert (key, dict(headers)["reason"]) == (b"k" * 1900, b"too_large")


def test_every_step_of_one_poll_is_a_sign_of_life(simulate, monkeypatch):
    service, calls, process = simulate(), [], Pipeline.process
    service.start()
    monkeypatch.setattr("stream_nb.pipeline._STEP_OUTPUT_BYTES", 1000)
    monkeypatch.setattr(Health, "beat", lambda _: calls.append("beat"))
    monkeypatch.setattr(Pipeline, "process", lambda *given: calls.append("step") or process(*given))
    service.send(mixed_records(100))
    assert calls.count("step") > 3
    assert ("step", "step") not in pairwise(calls)
