import pytest
from hypothesis import settings

from stream_nb.consumers.kafka.local_broker import LocalBroker

# No deadline: the first example of a test may compile the kernel.
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def broker():
    """Real Kafka, shared by tests: each uses topic names of its own, and none stops it."""
    with LocalBroker() as running:
        yield running
