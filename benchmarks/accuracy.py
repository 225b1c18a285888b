"""Test-then-train accuracy and calibration of the adaptive mode, beside classic mode and river.

Usage: python benchmarks/accuracy.py DATA_FOLDER [--no-peers]

The folder holds NAME.csv.gz and NAME.toml for each stream in TARGETS, bank-full.csv.gz and
pima-indians-diabetes.data.csv. A row without a prediction counts as wrong.
"""

import argparse
import sys
from itertools import islice
from typing import NamedTuple

import numpy as np
from harness import verdict
from real_streams import Stream, folder, guess_kinds, read_columns, read_stream
from river import datasets, feature_extraction, forest, naive_bayes, tree
from river.datasets import synth
from sklearn.metrics import average_precision_score
from support.hard_streams import HARD_STREAMS, rare_positives

from stream_nb.evaluation.label_delay import LabelDelay
from stream_nb.model.classifier import DecidingModel
from stream_nb.model.model import Model
from stream_nb.model.settings import ModelSettings

LATE = 100
TARGETS = {  # % right, by how many rows late the labels are
    "elec2": {0: 92.5, LATE: 78.0},
    "weather": {0: 77.8, LATE: 75.0},
    "covtype": {0: 91.5, LATE: 84.0},
    "airlines": {0: 70.0, LATE: 69.5},
    "adult": {0: 85.0},
    "sms_spam": {0: 98.0},
}
WORST_ECE = {0: 0.02, LATE: 0.04}
BELOW_CLASSIC = 0.5
BUNDLED = (datasets.Bananas, datasets.ImageSegments, datasets.Phishing, datasets.Shuttle)
SEEDS = range(5)


class Result(NamedTuple):
    right: float  # in %
    ece: float
    log_loss: float
    chances: np.ndarray  # of the rarest class
    is_rarest: np.ndarray


def evaluate(batch, mode, delay=0):
    model = Model(batch.schema, ModelSettings(mode=mode))
    scores = (LabelDelay(DecidingModel(model), delay) if delay else model).start(batch)()
    slots = {name: slot for slot, name in enumerate(scores.classes)}
    actual = np.array([slots.get(name, len(slots)) for name in batch.classes])[batch.labels]
    right, confidence = scores.predicted == actual, scores.probabilities.max(axis=1)
    tenths = np.minimum(confidence * 10, 9).astype(int)
    known = np.flatnonzero(actual < scores.known.sum(axis=1))  # no model can foresee a class
    rarest = np.bincount(actual)[: len(slots)].argmin()
    return Result(
        100 * right.mean(),
        np.abs(np.bincount(tenths, confidence - right)).sum() / len(batch),
        -np.log(np.maximum(scores.probabilities[known, actual[known]], 1e-15)).mean(),
        scores.probabilities[:, rarest],
        actual == rarest,
    )


def both_modes(stream, delay=0):
    batch = stream.batch()
    return evaluate(batch, "adaptive", delay), evaluate(batch, "classic", delay)


def near_classic(name, adaptive, classic):
    target = f"at most {BELOW_CLASSIC} below classic mode's {classic.right:.2f}"
    met = adaptive.right >= classic.right - BELOW_CLASSIC
    return verdict(f"{name}, % right", f"{adaptive.right:.2f}", target, met)


def check_real(streams):
    for name, stream in streams.items():
        for delay, target in TARGETS[name].items():
            what = f"{name}, late" if delay else name
            adaptive, classic = both_modes(stream, delay)
            right, ece, worst = adaptive.right, adaptive.ece, WORST_ECE[delay]
            yield verdict(f"{what}, % right", f"{right:.2f}", f"at least {target}", right >= target)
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
        yield near_classic(dataset.__name__, *both_modes(from_river(dataset())))


def check_hard():
    for make in HARD_STREAMS:
        for seed in SEEDS:
            rare = make is rare_positives
            stream = Stream(*make(np.random.default_rng(seed), 20_000 if rare else 8_000))
            what, results = f"{make.__name__}, seed {seed}", both_modes(stream)
            ours, theirs = (result.log_loss for result in results)
            target = f"at most classic mode's {theirs:.4f}"
            yield verdict(f"{what}, log loss", f"{ours:.4f}", target, ours <= theirs)
            if rare:
                ours, theirs = (average_precision_score(r.is_rarest, r.chances) for r in results)
                target = f"at least classic mode's {theirs:.4f}"
                yield verdict(f"{what}, average precision", f"{ours:.4f}", target, ours >= theirs)


def untuned_streams(data):
    bank = read_columns(data / "bank-full.csv.gz", delimiter=";")
    yield "bank-full", guess_kinds(bank, bank.pop("y"))
    pima = read_columns(data / "pima-indians-diabetes.data.csv", header=False)
    yield "Pima", guess_kinds(pima, pima.popitem()[1])
    for generator in (
        synth.Agrawal(classification_function=2, seed=1),
        synth.Hyperplane(seed=1, mag_change=0.001),
        synth.LED(seed=1, noise_percentage=0.1),
        synth.RandomRBF(seed_model=1, seed_sample=1),
        synth.SEA(noise=0.1, seed=1),
        synth.Waveform(seed=1),
    ):
        yield type(generator).__name__, from_river(islice(generator, 10_000))


def report_untuned(data):
    for name, stream in untuned_streams(data):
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
    yield "adaptive random forest", forest.ARFClassifier(n_models=10, **options), stream.dicts()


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
    print("\n# Streams that played no part in tuning")
    report_untuned(arguments.data)
    if not arguments.no_peers:
        print("\n# river's models")
        report_peers("Bananas", from_river(datasets.Bananas()), 0)
        for name, stream in streams.items():
            for delay in TARGETS[name]:
                report_peers(name, stream, delay)
    if not all(met):
        sys.exit(f"{met.count(False)} of {len(met)} targets missed")


if __name__ == "__main__":
    main()
