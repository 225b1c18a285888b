"""The configs and commands of docs/guides/connect.md, on a broker with TLS, SASL and ACLs."""

import tomllib
from base64 import b64encode
from contextlib import closing
from types import SimpleNamespace

import pytest
import tomlkit
from security.cluster import USER, documented_grants
from security.identity import IdentityProvider
from support.guides import Guide, assert_shows
from support.registry import FakeRegistry
from support.streams import orders
from typer.testing import CliRunner

from stream_nb.consumers.cli.main import app

SERVICE = SimpleNamespace(name="returns", input="orders")
TABLE = "shop.public.orders"
BROKERS = "kafka-1.example.com:9093"
FIELDS = {"id": int, "amount": float, "country": str, "returned": bool}


@pytest.fixture
def registry():
    with closing(FakeRegistry()) as running:
        yield running


@pytest.fixture
def provider(secured):
    with closing(IdentityProvider(USER, secured.folder / "broker.pem")) as running:
        yield running


def test_every_way_in_and_every_format_works(secured, registry, provider, tmp_path):
    files = secured.folder
    (tmp_path / "registry-password").write_text("registry-secret\n")
    (tmp_path / "oauth-secret").write_text(provider.keys["oauth_client_secret"])
    ours = {
        BROKERS: secured.address["SASL"],
        "/etc/kafka/ca.pem": str(files / "ca.pem"),
        "/etc/kafka/client.crt": str(files / "client.crt"),
        "/run/secrets/client.key": str(files / "client.pem"),
        "/run/secrets/kafka-password": str(files / "password"),
        "/run/secrets": str(tmp_path),
        "https://registry.example.com": registry.url,
        "https://login.example.com/token": provider.keys["oauth_token_url"],
    }
    path = tmp_path / "returns.toml"

    def configure(section, listener="SASL"):
        """Write the first step's config, with a section's tables in place of its own."""
        settings = {}
        for text in (guide.code(each, "toml") for each in ("Sign in with TLS and SCRAM", section)):
            for old, new in (ours | {BROKERS: secured.address[listener]}).items():
                text = text.replace(old, new)
            settings |= tomllib.loads(text)
        path.write_text(tomlkit.dumps(settings))

    def check(status=0):
        ran = CliRunner().invoke(app, ["check", "-c", str(path)])
        print(ran.output)
        assert ran.exit_code == status
        return " ".join(ran.stdout.split())

    with Guide("connect.md", tmp_path, {"STREAM_NB_HTTP__LISTEN": "127.0.0.1:0"}) as guide:
        for topic in (SERVICE.input, TABLE):
            secured.topics.create(topic)
        secured.topics.send(SERVICE.input, orders(500))
        configure("Sign in with TLS and SCRAM")
        grants = documented_grants(SERVICE)
        grants += [("topic", "returns.", "prefixed", op) for op in ("Create", "DescribeConfigs")]
        secured.allow(grant for grant in grants if grant[1] != SERVICE.input)
        *_, failure = (block for block in guide.blocks if block.section == "Check the set-up")
        assert_shows(check(status=1), failure.text)

        secured.allow([*grants, ("topic", TABLE, "literal", "Read")])
        guide.run("Check the set-up")
        guide.run("Start a worker")
        guide.started[-1].reaches("model_version", 500).stop()

        secured.topics.trim(SERVICE.input, 500)
        secured.topics.send(SERVICE.input, map(registry.serializer("avro", FIELDS), orders(500)))
        registry.authorization = f"Basic {b64encode(b'classifier:registry-secret').decode()}"
        guide.run("Avro or Protobuf", ours)
        configure("Avro or Protobuf")
        assert "500 decode (500 with a label)" in check()

        inserts = [{"op": "c", "source": {}, "before": None, "after": row} for row in orders(50)]
        secured.topics.send(TABLE, inserts)
        secured.topics.delete(SERVICE.input)
        configure("A Debezium table")
        assert "50 decode (50 with a label)" in check()

        secured.topics.create(SERVICE.input)
        configure("OAuth", "OAUTH")
        check()
        configure("Mutual TLS", "MUTUAL")
        check()
