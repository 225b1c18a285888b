"""Several configs under one name, and several names on one cluster."""

import pytest
from support.streams import FEATURES, mixed_records

from stream_nb import NaiveBayes
from stream_nb.consumers.model_store.ledger import Ledger
from stream_nb.consumers.model_store.model_files import read_with_offsets
from stream_nb.consumers.model_store.replica import StateReplacedError
from stream_nb.consumers.model_store.stored_config import StoredConfig
from stream_nb.errors import InputError

OTHER = {"features": dict.fromkeys(FEATURES) | {"age": "gaussian"}, "topics": {"inputs": ["other"]}}


@pytest.fixture
def service(simulate):
    service = simulate(partitions=2, snapshots={"every_records": 10}, model={"mode": "classic"})
    service.cluster.create_topic("other", 1, {})
    return service


def snapshot(service):
    store = service.stored().snapshots
    return store.load(store.kept()[0].chunks).describe()


def test_an_unrelated_config_is_refused_until_it_replaces_the_other(service):
    first = service.start()
    service.send(mixed_records(20, labelled=1))
    service.configure(**OTHER)
    for use in (service.start, service.model, lambda: service.stored().roll_back(None)):
        with pytest.raises(InputError, match=r"reads \['in'\].*--replace-config"):
            use()

    second = service.start(replace_config=True, settle=False)
    service.cluster.produce("in", mixed_records(5, labelled=1))
    first.turn()  # a last step, before it looks at the log
    with pytest.raises(StateReplacedError):
        service.wait(1)
    with pytest.raises(InputError, match=r"reads \['other'\]"):
        service.recover(first)
    service.send([{"age": 3, "label": "young"}], topic="other")
    second.kill()
    service.start(replace_config=True)
    assert service.model()["class_counts"] == {"young": 1}

    service.workers[-1].kill()
    service.configure(features=FEATURES | {"age": None}, topics={"inputs": ["in"]})
    stored = service.stored()
    stored.roll_back(next(m.chunks.id for m in stored.snapshots.kept() if m.origin == "replaced"))
    service.start()
    assert snapshot(service)["features"]["size"]["classes"]["a"]["weight"] > 0


def test_of_two_unrelated_configs_that_start_at_once_the_first_keeps_the_name(service):
    log = "m.learning-log"
    service.start(settle=False).kill()
    (claim,) = service.cluster.read(log)
    service.cluster.delete_topic(log)
    service.configure(**OTHER)
    service.start(settle=False)
    service.cluster.produce(log, [claim.value])
    service.wait(2)
    assert service.stored().ledger().owner.inputs == ["other"]


def test_a_worker_on_an_older_config_erases_nothing_even_after_recovering(service):
    old = service.start()
    service.configure(features={"age": "gaussian", "colour": None})
    new = service.start()
    service.send([{"age": 30, "label": "a"}] * 20, partition=1)
    service.wait(2)
    assert new.metric("records_total") == 20  # so the old one takes the snapshots
    new.kill()
    service.recover(old)
    service.send(mixed_records(20, labelled=1))
    service.wait(2)
    saved = snapshot(service)
    assert (saved["model_version"], set(saved["features"])) == (40, {"size", "note", "new", "age"})
    assert saved["features"]["age"]["classes"]["a"] == {"weight": 20, "mean": 30, "variance": 0}

    # Nor does a command that is given the older config.
    service.configure(features={"age": None, "colour": "categorical"})
    stored = service.stored()
    stored.roll_back(stored.snapshots.kept()[0].chunks.id)
    assert snapshot(service)["features"]["age"] == saved["features"]["age"]


def test_an_import_for_a_new_config_survives_the_old_workers_until_their_restart(service, tmp_path):
    old = service.start()
    service.configure(features={"age": "gaussian"})
    warm = NaiveBayes(FEATURES | {"age": "gaussian"}, mode="classic")
    warm.learn_one({"age": 30}, "a")
    warm.save(tmp_path / "warm.snb")
    service.stored().replace(read_with_offsets(tmp_path / "warm.snb")[0], "import", Ledger())
    old = service.recover(old)
    service.send(mixed_records(20, labelled=1))
    old.stop()
    service.start()
    assert service.model()["model_version"] == 21
    assert service.model()["features"]["age"]["classes"]["a"]["mean"] == 30


def test_an_import_takes_the_name_for_an_unrelated_config(service):
    service.send(mixed_records(20))
    service.start().stop()
    service.configure(**OTHER)
    warm = StoredConfig.of(service.config).build()
    service.stored().replace(warm, "import", Ledger())
    service.start()
    service.send([{"age": 3, "label": "young"}], topic="other")
    assert service.model()["class_counts"] == {"young": 1}


def test_names_and_topics_that_run_together_do_not_fence_each_other(simulate):
    service, services = simulate(), {"fraud": "eu-payments", "fraud-eu": "payments"}
    for name, topic in services.items():
        service.cluster.create_topic(topic, 1, {})
        service.rename(name)
        service.configure(topics={"inputs": [topic]})
        service.start()
    for topic in services.values():
        service.send(mixed_records(5), topic=topic)
    assert [len(service.cluster.read(f"{name}.predictions")) for name in services] == [5, 5]
