"""What derived features cost: time beside as many plain features, and memory with many keys.

Usage: python benchmarks/key_history.py

The time is the processor's, in the pipeline alone: from JSON records to JSON predictions.
"""

import json
import resource
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np
from harness import verdict
from support.streams import as_messages

from stream_nb.consumers.config.service import Config
from stream_nb.consumers.dev.payments import COLUMNS, payments
from stream_nb.drift.watch import DriftWatch
from stream_nb.features.history import History
from stream_nb.features.stored import HistoryUpdate
from stream_nb.model.classifier import DecidingModel
from stream_nb.model.model import Model
from stream_nb.pipeline import Pipeline

OF_CARD = {"of": "amount", "by": "card"}
SHARE = {"derive": "label_share", "of": "fraud"}
FEATURES = {
    "amount": "gaussian",
    "spend": {"derive": "ratio", **OF_CARD, "half_life": "30d"},
    "spree": {"derive": "trend", **OF_CARD, "half_life": "1d", "against": "30d"},
    "terminal_now": {**SHARE, "by": "terminal", "half_life": 1},
    "terminal_lately": {**SHARE, "by": "terminal", "half_life": 8},
    "card_lately": {**SHARE, "by": "card", "half_life": 4},
}
DERIVED = Config(name="m", features=FEATURES, record={"time": "time"})
PLAIN = Config(name="m", features=dict.fromkeys(FEATURES, "gaussian"))
STEP, NOW = 4000, 2**41


def records_a_second(config: Config, records: list[bytes]) -> float:
    schema = config.feature_schema
    classifier = DecidingModel(Model(schema, config.model))
    pipeline = Pipeline(config.decoder(), classifier, watch=DriftWatch(schema))
    steps = [as_messages(records[at : at + STEP]) for at in range(0, len(records), STEP)]
    start = time.process_time()
    for step in steps:
        pipeline.process(step, NOW)
    return len(records) / (time.process_time() - start)


def speed() -> bool:
    rows = [dict(zip(COLUMNS, row, strict=True)) for row in payments(range(100), seed=1)]
    raw = [json.dumps(row | {"amount": float(row["amount"])}).encode() for row in rows]
    batch = DERIVED.decoder().decode(as_messages(raw)).batch
    History(DERIVED.feature_schema).derive(batch, NOW)
    names = [feature.name for feature in DERIVED.feature_schema.numeric]
    prepared = [
        json.dumps(
            {"id": r["id"], "label": r["label"], **dict(zip(names, x, strict=True))}
        ).encode()
        for r, x in zip(rows, np.nan_to_num(batch.numbers).round(4).tolist(), strict=True)
    ]
    runs = [(records_a_second(DERIVED, raw), records_a_second(PLAIN, prepared)) for _ in range(5)]
    ratio = median(derived / plain for derived, plain in runs)
    return verdict("derived over plain throughput", f"{ratio:.2f}", "0.7", ratio >= 0.7)


def memory() -> None:
    history = History(DERIVED.feature_schema)
    column = DERIVED.feature_schema.of_history["spend"].key_column
    keys, yes, unlabelled = np.random.default_rng(1), np.ones(STEP, bool), np.full(STEP, -1)
    for seen in range(0, 10_000_001, STEP):
        if seen % 2_000_000 == 0:
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            megabytes = pages * resource.getpagesize() / 1e6
            print(f"{seen:>10,} keys seen, {history.keys:>9,} kept: {megabytes:.0f} MB resident")
        raw = {column: keys.integers(1, 2**62, STEP)}
        history.enter(HistoryUpdate(np.full(STEP, NOW), raw, yes, unlabelled, []))


if __name__ == "__main__":
    memory()
    sys.exit(0 if speed() else 1)
