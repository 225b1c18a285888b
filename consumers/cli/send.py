"""`stream-nb send`: a file's rows to a topic."""

import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from stream_nb.errors import InputError, StreamNBError, quote

if TYPE_CHECKING:
    from ..config import Config
    from ..kafka.port import Cluster
    from ..kafka.settings import KafkaSettings


def send(
    file: Annotated[
        str, Argument(help="CSV, TSV, JSON Lines or Parquet, plain or gzipped; - for stdin.")
    ],
    topic: Annotated[str, Option(help="Created if it does not exist.")],
    bootstrap: Annotated[
        str | None, Option(metavar="HOST:PORT", help="By default the config's, or 127.0.0.1:9092.")
    ] = None,
    rate: Annotated[float | None, Option(metavar="N", help="Rows a second.")] = None,
    key: Annotated[str | None, Option(metavar="FIELD", help="The message key.")] = None,
    partitions: Annotated[
        int | None, Option(min=1, metavar="N", help="For a new topic; 1 by default.")
    ] = None,
    config_path: Annotated[
        Path | None,
        Option("--config", "-c", help="Take its [kafka] settings and its spelling of names."),
    ] = None,
    delimiter: Annotated[str | None, Option(help="CSV: what separates cells.")] = None,
    decimal: Annotated[str | None, Option(help="CSV: the decimal mark, . or ,")] = None,
    header: Annotated[
        bool | None, Option("--header/--no-header", help="CSV: whether it has column names.")
    ] = None,
) -> None:
    """Send a file's rows to a topic, as JSON."""
    from stream_nb.records.csv_layout import CsvOptions
    from stream_nb.records.files import open_records

    from ..config import load_config
    from ..kafka.connect import connect
    from ..kafka.port import check_topic_name
    from ..sending import Outbox, Sender
    from .logs import configure_logs

    configure_logs("warning")
    check_topic_name(topic)
    if rate is not None and not rate >= 0.001:
        raise InputError(f"--rate must be at least 0.001 rows a second, not {rate:g}")
    config = load_config(config_path) if config_path else None
    settings = _kafka_settings(config, bootstrap)
    options = CsvOptions("\t" if delimiter == r"\t" else delimiter, decimal, header)

    with open_records(file, options) as records:
        outbox = Outbox(records, _field_names(config), key, _tell)
        with closing(connect(settings)) as cluster:
            _prepare_topic(cluster, topic, partitions)
            with closing(cluster.writer()) as writer:
                sender = Sender(writer, topic, rate, records.unit)
                try:
                    for messages in outbox:
                        sender.send(messages)
                except StreamNBError as error:
                    raise type(error)(f"{error}\n{sender.progress()}") from None
                except KeyboardInterrupt:
                    _tell(f"interrupted. {sender.progress()}")
                    raise
    print(f"sent {sender.sent:,} row{'s' * (sender.sent != 1)} to {topic}")
    if outbox.keyless:
        _tell(f"{outbox.keyless:,} of them had no usable {key!r} and went without a key")
    if outbox.left_out:
        raise InputError(f"rows not sent: {outbox.left_out:,}. Correct them and send them alone")


def _tell(note: str) -> None:
    print(f"note: {note}", file=sys.stderr)


def _kafka_settings(config: "Config | None", bootstrap: str | None) -> "KafkaSettings":
    from pydantic import ValidationError

    from ..kafka.settings import KafkaSettings

    settings = config.kafka if config else KafkaSettings()
    if bootstrap is None:
        return settings
    try:
        return KafkaSettings(**{**dict(settings), "bootstrap_servers": bootstrap})
    except ValidationError:
        raise InputError(f"--bootstrap must be HOST:PORT, not {quote(bootstrap)}") from None


def _field_names(config: "Config | None") -> list[str]:
    if config is None:
        return []
    return [*config.features, *filter(None, dict(config.record).values())]


def _prepare_topic(cluster: "Cluster", topic: str, partitions: int | None) -> None:
    existing = cluster.partition_count(topic)
    if existing is None:
        count = partitions or 1
        cluster.create_topic(topic, count, {})
        _tell(f"created topic {topic} with {count} partition{'s' * (count != 1)}")
    elif partitions not in (None, existing):
        _tell(f"topic {topic} exists, so its number of partitions stays {existing}")
