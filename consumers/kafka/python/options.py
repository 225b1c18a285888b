"""kafka-python's settings and errors, in the project's terms."""

import logging
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

import structlog
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors
from pydantic import Field, NonNegativeInt, TypeAdapter, ValidationError

from stream_nb.errors import InputError

from .. import port
from ..settings import KafkaSettings
from .last_reply import keep_last_replies

log = structlog.get_logger()

_TUNING = {
    "client_id": "stream-nb",
    "bootstrap_timeout_ms": port.CONNECT_TIMEOUT_S * 1000,
    "request_timeout_ms": 10_000,
    "reconnect_backoff_max_ms": 1_000,
    "metrics_enabled": False,
    "metadata_max_age_ms": 30_000,
    "session_timeout_ms": port.SESSION_TIMEOUT_MS,
    "heartbeat_interval_ms": port.HEARTBEAT_MS,
    "max_poll_interval_ms": port.MAX_POLL_INTERVAL_MS,
    "fetch_max_wait_ms": 250,
    "fetch_max_bytes": port.MAX_POLL_BYTES,
    "max_partition_fetch_bytes": 2 * 2**20,
    "transaction_timeout_ms": port.TRANSACTION_TIMEOUT_MS,
    "delivery_timeout_ms": port.CALL_TIMEOUT_S * 1000,
    "max_block_ms": port.CALL_TIMEOUT_S * 1000,
    "max_request_size": port.MAX_MESSAGE_BYTES,
    "batch_size": 500_000,
    "linger_ms": 100,
}
# What the guarantee rests on, and so cannot be overridden.
_FIXED = {
    "isolation_level": "read_committed",
    "enable_auto_commit": False,
    "auto_offset_reset": "none",
    "allow_auto_create_topics": False,
    "group_id": None,
    "group_instance_id": None,
    "transactional_id": None,
    "enable_idempotence": True,
    "acks": -1,
}
# These have keys under [kafka]; as options they would be ignored or get round its checks.
_HAVE_KEYS = {
    "bootstrap_servers": "bootstrap_servers",
    "security_protocol": "security_protocol",
    "sasl_plain_username": "sasl_username",
    "sasl_plain_password": "sasl_password",
    "ssl_cafile": "ssl_ca_file",
    "ssl_certfile": "ssl_cert_file",
    "ssl_keyfile": "ssl_key_file",
    "ssl_password": "ssl_key_password",
}
_DEFAULTS = {
    **KafkaAdminClient.DEFAULT_CONFIG,
    **KafkaProducer.DEFAULT_CONFIG,
    **KafkaConsumer.DEFAULT_CONFIG,
}
_TYPE_BY_DEFAULT = {bool: bool, int: NonNegativeInt, float: NonNegativeInt, str: str}
# Where the default does not tell.
_TYPE_BY_NAME = {
    "client_dns_lookup": Literal["use_all_dns_ips", "resolve_canonical_bootstrap_servers_only"],
    "compression_type": Literal["gzip", "snappy", "lz4", "zstd"],
    # The client quotes a URL that it cannot parse, password and all.
    "proxy_url": Annotated[str, Field(pattern=r"^(http|socks5h?)://([\w.~%:-]+@)?[\w.-]+:\d+$")],
    "receive_buffer_bytes": NonNegativeInt,
    "send_buffer_bytes": NonNegativeInt,
    "sasl_kerberos_domain_name": str,
    "sasl_kerberos_name": str,
    "sasl_mechanism": Literal["GSSAPI", "AWS_MSK_IAM"],
    "ssl_ciphers": str,
}
_REFUSALS = (
    errors.AuthorizationError,
    errors.MessageSizeTooLargeError,
    errors.RecordListTooLargeError,
    errors.InvalidRecordError,
    errors.InvalidReplicationFactorError,
    errors.InvalidTransactionTimeoutError,
    errors.InvalidSessionTimeoutError,
    errors.PolicyViolationError,
)


