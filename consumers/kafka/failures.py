"""Kafka's error codes that no retry mends, and advice for a connection that failed."""

import re

from ..config.kafka import KafkaSettings
from .port import KafkaTroubleError, SignInError

# The Kafka protocol's codes for errors that no retry will mend.
TOO_LARGE_CODES = {10, 18}  # a message, a batch
BAD_TOPIC_CODES = {17, 37, 38, 40, 44}  # its name, partitions, replication, settings; a policy
INVALID_RECORD_CODE = 87
REFUSAL_CODES = {
    *(29, 30, 31, 53),  # not authorized: for a topic, a group, the cluster, a transactional id
    *TOO_LARGE_CODES,
    *BAD_TOPIC_CODES,
    INVALID_RECORD_CODE,
    *(26, 50),  # invalid: session time-out, transaction time-out
    *(35, 43),  # unsupported: by the broker's version, by the topic's message format
}
# Patterns for the text of either client's errors.
_NO_MECHANISM = r"Unsupported.?SASL.?mechanism"
_NOT_ACCEPTED = r"SASL.?Authentication"
# The first match wins.
_REMEDIES = {
    r"mismatch": "The broker's certificate is for another host name. Use a name that it lists",
    r"could not be verified": (
        "The broker's certificate is for another host name, or not trusted. Check ssl_ca_file"
    ),
    r"certificate verify failed": "The broker's certificate is not trusted. Check ssl_ca_file",
    r"alert.*(certificate|unknown.ca)": (
        "The broker wants a client certificate that it trusts. Check ssl_cert_file"
    ),
    _NO_MECHANISM: "The broker does not offer this sasl_mechanism",
    r"IllegalSaslState|current SASL state": (
        "The broker expects no SASL on this port. Check security_protocol"
    ),
}
_UNREACHED = r"no answer|refused|unreachable|no route|resolv|DNS"


def cannot_connect(settings: KafkaSettings, cause: str) -> KafkaTroubleError:
    """Build the error for a failed connection, with the client's `cause` and a remedy."""
    cause = cause or "no answer"
    signing_in = re.search(f"{_NO_MECHANISM}|{_NOT_ACCEPTED}", cause, re.IGNORECASE)
    error_class = SignInError if signing_in else KafkaTroubleError
    return error_class(
        f"cannot connect to Kafka at {settings.bootstrap_servers}: {cause.rstrip('.')}."
        f" {_remedy(settings, cause)}."
    )


def _remedy(settings: KafkaSettings, cause: str) -> str:
    """Tell the user which settings to check, judging by the text of the client's error."""
    for symptom, remedy in _REMEDIES.items():
        if re.search(symptom, cause, re.IGNORECASE):
            return remedy
    if re.search(_NOT_ACCEPTED, cause, re.IGNORECASE):
        if settings.aws_region:
            return "Check aws_region, and that this role may connect to the cluster"
        if settings.oauth_token_url:
            return "The broker refused the token. Check oauth_token_url and oauth_scope"
        return "Check sasl_username, its password and sasl_mechanism"
    protocol = f"security_protocol = {settings.security_protocol!r}"
    if re.search(_UNREACHED, cause, re.IGNORECASE):
        return (
            "Check that the broker runs (`stream-nb broker` starts a local one), and the address"
            f" and {protocol} under [kafka]"
        )
    # A broker that hangs up does not say why.
    remedy = f"The broker hung up. Check that this port expects {protocol}"
    return remedy + (", and ssl_cert_file" if settings.ssl_cert_file else "")
