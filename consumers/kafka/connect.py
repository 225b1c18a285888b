"""Picks the client that the settings name."""

from .port import Cluster
from .settings import KafkaSettings


def connect(settings: KafkaSettings) -> Cluster:
    """Raises, naming the cause, when no broker lets this client in."""
    from .python_cluster import PythonCluster

    return PythonCluster(settings)
