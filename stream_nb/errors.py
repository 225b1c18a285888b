"""Expected failures. Each message names the cause and, where there is one, the remedy."""

import reprlib


class StreamNBError(Exception):
    """A failure that a command reports in one message, without a traceback."""

    exit_status = 1


class InputError(StreamNBError, ValueError):
    """Bad usage, config or input, which the user can correct."""

    exit_status = 2


def quote(value: object) -> str:
    """Return a short, printable form of a user's value, so that it cannot flood a message."""
    try:
        return reprlib.repr(value)
    except ValueError:  # an integer with more digits than Python will print
        return "a huge integer"


def missing_extra(needed_for: str, extra: str) -> InputError:
    """Return the error that tells the user which optional dependencies to install."""
    return InputError(
        f"{needed_for} needs the `{extra}` extra. Install it from the project's folder with:"
        f' pip install ".[{extra}]"'
    )
