from contextlib import closing
from typing import get_args

import pytest
from security.cluster import SecuredKafka
from support.service import Service
from support.streams import FEATURES

from stream_nb.consumers.config.kafka import KafkaSettings


@pytest.fixture(params=get_args(KafkaSettings.model_fields["client"].annotation))
def client(request):
    return request.param


@pytest.fixture(scope="session")
def secured(tmp_path_factory):
    kafka = SecuredKafka(tmp_path_factory.mktemp("secured"))
    kafka.start()
    with closing(kafka):
        kafka.add_users()
        yield kafka


@pytest.fixture
def service(secured, client, tmp_path):
    """It signs in with SCRAM over TLS, and has no permission yet."""
    made = Service(
        secured.broker.bootstrap,
        tmp_path,
        FEATURES,
        topics_client=secured.topics,
        kafka=secured.sasl() | {"client": client},
    )
    yield made
    made.close()
