"""ARFF, spreadsheets, JSON arrays and other encodings, and the commands on them."""

import gzip
import io
import json
import re
import sys
import tomllib
import zipfile
from datetime import date, datetime

import pytest
import xlsxwriter
from support.service import run_command
from typer.testing import CliRunner

from stream_nb.consumers.cli.main import app
from stream_nb.errors import InputError, StreamNBError
from stream_nb.offline.files import text_table
from stream_nb.offline.files.options import FileOptions
from stream_nb.offline.files.reader import open_records


@pytest.fixture
def write(tmp_path):
    def write(content):
        (tmp_path / "data").write_bytes(content.encode() if isinstance(content, str) else content)
        return str(tmp_path / "data")

    return write


@pytest.fixture
def read(write):
    """The rows by line, the rejected lines, and the notes."""

    def read(content, chunk_bytes=1 << 20):
        with open_records(write(content), chunk_bytes=chunk_bytes) as file:
            chunks = list(file.chunks)
        rows = {n: row for c in chunks for n, row in zip(c.lines, c.objects(), strict=True)}
        return rows, [line for chunk in chunks for line in chunk.rejected], file.notes

    return read


def command(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False)


def workbook(*sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "dd/mm/yy"}) as book:
        for rows in sheets:
            sheet = book.add_worksheet()
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return file.getvalue()


ARFF = """% Weka's way
@RELATION 'the weather'

@attribute outlook {sunny, 'light rain'}
@ATTRIBUTE 'wind speed' REAL % in knots
@attribute note string
@attribute class{0,1}
@data
sunny,1.5,NA,0
% a comment
'light rain', ?, 'it\\'s wet, 100%', 1
sunny,2,007,1,
{1 4, 3 1}
sunny,3
{9 1}
"""


@pytest.mark.parametrize("chunk_bytes", [1, 1 << 20])
def test_arff_rows_are_read_as_weka_does(read, chunk_bytes):
    rows, rejected, _ = read(ARFF, chunk_bytes)
    assert list(rows[9]) == ["outlook", "wind speed", "note", "class"]
    assert {line: list(row.values()) for line, row in rows.items()} == {
        9: ["sunny", 1.5, "NA", "0"],
        11: ["light rain", None, "it's wet, 100%", "1"],
        12: ["sunny", 2, "007", "1"],
        13: ["sunny", 4, None, "1"],
    }
    assert rejected == [14, 15]


def test_a_sheet_is_read_below_its_title(read):
    table = [
        ["Payments"],
        [],
        ["size", "zip", "on", "new"],
        [1.234, "007", date(2024, 3, 1), True],
        [],
        ["N/A", 123, datetime(2024, 3, 2, 9, 30), False],
    ]
    rows, _, notes = read(workbook([], table, [["other"]]))
    assert rows == {
        4: {"size": 1.234, "zip": "007", "on": "2024-03-01", "new": "true"},
        6: {"size": None, "zip": "123", "on": "2024-03-02T09:30:00", "new": "false"},
    }
    assert "only 'Sheet2' is read" in notes[0]


def test_a_sheet_without_the_extra_says_how_to_install_it(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(StreamNBError, match=r"\[excel\]"):
        read(workbook([["a"], [1]]))


def zipped_csv():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("data.csv", "a,b\n1,2\n")
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("@relation r\n@attribute a numeric\n", "no @data line"),
        ("@relation r\n@attribute a relational\n@data\n", "line 2.*is not an @attribute"),
        ("@relation r\n@attribute a real\n@attribute a real\n@data\n", "both named 'a'"),
        ("@relation r\n@attribute a real\n@data\n", r"a header, \['a'\], but no rows"),
        ("size,label\n", r"a header, \['size', 'label'\], but no rows"),
        pytest.param(workbook([["size", "label"]]), "but no rows", id="sheet without rows"),
        pytest.param(workbook([]), "it is empty", id="empty sheet"),
        pytest.param(zipped_csv(), "zip archive, unpack it", id="zip"),
        ("[]", "the file holds none"),
        ("[[1, 2]]", "not a JSON object"),
        ('[{"a": "é"}]'.encode("latin-1"), "--encoding"),
    ],
)
def test_init_names_what_is_wrong_with_a_file(write, content, cause):
    with pytest.raises(InputError, match=cause):
        command("init", write(content))


def test_a_wrong_encoding_is_named(write):
    with pytest.raises(InputError, match="not a text encoding"):
        FileOptions(encoding="base64")
    with pytest.raises(InputError, match="it is not ascii text"):
        command("init", write("a,b\n1,é\n"), "--encoding", "ascii")


NAMES = ["size", "city", "label"]
TABLE = [
    [n * 37 % 101 / 4, ["Zürich", "São Paulo", "Oslo"][n % 3], "ab"[n * 37 % 101 + n % 30 > 60]]
    for n in range(120)
]


def delimited(separator, quote=""):
    rows = [NAMES, *([size, quote + city + quote, label] for size, city, label in TABLE)]
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


ARFF_HEAD = "@relation r\n@attribute size real\n@attribute city string\n@attribute label {a,b}\n"
ARRAY = json.dumps([dict(zip(NAMES, row, strict=True)) for row in TABLE], indent=1)
SAVED = {
    "ARFF": (ARFF_HEAD + "@data\n" + delimited(",", "'").partition("\n")[2],),
    "spaces": (delimited("   ", '"'),),
    "xlsx": (workbook([NAMES, *TABLE]),),
    "JSON array": ("\ufeff" + ARRAY,),
    "Latin-1": (delimited(";").replace(".", ",").encode("latin-1"), "--encoding", "latin-1"),
    "UTF-16": (gzip.compress(delimited("\t").encode("utf-16")), "--encoding", "utf-16"),
    "UTF-16 JSON": (ARRAY.encode("utf-16"), "--encoding", "utf-16"),
}


@pytest.mark.parametrize("name", SAVED)
def test_init_and_replay_give_what_they_give_for_plain_csv(write, name):
    def results(content, *options):
        config = command("init", write(content), *options).stdout
        assert "'São Paulo'" in config
        scores = json.loads(command("replay", write(content), "--json", *options).stdout)
        return tomllib.loads(config), scores["labelled"], scores["log_loss"]

    config, labelled, _ = plain = results(delimited(","))
    assert (config["features"], labelled) == ({"size": "gaussian", "city": "categorical"}, 120)
    assert results(*SAVED[name]) == plain


def test_replay_warns_of_what_the_reader_decides_after_its_start(write, tmp_path, monkeypatch):
    monkeypatch.setattr(text_table, "SAMPLE_BYTES", 1)
    (tmp_path / "c.toml").write_text('name = "c"\nfeatures = {x = "gaussian"}')
    rows = "".join(f"{n},{n % 2},{'x' * 9000}\n" for n in range(400))
    path = write(f"x,label,note\n{rows}1,none,x\n")
    said = command("replay", path, "-c", str(tmp_path / "c.toml")).stderr
    assert "in column 'label', none means a missing value" in said


def test_a_csv_file_loads_no_library_of_another_format(write):
    said = run_command("replay", write(delimited(",")), env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert " pyarrow.compute" in said
    assert not re.search(r"\| +(pandas\.|python_calamine|pyarrow\.parquet)", said)
