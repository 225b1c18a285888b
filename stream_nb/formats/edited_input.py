"""Input as it must be read after `model rename-class` and `model forget`."""

from dataclasses import replace
from itertools import takewhile

import numpy as np

from stream_nb.formats.decoded import Decoded
from stream_nb.records.batch import ARRIVAL
from stream_nb.records.columns import Coded, Field
from stream_nb.records.derivations import fields_of_key
from stream_nb.records.edits import Edits, Erasure, without_categories, without_segments
from stream_nb.records.sources import NO_KEY, hash_keys


def apply_edits(decoded: Decoded, edits: Edits) -> Decoded:
    """Give labels their present names, and take erased values out of the records before them."""
    if edits.aliases:
        given = decoded.late.labels
        labels = Coded(given.codes, [name and edits.current(name) for name in given.values])
        batch = edits.renamed_batch(decoded.batch)
        decoded = replace(decoded, batch=batch, late=decoded.late._replace(labels=labels))
    for erasure in takewhile(lambda each: each.unread, reversed(edits.erasures)):
        decoded = _without_erased(decoded, erasure)
    return decoded


def _without_erased(decoded: Decoded, erasure: Erasure) -> Decoded:
    """Blank an erasure's values in the records that were in the inputs by then, but unread."""
    messages = decoded.messages
    ends = {(topic, number): end for topic, number, end in erasure.unread}
    limits = np.array([ends.get(partition, 0) for partition in messages.partitions], np.int64)
    rows = (messages.offsets < limits[messages.partition_codes])[decoded.positions]
    if not rows.any():
        return decoded
    erased = erasure.erased
    raw = dict(decoded.batch.raw)
    for column, keys in decoded.batch.raw.items():
        is_key = keys.dtype.kind == "i" and column != ARRIVAL
        for field in erased.keys() & set(fields_of_key(column)) if is_key else ():
            hashes = hash_keys(Field(field, decoded.column(field), {}))[decoded.positions]
            raw[column] = np.where(rows & np.isin(hashes, erased[field]), NO_KEY, raw[column])
    return replace(
        decoded,
        batch=without_categories(replace(decoded.batch, raw=raw), erased, rows),
        segments=without_segments(decoded.segments, erased, rows),
    )
