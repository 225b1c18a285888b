"""The names that Kafka allows for topics and groups."""

import re

from stream_nb.errors import InputError, quote


def check_topic_name(name: str) -> str:
    if name in (".", "..") or not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name):
        raise InputError(f"{quote(name)} is not a Kafka name: use letters, digits, '.', '_', '-'")
    return name
