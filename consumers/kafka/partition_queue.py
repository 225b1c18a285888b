"""Merging partitions in time order: the queue that a worker and a replay keep for each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_nb.records.batch import Indices
from stream_nb.records.blobs import total_bytes
from stream_nb.records.messages import NO_MESSAGES, Messages, concatenate_messages


class Timed(NamedTuple):
    """Messages, each with the time in milliseconds by which it is merged."""

    messages: Messages
    times: Indices


class PartitionQueue:
    """One partition's polled messages that wait for their turn.

    Its reader sets `times`. They never fall, since a partition keeps its own order. The last
    messages may have no time yet, and cannot leave until they get one.
    """

    def __init__(self) -> None:
        self.messages = NO_MESSAGES
        self.times = np.empty(0, np.int64)
        self.bytes = 0

    def append(self, polled: Messages) -> None:
        """Queue newly polled messages. The caller then extends `times`."""
        self.messages = concatenate_messages([self.messages, polled]) if self.messages else polled
        self.bytes += message_bytes(polled)

    def count_until(self, time: int) -> int:
        """Count the messages whose time is at most `time`."""
        return int(self.times.searchsorted(time, "right"))

    def pop(self, count: int) -> Timed:
        """Remove the first messages, and return them."""
        popped = Timed(self.messages.take(slice(count)), self.times[:count])
        self.messages = self.messages.take(slice(count, None))
        self.times = self.times[count:]
        self.bytes -= message_bytes(popped.messages)
        return popped


def merge_by_time(parts: Sequence[Timed]) -> Timed:
    """Merge one or more parts. Between equal times, the earlier part comes first."""
    messages = concatenate_messages([part.messages for part in parts])
    times = np.concatenate([part.times for part in parts])
    order = np.argsort(times, kind="stable")
    return Timed(messages.take(order), times[order])


def message_bytes(messages: Messages) -> int:
    """Count the bytes of the keys, values and headers."""
    return messages.size + total_bytes(messages.keys)
