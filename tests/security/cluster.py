"""One broker with every kind of listener, and an administrator who follows the manual."""

import os
import re
import shutil
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock
from zipfile import ZipFile

import trustme
from confluent_kafka import admin
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from security.identity import AUDIENCE, ISSUER, public_keys
from support.topics import Topics, wait_for

from stream_nb.consumers.dev import local_broker
from stream_nb.consumers.dev.jars import kafka_jars
from stream_nb.consumers.dev.local_broker import LocalBroker
from stream_nb.consumers.dev.ports import LOOPBACK, free_port

USER = "classifier"
PASSWORD = "pä55 word-7c1f"
PLAIN_PASSWORD = "plain-secret-7c1f"
KEY_PASSWORD = "key-secret-7c1f"
MANUAL = (Path(__file__).parents[2] / "docs/reference/kafka.md").read_text()
# Spares each refused connection most of the usual wait.
IMPATIENT = {"kafka-python": {"bootstrap_timeout_ms": 2000}}

_LISTENERS = {
    "PLAINTEXT": "PLAINTEXT",
    "CONTROLLER": "PLAINTEXT",
    "TLS": "SSL",
    "MUTUAL": "SSL",
    "SASL": "SASL_SSL",
    "MISNAMED": "SSL",
    "OAUTH": "SASL_SSL",
}
_LOGIN = "org.apache.kafka.common.security.{} required {};"
_POLICY = Path(__file__).with_name("ManagedPolicy.java")


