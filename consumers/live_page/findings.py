"""What the page says of a worker's or a service's health: a headline, its cause, and since when."""

from collections.abc import Iterable
from typing import Literal, get_args

from msgspec import Struct

# The gravest first. A note never outranks "Healthy".
Level = Literal["down", "warning", "waiting", "healthy", "note"]


class Finding(Struct):
    """One condition that the page reports. Workers exchange these, so the fields are stored."""

    kind: str  # the same for as long as the condition lasts
    level: Level
    headline: str
    cause: str
    since: float | None = None  # by default, when it was first found
    patience: float = 0  # seconds that it must last before it is shown
    until: float | None = None  # when it is expected to end
    workers: list[str] = []  # those that found it, if the service has several


def gravest_first(findings: Iterable[Finding]) -> list[Finding]:
    """Sort findings by level. Within a level they keep their order, causes before effects."""
    return sorted(findings, key=lambda finding: get_args(Level).index(finding.level))


def healthy(since: float | None) -> Finding:
    """Return the finding that leads the page when nothing graver than a note was found."""
    cause = "It keeps up with its input, and nothing calls for attention."
    return Finding("healthy", "healthy", "Healthy", cause, since)


def as_sentences(phrase: str, sequel: str) -> str:
    """Turn a log's phrase into a sentence, and add another.

    >>> as_sentences("the broker is gone", "Nothing is lost.")
    'The broker is gone. Nothing is lost.'
    """
    return f"{phrase[:1].upper()}{phrase[1:].rstrip('.')}. {sequel}".rstrip()
