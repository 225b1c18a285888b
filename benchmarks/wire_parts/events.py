"""POST /events beside the topic's own latency, and while a backlog drains."""

import asyncio
import json
import re
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import count, cycle, islice
from multiprocessing import get_context
from statistics import median
from urllib.parse import urlsplit

import numpy as np
from harness import verdict

from .latency import RATE, TIMED_RECORDS, WARM_UP_RECORDS, delays
from .rig import CLIENTS, stream_nb
from .tables import spread, table

REQUESTS_A_SECOND = 200
BACKLOG = 2_000_000
HEAD = b"POST /events HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
ALONE, BESIDE, EVENTS = "the topic alone", "the topic, beside requests", "/events"

_ids = count()


def bodies(source, number):
    records = (json.loads(value) for _, value in islice(cycle(source.unlabelled), number))
    return [json.dumps(record | {"id": f"e{next(_ids)}"}).encode() for record in records]


def paced_posts(url, bodies):
    """Milliseconds for each request, from when it was due. None waits for an earlier answer."""
    address = urlsplit(url)
    idle = []

    async def post(body, due):
        opened = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", address.port)
        reader, writer = opened
        writer.write(HEAD % len(body) + body)
        head = await reader.readuntil(b"\r\n\r\n")
        answer = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        if not head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(f"/events gave {answer}")
        idle.append(opened)
        return 1000 * (time.monotonic() - due)

    async def post_all():
        started = time.monotonic()
        posts = []
        for number, body in enumerate(bodies):
            due = started + number / REQUESTS_A_SECOND
            await asyncio.sleep(due - time.monotonic())
            posts.append(asyncio.create_task(post(body, due)))
        found = await asyncio.gather(*posts)
        for _, writer in idle:
            writer.close()
        return found

    return asyncio.run(post_all())


def start(service):
    """A worker that has served a record, and takes requests."""
    service.configure(http={"events": True})
    worker = service.start().reaches("records_total", 1)
    worker.wait_until(lambda: worker.get("/readyz/events")[0] == 200, "its relay")
    return worker


def light_traffic(rig, client, callers):
    """For each round, the p50 and p99 of the topic alone, then of both at once."""
    source = rig.source("elec2")
    records = source.labelled[1 : 1 + WARM_UP_RECORDS + rig.scaled(TIMED_RECORDS)]
    posted = len(records) * REQUESTS_A_SECOND // RATE
    warm_up = WARM_UP_RECORDS * REQUESTS_A_SECOND // RATE

    def measure(load):
        with rig.service(stream_nb(client), source.features) as service:
            rig.send(service.input, source.labelled[:1])
            worker = start(service)
            if load == ALONE:
                return {ALONE: delays(rig, service, records)[WARM_UP_RECORDS:]}
            posts = callers.submit(paced_posts, worker.url, bodies(source, posted))
            beside = delays(rig, service, records)[WARM_UP_RECORDS:]
            return {BESIDE: beside, EVENTS: posts.result()[warm_up:]}

    results = {}
    for rounds in rig.interleaved([ALONE, EVENTS], measure).values():
        for name in rounds[0]:
            results[name] = [np.percentile(found[name], [50, 99]) for found in rounds]
    return results


def while_draining(rig, client):
    """Milliseconds for each request, and the records a second that drained meanwhile."""
    source = rig.source("elec2")
    backlog = rig.backlog("elec2", BACKLOG)
    with rig.service(stream_nb(client), source.features, backlog.topic) as service:
        worker = start(service)
        found = []
        started = time.monotonic()
        first = worker.metric("records_total", kind="labelled")
        while worker.metric("records_total", kind="labelled") < backlog.records:
            found += paced_posts(worker.url, bodies(source, REQUESTS_A_SECOND))
        if not found:
            raise SystemExit(f"{backlog.topic} drained too soon to be timed: raise --scale")
        return found, (backlog.records - first) / (time.monotonic() - started)


def events(rig):
    rows = []
    met = []
    # The callers have a process of their own, so that they do not hold up the topic's stopwatch.
    with ProcessPoolExecutor(1, get_context("spawn")) as callers:
        callers.submit(paced_posts, "", []).result()
        for client in CLIENTS:
            results = light_traffic(rig, client, callers)
            for name, rounds in results.items():
                rows.append((f"{name}, on {client}", *map(spread, zip(*rounds, strict=True))))
            p99 = {name: median(p99 for _, p99 in rounds) for name, rounds in results.items()}
            ratio = p99[EVENTS] / p99[ALONE]
            what = f"p99 of /events against the topic alone, on {client}"
            met.append(verdict(what, f"{ratio:.2f} times", "at most 2 times", ratio <= 2))
            found, rate = while_draining(rig, client)
            what = f"the same while a backlog drains at {rate:,.0f} records/s"
            rows.append((what, *(f"{p:.1f}" for p in np.percentile(found, [50, 99]))))
            longest = f"{max(found):.0f} ms of {len(found):,}"
            met.append(
                verdict("the longest answer in the backlog", longest, "1 s", max(found) < 1000)
            )
    print(f"At {RATE:,} records/s and {REQUESTS_A_SECOND} requests/s.\n")
    table(["path", "p50, ms", "p99, ms"], rows)
    return met
