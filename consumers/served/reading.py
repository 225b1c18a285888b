"""A service's committed output as JSON Lines, read with no consumer group and no writes."""

import base64
import re
from collections.abc import Generator
from contextlib import closing
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
import numpy as np

from stream_nb.errors import InputError
from stream_nb.join.clock import FOREVER
from stream_nb.records.blobs import Blobs
from stream_nb.records.fields import field_value
from stream_nb.records.messages import Message, Messages
from stream_nb.records.values import as_text

from ..config.service import Config
from ..kafka.port import Cluster, Offsets
from ..replay.merged_topics import MergedTopics

Output = Literal["predictions", "dead-letters", "drift"]

_FOLLOW_POLL_S = 0.2
_FOLLOW_RECORDS = 10_000


def read_output(
    cluster: Cluster,
    config: Config,
    output: Output,
    start: str | Offsets | None = None,
    end: str | None = None,
    *,
    follow: bool = False,
    topic: str | None = None,
) -> Generator[Messages]:
    """Yield an output's messages in the order of their publication. Predictions include routes.

    With `follow` it never ends, and yields an empty batch whenever nothing has come for a moment.
    With `topic` it reads only that one of the output's topics.
    """
    topics = output_topics(cluster, config, output)
    if topic is not None and topic not in topics:
        raise InputError(f"--topic must be one of: {', '.join(topics)}")
    merged = MergedTopics(cluster, [topic] if topic else topics, start, end, slack=FOREVER)
    with closing(merged.pieces()) as pieces:
        yield from (piece.messages for piece in pieces)
    if follow:
        with closing(cluster.reader()) as reader:
            reader.seek(merged.end)
            while True:
                yield reader.poll(_FOLLOW_POLL_S, _FOLLOW_RECORDS)


def json_lines(messages: Messages, config: Config, output: Output, id: str | None) -> list[bytes]:
    """Return a line of JSON for each message, or only for those about the record with this id."""
    if output == "predictions":
        values = messages.values if id is None else _predictions_of(Blobs.of(messages.values), id)
        return list(filter(None, values))
    lines = []
    for message, time in zip(messages, messages.times.tolist(), strict=True):
        if output == "drift":
            fields = _as_object(message.value) or _as_text("value", message.value)
        elif id is None or _has_id(message, config, id):
            fields = _describe_dead_letter(message)
        else:
            continue
        published = datetime.fromtimestamp(time / 1000, UTC)
        lines.append(msgspec.json.encode({"time": published} | fields))
    return lines


def output_topics(cluster: Cluster, config: Config, output: Output) -> list[str]:
    """List an output's topics. A route that no worker has created yet is left out."""
    topic = {
        "predictions": config.predictions_topic,
        "dead-letters": config.dead_letters_topic,
        "drift": config.drift_topic,
    }[output]
    if cluster.partition_count(topic) is None:
        raise InputError(
            f"{config.name!r} has published nothing at {config.kafka.bootstrap_servers}: topic"
            f" {topic!r} does not exist. `stream-nb serve` creates it."
        )
    routes = config.output.route_topics if output == "predictions" else []
    return [topic, *filter(cluster.partition_count, routes)]


def _predictions_of(predictions: Blobs, id: str) -> Blobs:
    """Pick one id's predictions by searching their buffer, since each begins with its id.

    As in the join, 17, 17.0 and "17" are one id.
    """
    spelled = re.escape(msgspec.json.encode(id)[1:-1])
    opening = re.compile(rb'\{"id":(?:" *%b *"|%b(?:\.0)?),' % (spelled, spelled))
    found = [match.start() for match in opening.finditer(predictions.data)]
    return predictions[np.flatnonzero(np.isin(predictions.starts, found))]


def _has_id(dead_letter: Message, config: Config, id: str) -> bool:
    """Tell whether a dead letter has this id, or where it is no plain record, mentions it."""
    wanted = id.encode()
    if dead_letter.key == wanted:
        return True
    record = _as_object(dead_letter.value) or {}
    for field in {config.record.id, *(shape.id for shape in config.label_shapes.values())}:
        own = field_value(record, field)
        if own is not None:
            try:
                return as_text(own) == id
            except ValueError:  # which may be why it is a dead letter
                return False
    return bool(re.search(rb"(?<![\w-])%b(?![\w-])" % re.escape(wanted), dead_letter.value or b""))


def _describe_dead_letter(message: Message) -> dict[str, Any]:
    """Return why a record was rejected, where it came from, and its key and value."""
    headers = {name: (data or b"").decode(errors="replace") for name, data in message.headers}
    numbers = {name: int(text) for name, text in headers.items() if re.fullmatch(r"\d{1,19}", text)}
    fields = {
        "reason": headers.get("reason"),
        "error": headers.get("error"),
        "source": {
            "topic": headers.get("topic"),
            "partition": numbers.get("partition"),
            "offset": numbers.get("offset"),
        },
        **_as_text("key", message.key),
        **_as_text("value", message.value),
    }
    if "truncated_from" in numbers:
        return fields | {"truncated_from": numbers["truncated_from"]}
    return fields


def _as_text(name: str, data: bytes | None) -> dict[str, Any]:
    """Return `{name: text}`, or `{name_base64: ...}` for bytes that are not UTF-8."""
    try:
        return {name: None if data is None else data.decode()}
    except UnicodeDecodeError:
        return {f"{name}_base64": base64.b64encode(data or b"").decode()}


def _as_object(value: bytes | None) -> dict[str, Any] | None:
    """Parse a JSON object, or return None for anything else."""
    try:
        return msgspec.json.decode(value or b"", type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
