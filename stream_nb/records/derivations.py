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
}
_MAX_KEY_FIELDS = 8
DEFAULT_MAX_KEYS = 1_000_000


@dataclass(frozen=True)
class Derivation:
    derive: str
    by: tuple[str, ...] = ()  # none for the calendar's features
    of: str | None = None  # a field; for `label_share`, a class
    half_life: float = 0.0  # in milliseconds; for `label_share`, in the key's labels
    against: float = 0.0
    zone: str | None = None
    spec: dict[str, Any] = field(default_factory=dict, compare=False)  # as it was written

    @classmethod
    def parse(cls, name: str, spec: Mapping[str, Any]) -> Self:
        derive = spec["derive"]
        if not isinstance(derive, str) or derive not in _DERIVES:
            known = ", ".join(_DERIVES)
            raise InputError(f"feature {name!r} derives {quote(derive)}; use one of: {known}")
        needed, what = _DERIVES[derive][1], f"{derive} feature {name!r}"
        if lacking := [option for option in needed if option not in spec]:
            raise InputError(f"{what} needs `{lacking[0]}`")
        if unknown := [key for key in spec if key not in ("derive", *(needed or ["zone"]))]:
            raise InputError(f"{what} takes no option {quote(unknown[0])}")
        options: dict[str, Any] = {}
        for option in spec.keys() - {"derive"}:
            try:
                options[option] = _read_option(derive, option, spec[option])
            except (InputError, BadValueError) as error:
                raise InputError(f"`{option}` of {what}: {error}") from None
        return cls(derive, **options, spec=dict(spec))

    @property
    def kind(self) -> Literal["gaussian", "categorical", "bernoulli"]:
        return _DERIVES[self.derive][0]

    @property
    def key_fields(self) -> tuple[str, ...]:
        """`is_new` keeps an entry for each pair of a key and a value."""
        return (*self.by, self.of) if self.derive == "is_new" and self.of else self.by

    @property
    def key_column(self) -> str:
        """The name of its keys among a batch's `raw` columns, and in the stored history."""
        return f"{'pair' if self.derive == 'is_new' else 'key'} {json.dumps(self.key_fields)}"

    @property
    def value_field(self) -> str | None:
        return self.of if self.derive in ("sum", "mean", "ratio", "trend") else None

    @property
    def needs_time(self) -> bool:
        return self.derive not in ("is_new", "label_share")


def value_column(field: str) -> str:
    """The name of a field's numbers among a batch's `raw` columns."""
    return f"value {field}"


def _read_option(derive: str, option: str, value: Any) -> Any:
    if option == "by":
        fields = list(value) if isinstance(value, list | tuple) else [value]
        if not 0 < len(fields) <= _MAX_KEY_FIELDS or not all(
            isinstance(f, str) and f for f in fields
        ):
            raise InputError(f"give a field's name, or a list of up to {_MAX_KEY_FIELDS}")
        return tuple(sorted(set(fields)))
    if option == "zone":
        try:
            return ZoneInfo(value).key
        except (KeyError, ValueError, TypeError, OSError):
            raise InputError(f'{quote(value)} is not a time zone such as "Europe/Paris"') from None
    if option == "of":
        name = as_name(value) if derive == "label_share" else value
        if not (isinstance(name, str) and name):
            raise InputError(
                f"give the name of a {'class' if derive == 'label_share' else 'field'}"
            )
        return name
    if derive == "label_share":
        if (
            isinstance(value, bool)
            or not isinstance(value, int | float)
            or not 0 < value < math.inf
        ):
            raise InputError("give a number of the key's labels, such as 4")
        return float(value)
    if not (milliseconds := 1000 * parse_duration(value)):
        raise InputError("it must be longer than 0")
    return milliseconds
