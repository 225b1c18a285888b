"""confluent-kafka's settings and errors, in the project's terms."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import structlog
from confluent_kafka import KafkaError, KafkaException

from stream_nb.errors import InputError, StreamNBError

from .. import port
from ..settings import KafkaSettings

log = structlog.get_logger()

Role = Literal["admin", "consumer", "producer"]

_TUNING: dict[str, dict[str, Any]] = {
    "all": {
        "client.id": "stream-nb",
        "reconnect.backoff.max.ms": 1000,
        "retry.backoff.ms": 5,
        "topic.metadata.refresh.interval.ms": 30_000,
        "socket.nagle.disable": True,
        "message.max.bytes": port.MAX_MESSAGE_BYTES,
        "enable.metrics.push": False,
    },
    "admin": {},
    "consumer": {
        "session.timeout.ms": port.SESSION_TIMEOUT_MS,
        "heartbeat.interval.ms": port.HEARTBEAT_MS,
        "max.poll.interval.ms": port.MAX_POLL_INTERVAL_MS,
        "fetch.wait.max.ms": 100,  # a change of partitions waits for the fetch in flight
        "fetch.queue.backoff.ms": 5,
        "fetch.error.backoff.ms": 50,
        "fetch.max.bytes": port.MAX_MESSAGE_BYTES,
        "max.partition.fetch.bytes": 2 * 2**20,
        "queued.min.messages": 40_000,
        "queued.max.messages.kbytes": 16_000,
    },
    "producer": {
        "transaction.timeout.ms": port.TRANSACTION_TIMEOUT_MS,
        "linger.ms": 100,  # every step ends with a flush
        "batch.size": 500_000,
        "queue.buffering.max.messages": 0,  # a step is bounded already
    },
}
# What the guarantee rests on, and so cannot be overridden.
_FIXED: dict[str, dict[str, Any]] = {
    "all": {"allow.auto.create.topics": False},
    "admin": {},
    "consumer": {
        "isolation.level": "read_committed",
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "auto.offset.reset": "error",
        "enable.partition.eof": False,
        # As kafka-python's, so that workers on either client can share a group.
        "group.protocol": "classic",
        "partition.assignment.strategy": "range,roundrobin",
    },
    "producer": {
        "enable.idempotence": True,
        "acks": "all",
        "partitioner": "murmur2_random",
        "delivery.report.only.error": False,
    },
}
_RESERVED = {
    *(name for fixed in _FIXED.values() for name in fixed),
    *("group.id", "group.instance.id", "transactional.id", "request.required.acks"),
}
_KEYS = {
    "bootstrap.servers": "bootstrap_servers",
    "security.protocol": "security_protocol",
    "ssl.ca.location": "ssl_ca_file",
    "ssl.certificate.location": "ssl_cert_file",
    "ssl.key.location": "ssl_key_file",
    "sasl.username": "sasl_username",
}
_SECRET_KEYS = {"sasl.password": "sasl_password", "ssl.key.password": "ssl_key_password"}
_REFUSALS = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.POLICY_VIOLATION,
}


class _ClientLog:
    """What the client needs of a logger. It calls it only from within its own calls."""

    def log(self, level: int, template: str, *values: object) -> None:
        log.debug("confluent-kafka", said=template % values)


def open_client(make: Any, role: Role, settings: KafkaSettings, own: dict[str, Any]) -> Any:
    options = _TUNING["all"] | _TUNING[role] | _security(settings) | _given(settings)
    options |= _FIXED["all"] | _FIXED[role] | own | {"logger": _ClientLog()}
    try:
        return make(options)
    except KafkaException as error:
        cause = error.args[0].str()
        if "ssl." in cause and "failed" in cause:
            raise port.bad_tls_files(cause) from None
        raise InputError(f"kafka.options: {cause}") from None


def _security(settings: KafkaSettings) -> dict[str, Any]:
    options = {option: getattr(settings, key) for option, key in _KEYS.items()}
    options["sasl.mechanism"], options["sasl.password"] = settings.sasl_mechanism, settings.password
    if settings.ssl_cert_file:
        options["ssl.key.location"] = settings.ssl_key_file or settings.ssl_cert_file
        options["ssl.key.password"] = settings.key_password
    return {option: str(value) for option, value in options.items() if value is not None}


def _given(settings: KafkaSettings) -> dict[str, Any]:
    """An environment variable cannot hold a dot, so `_` stands for one."""
    given = {name.replace("_", "."): value for name, value in settings.options.items()}
    for name in given:
        if name in _RESERVED:
            raise InputError(f"kafka.options.{name} cannot be changed: the guarantee rests on it")
        if key := (_KEYS | _SECRET_KEYS).get(name):
            raise InputError(f"kafka.options.{name}: set kafka.{key} instead")
    return given


def failure(error: Any, doing: str) -> StreamNBError:
    if error.code() == KafkaError._AUTO_OFFSET_RESET:
        return port.KafkaTroubleError(f"an offset is no longer in its topic: {error.str()}")
    if error.code() in _REFUSALS:
        return port.refusal(doing, error.str().rstrip("."))
    return port.KafkaTroubleError(f"Kafka failed while {doing}: {error.str()}")


@contextmanager
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise failure(error.args[0], doing) from None
    except SystemError:
        # The client's flush can report a fatal error, such as being fenced, only in this way.
        raise port.KafkaTroubleError(f"the client failed while {doing}") from None
    except BufferError:
        raise port.KafkaTroubleError(f"the send queue filled up while {doing}") from None
