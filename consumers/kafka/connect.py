"""Connecting to Kafka with the client that the settings name."""

from importlib.util import find_spec

from stream_nb.errors import missing_extra

from ..config.kafka import KafkaSettings
from .port import Cluster


def connect(settings: KafkaSettings) -> Cluster:
    """Connect with the configured client, or raise an error that says why no broker lets it in.

    Only that client is imported: confluent-kafka is optional, and both are slow to load.
    """
    if settings.client == "confluent":
        if not find_spec("confluent_kafka"):
            raise missing_extra('kafka.client = "confluent"', "fast")
        from .confluent.cluster import ConfluentCluster

        return ConfluentCluster(settings)
    from .python.cluster import PythonCluster

    return PythonCluster(settings)