def plain_authority():
    """Like that of `openssl req -x509`, it has no key-usage extension."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=plain authority"), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return trustme.CA.from_pem(
        certificate.public_bytes(pem), key.private_bytes(pem, pkcs8, serialization.NoEncryption())
    )


def _jars_with_policy(javac, folder):
    shutil.copytree(kafka_jars(), folder, copy_function=os.symlink)
    subprocess.run([javac, "-cp", folder / "*", "-d", folder, _POLICY], check=True, timeout=120)
    with ZipFile(folder / "policy.jar", "w") as jar:
        jar.write(folder / f"{_POLICY.stem}.class", f"{_POLICY.stem}.class")
    return folder


class SecuredKafka:
    def __init__(self, folder):
        self.folder = folder
        self._write_certificates()
        ports = {name: free_port() for name in _LISTENERS}
        self.address = {name: f"{LOOPBACK}:{port}" for name, port in ports.items()}
        scram = _LOGIN.format("scram.ScramLoginModule", "")
        (folder / "keys.json").write_text(public_keys())
        self._keys_url = (folder / "keys.json").as_uri()
        oauth = "listener.name.oauth.oauthbearer"
        properties = {
            "listeners": ",".join(f"{name}://{at}" for name, at in self.address.items()),
            "listener.security.protocol.map": ",".join(map(":".join, _LISTENERS.items())),
            "controller.quorum.voters": f"1@{self.address['CONTROLLER']}",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "broker.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": folder / "ca.pem",
            "ssl.principal.mapping.rules": "RULE:.*CN=([^,]+).*/$1/,DEFAULT",
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.misnamed.ssl.keystore.type": "PEM",
            "listener.name.misnamed.ssl.keystore.location": folder / "misnamed.pem",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "listener.name.sasl.plain.sasl.jaas.config": _LOGIN.format(
                "plain.PlainLoginModule", f'user_{USER}="{PLAIN_PASSWORD}"'
            ),
            "listener.name.sasl.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.sasl.scram-sha-512.sasl.jaas.config": scram,
            "listener.name.oauth.sasl.enabled.mechanisms": "OAUTHBEARER",
            f"{oauth}.sasl.jaas.config": _LOGIN.format("oauthbearer.OAuthBearerLoginModule", ""),
            f"{oauth}.sasl.server.callback.handler.class": (
                "org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler"
            ),
            # With any limit, the broker also ends a connection when its token expires.
            f"{oauth}.connections.max.reauth.ms": 3_600_000,
            "sasl.oauthbearer.jwks.endpoint.url": self._keys_url,
            "sasl.oauthbearer.expected.audience": AUDIENCE,
            "sasl.oauthbearer.expected.issuer": ISSUER,
            "sasl.oauthbearer.clock.skew.seconds": 0,
        }
        self._jars = kafka_jars()
        if javac := shutil.which("javac"):
            self._jars = _jars_with_policy(javac, folder / "jars")
            properties["create.topic.policy.class.name"] = _POLICY.stem
        self.data_dir = folder / "broker"
        self.broker = LocalBroker(ports["PLAINTEXT"], self.data_dir, properties)

    def start(self):
        allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={self._keys_url}"
        options = f"{os.environ.get('JAVA_TOOL_OPTIONS', '')} {allowed}"
        with (
            mock.patch.dict(os.environ, JAVA_TOOL_OPTIONS=options),
            mock.patch.object(local_broker, "kafka_jars", return_value=self._jars),
        ):
            self.broker.start()

    def close(self):
        self.broker.kill()

    def _write_certificates(self):
        folder, authority = self.folder, plain_authority()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        trustme.CA().cert_pem.write_to_path(folder / "other-ca.pem")
        for name, host in (("broker", LOOPBACK), ("misnamed", "other.invalid"), ("client", USER)):
            issued = authority.issue_cert(host, common_name=host)
            key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
            pkcs8 = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8)
            locked = serialization.BestAvailableEncryption(KEY_PASSWORD.encode())
            plain = key.private_bytes(*pkcs8, serialization.NoEncryption())
            certificate = issued.cert_chain_pems[0].bytes()
            (folder / f"{name}.pem").write_bytes(plain + certificate)
            (folder / f"{name}.crt").write_bytes(certificate)
            (folder / f"{name}.key").write_bytes(key.private_bytes(*pkcs8, locked))
        (folder / "password").write_text(PASSWORD + "\n", encoding="utf-8")
        (folder / "key-password").write_text(KEY_PASSWORD + "\n")

    def add_users(self):
        self.topics = Topics(self.broker.bootstrap)
        for mechanism in (admin.ScramMechanism.SCRAM_SHA_256, admin.ScramMechanism.SCRAM_SHA_512):
            credential = admin.UserScramCredentialUpsertion(
                USER, admin.ScramCredentialInfo(mechanism, 4096), PASSWORD.encode()
            )
            self.topics.admin.alter_user_scram_credentials([credential])[USER].result(30)

    def tls(self, listener="TLS", **changes):
        return {
            "bootstrap_servers": self.address[listener],
            "security_protocol": _LISTENERS[listener],
            "ssl_ca_file": self.folder / "ca.pem",
        } | changes

    def sasl(self, **changes):
        return {
            **self.tls("SASL"),
            "sasl_mechanism": "SCRAM-SHA-512",
            "sasl_username": USER,
            "sasl_password_file": self.folder / "password",
        } | changes

    def oauth(self, provider, **changes):
        return self.tls("OAUTH") | provider.keys | changes

    def allow(self, grants):
        """Each grant is a resource type, a name, a pattern type and an operation."""
        bindings = [
            admin.AclBinding(
                _constant(admin.ResourceType, kind),
                name,
                _constant(admin.ResourcePatternType, pattern),
                f"User:{USER}",
                "*",
                _constant(admin.AclOperation, operation),
                admin.AclPermissionType.ALLOW,
            )
            for kind, name, pattern, operation in grants
        ]
        for created in self.topics.admin.create_acls(bindings).values():
            created.result(30)
        anything = admin.AclBindingFilter("any", None, "any", None, None, "any", "any")
        wait_for(
            lambda: set(bindings) <= set(self.topics.admin.describe_acls(anything).result(30)),
            "the ACLs",
        )

    def create_documented_topics(self, name):
        commands = re.findall(
            r"--topic fraud(\S+) --partitions (\d+)(.*)", MANUAL.replace("\\\n", "")
        )
        for suffix, partitions, rest in commands:
            config = dict(re.findall(r"--config (\S+)=(\S+)", rest))
            self.topics.create(name + suffix, int(partitions), config)


def documented_grants(service):
    rows = re.findall(r"^\| ([\w ]+) \| `(<.+?)` \| (\w+) \| ([\w, ]+) \|", MANUAL, re.MULTILINE)
    return [
        (kind, name.replace("<name>", service.name).replace("<input>", service.input), pattern, op)
        for kind, name, pattern, operations in rows
        for op in operations.split(", ")
    ]


def _constant(enum, words):
    return enum[re.sub(r" |(?<=[a-z])(?=[A-Z])", "_", words).upper()]
