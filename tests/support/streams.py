"""A seeded stream with a feature of every kind."""

import random

from stream_nb.records.messages import Messages, Partition
from support.topics import as_bytes

FEATURES = {"size": "gaussian", "colour": "categorical", "note": "multinomial", "new": "bernoulli"}


def mixed_records(count, seed=0, first_id=0, labelled=0.8):
    rng = random.Random(seed)
    records = []
    for id in range(first_id, first_id + count):
        kind = rng.randrange(3)
        record = {
            "id": id,
            "size": rng.gauss(kind, 1) if rng.random() < 0.95 else None,
            "colour": f"c{kind + rng.randrange(3)}",
            "note": " ".join(f"w{kind * 3 + rng.randrange(9)}" for _ in range(3)),
            "new": rng.random() < 0.2 + 0.2 * kind,
        }
        records.append(record | ({"label": "abc"[kind]} if rng.random() < labelled else {}))
    return records


def as_messages(records, keys=None, times=None, topic="in"):
    count, values = len(records), list(map(as_bytes, records))
    times, keys = times or [-1] * count, keys or [None] * count
    return Messages.of(Partition(topic, 0), range(count), times, keys, values)


def orders(count):
    """Labelled orders, as in the guides. Large ones are more often returned."""
    draw = random.Random(0)
    records = []
    for id in range(count):
        returned = draw.random() < 0.3
        amount = round(draw.lognormvariate(3.5 + returned, 0.5), 2)
        country = draw.choice(["DE", "FR", "NL"])
        records.append({"id": id, "amount": amount, "country": country, "returned": returned})
    return records
