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


def output_faults(topics, inputs, name, routes=None, aliases=None, callers=None):
    """Each input must have exactly one prediction or, if it is not JSON, one dead letter.

    A prediction must be in the topic that `routes` gives for its class, under any of its names.
    Each id that `callers` sent must have one prediction, of its first request, equal to its answer.
    """
    expected = Counter()
    faults = []
    if callers:
        firsts, faults = _first_requests(topics.read(f"{name}.events"), callers)
        expected.update((f"{name}.events", 0, at, "prediction", id) for id, at in firsts.items())
    for topic in inputs:
        for message in topics.read(topic):
            record = parsed(message)
            what = ("prediction", record["id"]) if record else ("dead letter", message.value())
            expected[topic, message.partition(), message.offset(), *what] += 1
    found = Counter()
    aliases = aliases or {}
    routes = {aliases.get(label, label): topic for label, topic in (routes or {}).items()}
    usual = f"{name}.predictions"
    for topic in {usual, *routes.values()}:
        for prediction in map(parsed, topics.read(topic)):
            found[*prediction["source"].values(), "prediction", prediction["id"]] += 1
            predicted = prediction["prediction"]
            if routes.get(aliases.get(predicted, predicted), usual) != topic:
                faults.append(f"misrouted to {topic}: {prediction}")
            if callers and callers.answers.get(prediction["id"], prediction) != prediction:
                faults.append(f"published {prediction}, told {callers.answers[prediction['id']]}")
    for letter in topics.read(f"{name}.dead-letters"):
        said = {key: value and value.decode() for key, value in letter.headers()}
        source = said["topic"], int(said["partition"]), int(said["offset"])
        found[*source, "dead letter", letter.value()] += 1
    return [
        *(f"lost: {output}" for output in expected - found),
        *(f"duplicate: {output}" for output in found - expected),
        *faults,
    ]


def _first_requests(requests, callers):
    """The offset of each id's first request, and what is wrong among the requests."""
    firsts = {}
    faults = list(callers.faults)
    for message in requests:
        record = parsed(message)
        firsts.setdefault(record["id"], message.offset())
        if record["attempt"] in callers.uncounted:
            faults.append(f"told that it had not counted, but it was sent: {record}")
    strays = firsts.keys() ^ callers.answers.keys()
    return firsts, faults + [f"answered or sent, but not both: {id}" for id in strays]


def goal_faults(predictions, find, aliases, labelled_late, unfinished):
    """Under an alert budget, each prediction must follow its threshold, and be counted once.

    The counts fade, so only their number is known, as the `unfinished` part of a block of 100.
    A score counts when it is served and again with a late label, if its model knew two classes.
    """
    faults = []
    counted = 0
    counted_again = set()
    find = aliases.get(find, find)
    for each in predictions:
        chances = [
            p for name, p in each["probabilities"].items() if aliases.get(name, name) == find
        ]
        flagged = aliases.get(each["prediction"], each["prediction"]) == find
        if flagged != (sum(chances) > each["threshold"]):
            faults.append(f"against its threshold: {each}")
        if chances and len(each["probabilities"]) > 1:
            counted += 1
            if each["id"] in labelled_late:
                counted_again.add(each["id"])
    counted += len(counted_again)
    if counted % 100 != unfinished:
        faults.append(f"the threshold has {unfinished} scores past a block, of {counted}")
    return faults


def edited(records, aliases, erased):
    """The records with their labels' present names, and without the erased colours."""
    for record in filter(None, records):
        label = {"label": aliases[record["label"]]} if record.get("label") in aliases else {}
        yield record | label | ({"colour": None} if record["colour"] in erased else {})


def with_late_labels(records, labels, otherwise=None):
    """An offline join by id. An event that its producer wrote twice gets its label only once."""
    by_id = {late["id"]: late["label"] for late in labels}
    for record in filter(None, records):
        label = record.get("label", by_id.get(record["id"], otherwise))
        by_id[record["id"]] = None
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
