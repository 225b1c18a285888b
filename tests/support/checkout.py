"""Callers of POST /events."""

import itertools
import json
import random
import threading
import time
from collections import Counter, deque
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

from support.streams import mixed_records
from support.topics import as_bytes

CALLERS = 4
LABEL_WITHIN_S = 20  # of an event's first attempt, so that it is surely within `labels.wait`
# Together they stay within the ten minutes for which an id is remembered.
REPEAT_WITHIN_S = 120
GIVE_UP_S = 300


def post(url, body, path="/events", timeout=30, **headers):
    """The status and the parsed answer. Without a body it is a GET."""
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=timeout)) as client:
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        client.request("GET" if body is None else "POST", path, data, headers)
        response = client.getresponse()
        is_json = response.headers["Content-Type"] == "application/json"
        return response.status, (json.loads if is_json else bytes.decode)(response.read())


class Callers:
    """Threads that send each event to any worker until it is answered, and some again later.

    Each attempt's records carry its number, so the topic shows which attempts reached it.
    """

    def __init__(self, service, urls, seed, marks):
        self._service = service
        self._urls = urls
        self._seed = seed
        self._marks = marks
        self._late = "labels" in service.settings
        self._producer = service.topics.producer()
        self._stop = threading.Event()
        self._ids = itertools.count()
        self._attempts = itertools.count()
        self._threads = [
            threading.Thread(target=self._call, args=(n,), daemon=True) for n in range(CALLERS)
        ]
        self.records = []
        self.answers = {}
        self.uncounted = set()  # the attempts that were told so
        self.statuses = Counter()
        self.faults = []

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, failure, *_):
        self._stop.set()
        for thread in [] if failure else self._threads:
            thread.join()
        assert failure or self._producer.flush(120) == 0

    def _call(self, number):
        rng = random.Random(f"{self._seed}-caller-{number}")
        recent = deque(maxlen=50)
        while not self._stop.wait(rng.uniform(0, 0.2)):
            started = time.monotonic()
            answered = [record for at, record in recent if at > started - REPEAT_WITHIN_S]
            again = [rng.choice(answered)] if answered and rng.random() < 0.3 else []
            new = mixed_records(rng.choice([1, 1, 1, 5]), rng.random())
            labels = {}
            for record in new:
                record["id"] = f"e{next(self._ids)}"
                if self._late and "label" in record and rng.random() < 0.8:
                    labels[record["id"]] = record.pop("label")
            with self._marks.marking(new, rng) as marked:
                self.records += marked
                self._insist(marked + again, rng)
            recent += [(started, record) for record in marked]
            for id, label in labels.items() if time.monotonic() < started + LABEL_WITHIN_S else ():
                self._producer.produce(self._service.labels, as_bytes({"id": id, "label": label}))
            self._producer.poll(0)

    def _insist(self, records, rng):
        deadline = time.monotonic() + GIVE_UP_S
        while time.monotonic() < deadline:
            attempt = next(self._attempts)
            body = [record | {"attempt": attempt} for record in records]
            patience = rng.choice([0.02, 2, 10, 10])  # some hang up before any answer can come
            try:
                status, answer = post(rng.choice(self._urls()), body, timeout=patience)
            except (OSError, HTTPException, IndexError):  # dead, paused, or all are starting
                status = answer = None
            self.statuses[f"503 {answer['reason']}" if status == 503 else status] += 1
            if status == 200:
                for record, told in zip(records, answer, strict=True):
                    if self.answers.setdefault(record["id"], told) != told:
                        self.faults.append(f"another answer to a retry: {told}")
                return
            if status == 503 and answer["counted"] == "no":
                self.uncounted.add(attempt)
            elif status not in (None, 503):
                self.faults.append(f"status {status}: {answer}")
            time.sleep(0.2)
        self.faults.append(f"no answer within {GIVE_UP_S} s: {records}")
