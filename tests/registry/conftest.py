from contextlib import closing

import pytest
from support.registry import FakeRegistry

from stream_nb.consumers.config.registry import RegistrySettings
from stream_nb.consumers.registry.schemas import FetchedSchemas
from stream_nb.formats.parser import Parser
from stream_nb.records.messages import Messages, Partition


@pytest.fixture
def registry():
    with closing(FakeRegistry()) as running:
        yield running


@pytest.fixture
def parse(registry):
    """Parses messages with the schemas that `registry` has for them."""
    fetched = FetchedSchemas(RegistrySettings(url=registry.url))

    def parsed(values, names=(), numeric=(), headers=None):
        zeros, keys = [0] * len(values), [None] * len(values)
        messages = Messages.of(Partition("t", 0), zeros, zeros, keys, values, headers=headers)
        fetched.fetch(messages)
        return Parser(names, numeric, fetched.readers).parse(messages)

    return parsed
