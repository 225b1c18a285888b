"""Taking over partitions: fence their last owners, then find where each one resumes."""

from concurrent.futures import ThreadPoolExecutor

import structlog

from stream_nb.errors import StreamNBError

from ..clock import Clock
from ..config import Config
from ..kafka.port import Cluster, Offsets, Partition, Writer, partitions_of
from ..model_store.learning_log import ENTRY, Start, store_offsets
from ..model_store.replica import Replica, StateLostError
from ..times import parse_moment

log = structlog.get_logger()


def fence(cluster: Cluster, name: str, partitions: list[Partition]) -> Writer:
    """Abort whatever a dead owner left open under any of these ids; keep the first one's writer."""
    first, *others = (f"{name}-{topic}-{number}" for topic, number in partitions)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda id: cluster.writer(id).close(), others))
    return cluster.writer(first)


def resume_offsets(
    cluster: Cluster,
    config: Config,
    replica: Replica,
    writer: Writer,
    partitions: list[Partition],
    clock: Clock,
) -> Offsets:
    """The learning log decides, since it alone agrees with the model and never expires."""
    committed = cluster.committed_offsets(config.name, partitions)
    # Only the high watermark is sure to be past the last owner's final transaction.
    replica.catch_up("latest")
    if committed and not replica.offsets:
        raise StateLostError(
            f"group {config.name!r} has committed offsets, but {config.log_topic!r} has no trace"
            " of them, so that topic was deleted or another application uses the group"
        )
    if not replica.offsets.keys() >= set(partitions):
        entry = Start(store_offsets(_start_offsets(cluster, config, replica.offsets, clock)))
        writer.begin()
        offset = writer.append(replica.log, b"start", ENTRY.seal(entry))
        writer.commit()
        replica.catch_up(offset + 1)

    offsets = {partition: replica.offsets[partition] for partition in partitions}
    first, end = cluster.offsets(partitions, "earliest"), cluster.offsets(partitions, "latest")
    for partition, stored in offsets.items():
        moved = committed.get(partition, stored)
        details = {"partition": str(partition), "stored": stored, "group": moved}
        if stored < moved <= end[partition]:
            log.warning("the group's offset was moved forward; skipping to it", **details)
            offsets[partition] = moved
        elif moved < stored:
            log.warning("ignoring a rewound group offset, which would learn twice", **details)
        if not first[partition] <= offsets[partition] <= end[partition]:
            _accept_loss(config, partition, offsets[partition], first[partition], end[partition])
            offsets[partition] = first[partition]
    return offsets


def _start_offsets(cluster: Cluster, config: Config, known: Offsets, clock: Clock) -> Offsets:
    """`topics.start` for a new topic; the beginning for a partition added to a known one."""
    new = [p for p in partitions_of(cluster, config.subscriptions) if p not in known]
    known_topics = {config.join_topic, *(partition.topic for partition in known)}
    offsets = cluster.offsets(new, "earliest")
    start = config.topics.start
    if start != "earliest":
        offsets |= cluster.offsets(
            [partition for partition in new if partition.topic not in known_topics],
            "stable" if start == "latest" else parse_moment(start, clock.time()),
        )
    return offsets


def _accept_loss(config: Config, partition: Partition, offset: int, first: int, end: int) -> None:
    cause = "records expired unread" if offset < first else "the topic was recreated or truncated"
    loss = f"{partition} must resume at offset {offset}, but runs from {first} to {end}: {cause}"
    if not config.topics.skip_lost_input:
        raise StreamNBError(
            f"{loss}. To accept the loss and go on from offset {first}, start once with"
            " STREAM_NB_TOPICS__SKIP_LOST_INPUT=true."
        )
    log.error("skipping lost input", loss=loss)
