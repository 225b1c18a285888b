"""confluent-kafka's settings and errors, in the project's terms."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import structlog
from confluent_kafka import KafkaError, KafkaException

from stream_nb.errors import InputError, StreamNBError

from ...config.kafka import KafkaSettings
from .. import port
from ..failures import INVALID_RECORD_CODE, REFUSAL_CODES, TOO_LARGE_CODES
from ..options import Role, client_options, given_options
from ..sign_in.renewal import TokenCache, tokens_for

log = structlog.get_logger()


class _ClientLog:
    """A logger for the client, which passes its lines on at the debug level."""

    def log(self, level: int, template: str, *values: object) -> None:
        log.debug("confluent-kafka", said=template % values)


def open_client(make: Any, role: Role, settings: KafkaSettings, overrides: dict[str, Any]) -> Any:
    """Construct a client of the class `make`, and name the cause if its options are refused.

    `overrides` take precedence over both the project's options and the user's.
    """
    options = client_options(settings.client, role, _connection(settings) | given_options(settings))
    tokens = tokens_for(settings, starting=role == "admin")
    if tokens:
        options["oauth_cb"] = partial(_token, tokens, settings.oauth_extensions or {})
    try:
        return make(options | overrides | {"logger": _ClientLog()})
    except KafkaException as error:
        cause = error.args[0].str()
        if "ssl." in cause and "failed" in cause:
            raise port.bad_tls_files(cause) from None
        if tokens and error.args[0].code() == KafkaError.SASL_AUTHENTICATION_FAILED:
            raise port.KafkaTroubleError(f"cannot sign in to Kafka: {cause}") from None
        raise InputError(f"kafka.options: {cause}") from None


def _token(tokens: TokenCache, extensions: dict[str, str], _: object) -> tuple[Any, ...]:
    """Give the client a bearer token, with an early expiry so that it asks again in good time.

    The client calls this from a thread of its own, at 80% of the life that it was told.
    """
    token = tokens.current()
    # Told half, it has the next token well before its connections sign in again, at 90%.
    halfway = (time.time() + token.expires) / 2
    return token.value, halfway, "stream-nb", extensions  # the name is only for its own use


def _connection(settings: KafkaSettings) -> dict[str, Any]:
    """Translate the address, TLS and SASL keys of [kafka] into the client's options."""
    options = {
        "bootstrap.servers": settings.bootstrap_servers,
        "security.protocol": settings.security_protocol,
        "ssl.ca.location": settings.ssl_ca_file,
        "ssl.certificate.location": settings.ssl_cert_file,
        "ssl.key.location": settings.ssl_key_file or settings.ssl_cert_file,
        "ssl.key.password": settings.key_password if settings.ssl_cert_file else None,
        "sasl.mechanism": settings.wire_mechanism,
        "sasl.username": settings.sasl_username,
        "sasl.password": settings.password,
    }
    return {option: str(value) for option, value in options.items() if value is not None}


def failure(error: Any, doing: str) -> StreamNBError:
    """Convert the client's `KafkaError` to the port's: a refusal if no retry will mend it."""
    if error.code() == KafkaError._AUTO_OFFSET_RESET:
        return port.KafkaTroubleError(f"an offset is no longer in its topic: {error.str()}")
    # The second is for the valid records of a batch that was refused.
    if error.code() in (INVALID_RECORD_CODE, KafkaError._INVALID_DIFFERENT_RECORD):
        return port.invalid_record(doing, error.str())
    if error.code() == KafkaError._BAD_COMPRESSION:
        return port.KafkaRefusalError(
            f"the confluent client gave up while {doing}: {error.str()}. That batch is damaged, or"
            ' unpacks to more than receive.message.max.bytes. kafka.client = "kafka-python" reads'
            " a batch of any size."
        )
    if error.code() in REFUSAL_CODES:
        return port.refusal(doing, error.str().rstrip("."), error.code() in TOO_LARGE_CODES)
    return port.KafkaTroubleError(f"Kafka failed while {doing}: {error.str()}")


@contextmanager
def translated(doing: str) -> Iterator[None]:
    """Raise the client's exceptions as the port's. `doing` describes the call in the message."""
    try:
        yield
    except KafkaException as error:
        raise failure(error.args[0], doing) from None
    except SystemError:
        # The client's flush can report a fatal error, such as being fenced, only in this way.
        raise port.KafkaTroubleError(f"the client failed while {doing}") from None
    except BufferError:
        raise port.KafkaTroubleError(f"the send queue filled up while {doing}") from None
