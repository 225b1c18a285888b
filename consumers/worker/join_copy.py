"""Copying a running service's waiting events, exactly as they were at one point of its log."""

from collections.abc import Callable, Iterator
from contextlib import closing

import numpy as np

from stream_nb.records.messages import Messages

from ..config.service import Config
from ..kafka.partition_log import scan_all, span
from ..kafka.port import Cluster, KafkaTroubleError, partitions_of
from ..model_store.learning_log import STEP_HEADER, Step
from ..model_store.log_reader import LogReader
from ..model_store.replica import Replica


def read_join(
    cluster: Cluster, live: Config, replica: Replica, on_progress: Callable[[], None]
) -> Iterator[Messages]:
    """Yield the messages of the join's two topics that go with the replica's model.

    The replica is moved on meanwhile, and must be left where it is at the end. Every label is then
    in just one place: the model, these messages, or the inputs past the replica's offsets.
    """
    changes = partitions_of(cluster, [live.waiting_topic])
    inboxes = partitions_of(cluster, [live.join_topic])
    with closing(cluster.reader()) as reader:
        reader.seek(cluster.offsets(changes, "earliest"))
        # Workers trim this topic, so its head is read first. A second round leaves a short tail.
        for _ in range(2):
            for messages in scan_all(reader, cluster.offsets(changes, "stable")):
                yield messages
                replica.follow()
        replica.catch_up("latest")
        unread = cluster.offsets(inboxes, "earliest")
        unread |= {inbox: replica.offsets[inbox] for inbox in inboxes if inbox in replica.offsets}
        reader.seek(unread | {partition: reader.position(partition) for partition in changes})
        tail = list(scan_all(reader, cluster.offsets([*changes, *inboxes], "latest")))
    later = _steps_after(cluster, replica, on_progress)
    for messages in tail:
        steps = [dict(message.headers).get(STEP_HEADER) or b"" for message in messages]
        if b"" in later and b"" in steps:
            raise KafkaTroubleError(
                f"workers of {live.name!r} run an older release, whose waiting events can be copied"
                " only in a quiet moment. Restart them on this release."
            )
        yield messages.take(np.flatnonzero([step not in later for step in steps]))


def _steps_after(cluster: Cluster, replica: Replica, on_progress: Callable[[], None]) -> set[bytes]:
    """Return the ids of the steps that were committed after the replica's position."""
    log = replica.log
    with closing(LogReader(cluster, log, replica.position, replica.own_key, on_progress)) as reader:
        entries = reader.until(span(cluster, log)[1])
        return {entry.id for _, entry in entries if isinstance(entry, Step)}
