"""Getting and renewing tokens, short of a broker."""

import os
import socket
import ssl
import sys
import time
from base64 import urlsafe_b64decode
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest
from security.cluster import plain_authority
from security.identity import IdentityProvider
from support.registry import FakeRegistry

from stream_nb.consumers.config.kafka import KafkaSettings
from stream_nb.consumers.config.registry import RegistrySettings
from stream_nb.consumers.dev.ports import LOOPBACK, free_port
from stream_nb.consumers.kafka.confluent.options import open_client
from stream_nb.consumers.kafka.connect import connect
from stream_nb.consumers.kafka.port import KafkaTroubleError
from stream_nb.consumers.kafka.python.options import python_options
from stream_nb.consumers.kafka.sign_in import issuers, renewal
from stream_nb.consumers.kafka.sign_in.issuers import Token, TokenEndpoint
from stream_nb.consumers.kafka.sign_in.renewal import TokenCache
from stream_nb.consumers.registry.client import RegistryClient
from stream_nb.errors import InputError, StreamNBError

IAM = {"sasl_mechanism": "AWS_MSK_IAM", "aws_region": "eu-west-1"}


def settings(keys, **changes):
    nowhere = {"bootstrap_servers": f"{LOOPBACK}:{free_port()}", "security_protocol": "SASL_SSL"}
    return KafkaSettings(**nowhere | keys | changes)


def issue(provider, **changes):
    return TokenEndpoint.of(settings(provider.keys, **changes)).issue()


def handed_to_client(settings):
    """The mechanism, token and extensions that the client gets."""
    if settings.client == "confluent":
        options = open_client(dict, "consumer", settings, {})
        token, expires, _, extensions = options["oauth_cb"](None)
        assert 0 < expires - time.time() <= 900
        return options["sasl.mechanism"], token, extensions
    options = python_options("consumer", settings)
    source = options["sasl_oauth_token_provider"]
    return options["sasl_mechanism"], source.token(), source.extensions()


@pytest.fixture
def provider():
    with closing(IdentityProvider("fraud")) as running:
        yield running


def test_clients_share_one_token_for_their_scope(provider, client):
    keys = provider.keys | {"oauth_scope": "a b", "oauth_extensions": {"logicalCluster": "lkc-1"}}
    handed = [handed_to_client(settings(keys, client=client)) for _ in range(2)]
    assert handed == [("OAUTHBEARER", provider.tokens[0], {"logicalCluster": "lkc-1"})] * 2
    assert provider.forms == [{"grant_type": "client_credentials", "scope": "a b"}]


def test_the_secret_file_is_read_for_each_token(provider, tmp_path):
    (file := tmp_path / "secret").write_text("old")
    keys = settings(provider.keys, oauth_client_secret=None, oauth_client_secret_file=file)
    endpoint = TokenEndpoint.of(keys)
    file.write_text(provider.secret + "\n", encoding="utf-8")
    assert endpoint.issue().value == provider.tokens[0]


def test_the_expiry_may_be_text_or_only_in_the_token(provider):
    jwt = issue(provider).value
    provider.failure = 200, {"access_token": jwt}
    assert issue(provider).expires == provider.expiries[0]
    provider.failure, before = (200, {"access_token": "opaque", "expires_in": "60"}), time.time()
    assert before + 60 <= issue(provider).expires <= time.time() + 60


def test_a_refused_secret_is_named_and_not_shown(provider, client):
    with pytest.raises(KafkaTroubleError, match=r"invalid_client.*oauth_client_id") as refused:
        connect(settings(provider.keys, client=client, oauth_client_secret="wrong-7c1f"))
    assert "7c1f" not in str(refused.value)


def test_a_dead_endpoint_is_named(provider, client):
    provider.close()
    with pytest.raises(KafkaTroubleError, match=f"{provider.url} cannot be reached.*refused"):
        connect(settings(provider.keys, client=client))


def test_a_silent_endpoint_is_given_up(provider, monkeypatch):
    monkeypatch.setattr(issuers, "_TIMEOUT_S", 0.05)
    with socket.create_server((LOOPBACK, 0)) as silent:
        url = f"http://{LOOPBACK}:{silent.getsockname()[1]}"
        with pytest.raises(StreamNBError, match="timed out"):
            issue(provider, oauth_token_url=url)


@pytest.mark.parametrize(
    ("status", "answer", "cause"),
    [
        (400, {"error": "invalid_scope", "error_description": "7c1f"}, "kafka.oauth_scope"),
        (401, {"error": "7c1f"}, "oauth_client_id"),
        (404, b"7c1f", "HTTP 404.*oauth_token_url"),
        (302, b"", "HTTP 302"),
        (503, b"7c1f", "out of service"),
        (200, b"<html>7c1f", "no access token"),
        (200, {"access_token": "7c1f"}, "with an expiry"),
        (200, {"access_token": "7c1f\n", "expires_in": 60}, "no access token"),
        (200, {"access_token": "7c1f", "expires_in": "nan"}, "with an expiry"),
    ],
)
def test_a_bad_answer_is_named_and_not_quoted(provider, status, answer, cause):
    provider.failure = status, answer
    with pytest.raises(StreamNBError, match=cause) as refused:
        issue(provider)
    assert "7c1f" not in str(refused.value)


