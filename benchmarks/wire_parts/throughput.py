"""One worker draining labelled elec2 JSON from one partition."""

import json
import os
import subprocess
import sys
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from statistics import median

from confluent_kafka import TopicPartition
from harness import verdict

from .chart import draw
from .rig import (
    CLIENTS,
    LONG_BACKLOG,
    PEERS,
    Contender,
    copy_loop,
    output_of,
    river,
    script,
    stream_nb,
)
from .tables import spread, table

QUIX_VERSION = "3.28.1"
# A mini-batch script has no model for its first batch, so nobody is scored on those rows.
UNSCORED_ROWS = 1_000


def quix():
    """In a cached environment of its own, since it pins its own confluent-kafka."""
    pins = [f"quixstreams=={QUIX_VERSION}", f"river=={version('river')}"]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    home = cache / "stream-nb-benchmarks" / "-".join(pins).replace("==", "-")
    python, finished = home / "bin" / "python", home / "finished"
    if not finished.exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        subprocess.run([python, "-m", "pip", "install", *pins], check=True, stdout=sys.stderr)
        finished.touch()
    command = (python, PEERS / "on_quix.py")
    return Contender("river, record by record", "Quix Streams", "exactly once", command)


def accuracy(rig, topic, labels):
    """Of the topic's first predictions, against the stream's own labels."""
    right = 0
    with closing(rig.topics.consumer()) as reader:
        reader.assign([TopicPartition(topic, 0, 0)])
        for row, label in enumerate(labels):
            message = reader.poll(30)
            if message is None or message.key() != b"%d" % row:
                raise RuntimeError(f"{topic} lacks the prediction for row {row}")
            right += row >= UNSCORED_ROWS and json.loads(message.value())["prediction"] == label
    return right / (len(labels) - UNSCORED_ROWS)


def throughput(rig):
    by_record = [*map(river, CLIENTS), quix()]
    by_batch = [
        script("river learn_many, 1,000 rows", "confluent", "learn_many"),
        script("scikit-learn partial_fit, 1,000 rows", "confluent", "partial_fit"),
    ]
    ceilings = [copy_loop("confluent")]
    backlog, labels = rig.backlog("elec2", LONG_BACKLOG), rig.source("elec2").labels
    labels, accuracies = labels[: rig.scaled(len(labels))], {}

    def measure(contender):
        with rig.service(contender, backlog.features, backlog.topic) as service:
            worker = service.start(command=contender.command)
            rate = rig.time(service, worker, backlog, seconds=6).rate
            if contender not in ceilings and contender not in accuracies:
                accuracies[contender] = accuracy(rig, output_of(service), labels)
        return rate

    rates = rig.interleaved([*map(stream_nb, CLIENTS), *by_record, *by_batch, *ceilings], measure)
    rate = {contender: median(values) for contender, values in rates.items()}
    ranked = sorted(rate, key=rate.get, reverse=True)
    right = {contender: f"{share:.1%}" for contender, share in accuracies.items()}
    method = (
        f"Median and range of {rig.options.rounds} rounds on {os.cpu_count()} cores, shared with"
        f" the broker. Accuracy is over rows {UNSCORED_ROWS + 1:,} to {len(labels):,} of elec2."
    )
    print(method, "The peers run Gaussian Naive Bayes on the numeric features.\n")
    table(
        ["worker", "records/s", "accuracy", "delivery"],
        [(c, spread(rates[c]), right.get(c, ""), c.guarantee) for c in ranked],
    )
    if rig.options.chart:
        draw(rig.options.chart, {c: rates[c] for c in ranked}, right, method)

    def compare(client, peers, target=None):
        peer = max(peers, key=rate.get)
        what = f"stream-nb on {client} against {peer}"
        ratio = rate[stream_nb(client)] / rate[peer]
        if target is None:
            print(f"{what}: {ratio:.2f} times")
            return []
        return [verdict(what, f"{ratio:.2f} times", f"{target} times", ratio >= target)]

    return [
        *compare("kafka-python", by_record, 30),
        *compare("kafka-python", by_batch, 3.5),
        *compare("confluent", by_record, 21),
        *compare("confluent", by_batch, 2),
        *compare("confluent", [copy_loop("confluent")]),
    ]
