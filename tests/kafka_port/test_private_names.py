"""A version of kafka-python that lacks a replaced method is refused."""

import pytest
from kafka.consumer.fetcher import Fetcher
from kafka.net.selector import NetworkSelector
from kafka.net.transport import KafkaTCPTransport
from kafka.producer.sender import Sender
from kafka.producer.transaction_manager import TransactionManager
from kafka.protocol.frame import KafkaBytes

from stream_nb.consumers.config.kafka import KafkaSettings
from stream_nb.consumers.kafka.python.cluster import PythonCluster
from stream_nb.errors import StreamNBError

REPLACED = [
    (Fetcher, "_append"),
    (Fetcher.PartitionRecords, "_contains_abort_marker"),
    (Fetcher.PartitionRecords, "_unpack_records"),
    (Fetcher.PartitionRecords, "take"),
    (KafkaBytes, "read"),
    (KafkaTCPTransport, "_sock_recv"),
    (NetworkSelector, "run"),
    (Sender, "_can_split"),
    (Sender, "_record_exceptions_fn"),
    (TransactionManager, "_maybe_fail_with_error"),
]


@pytest.mark.parametrize(("owner", "name"), REPLACED)
def test_start_up_fails_on_a_renamed_method(broker, monkeypatch, owner, name):
    monkeypatch.delattr(owner, name)
    with pytest.raises(StreamNBError, match=f"has no {owner.__qualname__}.{name},"):
        PythonCluster(KafkaSettings(bootstrap_servers=broker.bootstrap))
