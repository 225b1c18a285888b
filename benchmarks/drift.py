"""False alarms and detection delays, beside river's detectors at their defaults.

With --real, it counts the alarms on real streams instead.
"""

import argparse
import gzip
import json
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from harness import verdict
from river import drift
from support.drifting import FEATURE_CHANGES, Watched, one_telling_feature, outcomes, stationary

from stream_nb.drift.concept import ConceptDrift

BEFORE, AFTER = 20_000, 20_000
PEERS = {"ADWIN": drift.ADWIN, "PageHinkley": drift.PageHinkley}
LABEL_DELAYS = {
    "flights": "4h",
    "noshow": "14d",
    "algebra": "0",
    "incidents": "1d",
    "talkingdata": "1h",
    "clinc150": None,  # it has no times
}


def peer_alarms(detector, values):
    found = []
    for index, value in enumerate(values.tolist()):
        detector.update(value)
        if detector.drift_detected:
            found.append(index)
    return found


def peer_delays(streams):
    """Each stream changes after BEFORE values."""
    said = []
    for name, make in PEERS.items():
        runs = [peer_alarms(make(), values) for values in streams]
        delays = [next((i - BEFORE for i in run if i >= BEFORE), np.inf) for run in runs]
        early = sum(i < BEFORE for run in runs for i in run)
        said.append(f"{name} median {statistics.median(delays):,.0f}, {early} false")
    print(f"  river: {'; '.join(said)}")


def delay_verdict(what, runs, limit):
    """Each run must give one alarm, in time."""
    delays = [run[0].row + 1 if len(run) == 1 and run[0].row >= 0 else np.inf for run in runs]
    measured = f"median {statistics.median(delays):,.0f}, worst {max(delays):,.0f}"
    example = next((run[0].message for run in runs if run), "")
    return verdict(what, f"{measured} ({example})", f"once, within {limit:,}", max(delays) <= limit)


def false_alarms(seeds):
    kinds, peers = Counter(), Counter()
    for seed in seeds:
        rng, watched = np.random.default_rng(seed), Watched(["adaptive", "classic"][seed % 3 == 2])
        for part in range(20):
            batch = stationary(rng, 50_000, positives=[0.3, 0.02][seed % 2])
            kinds.update(alarm.kind for alarm in watched.feed(batch))
            for name, make in PEERS.items() if seed == part == 0 else ():
                peers[name] = sum(
                    len(peer_alarms(make(), x[~np.isnan(x)])) for x in batch.numbers.T
                )
    measured = f"{kinds.total()} in {len(seeds)} million records {dict(kinds)}"
    met = verdict("false alarms", measured, "1 a million", kinds.total() <= len(seeds))
    print(f"  river, on the 10 numbers of the first 50,000 records: {dict(peers)}")
    return met


def feature_change(what, seeds):
    (feature, change), runs, streams = FEATURE_CHANGES[what], [], []
    for seed in seeds:
        rng, watched = np.random.default_rng(seed), Watched()
        watched.feed(stationary(rng, int(rng.integers(1, 500))))  # so the change falls anywhere
        watched.feed(before := stationary(rng, BEFORE))
        after = change(rng, stationary(rng, AFTER))
        alarms = [alarm for alarm in watched.feed(after) if alarm.kind == "feature"]
        runs.append(alarms if {alarm.feature for alarm in alarms} == {feature} else [])
        if feature[0] == "n":
            streams.append(np.vstack([before.numbers, after.numbers])[:, int(feature[1])])
    met = delay_verdict(what, runs, 2000)
    if streams and not np.isnan(streams).any():
        peer_delays(streams)
    return met


def more_errors(seeds):
    runs, streams = [], []
    for seed in seeds:
        rng, concept = np.random.default_rng(seed), ConceptDrift()
        before, after = outcomes(rng, BEFORE, 0.1), outcomes(rng, AFTER, 0.3)
        concept.update(*before)
        runs.append(concept.update(*after))
        streams.append(np.concatenate([before[-1], after[-1]]))
    met = delay_verdict("errors from 10% to 30%", runs, 500)
    peer_delays(streams)
    return met


def swapped_labels(swap_at, delay, seeds):
    runs = []
    for seed in seeds:
        stream = one_telling_feature(np.random.default_rng(seed), swap_at + AFTER, swap_at)
        alarms = Watched(schema=stream.schema, delay=delay).feed(stream)
        runs.append([a._replace(row=a.row - swap_at) for a in alarms if a.kind == "concept"])
    what = f"labels swap at row {swap_at:,}, and are {delay} rows late"
    return delay_verdict(what, runs, 500)


def rare_class(seeds):
    runs, streams = [], []
    for seed in seeds:
        rng, watched = np.random.default_rng(seed), Watched()
        before, after = stationary(rng, BEFORE, 0.002, gap=3), stationary(rng, AFTER, 0.01, gap=3)
        watched.feed(before)
        runs.append(watched.feed(after.unlabelled()))
        streams.append(np.concatenate([before.labels, after.labels]))
    met = delay_verdict("a class from 0.2% to 1%", runs, 10_000)
    peer_delays(streams)
    return met


def stream_nb(*words):
    command = [Path(sys.executable).with_name("stream-nb"), *words]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def real_stream(data, name, folder):
    """`init` sees the first 70% of the rows, and its config is replayed on them all."""
    header, *rows = gzip.decompress((data / f"{name}.csv.gz").read_bytes()).splitlines(True)
    timing = ["--time", "time", "--label-delay", LABEL_DELAYS[name]] if LABEL_DELAYS[name] else []
    source = folder / f"{name}.csv"
    config = folder / f"{name}.toml"
    source.write_bytes(b"".join([header, *rows[: len(rows) * 7 // 10]]))
    config.write_text(stream_nb("init", source, "--label", "label", *timing))

    def alarms(lines):
        source.write_bytes(b"".join([header, *lines]))
        return json.loads(stream_nb("replay", source, "-c", config, "--json", *timing))["drift"]

    kinds = Counter(alarm["kind"] for alarm in alarms(rows))
    few = kinds["concept"] <= 5 and kinds.total() <= 15
    met = verdict(name, str(dict(kinds)), "5 concept alarms, 15 in all", few)
    for at in (80_000, 90_000, 95_000) if name == "flights" else ():
        swapped = [b"%s%d\n" % (row[:-2], row.endswith(b"0\n")) for row in rows[at:]]
        # The model absorbs the swap within a storm's length, so its predictions show it best.
        found = [a["record"] - at for a in alarms(rows[:at] + swapped) if a["kind"] != "feature"]
        delay = min((records for records in found if records > 0), default=np.inf)
        met &= verdict(f"  labels swap at row {at:,}", f"{delay:,}", "2,000", delay <= 2000)
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--real", type=Path, help="a folder of NAME.csv.gz, such as flights")
    options = parser.parse_args()
    if options.real:
        with tempfile.TemporaryDirectory() as folder:
            met = [real_stream(options.real, name, Path(folder)) for name in LABEL_DELAYS]
        sys.exit(not all(met))
    seeds = range(options.seeds)
    met = [feature_change(what, seeds) for what in FEATURE_CHANGES]
    met += [swapped_labels(at, delay, seeds) for at in (1000, 5000) for delay in (0, 100)]
    met += [more_errors(seeds), rare_class(seeds), false_alarms(seeds)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
