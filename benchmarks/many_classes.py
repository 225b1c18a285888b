"""`replay` and `serve` of text with many classes, against another release of stream-nb.

The stream is made up: 30,000 short titles and URLs in 88 classes, whose words follow Zipf's law.
The worker has [labels] and /predict, and a third of its records wait for a label.
"""

import argparse
import csv
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import verdict
from support.service import COMMAND, Service, as_toml

from stream_nb.consumers.dev.local_broker import LocalBroker

FEATURES = {"title": "multinomial", "url": "multinomial"}
FASTER = 2
LESS_MEMORY = 2.5
SMALLER = 5
MOST_ACCURACY_LOST = 0.1
WORDS = 60_000
FEW = 300  # records


class Cost(NamedTuple):
    cpu_seconds: float
    peak_megabytes: float
    model_megabytes: float
    accuracy: float  # in per cent


def made_up_records(count, classes):
    rng = np.random.default_rng(0)
    shares = 1 / np.arange(5, classes + 5)
    records = []
    for number, c in enumerate(rng.choice(classes, count, p=shares / shares.sum()).tolist()):
        common = rng.zipf(1.2, rng.integers(4, 9)) % WORDS
        own = (rng.zipf(1.5, rng.integers(1, 4)) + 661 * (c + 1)) % WORDS
        words = [f"w{word}" for word in rng.permutation([*common, *own])]
        site = (rng.zipf(1.3) + c * (rng.random() < 0.5)) % 5000
        url = f"https://www.site{site}.example/{'-'.join(words[:3])}/{rng.integers(10**7)}"
        records.append({"id": number, "title": " ".join(words), "url": url, "label": f"topic{c}"})
    return records


def replay(folder, command, records):
    """The whole process's cost, with the model saved."""
    with (folder / "records.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(records[0]))
        writer.writeheader()
        writer.writerows(records)
    (folder / "config.toml").write_text(f'name = "many"\nfeatures = {as_toml(FEATURES)}\n')
    arguments = ["replay", "records.csv", "-c", "config.toml", "--json", "--save", "model.snb"]
    process = subprocess.Popen([*command, *arguments], stdout=subprocess.PIPE, cwd=folder)
    results = process.stdout.read()
    usage = used_by(process)
    size = (folder / "model.snb").stat().st_size
    return Cost(*usage, size / 1e6, 100 * json.loads(results)["accuracy"])


def used_by(process):
    """Wait for its end, and return its CPU seconds and peak megabytes."""
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, process.args
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def serve(folder, bootstrap, command, records):
    """The worker's whole cost, from its start until it has saved all that it learned."""
    settings = {
        "model": {"mode": None},
        "labels": {"wait": "1d"},
        "http": {"predict": True},
        "snapshots": {"every_records": len(records) // 3},
    }
    events = [record | {"label": None} if record["id"] % 3 == 0 else record for record in records]
    labels = [{"id": record["id"], "label": record["label"]} for record in records[::3]]
    with closing(Service(bootstrap, folder, FEATURES, **settings)) as service:
        service.send(events + labels)
        worker = service.start(command=command).ready()
        while worker.metric("model_version") < len(records):
            assert worker.process.poll() is None, worker.log
            time.sleep(2)  # scrapes cost the worker time too
        status, _ = worker.get("/predict", json.dumps(records[0]).encode())
        assert status == 200, status
        accuracy = 100 * worker.metric("correct_total") / worker.metric("scored_total")
        worker.process.terminate()
        usage = used_by(worker.process)
        size = re.findall(r"snapshot bytes=(\d+)", worker.log)[-1]
    return Cost(*usage, int(size) / 1e6, accuracy)


def compare(what, run, commands, records):
    """Run both releases, and also on a few records, whose cost is that of starting."""
    for command in commands:
        run(command, records[:FEW])  # compiles the kernels
    starts = [run(command, records[:FEW]).cpu_seconds for command in commands]
    ours, theirs = (run(command, records) for command in commands)
    working = ours.cpu_seconds - starts[0], theirs.cpu_seconds - starts[1]
    figures = [
        ("CPU seconds", ours.cpu_seconds, theirs.cpu_seconds, FASTER),
        ("CPU seconds without the start", *working, FASTER),
        ("peak MB", ours.peak_megabytes, theirs.peak_megabytes, LESS_MEMORY),
        ("MB of the saved model", ours.model_megabytes, theirs.model_megabytes, SMALLER),
    ]
    met = []
    for measure, mine, other, target in figures:
        measured = f"{mine:.1f} against {other:.1f}, {other / mine:.1f} times less"
        met.append(verdict(f"{what}, {measure}", measured, target, other / mine >= target))
    measured = f"{ours.accuracy:.2f}% against {theirs.accuracy:.2f}"
    kept = ours.accuracy >= theirs.accuracy - MOST_ACCURACY_LOST
    met.append(verdict(f"{what}, accuracy", measured, f"at most {MOST_ACCURACY_LOST} less", kept))
    return all(met)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the other release's stream-nb command")
    parser.add_argument("--records", type=int, default=30_000)
    parser.add_argument("--classes", type=int, default=88)
    parser.add_argument("--only", choices=["replay", "serve"])
    options = parser.parse_args()
    records = made_up_records(options.records, options.classes)
    commands = [COMMAND, [options.other.absolute()]]
    met = True
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if options.only != "serve":
            met &= compare("replay", partial(replay, folder), commands, records)
        if options.only != "replay":
            with LocalBroker() as broker:
                met &= compare("serve", partial(serve, folder, broker.bootstrap), commands, records)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
