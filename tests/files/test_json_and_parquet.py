import gzip
import json
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet
import pytest

from stream_nb.errors import InputError
from stream_nb.offline.files.chunks import MAX_LINE_BYTES
from stream_nb.offline.files.reader import open_records


def chunks_of(path, **options):
    with open_records(path, **options) as file:
        return list(file.chunks)


@pytest.mark.parametrize("chunk_bytes", [1, 7, 1 << 20])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_json_lines_pass_untouched(tmp_path, pack, chunk_bytes):
    path = tmp_path / "events"
    path.write_bytes(pack(b'\xef\xbb\xbf{"a": 1.0}\r\n\n{\n\xff\n  \n{"a":NaN}'))
    chunks = chunks_of(path, chunk_bytes=chunk_bytes)
    assert [pair for c in chunks for pair in zip(c.lines, c.messages, strict=True)] == [
        (1, b'{"a": 1.0}'),
        (3, b"{"),
        (4, b"\xff"),
        (6, b'{"a":NaN}'),
    ]


def test_an_endless_json_line_is_refused(tmp_path):
    path = tmp_path / "events.jsonl"
    path.write_bytes(b'{}\n{"a": "' + b"x" * MAX_LINE_BYTES)
    with pytest.raises(InputError, match="line 2 is longer than the limit"):
        chunks_of(path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        chunks_of(tmp_path / "absent.csv")


NOON = datetime(2024, 1, 2, 12, tzinfo=UTC)
PARQUET = {
    "int": (3, pa.int8(), 3),
    "big": (2**60 + 1, pa.int64(), 2**60 + 1),
    "float": (0.5, pa.float32(), 0.5),
    "infinite": (float("inf"), pa.float64(), "inf"),
    "flag": (True, pa.bool_(), True),
    "category": ("NA", pa.dictionary(pa.int32(), pa.string()), "NA"),
    "zoned": (NOON, pa.timestamp("ms", "Asia/Tokyo"), "2024-01-02T12:00:00.000Z"),
    "nanoseconds": (1, pa.timestamp("ns"), "1970-01-01T00:00:00.000000001"),
    "date": (date(2024, 1, 2), pa.date32(), "2024-01-02"),
    "time": (time(12, 30), pa.time32("ms"), "12:30:00.000"),
    "duration": (timedelta(seconds=1.5), pa.duration("ns"), 1.5),
    "price": (Decimal("12.50"), pa.decimal128(9, 2), 12.5),
    "long": (Decimal("12345678901234567891"), pa.decimal128(20, 0), "12345678901234567891"),
    "bytes": (b"\xff", pa.binary(), "/w=="),
    "uuid": (bytes(16), pa.uuid(), str(uuid.UUID(int=0))),
    "list": ([1.5, float("nan")], pa.list_(pa.float64()), [1.5, None]),
    "map": ([("win", 2)], pa.map_(pa.string(), pa.int32()), {"win": 2}),
    "struct": (
        {"on": [date(2024, 1, 2)]},
        pa.struct([("on", pa.list_(pa.date32()))]),
        {"on": ["2024-01-02"]},
    ),
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_parquet_values_become_json(tmp_path, pack):
    path = tmp_path / "table"
    columns = {name: pa.array([None, value], kind) for name, (value, kind, _) in PARQUET.items()}
    pyarrow.parquet.write_table(pa.table(columns), path)
    path.write_bytes(pack(path.read_bytes()))
    (chunk,) = chunks_of(path)
    expected = [dict.fromkeys(PARQUET), {name: case[2] for name, case in PARQUET.items()}]
    assert json.dumps(chunk.objects(), allow_nan=False) == json.dumps(expected)


def test_parquet_rows_are_numbered_across_chunks(tmp_path):
    path = tmp_path / "table.parquet"
    pyarrow.parquet.write_table(pa.table({"row": range(1, 100_001)}), path)
    chunks = chunks_of(path)
    assert len(chunks) > 1
    assert all((chunk.lines == chunk.columns["row"]).all() for chunk in chunks)


def test_truncated_parquet_is_named(tmp_path):
    path = tmp_path / "table.parquet"
    pyarrow.parquet.write_table(pa.table({"x": [1]}), path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="cannot be read as Parquet"):
        chunks_of(path)
