"""Test-then-train accuracy and calibration of the adaptive mode, beside classic mode and river.

Usage: python benchmarks/accuracy.py DATA_FOLDER [--no-peers]

The folder holds NAME.csv.gz and NAME.toml for each stream in TARGETS, bank-full.csv.gz and
pima-indians-diabetes.data.csv. A row without a prediction counts as wrong.
"""

import argparse
import sys
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import numpy as np
from harness import verdict
from real_streams import Stream, folder, guess_kinds, read_columns, read_stream
from river import datasets, feature_extraction, forest, naive_bayes, tree
from river.datasets import synth
from sklearn.metrics import average_precision_score
from support.hard_streams import HARD_STREAMS, rare_positives, xor_among_noise

from stream_nb.model.classifier import DecidingModel
from stream_nb.model.model import Model
from stream_nb.model.settings import ModelSettings
from stream_nb.offline.backtest.label_delay import LabelDelay

LATE = 100
TARGETS = {  # % right, by how many rows late the labels are
    "elec2": {0: 94.6, LATE: 78.7},
    "weather": {0: 79.6, LATE: 77.8},
    "covtype": {0: 92.0, LATE: 85.1},
    "airlines": {0: 71.0, LATE: 70.1},
    "adult": {0: 85.6},
    "sms_spam": {0: 98.5},
}
WORST_ECE = {0: 0.02, LATE: 0.04}
BELOW_CLASSIC = 0.5
BUNDLED = (datasets.Bananas, datasets.ImageSegments, datasets.Phishing, datasets.Shuttle)
BANANAS_TARGET = 86
SEEDS, GENERATOR_SEEDS = range(5), range(1, 6)
RARE_ROWS, PRECISION_BELOW_CLASSIC = 20_000, 0.01


class Generated(NamedTuple):
    make: Callable  # a stream from a seed
    least_right: float | None = None
    worst_ece: float | None = None
    scored: slice = slice(None)


def drawn(generator):
    return from_river(islice(generator, 10_000))


def agrawal(function):
    return lambda seed: drawn(synth.Agrawal(classification_function=function, seed=seed))


def xor(least_right=None, **shape):
    def make(seed):
        return Stream(*xor_among_noise(np.random.default_rng(seed), 30_000, **shape))

    return Generated(make, least_right, scored=slice(-5_000, None))


GENERATED = {
    "Agrawal 1": Generated(agrawal(1), 92),
    "Agrawal 2": Generated(agrawal(2), 95),
    "RandomRBF, one model": Generated(lambda seed: drawn(synth.RandomRBF(1, seed)), 89),
    "RandomRBF, five models": Generated(lambda seed: drawn(synth.RandomRBF(seed, seed))),
    "XOR among 50 noise features": xor(90),
    "SEA": Generated(lambda seed: drawn(synth.SEA(noise=0.1, seed=seed)), worst_ece=0.02),
    "Hyperplane": Generated(lambda seed: drawn(synth.Hyperplane(seed=seed)), worst_ece=0.02),
    "Hyperplane, drifting": Generated(
        lambda seed: drawn(synth.Hyperplane(seed=seed, mag_change=0.001)), worst_ece=0.02
    ),
}
WITHOUT_FOREST = {
    "XOR of three among 5 noise features": xor(noise=5, together=3),
    "XOR among 300 noise features": xor(noise=300),
}


class Result(NamedTuple):
    right: float  # in %
    ece: float
    log_loss: float
    chances: np.ndarray  # of the rarest class
    is_rarest: np.ndarray


def expected_calibration_error(confidence, right):
    tenths = np.minimum(confidence * 10, 9).astype(int)
    return np.abs(np.bincount(tenths, confidence - right)).sum() / len(right)


def evaluate(batch, mode, delay=0, scored=slice(None)):
    model = Model(batch.schema, ModelSettings(mode=mode))
    scores = (LabelDelay(DecidingModel(model), delay) if delay else model).start(batch)()
    slots = {name: slot for slot, name in enumerate(scores.classes)}
    actual = np.array([slots.get(name, len(slots)) for name in batch.classes])[batch.labels]
    scores, actual = scores.take(np.arange(len(batch))[scored]), actual[scored]
    right = scores.predicted == actual
    known = np.flatnonzero(actual < scores.known.sum(axis=1))  # no model can foresee a class
    rarest = np.bincount(actual)[: len(slots)].argmin()
    return Result(
        100 * right.mean(),
        expected_calibration_error(scores.probabilities.max(axis=1), right),
        -np.log(np.maximum(scores.probabilities[known, actual[known]], 1e-15)).mean(),
        scores.probabilities[:, rarest],
        actual == rarest,
    )


