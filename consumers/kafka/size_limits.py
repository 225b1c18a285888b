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
_FRAMING = 512
_KAFKAS_DEFAULT = 1_048_588
_STATE_BYTES = 1_000_000  # log entries, snapshots and the join's changes are cut to fit this
_LABEL_BYTES = 4608  # what an event can gain while it waits


def message_limit(cluster: Cluster, topic: str, assumed: int = _KAFKAS_DEFAULT) -> int:
    """It is `assumed` when this user may not read it."""
    limit = cluster.topic_config(topic).get("max.message.bytes")
    return min(int(limit or assumed), MAX_MESSAGE_BYTES)


def message_room(cluster: Cluster, topic: str) -> int:
    """For a key and a value together."""
    return message_limit(cluster, topic) - _FRAMING


def event_room(cluster: Cluster, config: Config) -> int:
    """For a message of the join's topic, so that its events will fit the waiting topic too."""
    topics = (config.join_topic, config.waiting_topic) if config.labels else ()
    limits = (message_limit(cluster, topic, MAX_MESSAGE_BYTES) for topic in topics)
    return min(limits, default=MAX_MESSAGE_BYTES) - _FRAMING - _LABEL_BYTES


def low_limits(cluster: Cluster, config: Config, topics: Iterable[str]) -> Iterator[str]:
    """A warning for each of these topics that takes too little."""
    stop = "a large step or snapshot would stop the worker"
    risks = {
        config.log_topic: {_STATE_BYTES: stop},
        config.snapshots_topic: {_STATE_BYTES: stop},
        config.dead_letters_topic: {DEAD_LETTER_OVERHEAD: "a dead letter could stop the worker"},
    }
    if config.labels:
        unjoined = {MAX_MESSAGE_BYTES: "an event or a late label that large is not joined"}
        risks[config.join_topic] = unjoined
        risks[config.waiting_topic] = {_STATE_BYTES: stop} | unjoined
    for topic in filter(risks.__contains__, topics):
        limit = message_limit(cluster, topic, MAX_MESSAGE_BYTES)
        if risk := next((risk for needed, risk in risks[topic].items() if limit < needed), None):
            yield (
                f"topic {topic!r} has max.message.bytes={limit}, so {risk}. Raise it:"
                f" kafka-configs.sh --alter --topic {topic} --add-config"
                f" max.message.bytes={MAX_MESSAGE_BYTES}"
            )


def fit_forwards(result: StepResult, room: int) -> None:
    """An event that cannot fit is counted as unlearned, and such a label becomes a dead letter."""
    result.join.forwards = [
        (number, part)
        for number, message in result.join.forwards
        for part in ([message] if len(message) <= room else _cut(message, room, result))
    ]


def _cut(message: bytes, room: int, result: StepResult) -> Iterator[bytes]:
    forward: Forward = FORWARD.open(message)
    items = forward.unpack()
    for row, state in enumerate(items.heads["state"].tolist()):
        contexts = forward.contexts if state == WAITING else {}
        packed = items.take(slice(row, row + 1)).packed().data
        if len(alone := FORWARD.seal(Forward(forward.partitions, contexts, packed))) <= room:
            yield alone
        elif state == WAITING:
            result.join.unlearned["too_large"] += 1
        elif state == EARLY:
            error = f"this late label is over the {room:,} bytes that the join's topics take"
            result.dead_letters.append(refusal(items, row, Rejection("too_large", error)))
