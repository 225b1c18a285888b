import asyncio
import socket
import threading
from contextlib import ExitStack

from starlette.responses import PlainTextResponse

from stream_nb.consumers.http import server

CAP = 8


def test_idle_clients_are_dropped_before_an_older_one_that_is_being_answered(
    monkeypatch, monitored
):
    began = threading.Event()
    may_answer = threading.Event()

    async def slow_app(scope, receive, send):
        began.set()
        await asyncio.to_thread(may_answer.wait, 30)
        await PlainTextResponse("done")(scope, receive, send)

    monkeypatch.setattr(server, "_MAX_CONNECTIONS", CAP)
    monkeypatch.setattr(server, "routes", lambda *given: slow_app)
    address = "127.0.0.1", int(monitored().url.rpartition(":")[2])
    with ExitStack() as clients:
        asking = clients.enter_context(socket.create_connection(address, 30))
        asking.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert began.wait(30)
        idle = [clients.enter_context(socket.create_connection(address, 30)) for _ in range(CAP)]
        assert idle[0].recv(1) == b""
        may_answer.set()
        assert asking.recv(100).startswith(b"HTTP/1.1 200")
