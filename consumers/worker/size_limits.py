"""The message sizes that the service's topics must allow, so that no record can stop it."""

from stream_nb.errors import InputError

from ..config import Config
from ..kafka.port import MAX_MESSAGE_BYTES, Cluster

DEAD_LETTER_OVERHEAD = 4096  # its headers, and Kafka's framing
_FRAMING = 512
_STATE_BYTES = 1_000_000  # log entries and snapshots are cut to fit this, and Kafka's default does


def require_room(cluster: Cluster, config: Config) -> None:
    needs = {
        config.log_topic: _STATE_BYTES,
        config.snapshots_topic: _STATE_BYTES,
        config.dead_letters_topic: DEAD_LETTER_OVERHEAD,
    }
    if config.labels:  # an event is never cut
        needs |= dict.fromkeys((config.join_topic, config.waiting_topic), MAX_MESSAGE_BYTES)
    for topic, needed in needs.items():
        if (limit := _limit(cluster, topic)) is not None and limit < needed:
            raise InputError(
                f"topic {topic!r} has max.message.bytes={limit}, and needs at least {needed}."
                f" Raise it: kafka-configs.sh --alter --topic {topic} --add-config"
                f" max.message.bytes={MAX_MESSAGE_BYTES}"
            )


def message_room(cluster: Cluster, topic: str) -> int:
    """For a key and a value together."""
    return min(_limit(cluster, topic) or _STATE_BYTES, MAX_MESSAGE_BYTES) - _FRAMING


def _limit(cluster: Cluster, topic: str) -> int | None:
    """None when this user may not read it."""
    limit = cluster.topic_config(topic).get("max.message.bytes")
    return int(limit) if limit else None
