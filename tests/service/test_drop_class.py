"""`model drop-class` under running workers."""

import pytest
from support.streams import FEATURES, mixed_records
from support.verifier import model_faults

from stream_nb.consumers.model_store.replica import StateReplacedError
from stream_nb.errors import InputError

JUNK = [{"size": n, "label": f"id-{n}"} for n in range(20)]


@pytest.mark.parametrize("mode", ["classic", "adaptive"])
def test_every_worker_drops_the_classes_and_keeps_all_else(simulate, mode):
    service, records = simulate(partitions=2, model={"mode": mode}), mixed_records(300, labelled=1)
    workers = [service.start(), service.start()]
    service.send(records[:100] + JUNK)
    service.wait(2)
    dropped, before = service.stored().drop_classes(["a,b", "c"], others=True)
    assert dropped == [record["label"] for record in JUNK]
    service.send(records[100:200], partition=1)  # before either has looked at the log
    service.wait(2)
    service.send(records[200:])
    for partition in (0, 1):
        service.send([{"id": "probe", "size": 1}], partition=partition)
    probed = [set(p["probabilities"]) for p in service.predictions() if p["id"] == "probe"]
    assert probed == [{"a", "b", "c"}] * 2
    for worker in workers:
        worker.stop()
    counts = {name: sum(r["label"] == name for r in records) for name in "abc"}
    assert service.model()["class_counts"] == counts
    if mode == "classic":
        assert model_faults(records, FEATURES, service.model() | {"model_version": 300}) == []

    service.stored().roll_back(before.id)
    assert len(service.model()["class_counts"]) == 23


@pytest.mark.parametrize("label", ["id-0", "had no room"])
def test_rows_that_a_worker_learned_ahead_of_the_drop_count_as_after_it(simulate, label):
    service = simulate(model={"mode": "classic", "max_classes": 20})
    worker = service.start()
    service.send(JUNK)
    service.stored().drop_classes(["id-0", "id-1"], others=False)
    service.send([{"size": 5, "label": label}])
    with pytest.raises(StateReplacedError):
        service.wait(2)
    service.recover(worker).stop()
    counts = service.model()["class_counts"]
    assert (counts[label], len(counts)) == (1, 19)


def test_events_that_waited_through_a_drop_are_still_joined(simulate):
    service, records = simulate(labels={"wait": "1h"}), mixed_records(50, labelled=1)
    worker = service.start()
    service.send(JUNK + records + [{"id": "late", "size": 1}])
    service.stored().drop_classes(["a", "b", "c"], others=True)
    service.wait(2)
    service.send([{"id": "late", "label": "b"}])
    service.wait(2)
    assert worker.metric("late_labels_total", "joined") == 1
    counts = service.model()["class_counts"]
    assert (set(counts), sum(counts.values())) == ({"a", "b", "c"}, 51)


@pytest.mark.parametrize("others", [False, True])
def test_an_unknown_class_drops_nothing_and_the_nearest_are_named(simulate, others):
    service = simulate()
    service.send([*JUNK, {"size": 1, "label": "fraud"}])
    service.start()
    with pytest.raises(InputError, match=r"no class 'Fraud'.*nearest are 'fraud'"):
        service.stored().drop_classes(["id-1", "Fraud"], others=others)
    assert len(service.model()["class_counts"]) == 21
