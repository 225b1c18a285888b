from contextlib import ExitStack, closing

import pytest
from hypothesis import settings
from support.browser import chromium
from support.service import Service
from support.simulation import Simulation
from support.streams import FEATURES

from stream_nb.consumers.dev.local_broker import LocalBroker

# No deadline: the first example of a test may compile the kernel.
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def broker():
    """Real Kafka, shared by tests: each uses topic names of its own, and none stops it."""
    with LocalBroker() as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def make_service(request, tmp_path):
    made = []

    def make(features=FEATURES, bootstrap=None, **options):
        bootstrap = bootstrap or request.getfixturevalue("broker").bootstrap
        made.append(Service(bootstrap, tmp_path, features, **options))
        return made[-1]

    yield make
    for service in made:
        service.close()
        for worker in service.workers:
            print(worker.log)  # shown if the test failed


@pytest.fixture
def service(make_service):
    return make_service()


@pytest.fixture
def simulate():
    """Makes services that run in this thread, on an in-memory cluster and a manual clock."""
    with ExitStack() as cleanup:
        yield lambda features=FEATURES, **options: cleanup.enter_context(
            closing(Simulation(features, **options))
        )
