import json
from functools import partial
from pathlib import Path

import pytest
from support.late_streams import payments, trailing
from support.reference import essence
from support.streams import mixed_records
from support.topics import as_bytes

from stream_nb.consumers.replay import source
from stream_nb.errors import InputError


def write(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def with_labels(**settings):
    lines = "".join(f'{key} = "{value}"\n' for key, value in settings.items())
    Path("late.toml").write_text(
        f'{Path("mixed.toml").read_text()}\n[labels]\nwait = "1h"\n{lines}'
    )
    return "late.toml"


def test_labels_that_trail_their_events_score_as_with_label_delay_however_the_file_is_read(
    replay, monkeypatch
):
    records = mixed_records(2000, labelled=1)
    rivals = ["--compare", "classic", "--compare", "GaussianNB"]
    delayed = replay(write("a.jsonl", records), "-c", "mixed.toml", "--label-delay", 100, *rivals)
    words = [write("b.jsonl", trailing(records, 100)), "-c", with_labels()]
    joined = replay(*words, *rivals, "--report", "r.html")
    assert joined["late_labels"] == {"joined": 2000, "events_waiting": 0, "labels_waiting": 0}
    assert joined["labelled"] == delayed["labelled"]
    assert joined["accuracy"] == pytest.approx(delayed["accuracy"], abs=0.01)
    assert joined["baselines"] == pytest.approx(delayed["baselines"], abs=0.02)
    for name, scores in delayed["compared"].items():
        assert joined["compared"][name]["accuracy"] == pytest.approx(scores["accuracy"], abs=0.01)
    # No label is learned before its place, or more than a step of 50 messages after it.
    both = zip(delayed["predictions"], joined["predictions"], strict=True)
    assert {a["model_version"] - b["model_version"] for a, b in both} <= set(range(26))

    monkeypatch.setattr(source, "open_records", partial(source.open_records, chunk_bytes=30_000))
    assert essence(replay(*words)["predictions"]) == essence(joined["predictions"])


def test_with_otherwise_the_learned_share_of_fraud_is_the_true_one(replay, run):
    stream = [record | {"at": time} for time, record in payments(24_000)]
    words = (write("in.jsonl", stream), "-c", with_labels(otherwise="ok"))
    for end in (14_200, 19_000, 25_000):
        found = replay(*words, "--time", "at", "--to", end)
        assert found["labelled"] >= 10_000
        assert 0.015 < found["classes"]["fraud"]["support"] / found["labelled"] < 0.025
    with pytest.raises(InputError, match="--time"):
        run(*words)


def test_without_the_section_a_late_label_is_rejected_by_name(replay):
    found = replay(write("in.jsonl", trailing(mixed_records(9, labelled=1), 1)), "-c", "mixed.toml")
    assert found["rejections"] == {"late_label": 9}
    assert "[labels]" in found["said"]


def test_topics_are_joined_by_record_time_despite_an_absurd_one(make_service, replay):
    service, stream = make_service(partitions=2), payments(6000)
    labels = f"{service.input}-chargebacks"
    service.topics.create(labels)
    service.configure(
        labels={"wait": "1h", "otherwise": "ok", "sources": [{"topic": labels, "value": "fraud"}]}
    )
    producer, frauds = service.topics.producer(), 0
    for time, record in stream:
        if "label" in record:
            frauds += 1
            time = time + 10**10 if frauds == 3 else time
            producer.produce(labels, as_bytes({"id": record["id"]}), timestamp=time)
        else:
            producer.produce(service.input, as_bytes(record), str(record["id"]), timestamp=time)
    producer.flush(30)
    outcomes = replay(f"kafka:{service.input},{labels}", "-c", service.path)["late_labels"]
    assert outcomes["joined"] == frauds
    assert outcomes["assumed"] > 2000


@pytest.mark.parametrize(("otherwise", "warns"), [("ok", True), ("FALSE", False)])
def test_an_assumed_label_that_the_file_spells_otherwise_is_pointed_out(replay, otherwise, warns):
    rows = [f"{n},{1_700_000_000 + n},{n % 7},{n % 5 == 0}" for n in range(300)]
    Path("in.csv").write_text("\n".join(["id,time,size,label", *rows]))
    Path("m.toml").write_text(
        'name = "m"\nrecord = { time = "time" }\nfeatures = { size = "gaussian" }\n'
        f'labels = {{ wait = "20s", otherwise = "{otherwise}" }}'
    )
    warnings = replay("in.csv", "-c", "m.toml", "--label-delay", "10s")["warnings"]
    assert ("labels.otherwise is " in str(warnings)) == warns
