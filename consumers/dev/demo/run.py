"""Starting the demo's processes, feeding them, and stopping them."""

import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import msgspec

from stream_nb.errors import StreamNBError

from ...config.kafka import KafkaSettings
from ...kafka.connect import connect
from ...kafka.port import Reader, Writer, partitions_of
from ...runtime.compiling import compile_command
from ...runtime.logs import configure_logs
from ..child_process import ChildProcess
from ..jars import KAFKA_VERSION
from ..local_broker import LocalBroker
from .display import Display, Prediction, describe_accuracy
from .stream import ROWS_PER_SECOND, DemoStream
from .worker import INPUT_TOPIC, LABELS_TOPIC, PREDICTIONS_TOPIC, DemoWorker, Reading

_PATIENCE_SECONDS = 90
_KERNELS = ("adaptive", "json", "drift", "join", "framing")


def run_demo(seconds: int) -> str:
    """Run a broker and a worker, feed them for about `seconds`, and return a summary.

    However this ends, no process or file of the demo is left.
    """
    configure_logs("warning")
    stream = DemoStream(seconds * ROWS_PER_SECOND)
    with ExitStack() as stack:
        display = stack.enter_context(Display(stream.total))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stream-nb-demo-")))
        # The worker's kernels compile while Kafka is fetched and started.
        compiler = ChildProcess(compile_command(_KERNELS), folder / "compile.log")
        stack.callback(compiler.kill)
        display.say(f"Starting Apache Kafka {KAFKA_VERSION} ...")
        kafka = stack.enter_context(LocalBroker())
        cluster = connect(KafkaSettings(bootstrap_servers=kafka.bootstrap))
        stack.callback(cluster.close)
        for topic in (INPUT_TOPIC, LABELS_TOPIC):
            cluster.create_topic(topic, partitions=1, config={})

        display.say("Starting `stream-nb serve` (its first start compiles the model) ...")
        worker = stack.enter_context(closing(DemoWorker(kafka.bootstrap, stream.features, folder)))
        worker.wait_ready()

        writer = stack.enter_context(closing(cluster.writer()))
        reader = stack.enter_context(closing(cluster.reader()))
        reader.seek(dict.fromkeys(partitions_of(cluster, [PREDICTIONS_TOPIC]), 0))
        display.say(f"Kafka is on {kafka.bootstrap}, metrics on http://{worker.address}/metrics")
        display.say(f"Watch it live: http://{worker.address}/", "bold")
        display.say(f"Feeding {stream.description}.")
        reading = _feed(stream, writer, reader, worker, kafka, display)
    return (
        f"Served {reading.events:,} predictions and learned from "
        f"{reading.joined:,} late labels. Accuracy as served: {describe_accuracy(reading)}. "
        f"Drift alarms: {reading.drift_alarms}."
    )


def _feed(
    stream: DemoStream,
    writer: Writer,
    reader: Reader,
    worker: DemoWorker,
    kafka: LocalBroker,
    display: Display,
) -> Reading:
    """Send the stream at a steady rate and show the progress, until the worker has handled it all.

    That is when each row has its prediction and each label its outcome. Return the last metrics.
    """
    ticks = range(0)
    predicted = announced = labels_sent = settled = 0
    pause = display.seconds_between_updates
    last_progress = time.monotonic()
    while True:
        next_update = time.monotonic() + pause
        kafka.check_running()
        # On a busy machine, a worker that fell behind would serve the drift before any label.
        behind = max(min(ticks.stop, stream.total) - predicted, labels_sent - settled)
        due = 0 if behind > ROWS_PER_SECOND else round(pause * ROWS_PER_SECOND)
        ticks = range(ticks.stop, ticks.stop + due)
        for row, description in stream.drifts.items():
            if row in ticks:
                display.say(f"Injected drift: from row {row:,}, {description}.", "yellow")
        labels = stream.labels(ticks)
        events = stream.events(ticks)
        writer.send_many(INPUT_TOPIC, [None] * len(events), events)
        writer.send_many(LABELS_TOPIC, [None] * len(labels), labels)
        writer.flush()
        labels_sent += len(labels)

        latest = _read_until(next_update, reader)
        predicted += len(latest)
        reading = worker.read_metrics()
        if reading.drift_alarms > announced:
            # The demo raises far fewer alarms than the worker keeps.
            for message in worker.alarm_messages()[announced : reading.drift_alarms]:
                display.say(f"Drift alarm: {message}.", "red")
            announced = reading.drift_alarms
        display.update(predicted, reading, latest)
        # A label is an orphan only if this process was held up for longer than labels.wait.
        before = settled
        settled = reading.joined + reading.orphans
        if settled == stream.labelled and predicted == stream.total == reading.events:
            return reading
        if latest or settled > before:
            last_progress = time.monotonic()
        elif time.monotonic() - last_progress > _PATIENCE_SECONDS:
            raise StreamNBError(f"the demo's worker stalled after {predicted:,} rows")


def _read_until(deadline: float, reader: Reader) -> list[Prediction]:
    """Collect the predictions that arrive until the monotonic `deadline`, polling at least once."""
    predictions: list[Prediction] = []
    while True:
        polled = reader.poll(max(deadline - time.monotonic(), 0), max_records=10_000)
        predictions += (msgspec.json.decode(v, type=Prediction) for v in polled.values if v)
        if time.monotonic() >= deadline:
            return predictions
