"""Picks the client that the settings name."""

from importlib.util import find_spec

from stream_nb.errors import missing_extra

from ..config.kafka import KafkaSettings
from .port import Cluster


def connect(settings: KafkaSettings) -> Cluster:
    """Raises, naming the cause, when no broker lets this client in."""
    if settings.client == "confluent":
        if not find_spec("confluent_kafka"):
            raise missing_extra('kafka.client = "confluent"', "fast")
        from .confluent.cluster import ConfluentCluster

        return ConfluentCluster(settings)
    from .python.cluster import PythonCluster

    return PythonCluster(settings)
