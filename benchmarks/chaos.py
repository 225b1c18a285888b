"""3 workers, 3 brokers, 6 partitions and seeded faults, judged by an independent verifier.

The seed fixes the data and the order of the faults; their timing still depends on the machine.
With --late-labels, events wait a minute for their labels, so they also expire among the faults.
"""

import argparse
import random
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import harness
from support.chaos import EDITS, FAULTS, Chaos, broker_cluster
from support.histories import COUNTED
from support.late_streams import add_label_topic
from support.service import Service
from support.streams import FEATURES

SECONDS_PER_FAULT = 6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--records", type=int, default=500_000)
    parser.add_argument("--brokers", type=int, choices=[1, 3], default=3, help="1 is only a trial")
    parser.add_argument("--late-labels", action="store_true")
    parser.add_argument("--derived", action="store_true", help="also count each key's records")
    parser.add_argument("--routed", action="store_true", help="give one class its own topic")
    parser.add_argument("--events", action="store_true", help="add callers of POST /events")
    parser.add_argument("--goal", action="store_true", help="hold a budget of alerts")
    parser.add_argument("--edits", action="store_true", help="also rename classes and erase values")
    parser.add_argument("--clients", nargs="+", choices=["kafka-python", "confluent"], default=[])
    arguments = parser.parse_args()
    kinds = (*FAULTS, "wipe") if arguments.late_labels else FAULTS
    kinds = (*EDITS, *kinds) if arguments.edits else kinds
    faults = (kinds * arguments.faults)[: arguments.faults]
    faults = random.Random(arguments.seed).sample(faults, len(faults))
    folder = Path(tempfile.mkdtemp(prefix="stream-nb-chaos-"))
    print(f"the workers' logs are in {folder}", file=sys.stderr)
    started = time.monotonic()
    with broker_cluster(arguments.brokers) as brokers:
        bootstrap = ",".join(broker.bootstrap for broker in brokers)
        service = Service(bootstrap, folder, FEATURES, 6, snapshots={"every_records": 20_000})
        if arguments.derived:
            service.configure(features=COUNTED)
        if arguments.routed:
            service.configure(output={"routes": {"a": f"{service.name}.routed"}})
        if arguments.events:
            service.configure(http={"events": True})
        if arguments.goal:
            service.configure(goal={"find": "a", "alerts": "30%"})
        if arguments.late_labels:
            add_label_topic(service, 4, wait="60s", otherwise="unlabelled")
        with closing(service):
            report = partial(print, file=sys.stderr)
            chaos = Chaos(service, brokers, arguments.seed, report, arguments.clients)
            rate = arguments.records / (len(faults) * SECONDS_PER_FAULT)
            found = chaos.run(faults, arguments.records, rate)
    print(f"{chaos.records:,} records, {dict(chaos.injected)}, {time.monotonic() - started:.0f} s")
    if chaos.callers:
        print(f"{len(chaos.callers.answers):,} events; attempts: {dict(chaos.callers.statuses)}")
    print(*found[:20], sep="\n")
    sys.exit(
        not harness.verdict("losses, duplicates and wrong statistics", len(found), 0, not found)
    )


if __name__ == "__main__":
    main()
