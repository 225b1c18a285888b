from contextlib import ExitStack

import pytest
from support.monitored import Monitored
from support.streams import FEATURES

from stream_nb.consumers.http.server import http_server
from stream_nb.consumers.metrics.health import Health


@pytest.fixture
def turning(monkeypatch):
    """The worker's loop has always just turned, however slow the test."""
    monkeypatch.setattr(Health, "silence", 0)


@pytest.fixture
def monitored():
    with ExitStack() as servers:

        def start(features=FEATURES, **options):
            worker = Monitored(features, **options)
            worker.url = servers.enter_context(http_server("127.0.0.1", 0, worker.monitor))
            return worker

        yield start
