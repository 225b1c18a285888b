"""Listening to kafka-python's log, which alone tells why a connection failed, and of throttling."""

import logging
import re

import structlog

from ..adapter_base import throttled_writes

log = structlog.get_logger()


class _ClientLog(logging.Handler):
    """A log handler that keeps why the client last failed to connect, which its errors omit."""

    connection_failure = ""

    def emit(self, record: logging.LogRecord) -> None:
        """Pass a line on at the debug level, and keep its cause if it is of a failed connection."""
        message = record.getMessage()
        failed = message.startswith(("Bootstrap connection", "Bootstrap attempt"))
        # The last attempt is cut short by the deadline, whatever failed the earlier ones.
        if failed and not re.search("Timeout|TimedOut", message):
            self.connection_failure = message.partition("failed: ")[2].partition(" (backoff")[0]
        log.debug("kafka-python", said=message)


client_log = _ClientLog()


def capture_client_log() -> None:
    """Send the client's warnings to `client_log` alone, and watch them for throttling."""
    logger = logging.getLogger("kafka")
    logger.setLevel(logging.WARNING)  # at DEBUG the admin client logs the password
    logger.propagate = False
    logger.addHandler(client_log)
    logging.getLogger("kafka.net.connection").addFilter(_note_throttling)


def _note_throttling(record: logging.LogRecord) -> bool:
    """Add a logged delay of a write to the quota meter. As a filter, it lets every line pass."""
    match record.args:
        case (_, "ProduceResponse", int(milliseconds)) if "throttled" in record.msg:
            throttled_writes.add(milliseconds / 1000)
    return True
