"""The chaos run's verifier finds planted faults among answers and thresholds."""

import json
from types import SimpleNamespace

from support.verifier import goal_faults, output_faults, with_late_labels


def prediction(id, offset, **fields):
    source = {"topic": "m.events", "partition": 0, "offset": offset}
    return {"id": id, "prediction": "a", "source": source} | fields


def faults(predictions, uncounted=()):
    """The requests are x, y and x again, and both ids were answered."""
    topics = {
        "m.events": [{"id": id, "attempt": attempt} for attempt, id in enumerate("xyx")],
        "m.predictions": predictions,
    }

    def read(topic):
        return [
            SimpleNamespace(value=lambda each=each: json.dumps(each), offset=lambda at=at: at)
            for at, each in enumerate(topics.get(topic, []))
        ]

    answers = {"x": prediction("x", 0), "y": prediction("y", 1)}
    callers = SimpleNamespace(answers=answers, uncounted=uncounted, faults=[])
    found = output_faults(SimpleNamespace(read=read), [], "m", callers=callers)
    return [fault.split()[0] for fault in found]


def test_it_catches_a_counted_retry_a_loss_another_answer_and_a_false_no():
    sound = [prediction("x", 0), prediction("y", 1)]
    assert faults(sound) == []
    assert faults([*sound, prediction("x", 2)]) == ["duplicate:", "published"]
    assert faults(sound[:1]) == ["lost:"]
    assert faults([sound[0], prediction("y", 1, prediction="b")]) == ["published"]
    assert faults(sound, uncounted={2}) == ["told"]


def test_it_catches_a_wrong_decision_and_a_score_that_is_counted_twice():
    served = prediction("x", 0, probabilities={"a": 0.6, "b": 0.4}, threshold=0.5)
    assert goal_faults([served], "a", {"a": "a1"}, {"x"}, 2) == []
    assert len(goal_faults([served], "a", {}, {"x"}, 3)) == 1
    assert len(goal_faults([served | {"threshold": 0.7}], "a", {}, (), 1)) == 1


def test_an_event_that_was_written_twice_is_expected_to_be_learned_once():
    events = [{"id": 1}, {"id": 1}, {"id": 2}, {"id": 2}]
    joined = with_late_labels(events, [{"id": 1, "label": "a"}], "b")
    assert [each.get("label") for each in joined] == ["a", None, "b", None]
    served = {"id": 1, "prediction": "a", "probabilities": {"a": 0.6, "b": 0.4}, "threshold": 0.5}
    assert goal_faults([served, served], "a", {}, {1}, 3) == []
