"""How a config describes a derived feature."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo

from stream_nb.errors import InputError, quote
from stream_nb.records.times import parse_duration
from stream_nb.records.values import BadValueError, as_name

_FADED = ("of", "by", "half_life")
# For each `derive`: the kind of feature that it gives, and the options that it needs.
_DERIVES: dict[str, tuple[Literal["gaussian", "categorical", "bernoulli"], tuple[str, ...]]] = {
    "count": ("gaussian", ("by", "half_life")),
    "sum": ("gaussian", _FADED),
    "mean": ("gaussian", _FADED),
    "ratio": ("gaussian", _FADED),
    "trend": ("gaussian", (*_FADED, "against")),
    "since_last": ("gaussian", ("by",)),
    "is_new": ("bernoulli", ("of", "by")),
    "label_share": ("gaussian", _FADED),
    "hour": ("categorical", ()),
    "weekday": ("categorical", ()),
    "between": ("gaussian", ("of",)),
}
_OPTIONAL = {"hour": ("of", "zone"), "weekday": ("of", "zone"), "between": ("since",)}
_MAX_KEY_FIELDS = 8
DEFAULT_MAX_KEYS = 1_000_000


@dataclass(frozen=True)
class Derivation:
    """The recipe of a derived feature, such as a key's faded count or the hour of the day."""

    derive: str
    by: tuple[str, ...] = ()  # none for the features of a record's own times
    of: str | None = None  # a field; for `label_share`, a class
    half_life: float = 0.0  # in milliseconds; for `label_share`, in the key's labels
    against: float = 0.0  # for `trend`, the half-life of the mean that it is compared with
    zone: str | None = None  # for the calendar's features; by default UTC
    since: str | None = None  # for `between`, the field that it counts from
    spec: dict[str, Any] = field(default_factory=dict, compare=False)  # as it was written

    @classmethod
    def parse(cls, name: str, spec: Mapping[str, Any]) -> Self:
        """Read a feature's table from a config. Raise InputError for a missing or bad option."""
        derive = spec["derive"]
        if not isinstance(derive, str) or derive not in _DERIVES:
            known = ", ".join(_DERIVES)
            raise InputError(f"feature {name!r} derives {quote(derive)}; use one of: {known}")
        what = f"{derive} feature {name!r}"
        _, needed = _DERIVES[derive]
        for option in needed:
            if option not in spec:
                raise InputError(f"{what} needs `{option}`")
        allowed = (*needed, *_OPTIONAL.get(derive, ()))
        for option in spec:
            if option not in ("derive", *allowed):
                raise InputError(f"{what} takes no option {quote(option)}")
        options: dict[str, Any] = {}
        for option in spec.keys() - {"derive"}:
            try:
                options[option] = _read_option(derive, option, spec[option])
            except (InputError, BadValueError) as error:
                raise InputError(f"`{option}` of {what}: {error}") from None
        return cls(derive, **options, spec=dict(spec))

    @property
    def kind(self) -> Literal["gaussian", "categorical", "bernoulli"]:
        """The kind of feature as which the model learns the derived values."""
        return _DERIVES[self.derive][0]

    @property
    def key_fields(self) -> tuple[str, ...]:
        """The fields that make up a key of the history.

        Those are the `by` fields. `is_new` adds `of`, since it remembers each key and value pair.
        """
        return (*self.by, self.of) if self.derive == "is_new" and self.of else self.by

    @property
    def key_column(self) -> str:
        """The name of its keys among a batch's `raw` columns, and in the stored history."""
        return f"{'pair' if self.derive == 'is_new' else 'key'} {json.dumps(self.key_fields)}"

    @property
    def value_field(self) -> str | None:
        """The field whose numbers are summed or averaged, if any."""
        return self.of if self.derive in ("sum", "mean", "ratio", "trend") else None

    @property
    def time_fields(self) -> tuple[str, ...]:
        """The fields that it reads as times, other than the record's own time."""
        return () if self.by else tuple(filter(None, (self.of, self.since)))

    @property
    def needs_time(self) -> bool:
        """True if the derived value depends on when records happened, not only on their order."""
        if not self.by:
            return not (self.since if self.derive == "between" else self.of)
        return self.derive not in ("is_new", "label_share")


def fields_of_key(key_column: str) -> list[str]:
    """Return the fields that make up the keys of a `Derivation.key_column`, in order."""
    return list(json.loads(key_column.partition(" ")[2]))


def value_column(field: str) -> str:
    """Return the name under which a field's numbers lie among a batch's `raw` columns."""
    return f"value {field}"


def _read_option(derive: str, option: str, value: Any) -> Any:
    """Validate one option of a derived feature, and return it as `Derivation` holds it."""
    if option == "by":
        return _read_key_fields(value)
    if option == "zone":
        try:
            return ZoneInfo(value).key
        except (KeyError, ValueError, TypeError, OSError):
            raise InputError(f'{quote(value)} is not a time zone such as "Europe/Paris"') from None
    if option in ("of", "since"):
        what = "class" if derive == "label_share" else "field"
        name = as_name(value) if what == "class" else value
        if not (isinstance(name, str) and name):
            raise InputError(f"give the name of a {what}")
        return name
    return _read_half_life(derive, value)


def _read_key_fields(value: Any) -> tuple[str, ...]:
    """Read `by` as sorted field names, so that features with the same key share its history."""
    fields = list(value) if isinstance(value, list | tuple) else [value]
    are_names = all(isinstance(name, str) and name for name in fields)
    if not (are_names and 0 < len(fields) <= _MAX_KEY_FIELDS):
        raise InputError(f"give a field's name, or a list of up to {_MAX_KEY_FIELDS}")
    return tuple(sorted(set(fields)))


def _read_half_life(derive: str, value: Any) -> float:
    """Read a half-life in milliseconds, or for `label_share` as a count of the key's labels."""
    if derive == "label_share":
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if not (is_number and 0 < value < math.inf):
            raise InputError("give a number of the key's labels, such as 4")
        return float(value)
    milliseconds = 1000 * parse_duration(value)
    if not milliseconds:
        raise InputError("it must be longer than 0")
    return milliseconds
