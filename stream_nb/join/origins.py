"""A late label's message, which travels with it in case it becomes a dead letter."""

import numpy as np

from stream_nb.join.slots import Slots, rows_of, side_by_side
from stream_nb.records.blobs import Blobs
from stream_nb.records.columns import Rejection
from stream_nb.records.messages import DeadLetter, Message, Messages

# A partition's number and an offset, and the sizes of what follows: a topic, a key and a value.
_HEAD = np.dtype([("partition", "<i4"), ("offset", "<i8"), ("sizes", "<i4", 3)])


def pack_origins(messages: Messages) -> Blobs:
    """Pack each late label's message, but for its headers, so that it can become a dead letter."""
    codes = messages.partition_codes
    heads = np.empty(len(messages), _HEAD)
    # A file's name stands for a topic, and need not be UTF-8.
    topics = Blobs.of([p.topic.encode(errors="surrogateescape") for p in messages.partitions])
    parts = topics[codes.astype(np.int64)], Blobs.of(messages.keys), Blobs.of(messages.values)
    heads["partition"] = np.array([p.number for p in messages.partitions], np.int32)[codes]
    heads["offset"] = messages.offsets
    heads["sizes"].T[:] = [part.sizes for part in parts]
    return side_by_side(rows_of(heads), *parts)


def refusal(items: Slots, row: int, rejection: Rejection) -> DeadLetter:
    """Return the dead letter for a label that the join refuses, from the message packed in it."""
    data = items.payloads[row]
    at = _HEAD.itemsize
    (head,) = np.frombuffer(data, _HEAD, 1)
    parts = []
    for size in head["sizes"].tolist():
        parts.append(None if size < 0 else data[at : at + size])
        at += max(size, 0)
    topic = (parts[0] or b"").decode(errors="surrogateescape")
    message = Message(topic, int(head["partition"]), int(head["offset"]), parts[1], parts[2])
    return DeadLetter(message, rejection)