def both_modes(stream, delay=0):
    batch = stream.batch()
    return evaluate(batch, "adaptive", delay), evaluate(batch, "classic", delay)


def at_least(name, right, target):
    return verdict(f"{name}, % right", f"{right:.2f}", f"at least {target}", right >= target)


def near_classic(name, adaptive, classic):
    target = f"at most {BELOW_CLASSIC} below classic mode's {classic.right:.2f}"
    met = adaptive.right >= classic.right - BELOW_CLASSIC
    return verdict(f"{name}, % right", f"{adaptive.right:.2f}", target, met)


def check_real(streams):
    for name, stream in streams.items():
        for delay, target in TARGETS[name].items():
            what = f"{name}, late" if delay else name
            adaptive, classic = both_modes(stream, delay)
            ece, worst = adaptive.ece, WORST_ECE[delay]
            yield at_least(what, adaptive.right, target)
            yield near_classic(what, adaptive, classic)
            yield verdict(f"{what}, ECE", f"{ece:.3f}", f"at most {worst}", ece <= worst)
            labels = np.array(stream.labels)
            repeats = 100 * np.sum(labels[delay + 1 :] == labels[: -delay - 1]) / len(labels)
            print(f"  classic mode's ECE {classic.ece:.3f}; the last label is {repeats:.2f}% right")


def from_river(pairs):
    rows, labels = zip(*pairs, strict=True)
    columns = {str(name): [row[name] for row in rows] for name in rows[0]}
    return guess_kinds(columns, list(labels))


def check_bundled():
    for dataset in BUNDLED:
        adaptive, classic = both_modes(from_river(dataset()))
        yield near_classic(dataset.__name__, adaptive, classic)
        if dataset is datasets.Bananas:
            yield at_least("Bananas", adaptive.right, BANANAS_TARGET)


def check_generated(streams):
    for name, (make, least, worst, scored) in streams.items():
        results = [evaluate(make(s).batch(), "adaptive", scored=scored) for s in GENERATOR_SEEDS]
        right, ece = np.mean([(result.right, result.ece) for result in results], axis=0)
        each = ", ".join(f"{result.right:.1f}" for result in results)
        print(f"{name}: {right:.2f}% right ({each}), ECE {ece:.3f}", flush=True)
        if least:
            yield at_least(name, right, least)
        if worst:
            yield verdict(f"{name}, ECE", f"{ece:.3f}", f"at most {worst}", ece <= worst)


def hard_stream(make, seed):
    return Stream(
        *make(np.random.default_rng(seed), RARE_ROWS if make is rare_positives else 8_000)
    )


def check_hard():
    for make in HARD_STREAMS:
        runs = [both_modes(hard_stream(make, seed)) for seed in SEEDS]
        losses = np.array([[result.log_loss for result in run] for run in runs])
        for seed, (ours, theirs) in zip(SEEDS, losses, strict=True):
            what, target = f"{make.__name__}, seed {seed}", f"at most classic mode's {theirs:.4f}"
            yield verdict(f"{what}, log loss", f"{ours:.4f}", target, ours <= theirs)
        print("  on average {:.3f}, and classic mode {:.3f}".format(*losses.mean(axis=0)))
        if make is rare_positives:
            yield from check_ranking(runs)


def check_ranking(runs):
    table = np.array(
        [[average_precision_score(r.is_rarest, r.chances) for r in run] for run in runs]
    )
    for seed, (ours, theirs) in zip(SEEDS, table, strict=True):
        target = f"at most {PRECISION_BELOW_CLASSIC} below classic mode's {theirs:.4f}"
        met = ours >= theirs - PRECISION_BELOW_CLASSIC
        yield verdict(f"rare_positives, seed {seed}, average precision", f"{ours:.4f}", target, met)
    ours, theirs = table.mean(axis=0)
    target = f"above classic mode's {theirs:.4f}"
    yield verdict("rare_positives, mean average precision", f"{ours:.4f}", target, ours > theirs)


