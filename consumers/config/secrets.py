"""A secret, given in the config or in a file."""

from pathlib import Path

from pydantic import SecretStr

from stream_nb.errors import InputError

_MAX_SECRET_CHARACTERS = 2**16


def reveal(secret: SecretStr | None, file: Path | None) -> str | None:
    """Return a secret's text, from its file if one is given, or None if there is neither.

    A file's last line break is dropped. No error quotes any of its content.
    """
    if not file:
        return secret.get_secret_value() if secret else None
    try:
        with file.open(encoding="utf-8-sig") as opened:
            text = opened.read(_MAX_SECRET_CHARACTERS + 1)
    except OSError as error:
        raise InputError(f"cannot read the password file {file}: {error.strerror}") from None
    except UnicodeDecodeError:  # its message quotes a byte of the password
        raise InputError(f"the password file {file} is not UTF-8") from None
    password = text.rstrip("\r\n")
    if not password or len(text) > _MAX_SECRET_CHARACTERS:
        raise InputError(
            f"the password file {file} must hold 1 to {_MAX_SECRET_CHARACTERS:,} characters"
        )
    return password
