"""The topics that a service owns, and the settings that they must have."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import structlog

from stream_nb.errors import InputError

from ..config.service import Config
from .port import (
    MAX_MESSAGE_BYTES,
    Cluster,
    KafkaRefusalError,
    TopicRefusedError,
    partitions_of,
)
from .size_limits import event_room, low_limits, message_limit

log = structlog.get_logger()

MONITORING_PARTITION = 2  # of the snapshots' topic: drift references and workers' reports

# Only what correctness needs: managed clusters refuse most other settings.
_LARGE = {"max.message.bytes": str(MAX_MESSAGE_BYTES)}
_DELETING = {"cleanup.policy": "delete"}
_FOREVER = {"retention.ms": "-1", "retention.bytes": "-1"}  # workers trim these topics themselves
_ANSWERS_KEPT_MS = 86_400_000  # at least: unread retries need them after any outage


class TopicSpec(NamedTuple):
    """How one of the service's topics is created, and what it must have if it exists already."""

    topic: str
    partitions: int
    required: dict[str, str]  # of a topic that exists, too
    preferred: dict[str, str]
    min_partitions: int = 1
    max_partitions: int | None = None


class OutputTopics(NamedTuple):
    """The partition counts and the size limits of the topics that a worker writes to."""

    partitions: dict[str, int]  # of each output
    prediction_bytes: int
    route_bytes: dict[str, int]
    dead_letter_bytes: int
    join_partitions: int
    event_bytes: int


def state_specs(config: Config) -> list[TopicSpec]:
    """Describe the learning log and the snapshots' topic, whose records must never expire."""
    compacted = _FOREVER | {"cleanup.policy": "compact,delete"}
    return [
        TopicSpec(config.log_topic, 1, _FOREVER | _DELETING, _LARGE),
        TopicSpec(config.snapshots_topic, 3, compacted, _LARGE, min_partitions=3),
    ]


def output_specs(config: Config, widest_input: int) -> list[TopicSpec]:
    """Describe the topics for predictions, routes, dead letters and drift alarms.

    `widest_input` is the most partitions that any input has, which predictions get too.
    """
    predictions = config.predictions_topic, *config.output.route_topics
    return [
        *(TopicSpec(topic, widest_input, {}, _DELETING) for topic in predictions),
        TopicSpec(config.dead_letters_topic, 1, {}, _DELETING | _LARGE),
        TopicSpec(config.drift_topic, 1, {}, _DELETING),
    ]


def join_specs(config: Config, partitions: int) -> list[TopicSpec]:
    """Describe the join's topic and the waiting topic, which pair up partition by partition.

    `partitions` is the join topic's number, or the widest input's if there is none yet.
    """
    settings = _FOREVER | _DELETING, _LARGE
    return [
        TopicSpec(config.join_topic, partitions, *settings),
        TopicSpec(config.waiting_topic, partitions, *settings, min_partitions=partitions),
    ]


def request_specs(config: Config) -> list[TopicSpec]:
    """Describe the topics of POST /events, if it is on: its requests, and their answers."""
    topics = [config.events_topic, config.answers_topic] if config.http.events else []
    return [TopicSpec(topic, 1, _DELETING, _LARGE, max_partitions=1) for topic in topics]


def prepare_state_topics(cluster: Cluster, config: Config) -> None:
    """Create the topics that store the model, or check their settings if they exist."""
    for spec in state_specs(config):
        _create_or_check(cluster, spec)


def input_partitions(cluster: Cluster, config: Config, topic: str) -> int:
    """Return an input's number of partitions. If it is missing, say how to create it.

    No worker creates a label topic: after a typo it would wait there, and assume every label.
    """
    if topic in config.label_shapes and cluster.partition_count(topic) is None:
        raise InputError(
            f"the label topic {topic!r} does not exist. Check its name in labels.sources. If it is"
            " right and no label has been sent yet, create it: stream-nb create-topics -c CONFIG"
        )
    return len(partitions_of(cluster, [topic]))


def create_event_topics(cluster: Cluster, config: Config) -> None:
    """Create the missing topics of events, for a service that nothing has been sent to yet."""
    for topic in config.topics.inputs:
        if topic not in config.label_shapes:
            _create_or_check(cluster, TopicSpec(topic, 1, {}, {}))


def create_label_topics(cluster: Cluster, config: Config) -> None:
    """Create the missing label topics, as wide as the widest topic of events, which must exist."""
    events = [topic for topic in config.topics.inputs if topic not in config.label_shapes]
    widest = max((len(partitions_of(cluster, [topic])) for topic in events), default=1)
    for topic in config.label_shapes:
        _create_or_check(cluster, TopicSpec(topic, widest, {}, {}))


