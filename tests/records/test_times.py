"""Times as people write them, and the features that are derived from a record's other times."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_nb import NaiveBayes
from stream_nb.errors import InputError
from stream_nb.formats.decoder import Decoder, RecordFields
from stream_nb.offline.autoconfig.dates import (
    file_time_format,
    holds_times,
    read_times,
    shared_format,
    time_format_of,
)
from stream_nb.records.messages import Messages, Partition
from stream_nb.records.schema import Schema
from stream_nb.records.times import TimeReader
from stream_nb.records.values import BadValueError

THREE = datetime(2024, 3, 4, 15, tzinfo=UTC).timestamp() * 1000
HOUR = 3_600_000
MIDNIGHT = THREE - 15 * HOUR
OTHER_TIMES = {
    "lead": {"derive": "between", "of": "due"},
    "stay": {"derive": "between", "of": "left", "since": "due"},
    "day": {"derive": "weekday", "of": "due"},
    "late": {"derive": "hour", "of": "left", "zone": "Europe/Paris"},
}


def as_time(value):
    return TimeReader().read(value)


def find_times(name, words, values):
    return time_format_of(name, values) if holds_times(words, values) else None


def messages(*records):
    values = [json.dumps(record).encode() for record in records]
    count = len(values)
    return Messages.of(Partition("in", 0), range(count), [int(THREE)] * count, values, values)


@pytest.mark.parametrize(
    "value",
    [
        2024030415,
        "2024030415",
        202403041500,
        20240304150000,
        "2024-03-04 15:00:00 UTC",
        "2024-03-04 15:00:00.000 UTC",
        "2024-03-04 16:00:00 +0100",
        "2024-03-04 16:00:00 +0100 CET",
        "2024-03-04T15:00Z[UTC]",
        "2024-03-04T16:00:00+01:00[Europe/Paris]",
        "Mon, 04 Mar 2024 10:00:00 -0500",
        "Mon, 4 Mar 2024 15:00:00 GMT",
        "Mon Mar  4 15:00:00 +0000 2024",
        "04/Mar/2024:15:00:00 +0000",
        "March 4, 2024 3:00 PM",
        "2024/03/04 15:00",
        "04.03.2024 15:00",
        1709564400,
        1709564400_000,
        1709564400_000_000,
        "1709564400000000000",
    ],
)
def test_a_time_with_one_meaning_needs_no_format(value):
    assert as_time(value) == THREE


@pytest.mark.parametrize("value", ["2024-03-04 15:00:00 EST", "15:00", "soon", -5, 1e30, True, [1]])
def test_anything_else_is_refused(value):
    with pytest.raises(BadValueError, match="is not a time"):
        as_time(value)


def test_day_and_month_are_never_guessed():
    with pytest.raises(BadValueError, match='time_format to "%d/%m/%Y" or "%m/%d/%Y"'):
        as_time("04/03/2024")


def test_a_format_leaves_other_plain_times_readable():
    values = ["04/03/2024 15:00", "2024-03-04", "4/3/2024", "04/03/2024 15:00:00", 1709564400]
    times = read_times(values, "%d/%m/%Y %H:%M")
    assert times.tolist() == [THREE, MIDNIGHT, MIDNIGHT, THREE, THREE]
    np.testing.assert_equal(read_times([2024023015, 1709564400], "%Y%m%d%H"), [np.nan, THREE])


def test_fields_share_the_format_that_one_of_them_needs():
    assert shared_format(["%d %b %Y", None, "%m/%d/%Y"]) == "%m/%d/%Y"
    assert shared_format([None, "%Y%m%d", "%d %b %Y"]) == "%Y%m%d"


def test_offsets_stay_seconds_as_they_pass_numbers_that_look_like_dates():
    offsets = [0, 60, 45355, 45355.625, 45356, 45357, 20240304]
    assert read_times(offsets, None).tolist() == [1000 * offset for offset in offsets]


@given(
    st.lists(st.one_of(st.integers(-9, 2**62), st.floats(0, 1e6)), max_size=5),
    st.sampled_from([None, "seconds", "spreadsheet", "%Y%m%d"]),
)
def test_a_column_reads_as_its_values_do(numbers, time_format):
    reader = TimeReader(time_format)
    reader.read(1)
    at_once = reader.read_all(numbers)
    if at_once is not None:
        assert at_once.tolist() == list(map(reader.read, numbers))


@given(st.lists(st.datetimes(timezones=st.sampled_from([None, UTC])), min_size=1, max_size=3))
def test_a_column_of_iso_8601_reads_as_its_values_do(moments):
    texts = [moment.isoformat() for moment in moments]
    assert read_times(texts, None).tolist() == list(map(as_time, moments))


@pytest.mark.parametrize(
    "written",
    [
        "%Y%m%d",
        "%Y%m%d%H",
        "%Y%m%d%H%M%S",
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%d/%m/%y",
        "%y-%m-%d",
        "%d.%m.%Y",
        "%d-%b-%y",
        "%a, %d %b %Y %H:%M:%S %z",
        "%d/%b/%Y:%H:%M:%S %z",
    ],
)
def test_a_column_shows_its_format(written):
    moments = [datetime(2024, 3, 4, tzinfo=UTC) + timedelta(hours=7 * n) for n in range(99)]
    assert find_times("x", ["x"], [at.strftime(written) for at in moments]) == (
        written,
        None,
        False,
    )


def test_only_times_are_taken_for_times():
    assert find_times("date", ["date"], [45355.6041667, 45356]).format == "spreadsheet"
    assert find_times("date", ["date"], [45355.625, 45356]).ambiguous
    assert find_times("ts", ["ts"], [1709564400, 1709564401]).format is None
    assert find_times("x", ["x"], ["2024-03-04T15:00Z[UTC]"]).problem is None
    assert find_times("x", ["x"], ["04/03/2024", "05/03/2024"]).ambiguous
    assert "'4 mars 2024'" in find_times("x", ["x"], ["4 mars 2024"]).problem
    for values in ([45355.625, 45356], [1, 2, 3], ["3.1.12"], [1, 2, "4711B"], [True], [None], []):
        assert find_times("salary", ["salary"], values) is None


def test_a_file_of_offsets_that_start_among_a_spreadsheets_days_is_not_read_as_those():
    assert file_time_format("at", [[40_000, 40_001.5], [54_000, 55_000]]) == "seconds"
    with pytest.raises(InputError, match="--time-format spreadsheet or seconds"):
        file_time_format("at", [[40_000, 40_001.5], [41_000.123456]])


def test_a_format_must_give_a_date():
    with pytest.raises(ValueError, match="no format of a whole date"):
        RecordFields(time_format="DD/MM/YYYY")


def test_other_times_become_features():
    fields = RecordFields(time="at", time_format="%d/%m/%Y %H:%M")
    decoded = Decoder(Schema.parse(OTHER_TIMES), fields, {}).decode(
        messages(
            {"at": "04/03/2024 00:00", "due": "2024-03-06", "left": "06/03/2024 01:00"},
            {"due": "2024-03-04"},  # it has Kafka's time
            {"due": "soon"},
            {"at": "04/03/2024 00:00", "id": 1, "label": "a"},
        )
    )
    np.testing.assert_equal(decoded.batch.numbers, [[2 * 86400, 3600], [-15 * 3600, np.nan]])
    days, hours = decoded.batch.categories.T
    assert [decoded.batch.terms[0][code] for code in days] == ["Wednesday", "Monday"]
    assert (decoded.batch.terms[1][hours[0]], hours[1]) == ("2", -1)
    assert "field 'due' is 'soon'" in decoded.rejections[2].error
    assert decoded.late.positions.tolist() == [3]


def test_numbers_are_a_spreadsheets_dates_only_under_a_format_of_dates():
    for time_format in ("spreadsheet", "%d/%m/%Y"):
        assert read_times([45355.625, 45355.624999999], time_format).tolist() == [THREE, THREE]
    decoder = Decoder(Schema.parse({"hour": {"derive": "hour"}}), RecordFields(time="at"))
    decoded = decoder.decode(messages({"at": 45355.625}))
    assert decoded.batch.times.tolist() == [45_355_625]
    assert "record.time_format" in decoded.warnings[0]


def test_a_saved_model_keeps_its_times(tmp_path):
    model = NaiveBayes(OTHER_TIMES, mode="classic", time="at", time_format="%m/%d/%Y")
    for day in range(2, 28):
        model.learn_one({"at": "03/01/2024", "due": f"03/{day}/2024"}, day > 14)
    model.save(tmp_path / "model.snb")
    loaded = NaiveBayes.load(tmp_path / "model.snb")
    assert loaded.predict_one({"at": "05/01/2024", "due": "05/25/2024"}) is True
    assert loaded.predict_one({"at": "05/01/2024", "due": "05/03/2024"}) is False


def test_a_service_learns_other_times_from_late_labels_across_a_restart(simulate):
    record = {"time": "at", "time_format": "%d/%m/%Y"}
    service = simulate(OTHER_TIMES, record=record, labels={"wait": "1d"})
    worker = service.start()
    days = [2 + n % 26 for n in range(200)]
    service.send([{"id": n, "at": "01/03/2023", "due": f"{d}/03/2023"} for n, d in enumerate(days)])
    service.settle()
    worker.stop()
    service.start()
    service.send([{"id": n, "label": "far" if day > 14 else "near"} for n, day in enumerate(days)])
    service.settle()
    service.send(
        [{"id": due, "at": "01/05/2023", "due": due} for due in ("2023-05-03", "25/05/2023")]
    )
    service.settle()
    assert [each["prediction"] for each in service.predictions()[-2:]] == ["near", "far"]
    assert not service.dead_letters()
