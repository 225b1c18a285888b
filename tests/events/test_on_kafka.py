"""POST /events on real Kafka, with two workers that callers take turns between."""

import json
import random
import time

from support.checkout import post

FEATURES = {"amount": "gaussian", "attempts": {"derive": "count", "by": "card", "half_life": "1m"}}


def history():
    """Cards that pay once, and now and then one that is tried 20 times in 2 s."""
    rng = random.Random(0)
    records = []
    for card in range(600):
        label, attempts = ("fraud", 20) if card % 60 == 0 else ("ok", rng.choice([1, 1, 2]))
        records += [{"card": card, "amount": rng.gauss(50, 9), "label": label}] * attempts
    return records


def first_flagged(predictions):
    return [each["prediction"] for each in predictions].index("fraud")


def test_a_burst_is_flagged_as_on_the_topic_and_each_answer_is_the_published_one(make_service):
    service = make_service(FEATURES, partitions=2, http={"events": True}, labels={"wait": "1h"})
    service.configure(model={"mode": None})
    records = history()
    service.send(records, [str(record["card"]) for record in records])
    clients = ("kafka-python", "confluent")
    workers = [service.start(env={"STREAM_NB_KAFKA__CLIENT": client}) for client in clients]
    for worker in workers:
        worker.reaches("model_version", len(records))
        worker.wait_until(lambda w=worker: w.get("/readyz/events")[0] == 200, "its relay")

    def ask(worker, record):
        while (answer := post(worker.url, record))[0] == 503:  # the second may still be joining
            time.sleep(0.1)
        assert answer[0] == 200, answer
        return answer[1]

    told = []
    producer = service.topics.producer()
    attempts = [{"id": f"web-{n}", "card": "web", "amount": 50} for n in range(20)]
    for n, attempt in enumerate(attempts):
        started = time.monotonic()
        told.append(ask(workers[n % 2], attempt))
        twin = attempt | {"id": f"topic-{n}", "card": "topic"}
        producer.produce(service.input, json.dumps(twin), "topic")
        time.sleep(max(0, started + 0.1 - time.monotonic()))
    assert producer.flush(30) == 0
    assert ask(workers[1], attempts) == told

    def published():
        found = [each for each in service.predictions() if each["id"].startswith(("web", "topic"))]
        return len(found) >= 40 and found

    found = workers[0].wait_until(published, "the predictions")
    by_id = {each["id"]: each for each in found}
    assert len(found) == 40
    assert told == [by_id[attempt["id"]] for attempt in attempts]
    on_the_topic = first_flagged(by_id[f"topic-{n}"] for n in range(20))
    assert 0 < on_the_topic < 6
    assert abs(first_flagged(told) - on_the_topic) <= 1

    (owner,) = [each for each in workers if ".events[0]" in each.log.rpartition("serving")[2]]
    owner.stop()
    (heir,) = set(workers) - {owner}
    assert ask(heir, attempts) == told
    assert len(published()) == 40
