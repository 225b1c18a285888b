"""Where bearer tokens come from: an OAuth token endpoint, or AWS's signer for Amazon MSK."""

import logging
import re
import ssl
import time
from base64 import b64encode, urlsafe_b64decode
from dataclasses import dataclass, field
from http import HTTPStatus
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import quote

import msgspec
from pydantic import SecretStr

from stream_nb.errors import StreamNBError, missing_extra

from ...config.kafka import KafkaSettings
from ...config.secrets import reveal
from ...runtime.http_client import (
    HttpAnswer,
    NoAnswerError,
    UntrustedCertificateError,
    means_try_later,
    request,
)
from ...runtime.tls import client_context
from ..port import bad_tls_files


@dataclass(frozen=True)
class Token:
    """A bearer token, whose value stays out of logs and tracebacks."""

    value: str = field(repr=False)
    expires: float  # in seconds since 1970


# kafka-python sends no heartbeat while it waits for a token, and a session lasts 6 s.
_TIMEOUT_S = 4
_MAX_ANSWER_BYTES = 2**20
_CREDENTIALS = "Check kafka.oauth_client_id and its secret"
_GRANT = "Allow this client the client credentials grant"
_REMEDIES = {
    "invalid_client": _CREDENTIALS,
    "invalid_grant": _CREDENTIALS,
    "access_denied": f"{_CREDENTIALS}, and what it may ask for",
    "invalid_request": "Check kafka.oauth_token_url and kafka.oauth_scope",
    "invalid_scope": "Check kafka.oauth_scope",
    "unauthorized_client": f"{_CREDENTIALS}. {_GRANT}",
    "unsupported_grant_type": _GRANT,
}


class _Answer(msgspec.Struct):
    """The fields that matter in a token endpoint's JSON answer."""

    access_token: Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9._~+/-]+=*\Z")]  # RFC 6750
    expires_in: Annotated[float, msgspec.Meta(gt=0, lt=1e10)] | None = None


class _Claims(msgspec.Struct):
    """The one claim of a JWT that matters here: its expiry, in seconds since 1970."""

    exp: Annotated[float, msgspec.Meta(lt=1e11)]


@dataclass(frozen=True)
class TokenEndpoint:
    """An issuer of tokens by OAuth's client credentials grant (RFC 6749, section 4.4)."""

    url: str
    client_id: str
    secret: SecretStr | None
    secret_file: Path | None
    scope: str | None
    ca_file: Path | None

    @classmethod
    def of(cls, settings: KafkaSettings) -> Self:
        """Take the endpoint and the client's credentials from the [kafka] section."""
        return cls(
            str(settings.oauth_token_url),
            str(settings.oauth_client_id),
            settings.oauth_client_secret,
            settings.oauth_client_secret_file,
            settings.oauth_scope,
            settings.ssl_ca_file,
        )

    def issue(self) -> Token:
        """Fetch a new token from the endpoint, and work out when it expires.

        No error quotes the answer's body: it may hold a token, or echo the secret.
        """
        asked = time.time()
        status, body = self._exchange()
        if status != HTTPStatus.OK:
            raise self._refusal(status, body)
        try:
            answer = msgspec.json.decode(body, type=_Answer, strict=False)
            value = answer.access_token
            lifetime = answer.expires_in
            return Token(value, asked + lifetime if lifetime else _claimed_expiry(value))
        except (ValueError, RecursionError):
            raise self._failure(
                "gives no access token with an expiry. Check kafka.oauth_token_url"
            ) from None

    def _exchange(self) -> HttpAnswer:
        """POST the client's credentials to the endpoint, and return its answer, whatever it is."""
        form = {"grant_type": "client_credentials"}
        if self.scope:
            form["scope"] = self.scope
        secret = reveal(self.secret, self.secret_file) or ""
        account = f"{quote(self.client_id, safe='')}:{quote(secret, safe='')}"
        headers = {
            "Authorization": f"Basic {b64encode(account.encode()).decode()}",
            "Accept": "application/json",
        }
        try:
            return request(
                self.url,
                headers,
                form=form,
                tls=self._tls(),
                timeout_s=_TIMEOUT_S,
                max_bytes=_MAX_ANSWER_BYTES,
                follow_redirects=False,  # one could take the secret elsewhere
            )
        except UntrustedCertificateError as error:
            raise self._failure(
                f"has a certificate that is not trusted ({error}). Check the host in"
                " kafka.oauth_token_url, or add its authority to kafka.ssl_ca_file"
            ) from None
        except NoAnswerError as error:
            raise self._failure(
                f"cannot be reached ({error}). Check that it runs, and kafka.oauth_token_url"
            ) from None

    def _tls(self) -> ssl.SSLContext:
        """Build a TLS context that trusts both `ssl_ca_file` and the system's authorities."""
        try:
            context = client_context(self.ca_file)
        except OSError as error:
            raise bad_tls_files(error) from None
        context.load_default_certs()  # the brokers' own authority seldom signs for the endpoint
        return context

    def _refusal(self, status: int, body: bytes) -> StreamNBError:
        """Build the error for an answer without a token, with a remedy for its OAuth error code."""
        if means_try_later(status):
            return self._failure(f"is out of service (HTTP {status}). Try again later")
        for code, remedy in _REMEDIES.items():
            if re.search(rb'"error"\s*:\s*"%s"' % code.encode(), body):
                return self._failure(f"refuses this client (HTTP {status}, {code}). {remedy}")
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return self._failure(f"refuses this client (HTTP {status}). {_CREDENTIALS}")
        return self._failure(f"answers with HTTP {status}. Check kafka.oauth_token_url")

    def _failure(self, what: str) -> StreamNBError:
        return StreamNBError(f"the token endpoint at {self.url} {what}.")


def _claimed_expiry(jwt: str) -> float:
    """Read the expiry from a JWT's claims, for an endpoint that does not state it.

    The signature goes unchecked: the expiry only times the renewal, and the broker checks the
    token.
    """
    _, claims, _ = jwt.split(".")
    return msgspec.json.decode(urlsafe_b64decode(claims + "=="), type=_Claims).exp


@dataclass(frozen=True)
class AwsSigner:
    """An issuer of tokens for Amazon MSK's IAM access control, through AWS's own signer."""

    region: str

    def __post_init__(self) -> None:
        if not find_spec("aws_msk_iam_sasl_signer"):
            raise missing_extra('kafka.sasl_mechanism = "AWS_MSK_IAM"', "aws")

    def issue(self) -> Token:
        """Sign a new token with this process's AWS credentials. No error quotes a secret."""
        from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import generate_auth_token

        logging.getLogger("botocore").setLevel(logging.ERROR)  # at DEBUG it logs the signature
        try:
            value, expires_ms = generate_auth_token(self.region)
        except AttributeError:  # the signer raises this when it finds no credentials
            raise _no_credentials("found none") from None
        except Exception as error:
            # Only its name: the text may quote what a source of credentials answered.
            call = getattr(error, "operation_name", "")
            raise _no_credentials(f"{type(error).__name__} {call}".strip()) from None
        return Token(value, expires_ms / 1000)


def _no_credentials(cause: str) -> StreamNBError:
    """Build the error for missing AWS credentials, with the ways to supply them."""
    return StreamNBError(
        f"cannot get AWS credentials ({cause}). Give this process a role, or set AWS_PROFILE, or"
        " AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
    )
