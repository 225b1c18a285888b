"""Lets kafka-python hear a broker's last reply.

A broker refuses a sign-in and hangs up at once. When the client reads both together it drops the
reply, and reports only "socket disconnected". No public hook reaches that far, hence the wrapper
on a private method.
"""

from collections.abc import Callable
from typing import Any

from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport

_Receive = Callable[[Any], tuple[bytes, Exception | None]]
_RECEIVERS = {kind: kind._sock_recv for kind in (KafkaTCPTransport, KafkaSSLTransport)}


def _data_first(receive: _Receive) -> _Receive:
    def receive_data_first(transport: Any) -> tuple[bytes, Exception | None]:
        data, error = receive(transport)
        # The next read finds the connection closed again.
        return data, None if data else error

    return receive_data_first


def keep_last_replies() -> None:
    for kind, receive in _RECEIVERS.items():
        kind._sock_recv = _data_first(receive)
