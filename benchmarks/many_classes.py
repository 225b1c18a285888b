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
WARM_UP = 300  # records, which leave the kernels compiled


class Cost(NamedTuple):
    cpu_seconds: float
    peak_megabytes: float
    model_megabytes: float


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


def replay(command, folder, records):
    """The whole process's cost, and its accuracy in per cent."""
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
    return Cost(*usage, size / 1e6), 100 * json.loads(results)["accuracy"]


def used_by(process):
    """Wait for its end, and return its CPU seconds and peak megabytes."""
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, process.args
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def serve(command, folder, records, bootstrap):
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
        worker.process.terminate()
        usage = used_by(worker.process)
        size = re.findall(r"snapshot bytes=(\d+)", worker.log)[-1]
    return Cost(*usage, int(size) / 1e6)


def compare(what, ours, theirs):
    measures = [("CPU", "s", FASTER), ("peak memory", "MB", LESS_MEMORY), ("model", "MB", SMALLER)]
    return [
        verdict(
            f"{what}, {measure}",
            f"{mine:.1f} {unit} against {other:.1f}, {other / mine:.1f} times less",
            target,
            other / mine >= target,
        )
        for (measure, unit, target), mine, other in zip(measures, ours, theirs, strict=True)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the other release's stream-nb command")
    parser.add_argument("--records", type=int, default=30_000)
    parser.add_argument("--classes", type=int, default=88)
    parser.add_argument("--only", choices=["replay", "serve"])
    options = parser.parse_args()
    records = made_up_records(options.records, options.classes)
    commands = [COMMAND, [options.other.absolute()]]
    met = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if options.only != "serve":
            for command in commands:
                replay(command, folder, records[: 10 * WARM_UP])
            ours, accuracy = replay(commands[0], folder, records)
            theirs, other = replay(commands[1], folder, records)
            met += compare("replay", ours, theirs)
            measured = f"{accuracy:.2f}% against {other:.2f}"
            kept = accuracy >= other - MOST_ACCURACY_LOST
            met.append(verdict("accuracy", measured, f"at most {MOST_ACCURACY_LOST} less", kept))
        if options.only != "replay":
            with LocalBroker() as broker:
                for command in commands:
                    serve(command, folder, records[:WARM_UP], broker.bootstrap)
                met += compare(
                    "serve", *(serve(c, folder, records, broker.bootstrap) for c in commands)
                )
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
