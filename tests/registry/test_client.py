"""The registry's client against servers that misbehave, redirect or stand in between."""

import subprocess
import sys
import threading
from contextlib import ExitStack
from socketserver import StreamRequestHandler, TCPServer

import pytest

from stream_nb.consumers.config.registry import RegistrySettings
from stream_nb.consumers.registry import client
from stream_nb.consumers.registry.client import RegistryClient, RegistryDownError
from stream_nb.formats.registered.schemas import UnreadableSchemaError

SCHEMA = b'HTTP/1.0 200 OK\r\n\r\n{"schema": "{}"}'


@pytest.fixture
def answering():
    """Starts a server that always sends these bytes. Gives its URL, and the requests it gets."""
    with ExitStack() as servers:

        def start(answer):
            requests = []

            class Handler(StreamRequestHandler):
                def handle(self):
                    requests.append(b"".join(iter(self.rfile.readline, b"\r\n")))
                    self.wfile.write(answer)

            server = servers.enter_context(TCPServer(("127.0.0.1", 0), Handler))
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            servers.callback(server.shutdown)
            return f"http://127.0.0.1:{server.server_address[1]}", requests

        yield start


def probe(url):
    RegistryClient(RegistrySettings(url=url, token="hunter2"), lambda: None).probe()


@pytest.mark.parametrize(
    "answer", [b"hunter2\r\n\r\n", b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nhunter2", b""]
)
def test_a_broken_answer_is_an_outage_and_is_not_quoted(answering, answer):
    url, _ = answering(answer)
    with pytest.raises(RegistryDownError) as down:
        probe(url)
    assert "hunter2" not in str(down.value)


def test_an_answer_past_the_limit_is_refused(answering, monkeypatch):
    monkeypatch.setattr(client, "_MAX_ANSWER_BYTES", 10)
    with pytest.raises(UnreadableSchemaError, match="over 10 bytes"):
        probe(answering(SCHEMA)[0])


def test_a_redirect_to_another_server_is_followed_without_the_token(answering):
    target, followed = answering(SCHEMA)
    url, asked = answering(f"HTTP/1.0 307 Moved\r\nLocation: {target}/x\r\n\r\n".encode())
    probe(url)
    assert [b"hunter2" in request for request in asked + followed] == [True, False]


def test_the_proxy_of_the_environment_is_used_unless_the_host_is_exempt(answering, monkeypatch):
    proxy, proxied = answering(SCHEMA)
    url, direct = answering(SCHEMA)
    monkeypatch.setenv("http_proxy", proxy)
    monkeypatch.setenv("all_proxy", proxy.replace("http", "socks5"))
    monkeypatch.setenv("no_proxy", "other.invalid")
    probe(url)
    assert (len(proxied), len(direct)) == (1, 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    probe(url)
    assert (len(proxied), len(direct)) == (1, 1)


def test_httpx_is_not_imported_before_a_request():
    clients = "stream_nb.consumers.registry.client, stream_nb.consumers.kafka.sign_in.renewal"
    code = f"import sys, {clients}; sys.exit('httpx2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
