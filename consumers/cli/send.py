"""`stream-nb send`: a file's rows to a topic."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from stream_nb.errors import InputError, StreamNBError

from ..runtime.logs import configure_logs, tell
from .options import Bootstrap, Decimal, Delimiter, Encoding, Header, TimeFormat, file_options

if TYPE_CHECKING:
    from ..kafka.port import Cluster


def send(
    file: Annotated[
        str, Argument(help="CSV, JSON, Parquet, ARFF or Excel, plain or gzipped; - for stdin.")
    ],
    topic: Annotated[str, Option(help="The topic, which is created if it does not exist.")],
    bootstrap: Bootstrap = None,
    rate: Annotated[float | None, Option(metavar="N", help="Send N rows a second.")] = None,
    key: Annotated[str | None, Option(metavar="FIELD", help="The key's field.")] = None,
    time: Annotated[
        str | None,
        Option(metavar="FIELD", help="The field with the Kafka timestamp; by default now."),
    ] = None,
    partitions: Annotated[
        int | None, Option(min=1, metavar="N", help="A new topic's partitions; 1 by default.")
    ] = None,
    config_path: Annotated[
        Path | None,
        Option("--config", "-c", help="Take its [kafka] settings and its spelling of names."),
    ] = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    header: Header = None,
    encoding: Encoding = None,
    time_format: TimeFormat = None,
) -> None:
    """Send a file's rows to a topic, as JSON."""
    from stream_nb.offline.files.reader import open_records

    from ..config.loading import kafka_settings, load_config
    from ..config.sections import check_topic_name
    from ..kafka.connect import connect
    from ..send.sending import Outbox, Sender
    from ..send.timestamps import BACKFILL_SETTINGS, Timestamps

    configure_logs("warning")
    check_topic_name(topic)
    if rate is not None and not rate >= 0.001:
        raise InputError(f"--rate must be at least 0.001 rows a second, not {rate:g}")
    config = load_config(config_path) if config_path else None
    settings = kafka_settings(config, bootstrap)
    options = file_options(delimiter, decimal, header, encoding, time_format)

    with open_records(file, options) as records:
        outbox = Outbox(records, config.decoder().field_names if config else [], key, time, tell)
        configured = config.record.time_format if config else None
        time_format = time_format or configured or outbox.find_time_format()
        with closing(connect(settings)) as cluster:
            _prepare_topic(cluster, topic, partitions, BACKFILL_SETTINGS if time else {})
            stamps = None
            if time:
                stamps = Timestamps(time, time_format, topic, cluster.topic_config(topic), tell)
            with closing(cluster.writer()) as writer:
                sender = Sender(writer, topic, rate, records.unit)
                try:
                    for messages in outbox.messages(stamps):
                        sender.send(messages)
                except StreamNBError as error:
                    raise type(error)(f"{error}\n{sender.progress()}") from None
                except KeyboardInterrupt:
                    tell(f"interrupted. {sender.progress()}")
                    raise
    print(f"sent {sender.sent:,} {'row' if sender.sent == 1 else 'rows'} to {topic}")
    if outbox.keyless:
        tell(f"{outbox.keyless:,} of them had no usable {key!r} and went without a key")
    if outbox.left_out:
        raise InputError(f"rows not sent: {outbox.left_out:,}. Correct them and send them alone")


def _prepare_topic(
    cluster: "Cluster", topic: str, partitions: int | None, settings: dict[str, str]
) -> None:
    """Create the topic if it is missing. An existing one is left as it is."""
    existing = cluster.partition_count(topic)
    if existing is None:
        count = partitions or 1
        cluster.create_topic(topic, count, settings)
        noun = "partition" if count == 1 else "partitions"
        retention = " and unlimited retention" if settings else ""
        tell(f"created topic {topic} with {count} {noun}{retention}")
    elif partitions not in (None, existing):
        tell(f"topic {topic} exists, so its number of partitions stays {existing}")
