"""Topics on a cluster that limits their settings, by `ManagedPolicy.java`."""

import os
import shutil
from contextlib import closing
from threading import Event

import pytest
from support.streams import FEATURES

from stream_nb.consumers.check.topics import check_own_topics
from stream_nb.consumers.config.service import Config
from stream_nb.consumers.kafka.connect import connect
from stream_nb.consumers.kafka.port import TopicRefusedError
from stream_nb.consumers.kafka.service_topics import prepare_topics
from stream_nb.consumers.metrics.monitor import Monitor
from stream_nb.consumers.worker.recovery import run_worker

pytestmark = pytest.mark.skipif(
    not (shutil.which("javac") or os.environ.get("CI")), reason="the policy needs javac"
)


@pytest.fixture
def named(secured, service, client):
    """A config with late labels, under a name that picks a policy."""
    return lambda policy: Config(
        name=f"{policy}-{service.name}",
        features=FEATURES,
        topics={"inputs": [service.input]},
        labels={"wait": "1h"},
        record={"id": "id"},
        kafka={"bootstrap_servers": secured.broker.bootstrap, "client": client},
    )


def test_topics_need_no_setting_that_a_serverless_cluster_refuses(secured, named):
    config = named("serverless")
    with closing(connect(config.kafka)) as cluster:
        with pytest.raises(TopicRefusedError, match=r"segment\.ms cannot be set"):
            cluster.create_topic(config.log_topic, 1, {"segment.ms": "600000"})
        prepare_topics(cluster, config)
    assert all(map(secured.topics.partitions, config.own_topics))
    assert secured.topics.config(config.waiting_topic)["retention.ms"] == "-1"


@pytest.mark.parametrize(
    ("policy", "code"), [("violation", "POLICY_VIOLATION"), ("invalid", "INVALID_CONFIG")]
)
def test_a_refusal_ends_the_worker_with_its_cause_and_check_foresees_it(named, policy, code):
    config = named(policy)
    with pytest.raises(TopicRefusedError) as refused:
        run_worker(config, Monitor(config), Event())
    assert f"{code}: retention is limited to a week" in str(refused.value)
    assert "retention.ms=-1" in str(refused.value)
    with closing(connect(config.kafka)) as cluster:
        foreseen = next(check_own_topics(cluster, config))
    assert foreseen == ("topic", config.log_topic, "failed", str(refused.value))
