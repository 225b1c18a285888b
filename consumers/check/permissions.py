"""The documented ACLs, held against what the broker says that this user may do."""

from collections.abc import Callable, Iterator

from ..config.service import Config
from ..kafka.port import Cluster
from ..kafka.service_topics import request_specs
from .findings import Finding, Result, findings
from .topics import own_topics

_EFFECT_OF_LACKING = {
    "Delete": "the topic is never trimmed, and grows for ever",
    "DescribeConfigs": "a worker cannot check the topic's retention and message size",
}


def check_permissions(cluster: Cluster, config: Config) -> Iterator[Finding]:
    """Check this user's ACLs on each input, each of the service's topics, and its group."""
    state = {config.log_topic, config.snapshots_topic, config.join_topic, config.waiting_topic}
    needs = {topic: ["Read"] for topic in config.inputs} | {
        topic: ["Read", "Write", "Delete"] if topic in state else ["Write"]
        for topic in own_topics(config)
    }
    needs |= {spec.topic: ["Read", "Write"] for spec in request_specs(config)}
    for topic, needed in needs.items():
        advised = [] if topic in config.inputs else ["DescribeConfigs"]
        results = _check_operations(cluster.topic_operations, "topic", topic, needed, advised)
        yield from findings("ACLs", topic, results)
    results = _check_operations(cluster.group_operations, "group", config.name, ["Read"], [])
    yield from findings("ACLs", f"group {config.name}", results)


def _check_operations(
    allowed_on: Callable[[str], set[str] | None],
    kind: str,
    name: str,
    needed: list[str],
    advised: list[str],
) -> Iterator[Result]:
    """Compare what this user may do to one topic or group with what a worker does.

    Lacking a `needed` operation is a failure, and lacking an `advised` one a warning. Either
    comes with the command that grants it.
    """
    allowed = allowed_on(name)
    if allowed is None:
        reason = f"the cluster does not tell, as for a {kind} that does not exist yet"
        yield "not checked", f"{', '.join(needed)}: {reason}"
        return
    missing = [operation for operation in needed + advised if operation not in allowed]
    if not missing:
        yield "ok", ", ".join(needed + advised)
        return
    worst = missing[0]
    effect = f", so {_EFFECT_OF_LACKING[worst]}" if worst in _EFFECT_OF_LACKING else ""
    operations = " ".join(f"--operation {operation}" for operation in missing)
    yield (
        "failed" if worst in needed else "warning",
        f"this user lacks {', '.join(missing)}{effect}. Grant it: kafka-acls.sh --add"
        f" --allow-principal User:NAME {operations} --{kind} {name}",
    )
