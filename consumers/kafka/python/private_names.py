"""Replacing kafka-python's private methods, without losing a guard to a renamed one."""

from typing import Any

import kafka

from stream_nb.errors import StreamNBError


def private_method(owner: type, name: str) -> Any:
    """Return the client's own method, or raise if this version of the client lacks it."""
    if not hasattr(owner, name):
        raise StreamNBError(
            f"kafka-python {kafka.__version__} has no {owner.__qualname__}.{name}, which the"
            " guarantee rests on. Install the version that constraints.txt names."
        )
    return getattr(owner, name)


def replace_method(owner: type, name: str, replacement: Any) -> None:
    """Replace a method that exists. Plain assignment would add one that nothing calls."""
    private_method(owner, name)
    setattr(owner, name, replacement)
