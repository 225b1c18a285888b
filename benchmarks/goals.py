"""How closely a held goal is kept, over the second half of each stream.

python benchmarks/goals.py [--data FOLDER] [STREAM ...]    # in `replay`
python benchmarks/goals.py --workers memory    # the sample on three workers, through a kill
python benchmarks/goals.py --workers kafka     # the same on a real broker, with SIGKILL
"""

import argparse
import contextlib
import csv
import io
import tempfile
import time
import tomllib
from functools import partial
from pathlib import Path
from typing import NamedTuple

import harness  # noqa: F401  (it finds the tests' `support`)
import msgspec
import numpy as np
import tomlkit
from real_streams import folder, read_columns
from support.service import Service
from support.simulation import Simulation, logged
from support.topics import as_bytes

from stream_nb.consumers.cli.main import app
from stream_nb.consumers.dev.local_broker import LocalBroker
from stream_nb.consumers.dev.payments import COLUMNS, payments

PAYMENTS = tomllib.loads((Path(__file__).parents[1] / "configs/payments.toml").read_text())
DAY = np.timedelta64(1, "D")
LABEL_DELAY_MS = 2 * 86_400_000
SERVED = {"record": {"time": "time"}, "labels": {"wait": "3d"}, "model": {"mode": "adaptive"}}


class Stream(NamedTuple):
    file: str
    features: dict
    delay: str | None
    goals: list[dict]


def kinds(kind, names):
    return dict.fromkeys(names.split(), kind)


def finding(name, precision, recall, alerts):
    goals = {"precision": precision, "recall": recall, "alerts": alerts}
    return [{"find": name, key: value} for key, value in goals.items()]


def share(by, of, half_life):
    return {"derive": "label_share", "by": by, "of": of, "half_life": half_life}


STREAMS = {
    "sample": Stream("", PAYMENTS["features"], "2d", finding("fraud", 0.7, 0.5, "50/d")),
    "incidents": Stream(
        "real/incidents.csv.gz",
        kinds("categorical", "caller_id opened_by contact_type location category subcategory")
        | kinds("categorical", "u_symptom cmdb_ci impact urgency priority"),
        "1d",
        [{"accuracy": 0.9}],
    ),
    "clinc150": Stream("real/clinc150.csv.gz", {"text": "multinomial"}, None, [{"accuracy": 0.98}]),
    "talkingdata": Stream(
        "real/talkingdata.csv.gz",
        kinds("categorical", "app device os channel"),
        "1h",
        finding("1", 0.3, 0.7, "0.5%"),
    ),
    "flights": Stream(
        "real/flights.csv.gz",
        kinds("categorical", "carrier origin dest")
        | kinds("gaussian", "sched_dep_time distance")
        | {"late_here": share("origin", "1", 30)},
        "4h",
        finding("1", 0.5, 0.5, "100/d"),
    ),
    "handbook": Stream(
        "handbook.csv.gz",
        {
            "amount": "gaussian",
            "spend": {"derive": "ratio", "of": "amount", "by": "customer", "half_life": "30d"},
            "terminal_now": share("terminal", "fraud", 1),
            "terminal_lately": share("terminal", "fraud", 8),
            "customer_lately": share("customer", "fraud", 4),
        },
        "7d",
        finding("fraud", 0.7, 0.5, "100/d"),
    ),
}


class Prediction(msgspec.Struct):
    prediction: str | None


def achieved(goal, predicted, labels, times):
    """Say what the second half of these predictions achieved, in the goal's terms."""
    half = len(labels) // 2
    predicted = np.array(predicted[half:], object)
    labels = np.array(list(map(str, labels[half:])), object)
    if "accuracy" in goal:
        answered = np.array([each is not None for each in predicted])
        right = (predicted == labels)[answered].mean()
        return f"{right:.1%} right, {answered.mean():.1%} answered"
    flagged = predicted == goal["find"]
    caught = (flagged & (labels == goal["find"])).sum()
    days = (times[-1] - times[half]) / DAY
    return (
        f"precision {caught / max(flagged.sum(), 1):.3f},"
        f" recall {caught / (labels == goal['find']).sum():.3f},"
        f" {flagged.sum() / days:.1f} alerts a day ({flagged.mean():.2%})"
    )


def replayed(stream, path, goal, scratch):
    """Return each record's prediction from `stream-nb replay`."""
    config = {"features": stream.features, "goal": goal, "output": {"top_classes": 1}}
    options = ["-c", scratch / "goal.toml", "--predictions", scratch / "out.jsonl"]
    if stream.delay:
        config["record"] = {"time": "time"}
        options += ["--label-delay", stream.delay]
    (scratch / "goal.toml").write_text(tomlkit.dumps({"name": "goal", **config}))
    with contextlib.redirect_stdout(io.StringIO()):
        app(["replay", str(path), "--json", *map(str, options)], standalone_mode=False)
    lines = msgspec.json.Decoder(Prediction).decode_lines((scratch / "out.jsonl").read_bytes())
    return [line.prediction for line in lines]


