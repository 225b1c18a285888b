"""Turning the body of a request for predictions into the body of its answer."""

import json
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from stream_nb.formats.json_values import parse_value
from stream_nb.pipeline import Pipeline
from stream_nb.records.batch import Indices
from stream_nb.records.columns import Rejection
from stream_nb.records.messages import REQUEST, DeadLetter, Messages, Partition

from ..worker.intake.requests import NO_RECORD

MAX_RECORDS = 1000
_ORIGIN = Partition("", REQUEST)
_BLANK_BYTES = b" \t\r\n\xef\xbb\xbf"  # JSON's white space, and a byte-order mark


class Answer(NamedTuple):
    """An HTTP status with its JSON body."""

    status: int
    body: bytes


def failure(status: int, why: Rejection, **more: object) -> Answer:
    """Return an error's answer, with any further fields."""
    return Answer(status, json.dumps(why._asdict() | more).encode())


class Posted(NamedTuple):
    """A request's records, as messages whose offsets are their places in it."""

    messages: Messages
    is_array: bool

    def answer(self, predictions: Iterable[bytes | None]) -> Answer:
        """Return the predictions in the request's shape."""
        joined = b",".join(filter(None, predictions))
        return Answer(200, b"[%b]" % joined if self.is_array else joined)

    def failure(self, status: int, why: Rejection, index: int, **more: object) -> Answer:
        """Return one record's error, with its place if it is in an array."""
        return failure(status, why, **more, **({"index": index} if self.is_array else {}))


def read_body(body: bytes, now: int) -> Posted | Answer:
    """Return the JSON record, or array of records, in a body. They are dated `now`."""
    is_array = body.lstrip(_BLANK_BYTES).startswith(b"[")
    values = _split(body) if is_array else [body]
    if isinstance(values, Rejection):
        return failure(413 if values.reason == "too_large" else 400, values)
    count = len(values)
    messages = Messages.of(_ORIGIN, np.arange(count), [now] * count, [None] * count, values)
    return Posted(messages, is_array)


def first_fault(posted: Posted, good: Indices, letters: Iterable[DeadLetter]) -> Answer | None:
    """Return the error of the first record that is not among the `good` ones, if there is any.

    One bad record fails the request, so that an array of predictions lines up with its records.
    """
    bad = set(range(len(posted.messages))).difference(good.tolist())
    if not bad:
        return None
    faults = {letter.message.offset: letter.rejection for letter in letters}
    return posted.failure(400, faults.get(min(bad), NO_RECORD), min(bad))


def answer(pipeline: Pipeline, body: bytes, now: int) -> Answer:
    """Predict the records in a request's body. Nothing is learned."""
    posted = read_body(body, now)
    if isinstance(posted, Answer):
        return posted
    result = pipeline.predict(posted.messages)
    (predictions,) = result.predictions
    fault = first_fault(posted, predictions.offsets, result.dead_letters)
    return fault or posted.answer(predictions.values)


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