def client_options(client: Any, settings: KafkaSettings, **own: Any) -> dict[str, Any]:
    """The arguments for one of the three client classes."""
    given = {name: _checked(name, value) for name, value in settings.options.items()}
    uses_tls = "SSL" in settings.security_protocol
    options = {
        **_TUNING,
        # A transaction waits out the one before it; a consumer with no partition sleeps this long.
        "retry_backoff_ms": 5 if client is KafkaProducer else 20,
        "bootstrap_servers": [server.strip() for server in settings.bootstrap_servers.split(",")],
        "security_protocol": settings.security_protocol,
        "ssl_context": _tls_context(settings, given) if uses_tls else None,
        "sasl_mechanism": settings.sasl_mechanism,
        "sasl_plain_username": settings.sasl_username,
        "sasl_plain_password": settings.password,
        **given,
        **_FIXED,
        **own,
    }
    return {name: value for name, value in options.items() if name in client.DEFAULT_CONFIG}


def _checked(name: str, value: object) -> Any:
    """The value in the type that the client expects: the environment gives only text."""
    key = f"kafka.options.{name}"
    if name in _FIXED:
        raise InputError(f"{key} cannot be changed: the guarantee rests on it")
    if name in _HAVE_KEYS:
        raise InputError(f"{key}: set kafka.{_HAVE_KEYS[name]} instead")
    if name not in _DEFAULTS:
        raise InputError(f"{key} is not a setting of kafka-python")
    expected: Any = _TYPE_BY_NAME.get(name) or _TYPE_BY_DEFAULT.get(type(_DEFAULTS[name]))
    if expected is None:
        raise InputError(f"{key} cannot be set from a config")
    try:
        return TypeAdapter(expected).validate_python(str(value))
    except ValidationError as error:
        raise InputError(f"{key}: {error.errors()[0]['msg']}") from None


def _tls_context(settings: KafkaSettings, options: dict[str, Any]) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ssl_ca_file)
        context.check_hostname = options.get("ssl_check_hostname", True)
        if settings.ssl_cert_file:
            # Without a password OpenSSL would prompt for one.
            password = settings.key_password or ""
            context.load_cert_chain(settings.ssl_cert_file, settings.ssl_key_file, password)
    except OSError as error:
        raise port.bad_tls_files(error) from None
    if ciphers := options.get("ssl_ciphers"):
        try:
            context.set_ciphers(ciphers)
        except ssl.SSLError:
            raise InputError("kafka.options.ssl_ciphers names no known cipher") from None
    return context


class _ClientLog(logging.Handler):
    """Keeps the client's last complaint: its exceptions often leave the cause out."""

    connection_failure = ""

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        failed = message.startswith(("Bootstrap connection", "Bootstrap attempt"))
        # The last attempt is cut short by the deadline, whatever failed the earlier ones.
        if failed and not re.search("Timeout|TimedOut", message):
            self.connection_failure = message.partition("failed: ")[2].partition(" (backoff")[0]
        log.debug("kafka-python", said=message)


client_log = _ClientLog()


def capture_client_log() -> None:
    keep_last_replies()
    logger = logging.getLogger("kafka")
    logger.setLevel(logging.WARNING)  # at DEBUG the admin client logs the password
    logger.propagate = False
    logger.addHandler(client_log)


@contextmanager
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except errors.KafkaConfigurationError as error:
        raise InputError(f"kafka.options: {error}") from None
    except errors.OffsetOutOfRangeError as error:
        raise port.KafkaTroubleError(f"an offset is no longer in its topic: {error}") from None
    except (errors.KafkaError, OSError) as error:
        cause = error.__cause__ if isinstance(error.__cause__, _REFUSALS) else error
        if isinstance(cause, _REFUSALS):
            raise port.refusal(doing, cause) from None
        raise port.KafkaTroubleError(f"Kafka failed while {doing}: {error}") from None