def other_streams(data):
    bank = read_columns(data / "bank-full.csv.gz", delimiter=";")
    yield "bank-full", guess_kinds(bank, bank.pop("y"))
    yield "Waveform", drawn(synth.Waveform(seed=1))
    pima = read_columns(data / "pima-indians-diabetes.data.csv", header=False)
    yield "Pima, untuned", guess_kinds(pima, pima.popitem()[1])
    yield "LED, untuned", drawn(synth.LED(seed=1, noise_percentage=0.1))
    yield "Agrawal 4, untuned", agrawal(4)(1)
    yield "Sine, untuned", drawn(synth.Sine(classification_function=2, seed=1))
    yield "RandomTree, untuned", drawn(synth.RandomTree(seed_tree=1, seed_sample=1))


def report_others(data):
    for name, stream in other_streams(data):
        sides = (
            f"{mode} {r.right:.2f}% right, log loss {r.log_loss:.3f}, ECE {r.ece:.3f}"
            for mode, r in zip(("adaptive", "classic"), both_modes(stream), strict=True)
        )
        print(f"{name}: {'; '.join(sides)}", flush=True)


def peers(stream):
    """New river models, each with the rows that it can read."""
    if "multinomial" in stream.features.values():
        words = feature_extraction.BagOfWords(on=next(iter(stream.features)))
        yield "MultinomialNB", words | naive_bayes.MultinomialNB(), stream.dicts()
        return
    yield "GaussianNB", naive_bayes.GaussianNB(), stream.dicts(["gaussian"])
    options = {"nominal_attributes": stream.categorical, "seed": 1}
    yield "Hoeffding adaptive tree", tree.HoeffdingAdaptiveTreeClassifier(**options), stream.dicts()
    yield "adaptive random forest", new_forest(stream), stream.dicts()


def new_forest(stream):
    return forest.ARFClassifier(n_models=10, nominal_attributes=stream.categorical, seed=1)


def run_forest(stream, scored=slice(None)):
    """Its probabilities for each scored row, and that row's label."""
    model, chances = new_forest(stream), []
    for row, label in zip(stream.dicts(), stream.labels, strict=True):
        chances.append(model.predict_proba_one(row))
        model.learn_one(row, label)
    return chances[scored], np.array(stream.labels[scored])


def report_forest():
    """On seed 1 alone, since it is slow."""
    for name, generated in GENERATED.items():
        chances, labels = run_forest(generated.make(1), generated.scored)
        right = np.array([max(row, key=row.get, default=None) for row in chances]) == labels
        confidence = np.array([max(row.values(), default=0) for row in chances])
        ece = expected_calibration_error(confidence, right)
        print(f"{name}, seed 1, forest: {100 * right.mean():.2f}% right, ECE {ece:.3f}", flush=True)
    chances, labels = run_forest(hard_stream(rare_positives, 1))
    precision = average_precision_score(labels, [row.get(1, 0) for row in chances])
    print(f"rare_positives, seed 1, forest: average precision {precision:.4f}", flush=True)


def report_peers(name, stream, delay):
    for peer, model, rows in peers(stream):
        right, labels = 0, stream.labels
        for index, row in enumerate(rows):
            right += model.predict_one(row) == labels[index]
            if index >= delay:
                model.learn_one(rows[index - delay], labels[index - delay])
        what = f"{name}, late" if delay else name
        print(f"{what}, {peer}: {100 * right / len(rows):.2f}% right", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=folder, help="the folder of streams")
    parser.add_argument("--no-peers", action="store_true", help="skip river's slow models")
    arguments = parser.parse_args()
    streams = {name: read_stream(arguments.data, name) for name in TARGETS}
    print(f"# Real streams; late labels arrive {LATE} rows after their own")
    met = list(check_real(streams))
    print("\n# river's bundled streams")
    met += check_bundled()
    print("\n# Hard streams")
    met += check_hard()
    print("\n# Generators, as means over five seeds")
    met += check_generated(GENERATED | WITHOUT_FOREST)
    print("\n# Other streams")
    report_others(arguments.data)
    if not arguments.no_peers:
        print("\n# river's models")
        report_forest()
        report_peers("Bananas", from_river(datasets.Bananas()), 0)
        for name, stream in streams.items():
            for delay in TARGETS[name]:
                report_peers(name, stream, delay)
    if not all(met):
        sys.exit(f"{met.count(False)} of {len(met)} targets missed")


if __name__ == "__main__":
    main()
