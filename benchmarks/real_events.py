"""What `init`'s config scores on real raw streams, with no edit.

Usage: python benchmarks/real_events.py REAL [--no-peers] [--only NAME ...] [--configs FOLDER]

REAL holds NAME.csv.gz for each stream, in order of time. `init` sees the first 70% of the rows. Its
config is replayed on all of them, and the last 30% are scored: by the ROC AUC of the class 1, or by
accuracy where there are many classes.

The peers take the same test: LightGBM on hand-made features, or for many classes a linear SVM; and
Vowpal Wabbit, at the better of plain and with all pairs. They need
`pip install lightgbm vowpalwabbit`.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from harness import verdict
from real_streams import folder
from sklearn.metrics import roc_auc_score

SEEN_BY_INIT = 0.7


@dataclass
class Stream:
    delay: str  # after which a label is known
    target: float
    # The rest is what a person who knows the stream tells the peers.
    categories: Sequence[str] = ()
    numbers: Sequence[str] = ()
    keys: Sequence[str] = ()  # a key of two fields has a space between them
    due: str | None = None
    text: str | None = None


STREAMS = {
    "talkingdata": Stream(
        "1h",
        0.975,
        categories=["ip", "app", "device", "os", "channel"],
        keys=["ip", "app", "channel", "ip app"],
    ),
    "noshow": Stream(
        "14d",
        0.70,
        categories=["PatientId", "Gender", "Neighbourhood"],
        numbers=["Age", "Scholarship", "Hipertension", "Diabetes", "Alcoholism", "Handcap"],
        keys=["PatientId", "Neighbourhood"],
        due="AppointmentDay",
    ),
    "flights": Stream(
        "4h",
        0.715,
        categories=["carrier", "flight", "tailnum", "origin", "dest"],
        numbers=["sched_dep_time", "sched_arr_time", "distance", "hour", "minute"],
        keys=["carrier", "carrier flight", "tailnum", "origin", "dest"],
    ),
    "algebra": Stream(
        "0",
        0.822,
        categories=["user_id", "item_id", "skill_id"],
        keys=["user_id", "item_id", "skill_id", "user_id skill_id"],
    ),
    "incidents": Stream(
        "1d",
        0.675,
        categories=[
            *("caller_id", "opened_by", "contact_type", "location", "category", "subcategory"),
            *("u_symptom", "cmdb_ci", "impact", "urgency", "priority"),
        ],
    ),
    "clinc150": Stream("0", 0.952, text="text"),
}


def stream_nb(*arguments):
    """Run a command, and return its output and the CPU seconds that it took."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [Path(sys.executable).with_name("stream-nb"), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return done.stdout, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def score(labels, answers):
    """Score the last rows' answers: chances of the class 1, or else predicted classes."""
    labels = labels[-len(answers) :]
    if labels.nunique() == 2:
        return roc_auc_score(labels == "1", answers)
    return (labels.to_numpy() == answers).mean()


def from_init(path, rows, stream, config):
    """Return the score of `init`'s config, and the CPU seconds that `init` took."""
    flags = ["--label-delay", stream.delay, *(["--time", "time"] if "time" in rows else [])]
    seen = int(len(rows) * SEEN_BY_INIT)
    with tempfile.TemporaryDirectory() as scratch:
        first = Path(scratch, f"{config.stem}.csv")
        rows[:seen].to_csv(first, index=False)
        text, seconds = stream_nb("init", first, "--label", "label", *flags)
        config.write_text(text)
        served = Path(scratch, "predictions.jsonl")
        stream_nb("replay", path, "-c", config, "--predictions", served, *flags)
        predictions = [json.loads(line) for line in served.read_text().splitlines()]
    if len(predictions) != len(rows):
        raise SystemExit(f"{path}: {len(rows) - len(predictions):,} records were rejected")
    if rows["label"].nunique() == 2:
        answers = [each["probabilities"]["1"] for each in predictions[seen:]]
    else:
        answers = [each["prediction"] for each in predictions[seen:]]
    return score(rows["label"], answers), seconds


def peers_scores(rows, stream):
    """Return each peer's score, in words."""
    from real_peers import svm, trees, vowpal_wabbit  # only they need LightGBM and Vowpal Wabbit

    first = int(len(rows) * SEEN_BY_INIT)
    labels = rows["label"]
    peer = trees if labels.nunique() == 2 else svm
    fitted = score(labels, peer(rows, stream, first))
    online = max(score(labels, vowpal_wabbit(rows, stream, first, pairs=p)) for p in (False, True))
    return f"{peer.__name__} {fitted:.4f}, Vowpal Wabbit {online:.4f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("real", type=folder)
    parser.add_argument("--no-peers", action="store_true", help="measure only stream-nb")
    parser.add_argument("--only", nargs="+", choices=STREAMS, default=[], action="extend")
    parser.add_argument("--configs", type=folder, help="keep init's configs in this folder")
    options = parser.parse_args()
    all_met = True
    for name in options.only or STREAMS:
        stream = STREAMS[name]
        path = options.real / f"{name}.csv.gz"
        rows = pd.read_csv(path, dtype=str, keep_default_na=False)
        with tempfile.TemporaryDirectory() as scratch:
            config = Path(options.configs or scratch, f"{name}.toml")
            ours, seconds = from_init(path, rows, stream, config)
        measured = f"{ours:.4f}, after {seconds:.0f} s of CPU in init"
        all_met &= verdict(name, measured, stream.target, ours >= stream.target)
        if not options.no_peers:
            print(f"  peers: {peers_scores(rows, stream)}", flush=True)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
