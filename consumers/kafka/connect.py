"""Picks the client that the settings name."""

from importlib.util import find_spec

from stream_nb.errors import InputError

from .port import Cluster
from .settings import KafkaSettings


def connect(settings: KafkaSettings) -> Cluster:
    """Raises, naming the cause, when no broker lets this client in."""
    if settings.client == "confluent":
        if not find_spec("confluent_kafka"):
            raise InputError(
                'kafka.client = "confluent" needs the `fast` extra. Install it from the'
                ' project\'s folder with: pip install ".[fast]"'
            )
        from .confluent.cluster import ConfluentCluster

        return ConfluentCluster(settings)
    from .python.cluster import PythonCluster

    return PythonCluster(settings)
