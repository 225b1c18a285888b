"""Test-then-train speed of the classic model against river's GaussianNB, in one run.

Usage: python benchmarks/kernel_speed.py DATA_FOLDER [--stream elec2]

The folder holds STREAM.csv.gz and its config, STREAM.toml. Each side gets its input ready-made:
arrays for stream-nb, and dicts of the numeric columns for river, which reads no others.
"""

import argparse
import statistics
import sys
import time
import tomllib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow.csv
from river.naive_bayes import GaussianNB

from stream_nb.model.model import Model
from stream_nb.model.settings import ModelSettings
from stream_nb.records.batch import Batch
from stream_nb.records.columns import build_batch
from stream_nb.records.schema import Schema

ROUNDS = 3
TARGET = 100


def kernel_accuracy(batch: Batch) -> float:
    scores = Model(batch.schema, ModelSettings(mode="classic")).run(batch)
    actual = np.array([scores.classes.index(name) for name in batch.classes])[batch.labels]
    return float(np.mean(scores.predicted == actual))


def river_accuracy(rows: list[dict[str, float]], labels: list[str]) -> float:
    model, right = GaussianNB(), 0
    for x, y in zip(rows, labels, strict=True):
        right += model.predict_one(x) == y
        model.learn_one(x, y)
    return right / len(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of streams")
    parser.add_argument("--stream", default="elec2")
    arguments = parser.parse_args()
    try:
        config = tomllib.loads((arguments.data / f"{arguments.stream}.toml").read_text())
        table = pyarrow.csv.read_csv(arguments.data / f"{arguments.stream}.csv.gz")
    except OSError as error:
        parser.error(str(error))
    schema = Schema.parse(config["features"])
    labels = table["label"].to_pylist()
    batch, rejections = build_batch(schema, len(table), table.to_pydict(), labels)
    if rejections:
        parser.error(next(iter(rejections.values())).error)
    rows = table.select([feature.name for feature in schema.numeric]).to_pylist()

    sides: dict[str, Callable[[], float]] = {
        "stream-nb": lambda: kernel_accuracy(batch),
        "river GaussianNB": lambda: river_accuracy(rows, labels),
    }
    kernel_accuracy(batch)  # compiles, or loads the cache
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    accuracy = {}
    for _ in range(ROUNDS):  # in turns, so that a busy machine slows both alike
        for name, side in sides.items():
            start = time.process_time()
            accuracy[name] = side()
            seconds[name].append(time.process_time() - start)

    cost = {name: statistics.median(seconds[name]) / len(table) * 1e6 for name in sides}
    for name in sides:
        print(f"{name:<18}{cost[name]:8.2f} µs a row   {accuracy[name]:.1%} right")
    ratio = cost["river GaussianNB"] / cost["stream-nb"]
    print(f"{ratio:.0f} times as fast over {len(table):,} rows of {arguments.stream}")
    if ratio < TARGET:
        sys.exit(f"below the target of {TARGET} times")


if __name__ == "__main__":
    main()
