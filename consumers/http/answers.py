"""Turning the body of a request for predictions into the body of its answer."""

import json
from typing import NamedTuple

import numpy as np

from stream_nb.formats.json_values import parse_value
from stream_nb.pipeline import Pipeline
from stream_nb.records.columns import Rejection
from stream_nb.records.messages import REQUEST, Messages, Partition

MAX_RECORDS = 1000
_ORIGIN = Partition("", REQUEST)
_BLANK_BYTES = b" \t\r\n\xef\xbb\xbf"  # JSON's white space, and a byte-order mark
_NO_RECORD = Rejection(
    "no_features", "it is a late label, an update or a delete, which gets no prediction"
)


class Answer(NamedTuple):
    """An HTTP status with its JSON body."""

    status: int
    body: bytes


def failure(status: int, why: Rejection, index: int | None = None) -> Answer:
    """Return an error's answer. `index` is the place of the bad record in an array."""
    fields = why._asdict() | ({} if index is None else {"index": index})
    return Answer(status, json.dumps(fields).encode())


def answer(pipeline: Pipeline, body: bytes, now: int) -> Answer:
    """Predict the JSON record, or array of records, in a request's body. Nothing is learned.

    Records without a time are dated `now`. One bad record fails the request, so that an array of
    predictions always lines up with its records.
    """
    is_array = body.lstrip(_BLANK_BYTES).startswith(b"[")
    values = _split(body) if is_array else [body]
    if isinstance(values, Rejection):
        return failure(413 if values.reason == "too_large" else 400, values)
    count = len(values)
    result = pipeline.predict(
        Messages.of(_ORIGIN, np.arange(count), [now] * count, [None] * count, values)
    )
    (predictions,) = result.predictions
    if len(predictions) < count:
        first = min(set(range(count)).difference(predictions.offsets.tolist()))
        faults = {letter.message.offset: letter.rejection for letter in result.dead_letters}
        return failure(400, faults.get(first, _NO_RECORD), first if is_array else None)
    joined = b",".join(filter(None, predictions.values))
    return Answer(200, b"[%b]" % joined if is_array else joined)


def _split(array: bytes) -> list[bytes] | Rejection:
    """Return each record of a JSON array as its own message, which is what the pipeline takes."""
    records = parse_value(array)
    if isinstance(records, Rejection):
        return records
    if len(records) > MAX_RECORDS:
        error = f"the array has {len(records):,} records, over the limit of {MAX_RECORDS:,}"
        return Rejection("too_large", error)
    try:
        return [
            json.dumps(record, ensure_ascii=False, separators=(",", ":")).encode(
                errors="backslashreplace"  # which is JSON's own escape for half a surrogate pair
            )
            for record in records
        ]
    except RecursionError:
        return Rejection("too_large", "a record is nested too deeply")
