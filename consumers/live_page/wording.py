"""Counts as the live page's sentences give them."""

from collections.abc import Mapping

from stream_nb.scoring.names import count_of

SKIPPED = {"delete": "delete", "idle_update": "idle update", "tombstone": "tombstone"}


def skipped(kinds: Mapping[str, float]) -> str:
    """Such as "3 deletes, 1 tombstone", from counts of records by kind."""
    return ", ".join(count_of(kinds[k], noun) for k, noun in SKIPPED.items() if kinds.get(k))
