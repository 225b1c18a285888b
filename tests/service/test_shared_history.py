"""The keys' histories as part of the exactly-once state."""

import random
from collections import Counter

import numpy as np
import pytest
from support.histories import COUNTED, counts_in, probes_of

from stream_nb.consumers.kafka.port import KafkaTroubleError
from stream_nb.consumers.kafka.service_topics import prepare_state_topics
from stream_nb.consumers.model_store import learning_log
from stream_nb.consumers.model_store.learning_log import ENTRY, seen_entries
from stream_nb.consumers.model_store.ledger import Ledger
from stream_nb.consumers.model_store.stored_config import StoredConfig
from stream_nb.features.stored import HistoryUpdate, unpack_update
from stream_nb.sealed import ENTRY_BYTES

SHARE = {"derive": "label_share", "of": "bad", "by": "colour", "half_life": 1e9}
COLOURS = [f"c{n}" for n in range(7)]


@pytest.fixture
def service(simulate):
    service = simulate(partitions=3, model={"mode": "classic"})
    service.settings["features"] = {"size": "gaussian", "share": SHARE, **COUNTED}
    service.configure()
    return service


def events(count, **fields):
    return [{"size": n, "colour": COLOURS[n % 7], **fields} for n in range(count)]


def stored_counts(service):
    return counts_in(service.stored().current()[0], COLOURS)


def worker_model(worker):
    return worker._session._replica.model


def turn(service, worker):
    try:
        worker.turn()
    except KafkaTroubleError:
        service._add(worker.config, worker.claim, settle=False)


def run(service, seconds):
    for _ in range(seconds):
        service.clock.now += 1
        for worker in service.workers * 3:
            if worker.running:
                turn(service, worker)


def assert_everywhere(service, counts, share=None):
    run(service, 4)
    models = [worker_model(w) for w in service.workers if w.running]
    for model in [*models, service.stored().current()[0]]:
        assert counts_in(model, COLOURS) == counts
        if share is not None:
            assert counts_in(model, COLOURS, "share") == dict.fromkeys(COLOURS, share)


def test_workers_share_a_history_and_a_restart_rebuilds_it(service):
    service.configure(snapshots={"every_records": 100})
    workers = [service.start(), service.start()]
    for partition in range(3):
        service.send(events(70), partition=partition)
    assert_everywhere(service, dict.fromkeys(COLOURS, 30))
    assert [worker.metric("history_keys") for worker in workers] == [7, 7]
    assert service.stored().snapshots.kept()  # though nothing had a label
    service.send(events(7), partition=1)
    for worker in workers:
        worker.kill()
    service.start()
    assert_everywhere(service, dict.fromkeys(COLOURS, 31))


def test_late_labels_reach_every_history(service):
    service.configure(labels={"wait": "1h"})
    service.start(), service.start()
    service.send([event | {"id": n} for n, event in enumerate(events(28))])
    service.send([{"id": n, "label": "bad" if n < 7 else "ok"} for n in range(28)], partition=1)
    assert_everywhere(service, dict.fromkeys(COLOURS, 4), share=0.25)


def test_a_rollback_keeps_the_records_and_takes_back_the_labels(service):
    worker = service.start()
    service.send(events(14, label="ok"))
    worker.stop()
    service.start(), service.start()
    service.send(events(14, label="bad"), partition=1)
    assert_everywhere(service, dict.fromkeys(COLOURS, 4), share=0.5)
    service.stored().roll_back(None)
    assert_everywhere(service, dict.fromkeys(COLOURS, 4), share=0)


@pytest.mark.parametrize("entries_before_the_reset", [0, 1, 3, 1000])
def test_a_step_that_races_a_reset_counts_once(service, monkeypatch, entries_before_the_reset):
    worker = service.start()
    service.send(events(7, label="ok"))
    monkeypatch.setattr(learning_log, "ENTRY_BYTES", 600)
    update = worker_model(worker).history.derive(
        service.config.decoder().decode(probes_of(events(70, label="bad"))).batch, 0
    )
    worker.kill()
    entries = seen_entries(update, StoredConfig.of(service.config))
    assert len(entries) > 3
    entries.append(ENTRY.seal(learning_log.Step([], "classic")))
    stored, peer = service.stored(), service.cluster.writer()
    log, publish = stored._log, stored.snapshots.publish

    def publish_amid_a_step(writer, chunks, origin, *rest):
        cut = entries_before_the_reset
        for entry in entries[:cut] if origin == "replaced" else entries[cut:]:
            peer.append(log, b"peer", entry)
        publish(writer, chunks, origin, *rest)

    monkeypatch.setattr(stored.snapshots, "publish", publish_amid_a_step)
    stored.replace(StoredConfig.of(service.config).build(), "import", Ledger())
    service.start()
    assert_everywhere(service, dict.fromkeys(COLOURS, 11))
    labels_kept = stored.current()[0].history.export().groups.popitem()[1].tallies[1]
    after = map(ENTRY.open, entries[entries_before_the_reset:-1])
    assert labels_kept == sum(len(seen.update.is_record) for seen in after)


