"""Naming the ways in which JSON hides fields where no dotted name can reach them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from stream_nb.errors import quote

SPLIT_THE_LIST = "If a list holds the records, give each alone, as jq -c '.FIELD[]' does"
_OBJECT_TEXT = re.compile(r'\s*\{\s*"[^"]*"\s*:')
_KEY_NAMES = {"key", "name"}
_MAX_DEPTH = 4


def wrapping(value: object) -> str | None:
    """Say how a value hides fields and what to do about it, or return None if it does not."""
    if isinstance(value, str) and _OBJECT_TEXT.match(value):
        return "JSON inside a string. Have it parsed before it is sent, as jq's fromjson does"
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        return None
    keys = {str(key).lower() for key in value[0]}
    if "value" in keys and keys & _KEY_NAMES:
        return "a list of {key, value}. Make it an object, as jq's from_entries does"
    return f"a list of objects. {SPLIT_THE_LIST}"


def wrapped_fields(row: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted name of each field that hides others, with how it does."""
    for key, value in row.items():
        name = f"{prefix}{key}"
        if isinstance(value, dict) and prefix.count(".") < _MAX_DEPTH:
            yield from wrapped_fields(value, f"{name}.")
        elif how := wrapping(value):
            yield name, how


def wrapping_note(name: str, how: str) -> str:
    """Return the sentences that tell the user of a field that hides others."""
    return f"The field {quote(name)} is {how}"


def with_wrapping(error: str, row: Mapping[str, Any]) -> str:
    """Return an error about fields that a row lacks, with the likely cause if it hides some."""
    notes = [wrapping_note(name, how) for name, how in wrapped_fields(row) if how not in error]
    return ". ".join([error, *notes[:1]])
