"""What `model rename-class` and `model forget` accept, and what they will change."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from math import prod

import msgspec

from stream_nb.errors import InputError, quote
from stream_nb.features.erasing import MAX_TRIES
from stream_nb.model.editing import Removed, known_values
from stream_nb.model.model import Model
from stream_nb.records.derivations import fields_of_key
from stream_nb.records.edits import Edits
from stream_nb.records.schema import Schema
from stream_nb.records.segment_values import LONGEST_SEGMENT
from stream_nb.records.sources import hash_names
from stream_nb.records.values import BadValueError, as_name

from ..config.renaming import renamed_config, tables_by_class
from ..config.service import Config

_MAX_VALUES = 1000  # in one erasure, since every worker pauses for it
_MAX_EDITS_BYTES = 800_000  # they are stored in each snapshot's manifest, which is one message


def read_name(text: str, what: str) -> str:
    """Spell a class or a value from the command line as a record's would be."""
    try:
        name = as_name(text)
    except BadValueError as bad:
        raise InputError(f"{what} {bad}") from None
    if name is None:
        raise InputError(f"{what} is empty")
    return name


def check_rename(config: Config, edits: Edits, old: str, new: str) -> None:
    """Refuse a rename after which a name or a setting could mean two things."""
    if old == new:
        raise InputError(f"the old and the new name are both {quote(old)}")
    if config.labels and {old, new} & set(config.labels.unknown):
        raise InputError(
            "a label of labels.unknown is no class, so it takes no part in a rename. Remove what"
            " was learned under it with `stream-nb model drop-class`."
        )
    if old in edits.aliases:
        raise InputError(f"{quote(old)} was already renamed to {quote(edits.current(old))}")
    if edits.current(new) not in (old, new):
        present = quote(edits.current(new))
        raise InputError(
            f"{quote(new)} is a former name of {present}, and labels that use it still count as"
            f" that. Choose another name, or give {present} to merge the two."
        )
    for key, table in tables_by_class(renamed_config(config, edits)).items():
        if old in table and new in table and table[old] != table[new]:
            raise InputError(
                f"{key} has {table[old]!r} for {quote(old)} and {table[new]!r} for {quote(new)},"
                " and one class can have only one. Remove either, and try again."
            )


def merged_shares(schema: Schema, old: str, new: str) -> Iterator[str]:
    """Yield a sentence for each label share that has counted only one of two merged classes."""
    shares = {name: d for name, d in schema.of_history.items() if d.derive == "label_share"}
    kept = {(share.by, share.half_life, share.of) for share in shares.values()}
    for name, share in shares.items():
        other = new if share.of == old else old
        if share.of in (old, new) and (share.by, share.half_life, other) not in kept:
            yield (
                f"label_share feature {name!r} has not counted the earlier labels of {other!r}, so"
                " it is too low until each key has had new labels"
            )


def hash_values(given: Sequence[str], schema: Schema, segments: list[str]) -> dict[str, list[int]]:
    """Read FIELD=VALUE arguments as the hashes of each value's spellings, by field."""
    if len(given) > _MAX_VALUES:
        raise InputError(f"give at most {_MAX_VALUES:,} values at a time; nothing was erased")
    keys = [field for each in schema.of_history.values() for field in each.key_fields]
    plain = {feature.name: feature.kind for feature in schema.features if not feature.derivation}
    categories = [name for name, kind in plain.items() if kind == "categorical"]
    fields = sorted({*keys, *categories, *segments}, key=len, reverse=True)
    names: dict[str, set[str]] = {}
    for argument in given:
        # A field's name may hold the sign too.
        field = next((each for each in fields if argument.startswith(f"{each}=")), None)
        if field is None:
            raise _not_erasable(argument, plain, sorted(fields))
        name = read_name(argument.removeprefix(f"{field}="), f"the value of {field!r}")
        spellings = names.setdefault(field, set())
        spellings.add(name)
        if field in segments:
            spellings.add(name[:LONGEST_SEGMENT])
        with suppress(ValueError):  # as a JSON number, 1.50 was read as "1.5"
            spellings.add(as_name(msgspec.json.decode(name, type=int | float)) or name)
    return {field: hash_names(sorted(spellings)).tolist() for field, spellings in names.items()}


def require_room(edits: Edits) -> None:
    """Refuse edits that a snapshot's manifest could not hold."""
    if len(msgspec.msgpack.encode(edits)) > _MAX_EDITS_BYTES:
        raise InputError(
            "the service has no room to remember more erasures and renames; nothing was changed."
            " Export the model, and import it under a new `name`."
        )


def describe_erasure(
    field: str, removed: Removed, model: Model, segments: list[str]
) -> Iterator[str]:
    """Yield a line for each place that may have held values of a field, with what went from it."""
    if field in removed.categories:
        yield f"categories removed from the model: {removed.categories[field]:,}"
    for column, count in removed.keys.items():
        fields = fields_of_key(column)
        if field in fields:
            users = [name for name, d in model.schema.of_history.items() if d.key_column == column]
            yield f"histories by {' and '.join(fields)} removed ({', '.join(users)}): {count:,}"
            yield from _unfound(model, [other for other in fields if other != field])
    if field in segments:
        yield "its segment is removed from the live scores"
    if any(f.name == field and f.kind != "categorical" for f in model.schema.features):
        yield "NOT removed: what the feature of that name has learned, since it has no categories"


def _unfound(model: Model, others: list[str]) -> Iterator[str]:
    """Say which keys of several fields cannot be found, given their other fields."""
    known = {other: len(known_values(model, other)) for other in others}
    stay = "Each stays, as one hash of all its fields, until history.max_keys evicts it"
    if len(others) > 1 and prod(known.values()) > MAX_TRIES:
        yield f"  NOT FOUND: any of them, since there are too many values to try. {stay}"
        return
    for other, count in known.items():
        if count:
            yield f"  looked for with the {count:,} values of {other} that the model knows"
        else:
            yield f"  NOT FOUND: the rest, since the model knows no value of {other}. {stay}"


def _not_erasable(argument: str, kinds: Mapping[str, str], fields: list[str]) -> InputError:
    """Return the error for an argument that names no key, category or segment."""
    field, sign, _ = argument.partition("=")
    if not sign:
        cause = "give each value as FIELD=VALUE"
    elif field in kinds:
        cause = f"{quote(field)} is a {kinds[field]} feature, whose values are not kept apart"
    else:
        cause = f"the config uses no field {quote(field)} as a key, a category or a segment"
    return InputError(f"{cause}; nothing was erased. These can be: {', '.join(fields) or 'none'}.")
