"""Users' names as results show them: apart from the reserved ones, and from each other."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

NO_PREDICTION, OTHER_CLASSES = "__none__", "__other__"
_MARK = " (class)"
_TAKEN = re.compile(f"({NO_PREDICTION}|{OTHER_CLASSES})({re.escape(_MARK)})*")
_LONGEST = 48


def class_key(name: str) -> str:
    """Return what scores and metrics call a class: its name, marked if that is a reserved one.

    >>> class_key("fraud"), class_key("__none__"), class_key("__none__ (class)")
    ('fraud', '__none__ (class)', '__none__ (class) (class)')
    """
    return name + _MARK if _TAKEN.fullmatch(name) else name


def shorten(text: str, limit: int = _LONGEST) -> str:
    """Cut out the middle of a long text, because long names often differ only at one end."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}…{text[-(limit // 2 - 1) :]}"


def short_names(names: Iterable[str]) -> dict[str, str]:
    """Give each name a short form of its own, which shows where two differ, or else a number."""
    alike = defaultdict(list)
    for name in dict.fromkeys(names):
        alike[shorten(name)].append(name)
    short = {}
    for form, group in alike.items():
        pairs = enumerate(zip(min(group), max(group), strict=False))
        differs = next((at for at, (a, b) in pairs if a != b), len(min(group)))
        start = max(differs - 8, 0)
        for name in group:
            whole = len(group) == 1 or name == form
            short[name] = form if whole else f"{name[:12]}…{name[start : start + 24]}…{name[-10:]}"
    uses = Counter(short.values())
    return {
        name: form if uses[form] == 1 else f"{form} #{number}"
        for number, (name, form) in enumerate(short.items(), 1)
    }


def count_of(count: float, noun: str) -> str:
    """Write a count with its noun, in the plural unless it is 1."""
    return f"{count:,.0f} {noun}{'' if round(count) == 1 else 's'}"
