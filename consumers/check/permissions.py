"""The ACLs of docs/security.md, held against what the broker says that this user may do."""

from collections.abc import Callable, Iterator

from ..config.service import Config
from ..kafka.port import Cluster
from .findings import Finding, Verdict, findings
from .topics import own_topics

_WITHOUT = {
    "Delete": "the topic is never trimmed, and grows for ever",
    "DescribeConfigs": "a worker cannot check the topic's retention and message size",
}


def check_permissions(cluster: Cluster, config: Config) -> Iterator[Finding]:
    state = {config.log_topic, config.snapshots_topic, config.join_topic, config.waiting_topic}
    needs = {topic: ["Read"] for topic in config.inputs} | {
        topic: ["Read", "Write", "Delete"] if topic in state else ["Write"]
        for topic in own_topics(config)
    }
    for topic, needed in needs.items():
        advised = [] if topic in config.inputs else ["DescribeConfigs"]
        verdicts = _compare(cluster.topic_operations, "topic", topic, needed, advised)
        yield from findings("ACLs", topic, verdicts)
    verdicts = _compare(cluster.group_operations, "group", config.name, ["Read"], [])
    yield from findings("ACLs", f"group {config.name}", verdicts)


def _compare(
    ask: Callable[[str], set[str] | None],
    kind: str,
    name: str,
    needed: list[str],
    advised: list[str],
) -> Iterator[Verdict]:
    if (allowed := ask(name)) is None:
        reason = f"the cluster does not tell, as for a {kind} that does not exist yet"
        yield "not checked", f"{', '.join(needed)}: {reason}"
    elif missing := [operation for operation in needed + advised if operation not in allowed]:
        effect = f", so {_WITHOUT[missing[0]]}" if missing[0] in _WITHOUT else ""
        operations = " ".join(f"--operation {operation}" for operation in missing)
        yield (
            "failed" if missing[0] in needed else "warning",
            f"this user lacks {', '.join(missing)}{effect}. Grant it: kafka-acls.sh --add"
            f" --allow-principal User:NAME {operations} --{kind} {name}",
        )
    else:
        yield "ok", ", ".join(needed + advised)
