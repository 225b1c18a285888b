"""`replay` as a whole process against a river script and Vowpal Wabbit, and how it scales.

It needs `pip install vowpalwabbit`, which reads the same rows in its own text format.
"""

import argparse
import gzip
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import verdict
from support.service import COMMAND

RIVER = """
import sys
from river import evaluate, metrics, naive_bayes, stream
with open(sys.argv[1]) as file:
    numbers = {name: float for name in file.readline().strip().split(",") if name != "label"}
rows = stream.iter_csv(sys.argv[1], target="label", converters=numbers)
print(evaluate.progressive_val_score(rows, naive_bayes.GaussianNB(), metrics.Accuracy()))
"""


def measure(*command):
    """Wall seconds, CPU seconds and peak megabytes."""
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def as_vowpal_wabbit(names, row):
    *cells, label = row.decode().strip().split(",")
    pairs = (f"{n}{'=' if n == 'day' else ':'}{c}" for n, c in zip(names, cells, strict=False))
    return f"{1 if label == 'UP' else -1} | {' '.join(pairs)}\n"


def accuracies(replay, wabbit):
    """Each one's share of right predictions, made before learning the row."""
    said = subprocess.run([*map(str, replay), "--json"], capture_output=True, check=True).stdout
    log = subprocess.run(wabbit, capture_output=True, check=True, text=True).stderr
    return json.loads(said)["accuracy"], 1 - float(re.search(r"average loss = (\S+)", log)[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with elec2.csv.gz and elec2.toml")
    data = parser.parse_args().data
    with gzip.open(data / "elec2.csv.gz") as file:
        header, *rows = file
    with tempfile.TemporaryDirectory() as folder:
        tiny, small, large = (Path(folder, f"{count}.csv") for count in (200, 10**6, 10**7))
        for path in (tiny, small, large):
            with path.open("wb") as file:
                file.writelines([header])
                file.writelines(itertools.islice(itertools.cycle(rows), int(path.stem)))
        replay = [*COMMAND, "replay", "-c", data / "elec2.toml"]
        measure(*replay, data / "elec2.csv.gz")  # fills the compile cache
        quick = sorted(measure(*replay, tiny) for _ in range(5))[2]
        ours = sorted(measure(*replay, small) for _ in range(3))[1]
        lines = [as_vowpal_wabbit(header.decode().split(","), row) for row in rows]
        examples = Path(folder, "examples.vw")
        with examples.open("w") as file:  # line by line, since a child inherits this peak of memory
            file.writelines(itertools.islice(itertools.cycle(lines), 10**6))
        vw = [sys.executable, "-m", "vowpalwabbit", "-d", examples, "--binary"]
        vw += ["--loss_function", "logistic"]
        wabbit = sorted(measure(*vw, "--quiet") for _ in range(3))[1]
        # The million repeat the stream, which a model could memorise, so this is of one pass.
        examples.write_text("".join(lines))
        right = accuracies([*replay, data / "elec2.csv.gz"], vw)
        tenfold, peer = measure(*replay, large), measure(sys.executable, "-c", RIVER, small)
    helping = sorted(measure(*COMMAND, "--help") for _ in range(5))[2]
    results = {"200": quick, "1 million": ours, "10 million": tenfold, "river, 1 million": peer}
    results["Vowpal Wabbit, 1 million"] = wabbit
    print("accuracy on elec2: {:.1%}, and Vowpal Wabbit's {:.1%}".format(*right))
    for name, result in results.items():
        print("{}: {:.2f} s, {:.2f} s of CPU, {:.0f} MB".format(name, *result))
    speed, growth, memory = peer[0] / ours[0], tenfold[0] / ours[0], tenfold[2] / ours[2]
    slower = ours[0] / wabbit[0]
    met = [
        verdict("against Vowpal Wabbit", f"{slower:.1f} times as long", "2", slower <= 2),
        verdict("against river", f"{speed:.0f} times as fast", "25", speed >= 25),
        verdict("ten times the rows", f"{growth:.1f} times the time", "11", growth <= 11),
        verdict("ten times the rows", f"{memory:.2f} times the memory", "1.1", memory <= 1.1),
        verdict("--help", f"{helping[0]:.2f} s", "0.5 s", helping[0] < 0.5),
    ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
