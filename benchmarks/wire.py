"""End-to-end speed on a real broker, beside the alternatives, interleaved in one run."""

import argparse
import sys
import tempfile
from pathlib import Path

import harness  # noqa: F401
from real_streams import folder
from wire_parts import events, formats, latency, load, releases, requests, throughput, upkeep
from wire_parts.rig import Rig, other_release

from stream_nb.consumers.dev.local_broker import LocalBroker

PARTS = {
    part.__name__: part
    for part in (
        throughput.throughput,
        releases.releases,
        latency.latency,
        requests.requests,
        events.events,
        load.backlog,
        load.shapes,
        load.variants,
        formats.formats,
        upkeep.idle,
        upkeep.restart,
        upkeep.monitoring,
        upkeep.costs,
    )
}
# Frees each run's output at once, before it is written to disk during the next run.
BROKER = {"log.segment.delete.delay.ms": 0}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=folder, help="holds elec2, covtype and sms_spam")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument(
        "--against", type=other_release, metavar="STREAM-NB", help="another release's program"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, metavar="FILE.png", help="of the throughput part")
    parser.add_argument(
        "--scale", type=float, default=1, help="multiplies sizes and times; 0.1 is only a trial"
    )
    arguments = parser.parse_args()
    if arguments.rounds < 1 or arguments.scale < 0.1:
        parser.error("--rounds must be at least 1, and --scale at least 0.1")
    if arguments.chart and "throughput" not in arguments.only:
        parser.error("--chart needs the throughput part")
    if arguments.chart and not arguments.chart.parent.is_dir():
        parser.error(f"{arguments.chart.parent} is not a folder")
    return arguments


def main():
    arguments, met = parse_arguments(), []
    with (
        tempfile.TemporaryDirectory() as scratch,
        LocalBroker(data_dir=Path(scratch), properties=BROKER) as broker,
    ):
        rig = Rig(broker.bootstrap, Path(scratch), arguments)
        rig.warm_up(rig.backlog("elec2", 400_000))
        for name in arguments.only:
            print(f"\n## {name}\n", flush=True)
            met += PARTS[name](rig)
        broker.kill()
    print(f"\n{sum(met)} of {len(met)} targets met")
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
