"""Starts the demo's processes, feeds them, and stops them."""

import itertools
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import msgspec

from stream_nb.errors import StreamNBError

from ..kafka.connect import connect
from ..kafka.jars import KAFKA_VERSION
from ..kafka.local_broker import LocalBroker
from ..kafka.port import Reader, Writer, partitions_of
from ..kafka.settings import KafkaSettings
from .display import Display, Prediction, describe_accuracy
from .stream import DemoStream
from .worker import INPUT_TOPIC, PREDICTIONS_TOPIC, DemoWorker, Reading

ROWS_PER_SECOND = 300

_PATIENCE_SECONDS = 90


def run_demo(seconds: int) -> str:
    """Returns a summary. However this ends, no process or file of the demo is left."""
    total = seconds * ROWS_PER_SECOND
    stream = DemoStream(drift_at=total // 3)
    with ExitStack() as stack:
        display = stack.enter_context(Display(total))
        display.say(f"Starting Apache Kafka {KAFKA_VERSION} ...")
        kafka = stack.enter_context(LocalBroker())
        cluster = connect(KafkaSettings(bootstrap_servers=kafka.bootstrap))
        stack.callback(cluster.close)
        cluster.create_topic(INPUT_TOPIC, partitions=1, config={})

        display.say("Starting `stream-nb serve` (its first start compiles the model) ...")
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stream-nb-demo-")))
        worker = stack.enter_context(closing(DemoWorker(kafka.bootstrap, stream.features, folder)))
        worker.wait_ready()

        writer = stack.enter_context(closing(cluster.writer()))
        reader = stack.enter_context(closing(cluster.reader()))
        reader.seek(dict.fromkeys(partitions_of(cluster, [PREDICTIONS_TOPIC]), 0))
        display.say(f"Kafka is on {kafka.bootstrap}, metrics on http://{worker.address}/metrics")
        display.say(f"Watch it live: http://{worker.address}/", "bold")
        display.say(f"Feeding {stream.description}.")
        reading = _feed(stream, total, writer, reader, worker, kafka, display)
    return (
        f"Served {reading.labelled + reading.unlabelled:,} predictions and learned from "
        f"{reading.labelled:,} labelled rows. Recent accuracy: {describe_accuracy(reading)}. "
        f"Drift alarms: {reading.drift_alarms}."
    )


def _feed(
    stream: DemoStream,
    total: int,
    writer: Writer,
    reader: Reader,
    worker: DemoWorker,
    kafka: LocalBroker,
    display: Display,
) -> Reading:
    """Sends `total` rows at a steady rate, until each has its prediction and is in the metrics."""
    rows = iter(stream)
    sent = predicted = announced = 0
    pause = display.seconds_between_updates
    last_progress = time.monotonic()
    while True:
        next_update = time.monotonic() + pause
        kafka.check_running()
        batch = list(itertools.islice(rows, min(round(pause * ROWS_PER_SECOND), total - sent)))
        for row, description in stream.drifts.items():
            if sent <= row < sent + len(batch):
                display.say(f"Injected drift: from row {row:,}, {description}.", "yellow")
        writer.send_many(INPUT_TOPIC, [None] * len(batch), batch)
        writer.flush()
        sent += len(batch)

        latest = _read_until(next_update, reader)
        predicted += len(latest)
        reading = worker.read_metrics()
        if reading.drift_alarms > announced:
            # The demo raises far fewer alarms than the worker keeps.
            for message in worker.alarm_messages()[announced : reading.drift_alarms]:
                display.say(f"Drift alarm: {message}.", "red")
            announced = reading.drift_alarms
        display.update(predicted, reading, latest)
        if predicted == total == reading.labelled + reading.unlabelled:
            return reading
        if latest:
            last_progress = time.monotonic()
        elif time.monotonic() - last_progress > _PATIENCE_SECONDS:
            raise StreamNBError(f"the demo's worker stalled after {predicted:,} of {sent:,} rows")


def _read_until(deadline: float, reader: Reader) -> list[Prediction]:
    predictions: list[Prediction] = []
    while True:
        for run in reader.poll(max(deadline - time.monotonic(), 0), max_records=10_000):
            predictions += (msgspec.json.decode(v, type=Prediction) for v in run.values if v)
        if time.monotonic() >= deadline:
            return predictions