def test_endpoint_and_registry_accept_an_authority_without_key_usage_and_no_other(tmp_path):
    authority, ca_file = plain_authority(), tmp_path / "ca.pem"
    authority.cert_pem.write_to_path(ca_file)
    for host in (LOOPBACK, "other.invalid"):
        authority.issue_cert(host).private_key_and_cert_chain_pem.write_to_path(tmp_path / host)
    with closing(IdentityProvider("fraud", tmp_path / LOOPBACK)) as provider:
        assert issue(provider, ssl_ca_file=ca_file).value == provider.tokens[0]
        with pytest.raises(StreamNBError, match="not trusted"):
            issue(provider)
    misnamed = IdentityProvider("fraud", tmp_path / "other.invalid")
    with closing(misnamed), pytest.raises(StreamNBError, match="mismatch"):
        issue(misnamed, ssl_ca_file=ca_file)

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / LOOPBACK)
    with closing(FakeRegistry(tls)) as registry:
        keys = RegistrySettings(url=registry.url, ssl_ca_file=ca_file)
        assert RegistryClient(keys, lambda: None).schema(1, "t-value") is None


@pytest.fixture
def issuer():
    """Its tokens last 1,000 s on a manual clock, and are named for their time."""
    state = SimpleNamespace(now=0, down=False, asked=0)

    def issue():
        state.asked += 1
        if state.down:
            raise StreamNBError("it is down")
        return Token(str(state.now), state.now + 1000)

    def token_at(now, **options):
        state.now = now
        return int(tokens.current(**options).value)

    tokens, state.token_at = TokenCache(issue, lambda: state.now), token_at
    return state


def test_a_token_is_renewed_at_half_its_life_or_for_a_new_start(issuer):
    assert [issuer.token_at(now) for now in (0, 499, 500, 999)] == [0, 0, 500, 500]
    assert [issuer.token_at(now, starting=True) for now in (999, 1058, 1059)] == [999, 999, 1059]


def test_the_old_token_serves_through_an_outage_until_it_expires(issuer):
    issuer.token_at(0)
    issuer.down = True
    assert [issuer.token_at(now) for now in (500, 501, 999)] == [0, 0, 0]
    assert issuer.asked == 3
    with pytest.raises(KafkaTroubleError, match="it is down"):
        issuer.token_at(1000)
    issuer.down = False
    assert issuer.token_at(1001) == 1001


@pytest.fixture
def aws(monkeypatch):
    """An environment with no credentials, in which nothing may call out."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("it called out"))
    renewal._shared.cache_clear()
    return monkeypatch


def test_iam_hands_each_client_a_signed_token(aws, client, caplog):
    aws.setenv("AWS_ACCESS_KEY_ID", "MADEUP")
    aws.setenv("AWS_SECRET_ACCESS_KEY", "secret-7c1f")
    aws.setenv("AWS_SESSION_TOKEN", "session-7c1f")
    caplog.set_level("DEBUG")
    mechanism, token, _ = handed_to_client(settings(IAM, client=client))
    url = urlsplit(urlsafe_b64decode(token + "==").decode())
    query = dict(parse_qsl(url.query))
    assert (mechanism, url.hostname) == ("OAUTHBEARER", "kafka.eu-west-1.amazonaws.com")
    assert query["Action"] == "kafka-cluster:Connect"
    day = query["X-Amz-Date"][:8]
    assert query["X-Amz-Credential"] == f"MADEUP/{day}/eu-west-1/kafka-cluster/aws4_request"
    assert query["X-Amz-Security-Token"] == "session-7c1f"
    assert len(bytes.fromhex(query["X-Amz-Signature"])) == 32
    assert "secret-7c1f" not in url.query
    assert "7c1f" not in caplog.text


@pytest.mark.parametrize(("key_id", "cause"), [("", "found none"), ("MADEUP", "PartialCred")])
def test_missing_aws_credentials_are_named(aws, client, key_id, cause):
    aws.setenv("AWS_ACCESS_KEY_ID", key_id)
    with pytest.raises(KafkaTroubleError, match=f"AWS credentials.*{cause}"):
        connect(settings(IAM, client=client))


def test_iam_without_its_extra_says_how_to_install_it(aws, client):
    aws.setitem(sys.modules, "aws_msk_iam_sasl_signer", None)
    with pytest.raises(InputError, match=r"\.\[aws\]"):
        connect(settings(IAM, client=client))


def test_the_default_clients_own_iam_option_still_reaches_it():
    options = python_options("admin", settings({"options": {"sasl_mechanism": "AWS_MSK_IAM"}}))
    assert options["sasl_mechanism"] == "AWS_MSK_IAM"
