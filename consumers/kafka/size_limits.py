"""The message sizes that the service's topics allow, and fitting the join's messages to them."""

from collections.abc import Iterable, Iterator

from stream_nb.join.formats import FORWARD, Forward
from stream_nb.join.origins import refusal
from stream_nb.join.rules_kernel import EARLY, WAITING
from stream_nb.records.columns import Rejection
from stream_nb.step_result import StepResult

from ..config.service import Config
from .port import MAX_MESSAGE_BYTES, Cluster

DEAD_LETTER_OVERHEAD = 4096  # its headers, and Kafka's framing
_FRAMING = 512  # ample for what Kafka adds to a batch of one message
_KAFKAS_DEFAULT = 1_048_588  # of max.message.bytes
_STATE_BYTES = 1_000_000  # log entries, snapshots and the join's changes are cut to fit this
_LABEL_BYTES = 4608  # what an event can gain while it waits


def message_limit(cluster: Cluster, topic: str, assumed: int = _KAFKAS_DEFAULT) -> int:
    """Return the most bytes that both the topic and the client allow in a message.

    The topic's limit is taken to be `assumed` if this user may not read it.
    """
    limit = cluster.topic_config(topic).get("max.message.bytes")
    return min(int(limit or assumed), MAX_MESSAGE_BYTES)


def message_room(cluster: Cluster, topic: str) -> int:
    """Return the most bytes that a key and a value together may have in this topic."""
    return message_limit(cluster, topic) - _FRAMING


def event_room(cluster: Cluster, config: Config) -> int:
    """Return the most bytes that a message to the join may have.

    Its events must later fit the waiting topic too, even after they have gained a label.
    """
    topics = (config.join_topic, config.waiting_topic) if config.labels else ()
    limits = (message_limit(cluster, topic, MAX_MESSAGE_BYTES) for topic in topics)
    return min(limits, default=MAX_MESSAGE_BYTES) - _FRAMING - _LABEL_BYTES


def low_limits(cluster: Cluster, config: Config, topics: Iterable[str]) -> Iterator[str]:
    """Yield a warning for each of these topics whose `max.message.bytes` is too low for its job."""
    stop = "a large step or snapshot would stop the worker"
    # For each topic: a limit that it should reach, and what happens below that. The worst is first.
    risks = {
        config.log_topic: {_STATE_BYTES: stop},
        config.snapshots_topic: {_STATE_BYTES: stop},
        config.dead_letters_topic: {DEAD_LETTER_OVERHEAD: "a dead letter could stop the worker"},
    }
    if config.labels:
        unjoined = {MAX_MESSAGE_BYTES: "an event or a late label that large is not joined"}
        risks[config.join_topic] = unjoined
        risks[config.waiting_topic] = {_STATE_BYTES: stop} | unjoined
    if config.http.events:
        risks[config.answers_topic] = {_KAFKAS_DEFAULT: "a large answer would stop the worker"}
    for topic in topics:
        if topic not in risks:
            continue
        limit = message_limit(cluster, topic, MAX_MESSAGE_BYTES)
        risk = next((risk for needed, risk in risks[topic].items() if limit < needed), None)
        if risk:
            yield (
                f"topic {topic!r} has max.message.bytes={limit}, so {risk}. Raise it:"
                f" kafka-configs.sh --alter --topic {topic} --add-config"
                f" max.message.bytes={MAX_MESSAGE_BYTES}"
            )


def fit_forwards(result: StepResult, room: int) -> None:
    """Split the step's messages to the join that are over `room` bytes, so Kafka takes them."""
    result.join.forwards = [
        (number, part)
        for number, message in result.join.forwards
        for part in ([message] if len(message) <= room else _split_forward(message, room, result))
    ]


def _split_forward(message: bytes, room: int, result: StepResult) -> Iterator[bytes]:
    """Yield a message of its own for each event or label in an oversized message to the join.

    An event that is too large even alone is counted in `result` as unlearned, and such a label
    becomes a dead letter.
    """
    forward: Forward = FORWARD.open(message)
    items = forward.unpack()
    for row, state in enumerate(items.heads["state"].tolist()):
        contexts = forward.contexts if state == WAITING else {}
        packed = items.take(slice(row, row + 1)).packed().data
        alone = FORWARD.seal(Forward(forward.partitions, contexts, packed))
        if len(alone) <= room:
            yield alone
        elif state == WAITING:
            result.join.unlearned["too_large"] += 1
        elif state == EARLY:
            error = f"this late label is over the {room:,} bytes that the join's topics take"
            result.dead_letters.append(refusal(items, row, Rejection("too_large", error)))
