"""The transactional ids of a service. All begin with `<name>-`, which its ACL grants.

No name or topic holds a colon, so no two services or partitions have the same id.
"""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from ..config.service import Config
from ..kafka.port import Cluster, Partition, Writer
from .ledger import Ledger


def admin_writer(cluster: Cluster, name: str) -> Writer:
    """Return the `model` commands' transactional writer. Taking it fences any other command."""
    return cluster.writer(f"{name}-:admin")


def spare_id(name: str) -> str:
    """Return the id that `check` tries: no worker or command has it, so it fences none."""
    return f"{name}-:check"


def fence(cluster: Cluster, name: str, partitions: list[Partition]) -> Writer:
    """Abort whatever a dead owner left open under any of these ids; keep the first one's writer."""
    first, *others = (f"{name}-:{topic}:{number}" for topic, number in partitions)
    _abort(cluster, others)
    return cluster.writer(first)


def fence_format_1(cluster: Cluster, config: Config, ledger: Ledger) -> None:
    """Abort the Kafka transactions that workers of the first release left open, after an upgrade.

    They would block readers. That release had other transactional ids, which another service may
    share, so this is done only once: a config in the learning log shows that a newer worker ran.
    """
    log = Partition(config.log_topic, 0)
    if ledger.config or not cluster.offsets([log], "latest")[log]:
        return
    ids = [
        f"{config.name}-{topic}-{number}"
        for topic in config.subscriptions
        for number in range(cluster.partition_count(topic) or 0)
    ]
    ids += [f"{config.name}-{topic}-{number}" for topic, number in ledger.offsets]
    _abort(cluster, {*ids, f"{config.name}-admin"})


def _abort(cluster: Cluster, ids: Iterable[str]) -> None:
    """Abort any open transaction under these ids, by taking each id over."""
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda id: cluster.writer(id).close(), ids))
