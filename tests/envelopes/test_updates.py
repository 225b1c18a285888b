"""What a worker learns from a table's changes."""

import pytest
from support.changes import change, column, key, with_schema

FEATURES = {"amount": "gaussian"}


def row(id, label=None, **more):
    return {"id": id, "amount": id + 0.5, "shop": "a", "label": label} | more


def update(id, old, new, *, full):
    return change("u", row(id, new), row(id, old) if full else None)


@pytest.fixture
def start(simulate):
    def start(features=FEATURES, topics=(), **sections):
        model = {"mode": "classic"}
        service = simulate(features, record={"envelope": "debezium"}, model=model, **sections)
        for topic in topics:
            service.cluster.create_topic(topic, 1, {})
        return service, service.start()

    return start


def counted(worker, name):
    return {label: count for (label,), count in worker.series(name).items() if count}


def history(full):
    """Row 1 comes labelled, 2 is labelled later, 3 never, and 4 is read labelled in a snapshot."""
    return [
        change("r", row(4, "b")),
        change("c", row(1, "a")),
        change("c", row(2)),
        change("c", row(3)),
        update(2, None, None, full=full),
        update(2, None, "b", full=full),
        *[update(id, label, label, full=full) for id, label in ((1, "a"), (2, "b"), (4, "b"))] * 3,
        change("d", before=row(2, "b")),
        None,
    ]


def test_without_a_labels_section_a_row_is_learned_when_its_label_appears(start):
    service, worker = start()
    service.send(history(full=True))
    assert service.model()["class_counts"] == {"a": 1, "b": 2}
    assert [p["id"] for p in service.predictions()] == [4, 1, 2, 3]
    assert worker.metric("predictions_total") == 4
    kinds = {"labelled": 2, "unlabelled": 2, "late_label": 1, "idle_update": 10}
    assert counted(worker, "records_total") == kinds | {"delete": 1, "tombstone": 1}


@pytest.mark.parametrize("full", [True, False])
@pytest.mark.parametrize("sections", [{}, {"labels": {"otherwise": "c"}}])
def test_changes_that_a_restarted_connector_delivers_again_teach_once(start, full, sections):
    service, worker = start(**sections)
    service.send(history(full))
    worker.kill()
    service.start()
    service.wait(60, in_steps_of=20)
    service.send(history(full))
    service.wait(31 * 86400, in_steps_of=31 * 43200)
    assert service.model()["class_counts"] == {"a": 1, "b": 2} | ({"c": 1} if sections else {})
    assert not service.dead_letters()


def test_a_row_that_comes_labelled_is_learned_at_once_even_with_otherwise(start):
    service, _ = start(labels={"otherwise": "ok"})
    service.send([change("r", row(1, "a")), change("c", row(2))])
    assert service.model()["class_counts"] == {"a": 1}


def test_sql_servers_updates_and_changed_keys_teach_once(start):
    """It leaves an unchanged varchar(max) out of `before`, and sends a new key as an insert."""
    service, _ = start()
    moved = change("c", row(7, "a"))
    moved["source"] = {"connector": "sqlserver", "event_serial_no": 2}
    unrelated = change("u", row(1, "a", shop="b"), row(1, None))
    service.send([change("c", row(1, "a")), unrelated, unrelated])
    service.send([change("d", before=row(1, "a")), moved])
    service.wait(31 * 86400, in_steps_of=31 * 43200)
    service.send([unrelated])
    assert service.model()["class_counts"] == {"a": 1}


def test_a_flattened_row_without_its_operation_teaches_once(start):
    service, _ = start()
    service.send([row(1, label, __deleted="false") for label in (None, "a", "a")])
    assert service.model()["class_counts"] == {"a": 1}


def test_an_update_is_not_another_record_in_its_keys_history(start):
    seen = {"derive": "count", "by": "shop", "half_life": "9999d"}
    service, _ = start(FEATURES | {"seen": seen})
    service.send([change("c", row(1)), update(1, None, "a", full=True), change("c", row(2, "a"))])
    learned = service.stored().current()[0].describe()
    assert learned["class_counts"] == {"a": 2}
    assert learned["features"]["seen"]["classes"]["a"]["mean"] == pytest.approx((0 + 1) / 2)


@pytest.mark.parametrize("full", [True, False])
@pytest.mark.parametrize("otherwise", [None, "c"])
def test_with_labels_each_row_teaches_once(start, full, otherwise):
    service, worker = start(labels={"wait": "10s", "otherwise": otherwise})
    service.send(history(full))
    service.wait(40)
    assert "orphan" not in counted(worker, "late_labels_total")
    service.send([update(id, "b", "b", full=full) for id in (2, 4)])  # long after `wait`
    service.wait(40)
    assert service.model()["class_counts"] == {"a": 1, "b": 2} | ({"c": 1} if otherwise else {})
    assert [p["id"] for p in service.predictions()] == [4, 1, 2, 3]
    assert not service.dead_letters()


def test_a_changed_label_of_a_learned_row_is_a_conflict_even_after_a_restart(start):
    service, worker = start(labels={"wait": "1h"})
    service.send([change("c", row(1, "a"))])
    worker.kill()
    worker = service.start()
    service.send([update(1, "a", "b", full=False)])
    assert counted(worker, "rejections_total") == {"conflicting_label": 1}
    assert service.model()["class_counts"] == {"a": 1}


def test_a_waiting_row_that_a_snapshot_reads_labelled_is_not_also_assumed(start):
    service, _ = start(labels={"wait": "10s", "otherwise": "ok"})
    service.send([change("c", row(1)), change("r", row(1, "a"))])
    service.wait(40)
    assert service.model()["class_counts"] == {"a": 1}


def test_the_latest_label_stands_and_only_an_update_takes_one_back(start):
    service, _ = start(labels={"wait": "10s", "otherwise": "ok", "on_conflict": "latest"})
    service.send([change("c", row(id)) for id in (1, 2, 3)])
    service.send([update(id, None, "a", full=True) for id in (1, 2, 3)])
    service.send([update(1, "a", "b", full=False), update(2, "a", None, full=True)])
    service.send([change("d", before=row(3, "a")), None], keys=[key(3)] * 2)
    service.wait(40)
    assert service.model()["class_counts"] == {"a": 1, "b": 1, "ok": 1}


def test_a_label_topic_may_be_enveloped_or_plain(start):
    sources = [
        {"topic": "reviews", "id": "order_id", "label": "verdict"},
        {"topic": "chargebacks", "value": "fraud"},
    ]
    labels = {"wait": "10s", "otherwise": "ok", "on_conflict": "latest", "sources": sources}
    service, worker = start(topics=["reviews", "chargebacks"], labels=labels)
    service.send([change("c", row(id)) for id in range(1, 6)])
    review = {"id": 99, "order_id": 1, "verdict": None}
    reviews = [
        change("c", review),
        change("u", review | {"verdict": "good"}),
        change("d", before=review),
        {"order_id": 2, "verdict": "good"},
        with_schema({"order_id": 3, "verdict": "good"}, [column("order_id", "int32")]),
        change("c", {"order_id": 5}),
    ]
    service.send(reviews, "reviews")
    service.send([change("c", {"fee": 1}), None], "chargebacks", keys=[key(4)] * 2)
    service.wait(40)
    assert service.model()["class_counts"] == {"good": 3, "fraud": 1, "ok": 1}
    assert counted(worker, "rejections_total") == {"bad_label": 1}
