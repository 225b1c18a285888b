"""OAUTHBEARER on a broker that checks each token's signature and expiry."""

import time
from contextlib import ExitStack, closing

import pytest
from security.cluster import IMPATIENT, USER, documented_grants
from security.identity import IdentityProvider, signing_key
from support.reference import essence, one_by_one
from support.service import Service
from support.streams import FEATURES, mixed_records

from stream_nb.consumers.config.kafka import KafkaSettings
from stream_nb.consumers.kafka.connect import connect
from stream_nb.consumers.kafka.port import KafkaTroubleError


@pytest.fixture
def provider(secured):
    with closing(IdentityProvider(USER, secured.folder / "broker.pem")) as running:
        yield running


def test_workers_outlive_their_tokens_and_an_outage_of_the_endpoint(secured, provider, tmp_path):
    provider.lifetime = 10
    records, sent = mixed_records(1000, labelled=1), 0

    def serve_more():
        nonlocal sent
        for service in services:
            service.send(records[sent : sent + 5])
        sent += 5
        for worker in workers:
            worker.reaches("records_total", sent)

    with ExitStack() as cleanup:
        services = []
        for client in ("kafka-python", "confluent"):
            keys = secured.oauth(provider, client=client, oauth_extensions={"pool": "a"})
            service = Service(None, tmp_path, FEATURES, topics_client=secured.topics, kafka=keys)
            services.append(cleanup.enter_context(closing(service)))
            secured.create_documented_topics(service.name)
            secured.allow(documented_grants(service))
        workers = [service.start("--log-level", "debug") for service in services]
        serve_more()
        every_token_so_far_expires = max(provider.expiries)
        while time.time() < every_token_so_far_expires + 1:
            time.sleep(0.2)
            serve_more()
        for worker in workers:
            assert "starting again" not in worker.log

        provider.failure = 503, b""
        time.sleep(max(provider.expiries) + 0.5 - time.time())
        for service in services:
            service.send(records[sent : sent + 5])
        for worker in workers:
            worker.wait_until(lambda w=worker: "HTTP 503" in w.log, "the cause")
        time.sleep(1)
        assert [worker.metric("records_total") for worker in workers] == [sent, sent]
        sent += 5
        provider.lifetime, provider.failure = 300, None
        serve_more()

        for service, worker in zip(services, workers, strict=True):
            assert essence(service.predictions()) == one_by_one(records[:sent], FEATURES)
            worker.stop()
            assert not any(secret in worker.log for secret in ("7c1f", *provider.tokens))


def test_a_token_that_another_key_signed_is_refused(secured, provider, client):
    provider.key = signing_key("unknown to the broker")
    keys = secured.oauth(provider, client=client, options=IMPATIENT.get(client, {}))
    with pytest.raises(KafkaTroubleError, match="invalid_token") as refused:
        connect(KafkaSettings(**keys))
    assert provider.tokens[0] not in str(refused.value)


def test_the_confluent_clients_own_oauth_options_still_work(secured):
    with closing(IdentityProvider(USER)) as provider:
        provider.secret = "7c1f"
        options = {
            "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": provider.url,
            "sasl.oauthbearer.client.id": USER,
            "sasl.oauthbearer.client.secret": provider.secret,
        }
        connect(KafkaSettings(client="confluent", options=options, **secured.tls("OAUTH"))).close()
        assert provider.tokens
