"""How to reach a cluster: the config's [kafka] section."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FilePath,
    SecretStr,
    model_validator,
)

from .secrets import reveal

_SERVER = r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(:\d{1,5})?"
# The keys of each way to sign in, by how their names start, and the mechanisms that read them.
_READ_BY = {
    ("sasl_username", "sasl_password"): (None, "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"),
    ("oauth_",): ("OAUTHBEARER",),
    ("aws_",): ("AWS_MSK_IAM",),
}


def _server_list(servers: object) -> str:
    """Return the brokers' addresses, given as a list or as text, as checked text with commas."""
    text = ",".join(map(str, servers)) if isinstance(servers, list) else str(servers)
    if not re.fullmatch(rf"{_SERVER}(, *{_SERVER})*", text):
        raise ValueError("give HOST:PORT, or several with commas between")
    return text


def _token_url(url: str) -> str:
    """Require an HTTP(S) URL without credentials or a query, since messages quote it."""
    if set("@?#") & set(url):
        raise ValueError("leave out credentials and queries; give oauth_client_id and its secret")
    if not re.fullmatch(rf"https?://{_SERVER}(/[!-~]*)?", url, re.ASCII) or urlsplit(url).port == 0:
        raise ValueError("give a URL such as https://login.example.com/token")
    return url


def _extensions(extensions: dict[str, str]) -> dict[str, str]:
    """Require SASL extensions that a sign-in message can carry (RFC 7628, section 3.1)."""
    for name, value in extensions.items():
        is_valid_name = name != "auth" and re.fullmatch("[A-Za-z]+", name)
        if not (is_valid_name and re.fullmatch("[ -~]+", value)):
            raise ValueError("names must be letters, and not `auth`; values must be plain ASCII")
    return extensions


class KafkaSettings(BaseModel):
    """The [kafka] section: the brokers, the client, and how to encrypt and sign in."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    bootstrap_servers: Annotated[str, BeforeValidator(_server_list)] = "127.0.0.1:9092"
    """The brokers' HOST:PORT, as a list or with commas between."""
    client: Literal["kafka-python", "confluent"] = "kafka-python"
    """The Kafka client: "kafka-python", or "confluent" with the `fast` extra."""

    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    """One of "PLAINTEXT", "SSL", "SASL_PLAINTEXT" or "SASL_SSL"."""
    ssl_ca_file: FilePath | None = None
    """The authorities to trust, in PEM; by default the system's."""
    ssl_cert_file: FilePath | None = None
    """The client's certificate chain, for mutual TLS."""
    ssl_key_file: FilePath | None = None
    """That certificate's key, if it is in a file of its own."""
    ssl_key_password: SecretStr | None = None
    """The password of an encrypted key."""
    ssl_key_password_file: FilePath | None = None
    """A file with that password."""
    sasl_mechanism: (
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"] | None
    ) = None
    """One of "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER" or "AWS_MSK_IAM"."""
    sasl_username: str | None = None
    """The account, for PLAIN and SCRAM."""
    sasl_password: SecretStr | None = None
    """The account's password."""
    sasl_password_file: FilePath | None = None
    """A file with that password."""
    oauth_token_url: Annotated[str, AfterValidator(_token_url)] | None = None
    """The token endpoint. Redirects are not followed, and HTTPS_PROXY is honoured."""
    oauth_client_id: str | None = None
    """The client's id, sent with its secret as HTTP Basic (`client_secret_basic`)."""
    oauth_client_secret: SecretStr | None = None
    """The client's secret."""
    oauth_client_secret_file: FilePath | None = None
    """A file with that secret."""
    oauth_scope: str | None = None
    """The scopes to ask for, with spaces between."""
    oauth_extensions: Annotated[dict[str, str], AfterValidator(_extensions)] | None = None
    """SASL extensions for the broker, such as `{ logicalCluster = "lkc-1" }`."""
    aws_region: Annotated[str, Field(pattern=r"^[a-z]+(-[a-z]+)+-[0-9]+$")] | None = None
    """The region of an MSK cluster, for AWS_MSK_IAM."""

    options: dict[str, bool | int | float | str] = Field(default={}, repr=False)
    """Further settings for the client, under its own names. They may hold secrets."""

    @model_validator(mode="after")
    def _security_is_complete(self) -> Self:
        """Refuse security keys that would have no effect, that conflict, or that lack another.

        A key that is silently ignored would leave the user believing in protection that is not
        there.
        """
        given = [name for name in type(self).model_fields if getattr(self, name) is not None]
        for prefix in ("ssl", "sasl"):
            unused = [name for name in given if name.startswith(prefix)]
            if unused and prefix.upper() not in self.security_protocol:
                raise ValueError(
                    f"{unused[0]} has no effect with security_protocol = {self.security_protocol!r}"
                )
        for starts, mechanisms in _READ_BY.items():
            unused = [name for name in given if name.startswith(starts)]
            if unused and self.sasl_mechanism not in mechanisms:
                wanted = " or ".join(map(repr, filter(None, mechanisms)))
                raise ValueError(f"{unused[0]} has no effect unless sasl_mechanism is {wanted}")
        for name in ("sasl_password", "ssl_key_password", "oauth_client_secret"):
            if name in given and f"{name}_file" in given:
                raise ValueError(f"give {name} or {name}_file, not both")
        if self.ssl_key_file and not self.ssl_cert_file:
            raise ValueError("ssl_key_file needs ssl_cert_file")
        if self.uses_tokens:
            self._require_token_keys()
        elif "SASL" in self.security_protocol:
            self._require_account()
        return self

    def _require_account(self) -> None:
        """Require a mechanism, a user and a password, unless [kafka.options] picks a mechanism."""
        own_mechanism = any("mechanism" in option for option in self.options)
        complete = self.sasl_mechanism and self.sasl_username and self.password
        if not (complete or own_mechanism):
            raise ValueError(
                "SASL needs sasl_mechanism, sasl_username, and sasl_password_file"
                " or STREAM_NB_KAFKA__SASL_PASSWORD"
            )

    def _require_token_keys(self) -> None:
        """Require the keys that OAuth or MSK's IAM needs, and refuse options that compete."""
        for option in self.options:
            if "mechanism" in option or "oauthbearer" in option:
                raise ValueError(f"give options.{option} or this sasl_mechanism, not both")
        if self.sasl_mechanism == "AWS_MSK_IAM":
            if not self.aws_region or self.security_protocol != "SASL_SSL":
                raise ValueError('AWS_MSK_IAM needs aws_region, and security_protocol = "SASL_SSL"')
        elif not (
            self.oauth_token_url
            and self.oauth_client_id
            and reveal(self.oauth_client_secret, self.oauth_client_secret_file)
        ):
            raise ValueError(
                "OAUTHBEARER needs oauth_token_url, oauth_client_id, and oauth_client_secret_file"
                " or STREAM_NB_KAFKA__OAUTH_CLIENT_SECRET"
            )

    @property
    def uses_tokens(self) -> bool:
        """Tell whether the client signs in with bearer tokens, and not with a password."""
        return self.sasl_mechanism in ("OAUTHBEARER", "AWS_MSK_IAM")

    @property
    def wire_mechanism(self) -> str | None:
        """The SASL mechanism that the broker is told. MSK takes IAM's tokens as OAUTHBEARER."""
        return "OAUTHBEARER" if self.uses_tokens else self.sasl_mechanism

    @property
    def password(self) -> str | None:
        return reveal(self.sasl_password, self.sasl_password_file)

    @property
    def key_password(self) -> str | None:
        return reveal(self.ssl_key_password, self.ssl_key_password_file)
