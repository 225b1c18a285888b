"""Opening and closing kafka-python's clients, which leak threads and sockets when either fails."""

from contextlib import suppress
from typing import Any

from ..time_limit import within
from .options import translated


def open_client(client_class: Any, options: dict[str, Any]) -> Any:
    networks = []

    def network(**config: Any) -> Any:
        opened = client_class.DEFAULT_CONFIG["kafka_client"](**config)
        networks.append(opened)
        # The clients accept these options, but never pass them on to their metadata requests.
        opened._manager.cluster.config.update(
            allow_auto_create_topics=False, retry_backoff_ms=options["retry_backoff_ms"]
        )
        return opened

    try:
        with translated("connecting"):
            return client_class(**{**options, "kafka_client": network})
    except BaseException:
        for opened in networks:
            _close_network(opened)
        raise


def close_consumer(consumer: Any) -> None:
    with suppress(Exception):
        within(2, "leaving the group", lambda: consumer.close(autocommit=False, timeout_ms=1500))
    # close() skips this when the group's coordinator does not answer.
    _close_network(consumer._client)


def close_producer(producer: Any) -> None:
    # close() flushes first, and stops nothing when that fails.
    producer._closed = True
    producer._unregister_cleanup()
    with suppress(Exception):
        producer._sender.force_close()


def _close_network(network: Any) -> None:
    with suppress(Exception):
        within(2, "closing", network.close)
