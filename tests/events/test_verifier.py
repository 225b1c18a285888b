"""The chaos run's verifier finds planted faults among answers and thresholds."""

import json
from types import SimpleNamespace

from support.verifier import goal_faults, output_faults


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
