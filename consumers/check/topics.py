"""Checking that the inputs exist, and that the service's own topics fit or could be created."""

from collections.abc import Iterator
from contextlib import suppress

from stream_nb.errors import StreamNBError

from ..config.service import Config
from ..kafka.port import Cluster
from ..kafka.service_topics import (
    TopicSpec,
    input_partitions,
    join_specs,
    output_specs,
    request_specs,
    request_topic,
    require_fit,
    state_specs,
    topic_warnings,
)
from .findings import Finding, Result, findings


def own_topics(config: Config) -> list[str]:
    """List the service's topics that this config uses: the join's only if it has [labels]."""
    return [spec.topic for spec in _specs(config, 1, 1)]


def check_inputs(cluster: Cluster, config: Config) -> Iterator[Finding]:
    """Check that each input topic exists."""
    for topic in config.inputs:
        yield from findings("input", topic, _check_input(cluster, config, topic))


def check_own_topics(cluster: Cluster, config: Config) -> Iterator[Finding]:
    """Check each topic that `serve` would write to, with the partitions that it would ask for."""
    widest = max((_known_partitions(cluster, topic) for topic in config.inputs), default=0) or 1
    joining = _known_partitions(cluster, config.join_topic) if config.labels else 0
    for spec in _specs(config, widest, joining or widest):
        yield from findings("topic", spec.topic, _check_own_topic(cluster, config, spec))


def _specs(config: Config, widest_input: int, join_partitions: int) -> list[TopicSpec]:
    """Describe all the topics that `serve` would create for this config."""
    join = join_specs(config, join_partitions) if config.labels else []
    return [
        *state_specs(config),
        *output_specs(config, widest_input),
        *join,
        *request_specs(config),
    ]


def _known_partitions(cluster: Cluster, topic: str) -> int:
    """Return the topic's number of partitions, or 0 if it is missing or cannot be looked up."""
    with suppress(StreamNBError):  # that topic's own line reports it
        return cluster.partition_count(topic) or 0
    return 0


def _check_input(cluster: Cluster, config: Config, topic: str) -> Iterator[Result]:
    yield "ok", f"{input_partitions(cluster, config, topic)} partition(s)"


def _check_own_topic(cluster: Cluster, config: Config, spec: TopicSpec) -> Iterator[Result]:
    """Check an existing topic's settings, or ask Kafka whether a missing one could be created."""
    count = cluster.partition_count(spec.topic)
    if count is None:
        request_topic(spec, cluster.rehearse_topic)
        yield "ok", f"`serve` may create it, with {spec.partitions} partition(s)"
        return
    settings = cluster.topic_config(spec.topic)
    require_fit(spec, count, settings)
    if not settings:
        yield "not checked", "its settings, which this user may not read"
        return
    warnings = list(topic_warnings(cluster, config, [spec.topic]))
    for warning in warnings:
        yield "warning", warning
    if not warnings:
        yield "ok", f"{count} partition(s), and its settings fit"
