"""Noticing that a topic which a session relies on was deleted, even if it is back already."""

from collections.abc import Callable, Container

from ..config.service import Config
from ..kafka.port import Cluster, KafkaTroubleError
from ..model_store.ledger import look_up_ids


class TopicWatch:
    """The ids that a session's topics had at its start. Make it before reading from them."""

    def __init__(self, cluster: Cluster, config: Config) -> None:
        self._cluster = cluster
        waiting = [config.waiting_topic] if config.labels else []
        self.ids = look_up_ids(cluster, [*config.subscriptions, *waiting])  # for the log to keep
        answers = [config.answers_topic] if config.http.events else []
        self._watched = self.ids | look_up_ids(cluster, [config.log_topic, *answers])

    def require_same(
        self, topics: Container[str] | None = None, meanwhile: Callable[[], None] = lambda: None
    ) -> None:
        """Raise if any of these topics, or of all, has another id now, and so was deleted.

        A client would read on in a recreated topic without noticing. `meanwhile` runs while the
        brokers answer. The next session decides what a deletion means.
        """
        wanted = (topic for topic in self._watched if topics is None or topic in topics)
        answers = {topic: self._cluster.ask_topic_id(topic) for topic in wanted}
        meanwhile()
        for topic, answer in answers.items():
            if answer() != self._watched[topic]:
                raise KafkaTroubleError(f"topic {topic!r} was deleted")


def await_inputs(cluster: Cluster, config: Config) -> None:
    """Raise a retriable error if an input is missing, so that a running worker waits for it."""
    for topic in config.inputs:
        if cluster.partition_count(topic) is None:
            raise KafkaTroubleError(f"topic {topic!r} was deleted, and does not exist again yet")
