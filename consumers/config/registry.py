"""How to reach Schema Registry: the config's [registry] section."""

from base64 import b64encode
from typing import Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, FilePath, SecretStr, field_validator, model_validator

from stream_nb.errors import InputError

from .secrets import reveal


class RegistrySettings(BaseModel):
    """The [registry] section: Schema Registry's URL, and the credentials for it."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    url: str
    """Schema Registry's address, without credentials. Required."""
    username: str | None = None
    """The user for HTTP Basic, such as a Confluent Cloud API key."""
    password: SecretStr | None = None
    """That user's password."""
    password_file: FilePath | None = None
    """A file with that password."""
    token: SecretStr | None = None
    """A bearer token, in place of a user."""
    token_file: FilePath | None = None
    """A file with that token. It is read for each request, so it may be renewed."""
    ssl_ca_file: FilePath | None = None
    """The authorities to trust, in PEM; by default the system's."""

    @field_validator("url")
    @classmethod
    def _is_a_plain_url(cls, url: str) -> str:
        """Require an HTTP(S) URL without credentials or a query, since messages quote it."""
        if set("@?#") & set(url):
            raise ValueError("leave out credentials and queries; give username and password")
        parts = urlsplit(url)
        printable = url.isascii() and url.isprintable() and " " not in url
        if parts.scheme not in ("http", "https") or not (printable and parts.hostname):
            raise ValueError("give a URL such as https://registry.example.com")
        if parts.port == 0:  # reading it also refuses one that is no number
            raise ValueError("the port cannot be 0")
        return url.rstrip("/")

    @model_validator(mode="after")
    def _one_way_to_sign_in(self) -> Self:
        """Refuse credentials that conflict or are incomplete, and a CA file that has no use."""
        given = [self.password, self.password_file, self.token, self.token_file]
        if sum(each is not None for each in given) > 1:
            raise ValueError("give only one of password, password_file, token and token_file")
        if bool(self.username) != bool(self.password or self.password_file):
            raise ValueError("username and password, or password_file, need each other")
        if self.ssl_ca_file and urlsplit(self.url).scheme != "https":
            raise ValueError("ssl_ca_file has no effect unless url starts with https://")
        return self

    def authorization(self) -> str | None:
        """Return the value of the Authorization header, or None without credentials.

        A file is read each time, since a token in it may be renewed.
        """
        token = reveal(self.token, self.token_file)
        if token:
            if not (token.isascii() and token.isprintable()):
                raise InputError("the registry's token must be one line of ASCII")
            return f"Bearer {token}"
        password = reveal(self.password, self.password_file)
        if password:
            return f"Basic {b64encode(f'{self.username}:{password}'.encode()).decode()}"
        return None