def test_a_file_seeds_a_new_service_but_not_one_that_has_its_own_records(service):
    worker = service.start()
    service.send(events(21, label="bad"))
    worker.stop()
    exported, learned_to = service.stored().current()
    service.rename("new")
    prepare_state_topics(service.cluster, service.config)
    service.stored().replace(exported, "import", learned_to)
    service.start()
    service.send(events(7, label="ok"))
    assert_everywhere(service, dict.fromkeys(COLOURS, 4), share=0.75)
    service.stored().replace(exported, "import", learned_to)
    assert_everywhere(service, dict.fromkeys(COLOURS, 4), share=1)


def test_the_history_outlasts_a_dropped_class_and_a_change_of_other_features(service):
    worker = service.start()
    service.send(events(7, label="ok") + events(7, label="bad"))
    service.stored().drop_classes(["ok"], others=False)
    assert_everywhere(service, dict.fromkeys(COLOURS, 2), share=0.5)
    service.configure(features={"share": None, "gap": {"derive": "since_last", "by": "size"}})
    service.start()
    for partition in range(3):
        service.send(events(7), partition=partition)
    assert_everywhere(service, dict.fromkeys(COLOURS, 5))
    worker.stop()
    assert_everywhere(service, dict.fromkeys(COLOURS, 5))


def test_taking_a_name_over_starts_an_empty_history(service):
    former = service.start()
    service.send(events(7))
    service.cluster.create_topic("other", 1, {})
    service.settings["features"] = {"renamed": COUNTED["seen"]}
    service.configure(topics={"inputs": ["other"]})
    former.kill()
    assert worker_model(service.start(replace_config=True)).history.keys == 0


def test_max_keys_holds_in_the_worker_and_in_what_is_stored(service):
    service.configure(history={"max_keys": 5})
    worker = service.start()
    service.send(events(7))
    assert (worker.metric("history_keys"), worker.metric("history_evicted_keys_total")) == (5, 2)
    worker.stop()
    assert stored_counts(service) == dict.fromkeys(COLOURS[2:], 1)


def test_a_service_without_a_history_logs_none(simulate):
    service = simulate()
    service.start()
    service.send(events(7, label="ok"))
    entries = [ENTRY.open(m.value) for m in service.cluster.read("m.learning-log")]
    assert [type(entry).__name__ for entry in entries] == ["Configured", "Start", "Step"]


def test_a_large_update_is_cut_into_entries_that_stand_alone():
    rows, classes = 60_000, [f"{n:0>300}" for n in range(4000)]
    keys, labels = np.arange(rows), np.arange(rows, dtype=np.int32) // 10 % 4001 - 1
    update = HistoryUpdate(keys, {"k": keys}, keys > 0, labels, classes)
    entries = seen_entries(update, StoredConfig(["in"], {}, {}))
    assert max(map(len, entries)) <= ENTRY_BYTES
    parts = [unpack_update(ENTRY.open(entry).update) for entry in entries]
    assert np.concatenate([part.raw["k"] for part in parts]).tolist() == keys.tolist()
    names = [[[*part.classes, None][code] for code in part.labels[::10]] for part in parts[:1]]
    assert names[0] == [[*classes, None][code] for code in labels[: len(parts[0].times) : 10]]


@pytest.mark.parametrize("seed", range(4))
def test_each_count_is_exact_after_kills_evictions_and_imports(service, seed):
    rng, sent = random.Random(seed), Counter()
    service.configure(snapshots={"every_records": 60})
    service.start(), service.start(), service.start()
    for _ in range(60):
        batch = events(rng.randrange(1, 30), **rng.choice([{}, {"label": "ok"}]))
        sent.update(event["colour"] for event in batch)
        service.cluster.produce("in", batch, partition=rng.randrange(3))
        service.clock.now += rng.random()
        worker, fault = rng.choice([w for w in service.workers if w.running]), rng.random()
        if fault < 0.1:
            worker.kill()
            service.start(settle=False)
        elif fault < 0.2:
            service.cluster.evict_at_next_commit()
        elif fault < 0.3:
            service.cluster._evict_at_commit = False
            service.stored().replace(StoredConfig.of(service.config).build(), "import", Ledger())
        for worker in list(service.workers):
            if worker.running and rng.random() < 0.7:
                turn(service, worker)
    run(service, 10)
    assert_everywhere(service, sent)