def as_messages(rows):
    """Return (timestamp, record) in order: each payment, and its label two days later."""
    timed = []
    for row in rows:
        stamp = int(np.datetime64(row["time"].rstrip("Z"), "ms").astype(np.int64))
        timed.append((stamp, {key: value for key, value in row.items() if key != "label"}))
        timed.append((stamp + LABEL_DELAY_MS, {"id": row["id"], "label": row["label"]}))
    return sorted(timed, key=lambda each: each[0])


def served_in_memory(goal, timed):
    """Serve four hours at a time on an in-memory cluster, and replace a worker on day 20."""
    service = Simulation(PAYMENTS["features"], 3, goal=goal, **SERVED)
    with contextlib.closing(service), logged():
        service.clock.now = timed[0][0] / 1000
        workers = [service.start() for _ in range(3)]
        for number, part in enumerate(np.array_split(np.arange(len(timed)), 32 * 6)):
            for stamp, record in timed[part[0] : part[-1] + 1]:
                service.cluster.produce("in", [record], [record["id"]], None, stamp)
            service.wait(1)
            if number == 20 * 6:
                workers[0].kill()
                service.start()
        return service.predictions()


def served_on_kafka(goal, timed, broker, scratch):
    """Serve it all as a backlog, and replace a worker that is killed about two thirds through."""
    service = Service(broker.bootstrap, scratch, PAYMENTS["features"], 0, **SERVED)
    with contextlib.closing(service):
        service.configure(goal=goal)
        service.topics.create(service.input, 3, {"retention.ms": "-1"})
        producer = service.topics.producer()
        for stamp, record in timed:
            producer.produce(service.input, as_bytes(record), record["id"], timestamp=stamp)
            if len(producer) > 50_000:
                producer.flush(60)
        producer.flush(60)
        workers = [service.start() for _ in range(3)]

        def wait_for(labels):
            def reached():
                time.sleep(1)
                return workers[1].metric("model_version") >= labels

            workers[1].wait_until(reached, f"{labels} labels", 1200)

        wait_for(len(timed) // 3)
        workers[0].kill()
        service.start()
        wait_for(len(timed) // 2)
        return service.predictions()


def measure_workers(cluster, goals, seed, scratch):
    rows = [dict(zip(COLUMNS, row, strict=True)) for row in payments(range(30), seed)]
    times = [np.datetime64(row["time"].rstrip("Z")) for row in rows]
    timed = as_messages(rows)
    with contextlib.ExitStack() as stack:
        serve = served_in_memory
        if cluster == "kafka":
            broker = stack.enter_context(LocalBroker())
            serve = partial(served_on_kafka, broker=broker, scratch=scratch)
        for goal in goals:
            published = serve(goal, timed)
            assert len(published) == len(rows)
            by_id = {each["id"]: each["prediction"] for each in published}
            predicted = [by_id[row["id"]] for row in rows]
            labels = [row["label"] for row in rows]
            print(cluster, goal, achieved(goal, predicted, labels, times), flush=True)


def write_sample(path, seed):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([COLUMNS, *payments(range(30), seed)])


def wanted(stream, key):
    return [goal for goal in stream.goals if not key or key in goal]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", nargs="*", help=f"of {', '.join(STREAMS)}")
    parser.add_argument("--data", type=folder, help="the folder of the real streams")
    parser.add_argument("--seed", type=int, default=1, help="of the sample")
    parser.add_argument("--workers", choices=["memory", "kafka"])
    parser.add_argument("--goal", choices=["precision", "recall", "alerts", "accuracy"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        if options.workers:
            goals = wanted(STREAMS["sample"], options.goal)
            measure_workers(options.workers, goals, options.seed, scratch)
            return
        write_sample(scratch / "sample.csv", options.seed)
        for name in options.streams or (STREAMS if options.data else ["sample"]):
            stream = STREAMS[name]
            path = options.data / stream.file if stream.file else scratch / "sample.csv"
            columns = read_columns(path)
            times = [np.datetime64(t.replace(tzinfo=None)) for t in columns.get("time", ())]
            for goal in wanted(stream, options.goal):
                predicted = replayed(stream, path, goal, scratch)
                print(name, goal, achieved(goal, predicted, columns["label"], times), flush=True)


if __name__ == "__main__":
    main()
