"""A worker's peak memory on backlogs that are small on disk or hard on the model."""

import argparse
import json
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from harness import verdict
from support.service import Service

from stream_nb.consumers.dev.local_broker import LocalBroker

CLIENTS = ("kafka-python", "confluent")
MOST_MEGABYTES, MOST_GROWTH = 600, 1.25
_PADDING = "a" * 200_000


def large_value(number):
    return b"%d" % number, {"x": number, "label": number % 2, "padding": _PADDING}


def large_key(number):
    return f"{number}{_PADDING[:60_000]}", {"x": number, "label": number % 2}


def distinct_label(number):
    return b"%d" % number, {"x": number, "label": f"{number:x>1000}"}


# What each record is, and the longer of the two backlogs.
CASES = {
    "values": ("zstd, values of 200 kB", large_value, 10_000),
    "keys": ("zstd, keys of 60 kB", large_key, 12_000),
    "labels": ("labels of 1,000 characters, all distinct", distinct_label, 6_000),
}


def fill(service, record, count):
    producer = service.topics.producer(**{"compression.type": "zstd", "linger.ms": 100})
    for key, value in map(record, range(count)):
        producer.produce(service.input, json.dumps(value), key)
        if len(producer) >= 500:
            producer.flush(60)
    if producer.flush(60) or service.topics.span(service.input)[1] != count:
        raise RuntimeError(f"could not fill {service.input}")


def peak_megabytes(bootstrap, folder, client, record, count):
    """The kernel's high-water mark of resident memory, once the backlog is committed."""
    settings = {"kafka": {"client": client}, "model": {"mode": None}}
    with closing(Service(bootstrap, folder, {"x": "gaussian"}, **settings)) as service:
        fill(service, record, count)
        worker = service.start()
        worker.wait_until(lambda: worker.metric("records_total") >= count, "the backlog", 600)
        status = Path(f"/proc/{worker.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES)
    parser.add_argument("--client", action="append", choices=CLIENTS)
    options, met = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as scratch, LocalBroker() as broker:
        place = broker.bootstrap, Path(scratch)
        peak_megabytes(*place, "confluent", distinct_label, 10)  # compiling takes memory too
        for title, record, count in map(CASES.get, options.case or CASES):
            for client in options.client or CLIENTS:
                short, long = (
                    peak_megabytes(*place, client, record, n) for n in (count // 3, count)
                )
                met &= verdict(
                    f"{title}, on {client}",
                    f"{short:.0f} MB for {count // 3:,} records, {long:.0f} MB for {count:,}",
                    f"under {MOST_MEGABYTES} MB, and at most {MOST_GROWTH} times the first",
                    max(short, long) < MOST_MEGABYTES and long <= MOST_GROWTH * short,
                )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
