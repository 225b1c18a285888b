"""Taking over partitions: where each one resumes."""

import structlog

from stream_nb.errors import StreamNBError

from ..config.moments import parse_moment
from ..config.service import Config
from ..kafka.port import (
    NO_EPOCH,
    Assignment,
    Cluster,
    Epochs,
    Offsets,
    Partition,
    Position,
    Positions,
    Writer,
    partitions_of,
)
from ..model_store.learning_log import ENTRY, Entry, Recreated, Start, Step, store_offsets
from ..model_store.replica import Replica, StateLostError
from ..runtime.clock import Clock
from .topic_watch import TopicWatch

log = structlog.get_logger()


def resume_positions(
    cluster: Cluster,
    config: Config,
    replica: Replica,
    topics: TopicWatch,
    writer: Writer,
    assignment: Assignment,
    clock: Clock,
) -> Positions:
    """Decide where each newly assigned partition resumes, and log any start that is new.

    The learning log's offsets decide, since the log alone agrees with the model and never expires.
    They yield only to a topic that was recreated or truncated, or to a group offset that was moved
    forward.
    """

    def record(
        entry: Entry, group_offsets: Offsets | None = None, epochs: Epochs | None = None
    ) -> None:
        """Commit an entry to the learning log, with any group offsets, and read it back."""
        writer.begin()
        offset = writer.append(replica.log, b"start", ENTRY.seal(entry))
        writer.commit(group_offsets, assignment, epochs)
        replica.catch_up(offset + 1)

    partitions = assignment.partitions
    ledger = replica.ledger
    ids_before = dict(ledger.topic_ids)
    committed = cluster.committed_positions(config.name, partitions)
    # Only the high watermark is sure to be past the last owner's final transaction.
    replica.catch_up("latest")
    replica.require_own_name()
    topics.require_same()
    if committed and not ledger.offsets:
        raise StateLostError(
            f"group {config.name!r} has committed offsets, but {config.log_topic!r} has no trace"
            " of them, so that topic was deleted or another application uses the group"
        )
    for topic in ledger.recreated(topics.ids):
        first = _accept_new_topic(cluster, config, topic, ledger.offsets)
        entry = Recreated(topic, ledger.topic_ids[topic], topics.ids[topic], store_offsets(first))
        record(entry, first)  # or the group's old offsets would look like a wish to skip
    if set(partitions) - ledger.offsets.keys() or topics.ids.keys() - ledger.topic_ids.keys():
        starts = _start_offsets(cluster, config, ledger.offsets, clock)
        record(Start(store_offsets(starts), topics.ids))
    renewed = ledger.recreated(ids_before)
    committed = {p: at for p, at in committed.items() if p.topic not in renewed}
    rewound = _rewound(cluster, config, ledger.offsets, committed)
    if rewound:
        offsets = {partition: at.offset for partition, at in rewound.items()}
        step = Step(store_offsets(offsets), replica.model.mode, topic_ids=topics.ids)
        record(step, offsets, {partition: at.epoch for partition, at in rewound.items()})
        committed |= rewound
    stored = {partition: ledger.offsets[partition] for partition in partitions}
    reconciled = _reconcile_offsets(
        cluster, config, stored, {p: at.offset for p, at in committed.items()}
    )
    unmoved = {p: at for p, at in committed.items() if at.offset == stored[p] == reconciled[p]}
    return {partition: Position(offset) for partition, offset in reconciled.items()} | unmoved


def _rewound(cluster: Cluster, config: Config, stored: Offsets, committed: Positions) -> Positions:
    """Return where to resume each partition whose log was truncated below its stored offset."""
    verifiable = {
        partition: position
        for partition, position in committed.items()
        if position.offset == stored[partition] and position.epoch != NO_EPOCH
    }
    rewound = {}
    for partition, diverged in cluster.divergences(verifiable).items():
        loss = f"{partition} must resume at offset {stored[partition]}, but"
        if diverged is None:
            first = cluster.offsets([partition], "earliest")[partition]
            _accept_loss(config, f"{loss} its log was replaced by an older or another one", first)
            rewound[partition] = Position(first)
            continue
        if partition.topic in config.inputs:
            log.error(
                "the input's log was truncated; reading on from where it diverged",
                partition=str(partition),
                stored=stored[partition],
                diverged=diverged,
            )
        else:
            _accept_loss(config, f"{loss} its log was truncated at {diverged}", diverged)
        rewound[partition] = Position(diverged, verifiable[partition].epoch)
    return rewound


def _reconcile_offsets(
    cluster: Cluster, config: Config, offsets: Offsets, committed: Offsets
) -> Offsets:
    """Adjust the stored offsets to the group's, and to what the partitions still hold.

    A group offset that an operator moved forward is followed; one moved back is not, or records
    would be learned twice. An offset outside its partition means lost input, which raises unless
    allowed.
    """
    partitions = list(offsets)
    first = cluster.offsets(partitions, "earliest")
    end = cluster.offsets(partitions, "latest")
    for partition, stored in offsets.items():
        moved = committed.get(partition, stored)
        details = {"partition": str(partition), "stored": stored, "group": moved}
        if stored < moved <= end[partition]:
            log.warning("the group's offset was moved forward; skipping to it", **details)
            offsets[partition] = moved
        elif moved < stored:
            log.warning("ignoring a rewound group offset, which would learn twice", **details)
        offset = offsets[partition]
        low = first[partition]
        high = end[partition]
        if not low <= offset <= high:
            cause = "records expired unread" if offset < low else "it was recreated or truncated"
            loss = f"{partition} must resume at offset {offset}, but runs from {low} to {high}"
            _accept_loss(config, f"{loss}: {cause}", low)
            offsets[partition] = low
    return offsets


def _start_offsets(cluster: Cluster, config: Config, known: Offsets, clock: Clock) -> Offsets:
    """Choose the first offsets of partitions that have never been read.

    A new topic starts at `topics.start`. A partition that was added to a known topic starts at its
    beginning, since all its records are new.
    """
    new = [p for p in partitions_of(cluster, config.subscriptions) if p not in known]
    own_topics = set(config.subscriptions) - set(config.inputs)
    known_topics = {*own_topics, *(partition.topic for partition in known)}
    offsets = cluster.offsets(new, "earliest")
    start = config.topics.start
    if start != "earliest":
        offsets |= cluster.offsets(
            [partition for partition in new if partition.topic not in known_topics],
            "stable" if start == "latest" else parse_moment(start, clock.time()),
        )
    return offsets


def _accept_new_topic(cluster: Cluster, config: Config, topic: str, stored: Offsets) -> Offsets:
    """Return the first offsets of a recreated topic, or raise unless losing input is allowed."""
    if topic == config.waiting_topic:  # deleting it is the remedy for a damaged one
        log.error("the topic was deleted; the events that waited in it are lost", topic=topic)
        return {}
    first = cluster.offsets(partitions_of(cluster, [topic]), "earliest")
    partition = Partition(topic, 0)
    loss = (
        f"{partition} must resume at offset {stored.get(partition, 0)}, but the topic was deleted"
        " and recreated, and whatever was unread in it is lost"
    )
    _accept_loss(config, loss, first[partition])
    return first


def _accept_loss(config: Config, loss: str, first: int) -> None:
    """Log that input was lost if `topics.skip_lost_input` allows it, and otherwise stop."""
    if not config.topics.skip_lost_input:
        raise StreamNBError(
            f"{loss}. To accept the loss and go on from offset {first}, start once with"
            " STREAM_NB_TOPICS__SKIP_LOST_INPUT=true."
        )
    log.error("skipping lost input", loss=loss)
