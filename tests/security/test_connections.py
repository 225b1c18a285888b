import uuid
from contextlib import closing

import pytest
from security.cluster import IMPATIENT, KEY_PASSWORD, PASSWORD, PLAIN_PASSWORD
from support.topics import wait_for

from stream_nb.consumers.config.kafka import KafkaSettings
from stream_nb.consumers.kafka.confluent import cluster as confluent_cluster
from stream_nb.consumers.kafka.connect import connect
from stream_nb.consumers.kafka.port import Partition
from stream_nb.errors import InputError, StreamNBError


def mutual(kafka, **changes):
    files = {
        "ssl_cert_file": kafka.folder / "client.crt",
        "ssl_key_file": kafka.folder / "client.key",
    }
    return kafka.tls("MUTUAL", **files | changes)


def with_password(kafka, mechanism, password):
    return kafka.sasl(sasl_mechanism=mechanism, sasl_password=password, sasl_password_file=None)


WAYS_IN = {
    "tls": lambda k: k.tls(),
    "mutual": lambda k: k.tls("MUTUAL", ssl_cert_file=k.folder / "client.pem"),
    "key password": lambda k: mutual(k, ssl_key_password=KEY_PASSWORD),
    "key password file": lambda k: mutual(k, ssl_key_password_file=k.folder / "key-password"),
    "plain": lambda k: with_password(k, "PLAIN", PLAIN_PASSWORD),
    "scram 256": lambda k: with_password(k, "SCRAM-SHA-256", PASSWORD),
    "scram 512 password file": lambda k: k.sasl(),
}
MISTAKES = {
    "plain password": (lambda k: with_password(k, "PLAIN", "wrong-7c1f"), "sasl_username"),
    "scram password": (lambda k: with_password(k, "SCRAM-SHA-512", "wrong-7c1f"), "sasl_username"),
    "authority": (lambda k: k.tls(ssl_ca_file=k.folder / "other-ca.pem"), "ssl_ca_file"),
    "host name": (lambda k: k.tls("MISNAMED"), "for another host name"),
    "no certificate": (lambda k: k.tls("MUTUAL"), "client certificate"),
    "no tls": (lambda k: {"bootstrap_servers": k.address["TLS"]}, "security_protocol"),
    "needless tls": (lambda k: k.tls("PLAINTEXT", security_protocol="SSL"), "security_protocol"),
    "no sasl": (lambda k: k.tls("SASL", security_protocol="SSL"), "security_protocol"),
    "needless sasl": (lambda k: k.sasl(bootstrap_servers=k.address["TLS"]), "security_protocol"),
}


@pytest.fixture
def topic(secured):
    name = f"t{uuid.uuid4().hex[:8]}"
    secured.topics.create(name)
    secured.allow([("topic", name, "literal", operation) for operation in ("Read", "Write")])
    return Partition(name, 0)


def values_in(cluster, partition, count):
    values = []
    with closing(cluster.reader()) as reader:
        reader.seek({partition: 0})

        def all_read():
            values.extend(reader.poll(0.2, 1000).values)
            return len(values) >= count

        wait_for(all_read, "the records")
    return values


@pytest.mark.parametrize("way", WAYS_IN)
def test_a_record_is_written_and_read_back(secured, client, topic, way):
    with closing(connect(KafkaSettings(client=client, **WAYS_IN[way](secured)))) as cluster:
        with closing(cluster.writer()) as writer:
            writer.append(topic, b"key", b"value")
        assert values_in(cluster, topic, 1) == [b"value"]


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_refused_connection_names_its_cause(secured, client, mistake, monkeypatch):
    # What IMPATIENT does for kafka-python: this client has no such option.
    monkeypatch.setattr(confluent_cluster, "CONNECT_TIMEOUT_S", 2)
    keys, cause = MISTAKES[mistake]
    settings = KafkaSettings(client=client, options=IMPATIENT.get(client, {}), **keys(secured))
    with pytest.raises(StreamNBError, match=cause) as refused:
        connect(settings)
    assert "7c1f" not in str(refused.value)


@pytest.mark.parametrize("password", [None, "wrong-7c1f"])
def test_a_key_that_cannot_be_unlocked_is_named(secured, client, password):
    with pytest.raises(InputError, match="ssl_key_password") as refused:
        connect(KafkaSettings(client=client, **mutual(secured, ssl_key_password=password)))
    assert "7c1f" not in str(refused.value)


def test_the_host_name_check_can_be_turned_off_with_text(secured, topic):
    keys = secured.tls("MISNAMED", options={"ssl_check_hostname": "false"})
    with closing(connect(KafkaSettings(client="kafka-python", **keys))) as cluster:
        assert cluster.partition_count(topic.topic) == 1


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_input_is_read(secured, client, topic, codec):
    values = [b"%d" % number + b" again" * 1000 for number in range(50)]
    secured.topics.send(topic.topic, values, options={"compression.type": codec})
    # The broker keeps a batch as it was sent.
    (segment,) = secured.data_dir.glob(f"*/{topic.topic}-0/*.log")
    assert segment.stat().st_size < sum(map(len, values)) / 5
    with closing(connect(KafkaSettings(client=client, **secured.sasl()))) as cluster:
        assert values_in(cluster, topic, len(values)) == values


@pytest.mark.parametrize(
    "options",
    [{"max_in_flight_requests_per_connection": 9}, {"retries": 0}],
)
def test_an_option_that_the_client_rejects_is_an_input_error(secured, options):
    settings = KafkaSettings(client="kafka-python", **secured.sasl(options=options))
    with closing(connect(settings)) as cluster, pytest.raises(InputError, match=r"kafka\.options"):
        cluster.writer("unused")
