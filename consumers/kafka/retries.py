"""Recognising retries in `<name>.events`, which holds every request to POST /events as it came.

Its own service, a candidate and a replay all drop the same messages, so each counts an event once.
"""

import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager

import numpy as np

from stream_nb.errors import StreamNBError
from stream_nb.records.messages import Messages

from ..config.service import EVENTS_SUFFIX
from ..runtime.clock import Clock
from .partition_log import scan_all
from .port import Cluster, Partition

# Marks a request, whose key is its record's id. A user's own topic may end in `.events` too.
REQUEST_HEADER = ("stream-nb-request", b"")
REMEMBERED_S = 600  # from an id's last request
_MARGIN_S = 60  # since requests are dated by the clocks of several workers

_TABLE = """
PRAGMA journal_mode = OFF;
CREATE TABLE ids (topic TEXT, id BLOB, time INTEGER, answer BLOB, PRIMARY KEY (topic, id));
CREATE INDEX by_age ON ids (topic, time);
"""
_FIND = "UPDATE ids SET time = max(time, ?) WHERE topic = ? AND id = ? AND time >= ?"
_PUT = "REPLACE INTO ids VALUES (?, ?, ?, ?)"

Answers = dict[bytes, bytes]  # by id


class Retries:
    """The ids of recent requests, with their answers, in a scratch file that is rebuilt from Kafka.

    Memory holds only SQLite's cache of 2 MB. Ids age by the requests' own timestamps, so a retry
    is recognised however late it is read.
    """

    def __init__(
        self,
        cluster: Cluster,
        answered_in: Mapping[Partition, Partition] | None = None,
        on_progress: Callable[[], None] = lambda: None,
        clock: Clock = time,
    ) -> None:
        """Start empty. `answered_in` says where the reader itself writes a partition's answers."""
        self._cluster = cluster
        self._answered_in = answered_in or {}
        self._on_progress = on_progress
        self._clock = clock
        self._rebuilt: set[Partition] = set()
        self._ids = sqlite3.connect("", check_same_thread=False)  # a file that no name leads to
        self._ids.executescript(_TABLE)

    def split(self, messages: Messages) -> tuple[Messages, Messages]:
        """Return the messages that count, and the retries. Give each message only once."""
        if not any(each.topic.endswith(EVENTS_SUFFIX) for each in messages.partitions):
            return messages, messages.take(slice(0))
        is_retry = np.zeros(len(messages), np.bool_)
        for partition, rows in messages.rows_by_partition():
            own = messages.take(rows)
            if partition.topic.endswith(EVENTS_SUFFIX) and own.may_have_header(REQUEST_HEADER[0]):
                with self._writing():
                    is_retry[rows] = self._enter(partition, own)
        return messages.take(np.flatnonzero(~is_retry)), messages.take(np.flatnonzero(is_retry))

    def remember(self, topic: str, answers: Answers) -> None:
        """Keep the answers to requests that `split` has let through."""
        rows = ((answer, topic, id) for id, answer in answers.items())
        with self._writing():
            self._ids.executemany("UPDATE ids SET answer = ? WHERE topic = ? AND id = ?", rows)

    def answer(self, topic: str, id: bytes) -> bytes | None:
        """Return the remembered answer, or None while the id's first request has none yet."""
        query = "SELECT max(answer) FROM ids WHERE topic = ? AND id = ?"
        found: bytes | None = self._ids.execute(query, (topic, id)).fetchone()[0]
        return found

    def clear(self) -> None:
        """Forget everything, because another reader may take the partitions for a while."""
        self._rebuilt.clear()
        with self._writing():
            self._ids.execute("DELETE FROM ids")

    def close(self) -> None:
        self._ids.close()

    def _enter(self, partition: Partition, messages: Messages) -> list[bool]:
        """Note each request's id and time, and return for each message whether it is a retry."""
        topic = partition.topic
        # A worker whose clock is far ahead must not age all other ids.
        times = np.minimum(messages.times, round(self._clock.time() * 1000)).tolist()
        oldest = min(times) - (REMEMBERED_S + _MARGIN_S) * 1000
        if partition not in self._rebuilt:
            self._rebuild(partition, oldest, messages.offsets.item(0))
        self._ids.execute("DELETE FROM ids WHERE topic = ? AND time < ?", (topic, oldest))
        is_retry = []
        for message, at in zip(messages, times, strict=True):
            known = False
            if message.key and REQUEST_HEADER in message.headers:
                since = at - REMEMBERED_S * 1000
                known = bool(self._ids.execute(_FIND, (at, topic, message.key, since)).rowcount)
                if not known:
                    self._ids.execute(_PUT, (topic, message.key, at, None))
            is_retry.append(known)
        return is_retry

    def _rebuild(self, partition: Partition, since: int, position: int) -> None:
        """Load the ids from a time on: the committed answers, or the requests before `position`."""
        answers = self._answered_in.get(partition)
        source = answers or partition
        start = self._cluster.offsets([source], max(since, 0))[source]
        # Only the high watermark is sure to be past the last owner's final transaction.
        end = self._cluster.offsets([source], "latest")[source] if answers else position
        self._rebuilt.add(partition)
        if start >= end:
            return
        with closing(self._cluster.reader()) as reader:
            reader.seek({source: start})
            for polled in scan_all(reader, {source: end}):
                rows = (
                    (partition.topic, each.key, at, each.value if answers else None)
                    for each, at in zip(polled, polled.times.tolist(), strict=True)
                    if each.offset < end and (answers or REQUEST_HEADER in each.headers)
                )
                self._ids.executemany(_PUT, rows)
                self._on_progress()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Make one transaction of the changes, and explain a full or missing disk."""
        try:
            with self._ids:
                yield
        except sqlite3.OperationalError as error:
            raise StreamNBError(
                f"cannot keep the ids of POST /events in a scratch file: {error}. Set TMPDIR to a"
                " folder with room."
            ) from None
