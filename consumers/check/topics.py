"""Whether the inputs exist, and the service's own topics fit or could be created."""

from collections.abc import Iterator
from contextlib import suppress

from stream_nb.errors import StreamNBError

from ..config.service import Config
from ..kafka.port import Cluster, partitions_of
from ..kafka.service_topics import (
    TopicSpec,
    ask_for,
    join_specs,
    output_specs,
    require_fit,
    state_specs,
    topic_warnings,
)
from .findings import Finding, Verdict, findings


def own_topics(config: Config) -> list[str]:
    """Those that this config uses."""
    return [spec.topic for spec in _specs(config, 1, 1)]


def check_inputs(cluster: Cluster, config: Config) -> Iterator[Finding]:
    for topic in config.inputs:
        yield from findings("input", topic, _input(cluster, topic))


def check_own_topics(cluster: Cluster, config: Config) -> Iterator[Finding]:
    widest = max((_known_partitions(cluster, topic) for topic in config.inputs), default=0) or 1
    joining = _known_partitions(cluster, config.join_topic) if config.labels else 0
    for spec in _specs(config, widest, joining or widest):
        yield from findings("topic", spec.topic, _own_topic(cluster, config, spec))


def _specs(config: Config, widest_input: int, join_partitions: int) -> list[TopicSpec]:
    join = join_specs(config, join_partitions) if config.labels else []
    return [*state_specs(config), *output_specs(config, widest_input), *join]


def _known_partitions(cluster: Cluster, topic: str) -> int:
    with suppress(StreamNBError):  # that topic's own line reports it
        return cluster.partition_count(topic) or 0
    return 0


def _input(cluster: Cluster, topic: str) -> Iterator[Verdict]:
    yield "ok", f"{len(partitions_of(cluster, [topic]))} partition(s)"


def _own_topic(cluster: Cluster, config: Config, spec: TopicSpec) -> Iterator[Verdict]:
    if (count := cluster.partition_count(spec.topic)) is None:
        ask_for(spec, cluster.rehearse_topic)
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