def prepare_topics(cluster: Cluster, config: Config) -> OutputTopics:
    """Check the inputs, and create whichever of the service's own topics are missing."""
    widest = max(input_partitions(cluster, config, topic) for topic in config.inputs)
    prepare_state_topics(cluster, config)
    partitions = {
        spec.topic: _create_or_check(cluster, spec) for spec in output_specs(config, widest)
    }
    for spec in request_specs(config):
        _create_or_check(cluster, spec)
    join_partitions = prepare_join(cluster, config, widest)
    for warning in topic_warnings(cluster, config, config.own_topics):
        log.warning(warning)
    return OutputTopics(
        partitions,
        message_limit(cluster, config.predictions_topic),
        {topic: message_limit(cluster, topic) for topic in config.output.route_topics},
        message_limit(cluster, config.dead_letters_topic),
        join_partitions,
        event_room(cluster, config),
    )


def topic_warnings(cluster: Cluster, config: Config, topics: Sequence[str]) -> Iterator[str]:
    """Yield a warning for each setting of these topics that would refuse some records."""
    yield from low_limits(cluster, config, topics)
    if config.http.events and config.answers_topic in topics:
        kept_ms = int(cluster.topic_config(config.answers_topic).get("retention.ms", -1))
        if 0 <= kept_ms < _ANSWERS_KEPT_MS:
            yield (
                f"topic {config.answers_topic!r} has retention.ms={kept_ms}, so a retry could count"
                f" twice after an outage. Raise it: kafka-configs.sh --alter --topic"
                f" {config.answers_topic} --add-config retention.ms={_ANSWERS_KEPT_MS}"
            )
    keyed_by_input = {config.predictions_topic, config.dead_letters_topic}
    keyed_by_input.update(config.output.route_topics)
    for topic in topics:
        if topic not in keyed_by_input:
            continue
        policy = cluster.topic_config(topic).get("cleanup.policy", "")
        if "compact" in policy:
            yield (
                f"topic {topic!r} has cleanup.policy={policy}, so a record without a key would"
                " stop the worker. Unless every input has a key, change it: kafka-configs.sh"
                f" --alter --topic {topic} --add-config cleanup.policy=delete"
            )


def request_topic(spec: TopicSpec, create: Callable[[str, int, Mapping[str, str]], None]) -> None:
    """Create or rehearse a topic through `create`. If Kafka refuses, say how to do it by hand."""
    settings = spec.required | spec.preferred
    try:
        create(spec.topic, spec.partitions, settings)
    except TopicRefusedError as refusal:
        needed = " ".join(f"{key}={value}" for key, value in spec.required.items())
        raise TopicRefusedError(
            f"{refusal} Create it yourself, as the cluster allows. It needs at least"
            f" {spec.min_partitions} partition(s), and {needed or 'no setting'}."
        ) from None
    except KafkaRefusalError as refusal:
        wanted = " ".join(f"--config {key}={value}" for key, value in settings.items())
        raise KafkaRefusalError(
            f"{refusal} Or have it created: kafka-topics.sh --create --topic {spec.topic}"
            f" --partitions {spec.partitions} {wanted}"
        ) from None


def require_fit(spec: TopicSpec, partitions: int, actual: Mapping[str, str]) -> None:
    """Raise if an existing topic has too few partitions, or settings that would harm the state.

    A setting that is not in `actual` passes, since this user may not be allowed to read it.
    """
    for key, value in spec.required.items():
        found = actual.get(key, value).replace(" ", "")
        if set(found.split(",")) != set(value.split(",")):  # a list may be in any order
            raise InputError(
                f"topic {spec.topic!r} has {key}={actual[key]}, which would lose or hoard the"
                f" model's state. Set it to {value}."
            )
    if partitions < spec.min_partitions:
        raise InputError(f"topic {spec.topic!r} needs {spec.min_partitions} partitions")
    if partitions > (spec.max_partitions or partitions):
        raise InputError(
            f"topic {spec.topic!r} has {partitions} partitions, and must have"
            f" {spec.max_partitions}. If it is another application's, choose another `name`."
        )


def prepare_join(cluster: Cluster, config: Config, widest_input: int) -> int:
    """Create or check the join's two topics. Return its number of partitions, or 0 without one."""
    if not config.labels:
        if cluster.partition_count(config.waiting_topic):
            log.warning(
                "there is no [labels] section now, so events that were waiting stay unjoined"
            )
        return 0
    partitions = _create_or_check(cluster, join_specs(config, widest_input)[0])
    _create_or_check(cluster, join_specs(config, partitions)[1])
    return partitions


def _create_or_check(cluster: Cluster, spec: TopicSpec) -> int:
    """Create the topic if it is missing, or else check it. Return its number of partitions."""
    count = cluster.partition_count(spec.topic)
    if count is None:
        request_topic(spec, cluster.create_topic)
        return cluster.partition_count(spec.topic) or spec.partitions
    require_fit(spec, count, cluster.topic_config(spec.topic) if spec.required else {})
    return count
