"""Loopback ports for the processes that the local broker and the demo start."""

import os
import secrets
import socket

from stream_nb.errors import StreamNBError

LOOPBACK = "127.0.0.1"

# Below the ports that systems give to outgoing connections, one of which could otherwise take the
# port before its server has bound it, or while that server restarts.
_CANDIDATES = range(20_000, 32_000)
_TRIES = 100


def why_unavailable(port: int) -> str | None:
    """Return the system's reason that a server cannot listen on `port`, or None if it can."""
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        return os.strerror(error.errno) if error.errno else str(error)
    return None


def free_port() -> int:
    """Pick a random loopback port that is free now, and that no outgoing connection will take."""
    for _ in range(_TRIES):
        port = secrets.choice(_CANDIDATES)
        if why_unavailable(port) is None:
            return port
    raise StreamNBError(f"found no free port on {LOOPBACK}: {why_unavailable(port)}")
