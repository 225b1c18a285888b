"""Workers' status reports, sent to each other through Kafka so that any page shows them all.

This runs in a thread with clients of its own: it can neither slow nor fail a step, and it goes on
reporting when the worker's loop hangs.
"""

import math
import threading
import time
from contextlib import AbstractContextManager, closing
from functools import partial

import structlog

from stream_nb.errors import StreamNBError
from stream_nb.sealed import SealedFormat

from ..config.service import Config
from ..kafka.connect import connect
from ..kafka.partition_log import scan
from ..kafka.port import Cluster, KafkaTroubleError, Partition, Writer, partitions_of
from ..kafka.service_topics import MONITORING_PARTITION
from ..metrics.health import Health
from ..runtime.background import in_background
from ..runtime.clock import Clock
from .live import LiveView
from .service import WorkerReport

log = structlog.get_logger()

REPORT = SealedFormat("worker's report", b"SNBR", 1, WorkerReport)
# Only fresh reports are read, so all share one key, and compaction leaves nothing of dead workers.
KEY = b"report"
_TURN_S = 2
_REPORT_EVERY_S = 5
_RETRY_S = 5
_AWAIT_READY_S = 0.2


class ReportExchange:
    """One connection's sending and reading of reports. After an error, only a new one is safe."""

    def __init__(
        self, cluster: Cluster, config: Config, live: LiveView, clock: Clock = time
    ) -> None:
        self._cluster = cluster
        self._config = config
        self._live = live
        self._clock = clock
        self._store = Partition(config.snapshots_topic, MONITORING_PARTITION)
        self._store_id = cluster.topic_id(self._store.topic)
        self._reader = cluster.reader()
        self._listening = False
        self._writer: Writer | None = None  # a lone worker never needs one
        self._sent_at = -math.inf
        self._sent_state: object = None

    def turn(self) -> None:
        """Look up the service's partitions, read the peers' new reports, and send one if due."""
        self._live.expect(partitions_of(self._cluster, self._config.subscriptions))
        if self._cluster.topic_id(self._store.topic) != self._store_id:
            raise KafkaTroubleError(f"topic {self._store.topic!r} was deleted or recreated")
        self._read_reports()
        self._send_if_due()

    def close(self) -> None:
        self._reader.close()
        if self._writer:
            self._writer.close()

    def _read_reports(self) -> None:
        """Pass on the reports written since the last turn. Older ones may be of dead workers."""
        end = self._cluster.offsets([self._store], "stable")[self._store]
        if not self._listening:
            self._reader.seek({self._store: end})
            self._listening = True
            return
        for _, key, value in scan(self._reader, self._store, end):
            if key != KEY:
                continue
            try:
                self._live.hear(REPORT.open(value))
            except (ValueError, StreamNBError) as error:  # damaged, or of a newer release
                log.debug("skipping a worker's report", cause=str(error))

    def _send_if_due(self) -> None:
        """Send this worker's report every few seconds, and at once if its state has changed."""
        report = self._live.report_for_peers()
        if report is None:
            return
        state = (report.partitions, report.findings[0].kind)
        now = self._clock.monotonic()
        if state == self._sent_state and now - self._sent_at < _REPORT_EVERY_S:
            return
        self._writer = self._writer or self._cluster.writer()
        self._writer.append(self._store, KEY, REPORT.seal(report))
        self._sent_state = state
        self._sent_at = now


def exchanging_reports(
    config: Config, live: LiveView, health: Health
) -> AbstractContextManager[None]:
    """Exchange reports with the service's other workers in the background, until the block ends."""
    live.expect(None)
    work = partial(_exchange_until, config=config, live=live, health=health)
    return in_background("reports", work, _TURN_S)


def _exchange_until(stop: threading.Event, config: Config, live: LiveView, health: Health) -> None:
    """Keep an exchange going. It connects only while the worker is ready, so its topics exist.

    A failure is not worth a warning: the worker logs Kafka's faults, and the page shows silence.
    """
    while not stop.wait(_AWAIT_READY_S):
        if not health.ready:
            continue
        try:
            with (
                closing(connect(config.kafka)) as cluster,
                closing(ReportExchange(cluster, config, live)) as exchange,
            ):
                while not stop.is_set():
                    exchange.turn()
                    stop.wait(_TURN_S)
        except StreamNBError as error:
            log.debug("cannot exchange reports with other workers", cause=str(error))
            stop.wait(_RETRY_S)
