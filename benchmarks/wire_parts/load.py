"""Other loads on the confluent client: a long backlog, and records of other shapes."""

import math
from functools import partial
from statistics import median

from harness import undisturbed, verdict

from .rig import LONG_BACKLOG, river, stream_nb
from .tables import spread, table

SERVICE = stream_nb("confluent")
SHAPES = {
    "elec2, unlabelled": ("elec2", 800_000, False),
    "covtype": ("covtype", 150_000),
    "sms_spam": ("sms_spam", 400_000),
}


def backlog(rig):
    short, long = (rig.backlog("elec2", size) for size in (LONG_BACKLOG // 10, LONG_BACKLOG))
    # The long one runs once, between the short ones, since it takes as long as ten of them.
    before, whole, after = (
        undisturbed(partial(rig.drain, SERVICE, topic, math.inf)) for topic in (short, long, short)
    )
    table(
        ["backlog", "records/s", "peak resident MB"],
        [
            (
                f"{topic.records:,}",
                spread(run.rate for run in runs),
                spread(run.peak_megabytes for run in runs),
            )
            for topic, runs in ((short, [before, after]), (long, [whole]))
        ],
    )
    rate = whole.rate / median([before.rate, after.rate])
    peak = whole.peak_megabytes
    memory = peak / median([before.peak_megabytes, after.peak_megabytes])
    return [
        verdict("rate on ten times the backlog", f"{rate:.2f} times", "at least 0.9", rate >= 0.9),
        verdict("memory on it", f"{memory:.2f} times", "at most 1.1", memory <= 1.1),
        verdict("peak memory", f"{peak:.0f} MB", "under 500 MB", peak < 500),
    ]


def shapes(rig):
    rows, ratios = [], {}
    for shape, arguments in SHAPES.items():
        topic = rig.warm_up(rig.backlog(*arguments))
        ours, theirs = rig.interleaved(
            [SERVICE, river("confluent")],
            lambda contender, topic=topic: rig.drain(contender, topic, seconds=2).rate,
            rounds=min(2, rig.options.rounds),
        ).values()
        rows.append((shape, spread(ours), spread(theirs)))
        ratios[shape] = median(ours) / median(theirs)
    print("river runs GaussianNB on the numeric features only, or BagOfWords and MultinomialNB.\n")
    table(["stream", "stream-nb, records/s", "river record by record, records/s"], rows)
    return [
        verdict(f"{shape} against river", f"{ratio:.1f} times", "3 times", ratio >= 3)
        for shape, ratio in ratios.items()
    ]
