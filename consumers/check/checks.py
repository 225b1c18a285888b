"""The checks, in their order. None joins the group, takes a worker's id or writes a record."""

from collections.abc import Iterator
from contextlib import closing

from stream_nb.errors import InputError, StreamNBError
from stream_nb.join.store import SlotStore

from ..config.absent_classes import AbsentClasses
from ..config.kafka import KafkaSettings
from ..config.service import Config
from ..kafka.connect import connect
from ..kafka.port import Cluster, SignInError
from ..model_store.stored_config import StoredConfig
from ..model_store.stored_model import stored_ledger
from ..model_store.transactional_ids import spare_id
from ..registry.client import RegistryClient
from .findings import Finding, Result, findings
from .permissions import check_permissions
from .sample import check_sample
from .topics import check_inputs, check_own_topics

_NEED_KAFKA = ("input", "ACLs", "topic", "transactions", "stored model", "sample")


def run_checks(config: Config) -> Iterator[Finding]:
    """Try all that `serve` will need, and yield each finding as it is made.

    A check that depends on one that failed is reported as not checked.
    """
    yield from findings("config", None, _check_config(config))
    registry = list(findings("registry", None, _check_registry(config)))
    yield from registry
    try:
        cluster = connect(config.kafka)
    except StreamNBError as error:
        signing_in = isinstance(error, SignInError)
        failed, other = ("sign-in", "connection") if signing_in else ("connection", "sign-in")
        yield Finding(failed, None, "failed", str(error))
        for check in (other, *_NEED_KAFKA):
            yield Finding(check, None, "not checked", f"the {failed} failed")
        return
    with closing(cluster):
        kafka = config.kafka
        way = f"{kafka.bootstrap_servers}, over {kafka.security_protocol}, with {kafka.client}"
        yield Finding("connection", None, "ok", way)
        yield Finding("sign-in", None, "ok", _describe_sign_in(kafka))
        inputs = list(check_inputs(cluster, config))
        yield from inputs
        yield from check_permissions(cluster, config)
        yield from check_own_topics(cluster, config)
        yield from findings("transactions", None, _check_transactions(cluster, config))
        yield from findings("stored model", None, _check_stored_model(cluster, config))
        yield from _check_samples(cluster, config, inputs, registry[0])


def _check_samples(
    cluster: Cluster, config: Config, inputs: list[Finding], registry: Finding
) -> Iterator[Finding]:
    """Decode a sample of each usable input, and warn of configured classes that none has."""
    failures = {each.subject for each in inputs if each.status == "failed"}
    classes = set[str]()
    for topic in config.inputs:
        if topic in failures:
            yield Finding("sample", topic, "not checked", "the input failed")
        elif registry.status == "failed":
            yield Finding("sample", topic, "not checked", "the registry failed")
        else:
            yield from findings("sample", topic, check_sample(cluster, config, topic, classes))
    for warning in AbsentClasses(config).take_warnings(sorted(classes), ended=True):
        yield Finding("sample", None, "warning", warning)


def _check_config(config: Config) -> Iterator[Result]:
    """Try what needs no Kafka: building the model, reading the token, and the join's folder."""
    if not config.topics.inputs:
        raise InputError('topics.inputs is needed to serve: inputs = ["events"]')
    StoredConfig.of(config).build()
    _ = config.http.bearer_token
    if config.labels:
        folder = config.labels.directory
        if folder and not folder.exists():
            yield "not checked", "labels.directory does not exist yet; `serve` tries to create it"
        else:
            SlotStore(folder).close()
    yield "ok", f"{config.name!r}, with {len(config.features)} feature(s)"
    yield "not checked", f"whether {config.http.listen} is free: a running worker may hold it"


def _check_registry(config: Config) -> Iterator[Result]:
    """Check that Schema Registry, if there is one, answers with these credentials."""
    if config.registry:
        RegistryClient(config.registry, lambda: None).probe()
        yield "ok", f"{config.registry.url} answers"
    else:
        yield "ok", "none is configured"


def _describe_sign_in(kafka: KafkaSettings) -> str:
    """Say how the client proves who it is, for the report."""
    if "SASL" in kafka.security_protocol:
        return f"with {kafka.sasl_mechanism or 'SASL'}"
    return "with a client certificate" if kafka.ssl_cert_file else "none is configured"


def _check_transactions(cluster: Cluster, config: Config) -> Iterator[Result]:
    """Check that this user may use transactions, by taking an id that fences no worker."""
    transactional_id = spare_id(config.name)
    cluster.writer(transactional_id).close()
    yield "ok", f"took the spare id {transactional_id!r}"
    yield "not checked", "a commit, which would leave a record"


def _check_stored_model(cluster: Cluster, config: Config) -> Iterator[Result]:
    """Check that a model stored under this name, if any, could be carried over to this config."""
    owner = stored_ledger(cluster, config).owner
    if owner is None:
        yield "ok", "there is none yet"
        return
    own = StoredConfig.of(config)
    own.require_related(owner, config.name)
    own.build(owner.build())
    yield "ok", "its config fits this one; `stream-nb model show` loads it"
