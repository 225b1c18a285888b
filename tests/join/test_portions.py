from contextlib import closing
from unittest.mock import Mock

from stream_nb.consumers.config import Config
from stream_nb.consumers.kafka.port import Partition
from stream_nb.consumers.worker.join_topics import LateJoin
from stream_nb.consumers.worker.step import Run
from stream_nb.join.formats import forward_messages
from stream_nb.join.joiner import Event, Label

INBOX = Partition("m.join", 0)


def as_run(items):
    values = [message for _, message in forward_messages(items, {1: b""}, 1)]
    return Run(INBOX, range(len(values)), [0] * len(values), [None] * len(values), values)


def test_small_labels_for_large_events_are_spread_over_steps():
    config = Config(name="m", features={"note": "multinomial"}, labels={"wait": "1h"})
    cluster = Mock(offsets=lambda partitions, _: dict.fromkeys(partitions, 0))
    replica = Mock(moved_by_peers=set(), offsets={INBOX: 0})
    ids = list(map(str, range(1500)))
    labels = as_run([Label(id, 0, 0, "a", None) for id in ids])
    other = labels._replace(partition=Partition("events", 0))
    with closing(LateJoin(cluster, config, replica, 1)) as join:
        join.resume([INBOX], Mock())
        assert list(join.portions([])) == [[]]
        assert len(list(join.portions([labels]))) == 1

        events = as_run([Event(id, 0, 1, bytes(10_000)) for id in ids])
        join.write(Mock(), join.step(Mock(runs=[]), [events], Mock()))
        join.store()
        first, *rest = join.portions([labels, other])
    assert first.pop(0) == other
    offsets = [[offset for run in portion for offset in run.offsets] for portion in (first, *rest)]
    assert offsets == [[0, 1], [2, 3], [4, 5]]
