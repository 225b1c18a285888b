"""Test-then-train speed of both modes against river's models, in one run.

Usage: python benchmarks/kernel_speed.py DATA_FOLDER

The folder holds elec2 and covtype, each as NAME.csv.gz and NAME.toml. Each side gets its input
ready-made: arrays for stream-nb, and dicts for river.
"""

import argparse
import statistics
import sys
import time
from functools import partial

import numpy as np
from harness import verdict
from real_streams import Stream, folder, read_stream
from river.forest import ARFClassifier
from river.naive_bayes import GaussianNB

from stream_nb.model.model import Model
from stream_nb.model.settings import ModelSettings

ROUNDS = 3
FOREST_ROWS = 1_000
TEXT_ROWS, TOKENS_A_ROW = 20_000, 20
SMALL_VOCABULARY, LARGE_VOCABULARY = 1_000, 100_000
TEXT_SLOWDOWN = 3  # allows for the processor's cache, which a large table outgrows


def seconds_a_row(model, batch):
    start = time.process_time()
    model.run(batch)
    return (time.process_time() - start) / len(batch)


def kernel(mode, batch):
    return seconds_a_row(Model(batch.schema, ModelSettings(mode=mode)), batch)


def river(model, rows, labels):
    model, start = model.clone(), time.process_time()
    for x, y in zip(rows, labels, strict=True):
        model.predict_one(x)
        model.learn_one(x, y)
    return (time.process_time() - start) / len(rows)


def race(title, sides):
    """Each side's median cost. They run in turns, so that a busy machine slows all alike."""
    rounds = [[side() for side in sides.values()] for _ in range(ROUNDS)]
    costs = [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]
    for name, cost in zip(sides, costs, strict=True):
        print(f"{title}, {name}: {cost * 1e6:.2f} µs a row")
    return costs


def faster(what, ratio, target):
    return verdict(what, f"{ratio:.0f} times as fast", f"at least {target}", ratio >= target)


def check_elec2(data):
    stream = read_stream(data, "elec2")
    sides = {mode: partial(kernel, mode, stream.batch()) for mode in ("classic", "adaptive")}
    for side in sides.values():
        side()  # compiles, or loads the cache
    sides["GaussianNB"] = partial(river, GaussianNB(), stream.dicts(["gaussian"]), stream.labels)
    classic, adaptive, peer = race("elec2", sides)
    yield faster("classic mode against GaussianNB", peer / classic, 100)
    yield faster("adaptive mode against GaussianNB", peer / adaptive, 50)


def check_covtype(data):
    stream, prefix = read_stream(data, "covtype"), read_stream(data, "covtype", FOREST_ROWS)
    forest = ARFClassifier(n_models=10, nominal_attributes=stream.categorical, seed=1)
    sides = {
        "adaptive": partial(kernel, "adaptive", stream.batch()),
        f"forest, first {FOREST_ROWS:,} rows": partial(
            river, forest, prefix.dicts(), prefix.labels
        ),
    }
    adaptive, peer = race("covtype", sides)
    yield faster("adaptive mode against the forest", peer / adaptive, 50)


def text_side(vocabulary):
    """Rows of evenly drawn tokens, for a model that has already learned them once."""
    rng = np.random.default_rng(0)
    tokens = rng.integers(vocabulary, size=(TEXT_ROWS, TOKENS_A_ROW)).tolist()
    texts = [" ".join(f"word{token}" for token in row) for row in tokens]
    labels = rng.integers(2, size=TEXT_ROWS).tolist()
    batch = Stream({"text": "multinomial"}, {"text": texts}, labels).batch()
    model = Model(batch.schema, ModelSettings(mode="adaptive"))
    model.learn(batch)
    return partial(seconds_a_row, model, batch)


def check_text():
    sides = {f"from {size:,}": text_side(size) for size in (SMALL_VOCABULARY, LARGE_VOCABULARY)}
    small, large = race(f"{TOKENS_A_ROW} tokens", sides)
    yield verdict(
        f"a vocabulary {LARGE_VOCABULARY // SMALL_VOCABULARY} times as large",
        f"{large / small:.1f} times the cost",
        f"at most {TEXT_SLOWDOWN}",
        large / small <= TEXT_SLOWDOWN,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=folder, help="the folder of streams")
    data = parser.parse_args().data
    if not all([*check_elec2(data), *check_covtype(data), *check_text()]):
        sys.exit("a target was missed")


if __name__ == "__main__":
    main()
