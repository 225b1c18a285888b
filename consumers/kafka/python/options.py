"""kafka-python's settings and errors, in the project's terms."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors
from kafka.net.sasl.oauth import AbstractTokenProvider
from pydantic import Field, NonNegativeInt, TypeAdapter, ValidationError

from stream_nb.errors import InputError

from ...config.kafka import KafkaSettings
from ...runtime.tls import client_context
from .. import port
from ..failures import REFUSAL_CODES, TOO_LARGE_CODES
from ..options import Role, client_options, given_options
from ..sign_in.renewal import TokenCache, tokens_for
from .internals import open_client

_CLASSES = {"admin": KafkaAdminClient, "producer": KafkaProducer, "consumer": KafkaConsumer}
_DEFAULTS = {name: v for kind in _CLASSES.values() for name, v in kind.DEFAULT_CONFIG.items()}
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
_REFUSALS = tuple(map(errors.for_code, REFUSAL_CODES))


def connected_client(role: Role, settings: KafkaSettings, **overrides: Any) -> Any:
    """Open the kafka-python client for this role. `overrides` replace any other options."""
    options = python_options(role, settings) | overrides
    with translated("connecting"):
        return open_client(_CLASSES[role], options)


def python_options(role: Role, settings: KafkaSettings) -> dict[str, Any]:
    """Translate [kafka] into the keyword arguments of the kafka-python client for this role."""
    given = {name: _checked(name, value) for name, value in given_options(settings).items()}
    uses_tls = "SSL" in settings.security_protocol
    connection: dict[str, Any] = {
        "bootstrap_servers": [server.strip() for server in settings.bootstrap_servers.split(",")],
        "security_protocol": settings.security_protocol,
        "ssl_context": _tls_context(settings, given) if uses_tls else None,
        "sasl_mechanism": settings.wire_mechanism,
        "sasl_plain_username": settings.sasl_username,
        "sasl_plain_password": settings.password,
    }
    tokens = tokens_for(settings, starting=role == "admin")
    if tokens:
        connection["sasl_oauth_token_provider"] = _TokenProvider(tokens, settings.oauth_extensions)
    options = client_options(settings.client, role, connection | given)
    return {name: value for name, value in options.items() if name in _CLASSES[role].DEFAULT_CONFIG}


class _TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """The source of kafka-python's bearer tokens, for each new connection and each renewal."""

    def __init__(self, tokens: TokenCache, extensions: dict[str, str] | None) -> None:
        self._tokens = tokens
        self._extensions = extensions or {}

    def token(self) -> str:
        """Return the current token, or raise the kind of error after which the client retries."""
        try:
            return self._tokens.current().value
        except port.KafkaTroubleError as trouble:
            raise errors.KafkaConnectionError(str(trouble)) from None

    def extensions(self) -> dict[str, str]:
        return self._extensions


def _checked(name: str, value: object) -> Any:
    """Convert one of [kafka.options] to the type that the client expects, or refuse it.

    The environment gives only text, and the client does not check its options.
    """
    key = f"kafka.options.{name}"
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
    """Build the TLS context for the brokers, with the client's certificate and ciphers if given."""
    try:
        context = client_context(settings.ssl_ca_file)
        context.check_hostname = options.get("ssl_check_hostname", True)
        if settings.ssl_cert_file:
            # Without a password OpenSSL would prompt for one.
            password = settings.key_password or ""
            context.load_cert_chain(settings.ssl_cert_file, settings.ssl_key_file, password)
    except OSError as error:
        raise port.bad_tls_files(error) from None
    ciphers = options.get("ssl_ciphers")
    if ciphers:
        try:
            context.set_ciphers(ciphers)
        except ssl.SSLError:
            raise InputError("kafka.options.ssl_ciphers names no known cipher") from None
    return context


@contextmanager
def translated(doing: str) -> Iterator[None]:
    """Raise the client's exceptions as the port's: a refusal if no retry will mend the cause.

    `doing` describes the call in the message.
    """
    try:
        yield
    except errors.KafkaConfigurationError as error:
        raise InputError(f"kafka.options: {error}") from None
    except errors.OffsetOutOfRangeError as error:
        raise port.KafkaTroubleError(f"an offset is no longer in its topic: {error}") from None
    except (errors.KafkaError, OSError) as error:
        cause = error.__cause__ if isinstance(error.__cause__, _REFUSALS) else error
        if isinstance(cause, errors.InvalidRecordError):
            raise port.invalid_record(doing, cause) from None
        if isinstance(cause, _REFUSALS):
            raise port.refusal(doing, cause, cause.errno in TOO_LARGE_CODES) from None
        raise port.KafkaTroubleError(f"Kafka failed while {doing}: {error}") from None
