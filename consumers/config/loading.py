"""Loading a config from a TOML file, with overrides from STREAM_NB_<SECTION>__<KEY>."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import (
    ValidationError,
)
from pydantic_core import ErrorDetails
from pydantic_settings import (
    SettingsError,
)

from stream_nb.errors import InputError, quote

from .kafka import KafkaSettings
from .registry import RegistrySettings
from .service import Config

MAX_CONFIG_BYTES = 2**20


def load_config(path: Path, registry_url: str | None = None) -> Config:
    """Read and validate a TOML config, with the environment's overrides. Errors name the file."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
        if len(data) > MAX_CONFIG_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_CONFIG_BYTES:,} bytes for a config")
        settings = tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the config {path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from None
    return make_config(settings, str(path), registry_url)


def make_config(settings: dict[str, Any], origin: str, registry_url: str | None = None) -> Config:
    """Validate parsed settings, with the environment's overrides. Errors start with `origin`.

    `registry_url` stands in for a missing [registry], whose credentials may be in the environment.
    """
    if registry_url:
        settings = {"registry": {"url": registry_url}} | settings
    # BaseSettings would take these as its own switches, such as _env_file.
    private = [key for key in settings if key.startswith("_")]
    if private:
        raise InputError(f"{origin}: {private[0]}: unknown key")
    try:
        return Config(**settings)
    except ValidationError as error:
        raise InputError(f"{origin}: {_describe_invalid(error)}") from None
    except SettingsError as error:
        raise InputError(f"a STREAM_NB_ environment variable is not valid: {error}") from None


def kafka_settings(
    config: Config | None, bootstrap: str | None, registry_url: str | None = None
) -> KafkaSettings:
    """Return [kafka] for a command whose config is optional, with `--bootstrap` applied.

    Without a config, the environment's variables still count.
    """
    settings = (config or _environment_config(registry_url)).kafka
    if bootstrap is None:
        return settings
    try:
        return KafkaSettings(**{**dict(settings), "bootstrap_servers": bootstrap})
    except ValidationError:
        raise InputError(f"--bootstrap must be HOST:PORT, not {quote(bootstrap)}") from None


def registry_settings(config: Config | None, url: str | None) -> RegistrySettings | None:
    """Return [registry] for a command whose config is optional, with `--registry` applied.

    The credentials for `url` come from the config or the environment.
    """
    settings = (config or _environment_config(url)).registry
    if url is None:
        return settings
    try:
        return RegistrySettings(**{**dict(settings or {}), "url": url})
    except ValidationError as error:
        raise InputError(f"--registry: {_describe_invalid(error)}") from None


def _environment_config(registry_url: str | None) -> Config:
    """Build a placeholder config, to get the environment's [kafka] and [registry] validated."""
    blank: dict[str, Any] = {"name": "none", "features": {"none": "gaussian"}}
    origin = "--registry or the environment" if registry_url else "the environment"
    return make_config(blank, origin, registry_url)


def _describe_invalid(error: ValidationError) -> str:
    """Describe each fault by its key, and leave out the value, which may be a secret."""
    return "; ".join(map(_describe_fault, error.errors()))


def _describe_fault(fault: ErrorDetails) -> str:
    """Word one of pydantic's errors as `section.key: what is wrong`."""
    known = {"extra_forbidden": "unknown key", "missing": "this key is required"}
    message = known.get(fault["type"], fault["msg"].removeprefix("Value error, "))
    key = ".".join(map(str, fault["loc"]))
    return f"{key}: {message}" if key else message
