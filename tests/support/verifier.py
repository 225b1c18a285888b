"""Judges a service by what a read_committed reader sees. It imports nothing from the product."""

import json
import math
from collections import Counter, defaultdict

import numpy as np

TOLERANCE = 1e-9


def parsed(message):
    try:
        return json.loads(message.value())
    except ValueError:
        return None


def output_faults(topics, inputs, name, routes=None):
    """Each input must have exactly one prediction or, if it is not JSON, one dead letter.

    A prediction must be in the topic that `routes` gives for its class.
    """
    expected = Counter()
    for topic in inputs:
        for message in topics.read(topic):
            record = parsed(message)
            what = ("prediction", record["id"]) if record else ("dead letter", message.value())
            expected[topic, message.partition(), message.offset(), *what] += 1
    found = Counter()
    routes, usual, misrouted = routes or {}, f"{name}.predictions", []
    for topic in {usual, *routes.values()}:
        for prediction in map(parsed, topics.read(topic)):
            found[*prediction["source"].values(), "prediction", prediction["id"]] += 1
            if routes.get(prediction["prediction"], usual) != topic:
                misrouted.append(f"misrouted to {topic}: {prediction}")
    for letter in topics.read(f"{name}.dead-letters"):
        said = {key: value and value.decode() for key, value in letter.headers()}
        source = said["topic"], int(said["partition"]), int(said["offset"])
        found[*source, "dead letter", letter.value()] += 1
    return [
        *(f"lost: {output}" for output in expected - found),
        *(f"duplicate: {output}" for output in found - expected),
        *misrouted,
    ]


def with_late_labels(records, labels, otherwise=None):
    """An offline join by id."""
    by_id = {late["id"]: late["label"] for late in labels}
    for record in filter(None, records):
        label = record.get("label", by_id.get(record["id"], otherwise))
        yield record if label is None else record | {"label": label}


def model_faults(records, features, shown):
    """`model show --json` must equal a two-pass fit of the labelled records."""
    by_class = defaultdict(list)
    for record in records:
        if record and "label" in record:
            by_class[record["label"]].append(record)
    counts = {label: len(rows) for label, rows in by_class.items()}
    if shown["class_counts"] != counts or shown["model_version"] != sum(counts.values()):
        return [f"class counts: {shown['class_counts']} for {counts}"]
    faults = []
    for name, kind in features.items():
        for label, rows in by_class.items():
            values = [row[name] for row in rows if row[name] is not None]
            actual = shown["features"][name]["classes"][label]
            if not _agrees(kind, values, actual):
                faults.append(f"statistics of {name} for {label}: {actual}")
    return faults


def _agrees(kind, values, actual):
    if kind == "gaussian":
        fit = {"weight": len(values), "mean": np.mean(values), "variance": np.var(values)}
        return all(
            math.isclose(actual[key], value, rel_tol=TOLERANCE, abs_tol=TOLERANCE)
            for key, value in fit.items()
        )
    if kind == "multinomial":
        tokens = Counter(token for text in values for token in text.split())
        listed = actual["top_tokens"].items()
        return actual["total"] == tokens.total() and all(tokens[t] == n for t, n in listed)
    return actual["counts"] == Counter(str(value).lower() for value in values)
