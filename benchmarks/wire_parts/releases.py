"""One worker on the default client, against the release that `--against` names."""

from functools import partial
from statistics import median

from harness import verdict

from .rig import LONG_BACKLOG, stream_nb
from .tables import spread, table

# Each stream's backlog, and how many times as fast this release should drain it.
STREAMS = {"elec2": (LONG_BACKLOG, 1.25), "covtype": (600_000, 1.4)}


def releases(rig):
    other = rig.options.against
    if not other:
        print("Left out, since --against names no other release.")
        return []
    ours = stream_nb(other.client)
    met = []
    for name, (records, target) in STREAMS.items():
        backlog = rig.warm_up(rig.backlog(name, records), other)
        results = rig.interleaved([ours, other], partial(rig.drain, backlog=backlog, seconds=6))
        rates = {who: [each.rate for each in runs] for who, runs in results.items()}
        cpu = {who: median(each.cpu_microseconds for each in runs) for who, runs in results.items()}
        table(
            [f"labelled {name}", "records/s", "µs of CPU a record"],
            [(who, spread(rates[who]), f"{cpu[who]:.2f}") for who in results],
        )
        ratios = {
            "records/s": median(rates[ours]) / median(rates[other]),
            "records for each CPU second": cpu[other] / cpu[ours],
        }
        met += [
            verdict(f"{name}, {what}", f"{ratio:.2f} times", f"{target} times", ratio >= target)
            for what, ratio in ratios.items()
        ]
    return met
