"""The options that both Kafka clients run with, and those that a config may not change."""

from collections.abc import Mapping
from typing import Any, Literal

from stream_nb.errors import InputError

from ..config.kafka import KafkaSettings
from . import port

Role = Literal["admin", "consumer", "producer"]

# A row: whom it is for, its name in kafka-python and in confluent-kafka, and its value. A client
# with no name in a row keeps its default. Where the clients' values differ, they are a pair.
_Row = tuple[Role | Literal["all"], str | None, str | None, Any]

_TUNING: list[_Row] = [
    ("all", "client_id", "client.id", "stream-nb"),
    ("all", "bootstrap_timeout_ms", None, port.CONNECT_TIMEOUT_S * 1000),
    ("all", "request_timeout_ms", None, 10_000),
    ("all", "reconnect_backoff_max_ms", "reconnect.backoff.max.ms", 1_000),
    # A consumer with no partition sleeps this long.
    ("all", "retry_backoff_ms", "retry.backoff.ms", (20, 5)),
    ("all", "metadata_max_age_ms", "topic.metadata.refresh.interval.ms", 30_000),
    ("all", "metrics_enabled", "enable.metrics.push", False),
    ("all", "max_request_size", "message.max.bytes", port.MAX_MESSAGE_BYTES),
    ("all", None, "socket.nagle.disable", True),
    ("consumer", "session_timeout_ms", "session.timeout.ms", port.SESSION_TIMEOUT_MS),
    ("consumer", "heartbeat_interval_ms", "heartbeat.interval.ms", port.HEARTBEAT_MS),
    ("consumer", "max_poll_interval_ms", "max.poll.interval.ms", port.MAX_POLL_INTERVAL_MS),
    # In confluent-kafka a change of partitions waits for the fetch in flight.
    ("consumer", "fetch_max_wait_ms", "fetch.wait.max.ms", (250, 100)),
    # confluent-kafka unpacks a whole fetch at once, and zstd can shrink records 4,000-fold.
    # A batch that is larger than this still arrives, alone.
    ("consumer", "fetch_max_bytes", "fetch.max.bytes", (port.MAX_POLL_BYTES, 48 * 2**10)),
    ("consumer", "max_partition_fetch_bytes", "max.partition.fetch.bytes", port.MAX_POLL_BYTES),
    ("consumer", None, "fetch.queue.backoff.ms", 5),
    ("consumer", None, "fetch.error.backoff.ms", 50),
    ("consumer", None, "queued.min.messages", 40_000),
    ("consumer", None, "queued.max.messages.kbytes", 16_000),
    ("producer", "retry_backoff_ms", None, 5),  # a transaction waits out the one before it
    ("producer", "transaction_timeout_ms", "transaction.timeout.ms", port.TRANSACTION_TIMEOUT_MS),
    ("producer", "delivery_timeout_ms", None, port.CALL_TIMEOUT_S * 1000),
    ("producer", "max_block_ms", None, port.CALL_TIMEOUT_S * 1000),
    # Near Kafka's default limit, since kafka-python sends a partition one batch at a time.
    ("producer", "batch_size", "batch.size", (850_000, 500_000)),
    ("producer", "linger_ms", "linger.ms", 100),  # every step ends with a flush
    ("producer", None, "queue.buffering.max.messages", 0),  # a step is bounded already
]
# What the guarantee rests on, and so cannot be overridden. None reserves a name without setting it.
_FIXED: list[_Row] = [
    ("all", "allow_auto_create_topics", "allow.auto.create.topics", False),
    ("consumer", "isolation_level", "isolation.level", "read_committed"),
    ("consumer", "enable_auto_commit", "enable.auto.commit", False),
    ("consumer", "auto_offset_reset", "auto.offset.reset", ("none", "error")),
    ("consumer", "group_id", "group.id", None),
    ("consumer", "group_instance_id", "group.instance.id", None),
    ("consumer", None, "enable.auto.offset.store", False),
    ("consumer", None, "enable.partition.eof", False),
    # These two as in kafka-python, so that workers on either client can share a group.
    ("consumer", None, "group.protocol", "classic"),
    ("consumer", None, "partition.assignment.strategy", "range,roundrobin"),
    ("producer", "transactional_id", "transactional.id", None),
    ("producer", "enable_idempotence", "enable.idempotence", True),
    ("producer", "acks", "acks", (-1, "all")),
    ("producer", None, "request.required.acks", None),
    ("producer", None, "partitioner", "murmur2_random"),
    ("producer", None, "delivery.report.only.error", False),
]
# These have keys under [kafka]; as options they would be ignored or get round its checks.
_HAVE_KEYS = {
    "bootstrap_servers": ("bootstrap_servers", "bootstrap.servers"),
    "security_protocol": ("security_protocol", "security.protocol"),
    "sasl_username": ("sasl_plain_username", "sasl.username"),
    "sasl_password": ("sasl_plain_password", "sasl.password"),
    "ssl_ca_file": ("ssl_cafile", "ssl.ca.location"),
    "ssl_cert_file": ("ssl_certfile", "ssl.certificate.location"),
    "ssl_key_file": ("ssl_keyfile", "ssl.key.location"),
    "ssl_key_password": ("ssl_password", "ssl.key.password"),
}
_COLUMN = {"kafka-python": 0, "confluent": 1}  # a client's place in each pair above


def given_options(settings: KafkaSettings) -> dict[str, Any]:
    """Return the user's [kafka.options] in the client's spelling, and refuse reserved ones."""
    column = _COLUMN[settings.client]
    given = settings.options
    if settings.client == "confluent":  # an environment variable cannot hold a dot
        given = {name.replace("_", "."): value for name, value in given.items()}
    fixed = {names[column] for _, *names, _ in _FIXED}
    keys = {names[column]: key for key, names in _HAVE_KEYS.items()}
    for name in given:
        if name in fixed:
            raise InputError(f"kafka.options.{name} cannot be changed: the guarantee rests on it")
        if name in keys:
            raise InputError(f"kafka.options.{name}: set kafka.{keys[name]} instead")
    return given


def batch_bytes(settings: KafkaSettings) -> int:
    """Return the size at which the client closes a batch of several messages."""
    options = client_options(settings.client, "producer", given_options(settings))
    return int(options[("batch_size", "batch.size")[_COLUMN[settings.client]]])


def client_options(client: str, role: Role, configured: Mapping[str, Any]) -> dict[str, Any]:
    """Merge one client's options: the config overrides the tuning, and the fixed ones override all.

    An option whose value is None is left out.
    """
    tuning = _options_in(_TUNING, client, role)
    fixed = _options_in(_FIXED, client, role)
    options = {**tuning, **configured, **fixed}
    return {name: value for name, value in options.items() if value is not None}


def _options_in(table: list[_Row], client: str, role: Role) -> dict[str, Any]:
    """Pick a table's options for one role, with the names and values of one client."""
    column = _COLUMN[client]
    options = {}
    for whom, *names, value in table:
        name = names[column]
        if name and whom in ("all", role):
            options[name] = value[column] if isinstance(value, tuple) else value
    return options
