import csv
import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.streams import as_messages

from stream_nb.errors import InputError
from stream_nb.formats.decoder import Decoder, RecordFields
from stream_nb.offline.files import text_table
from stream_nb.offline.files.cells import CellReader
from stream_nb.offline.files.chunks import MAX_LINE_BYTES, TableChunk
from stream_nb.offline.files.layout import LAYOUT_ROWS
from stream_nb.offline.files.options import FileOptions
from stream_nb.offline.files.reader import open_records
from stream_nb.offline.files.text_table import SAMPLE_BYTES
from stream_nb.records.columns import build_batch
from stream_nb.records.fields import match_names
from stream_nb.records.schema import Schema

CLEAN = "size,city,label\n1.5,Oslo,a\n20,Lima,b\n,Pune,a\n"
ROWS = [
    {"size": 1.5, "city": "Oslo", "label": "a"},
    {"size": 20, "city": "Lima", "label": "b"},
    {"size": None, "city": "Pune", "label": "a"},
]


class Read:
    def __init__(self, path, content, chunk_bytes=1 << 20, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        with open_records(path, FileOptions(**options), chunk_bytes=chunk_bytes) as file:
            self.chunks, self.notes = list(file.chunks), " ".join(file.notes)
        self.rows = [row for chunk in self.chunks for row in chunk.objects()]
        self.lines = [line for chunk in self.chunks for line in chunk.lines.tolist()]
        self.rejected = [line for chunk in self.chunks for line in chunk.rejected]

    def column(self, name):
        return [row[name] for row in self.rows]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("csv") / "data.csv"
    return lambda content, **options: Read(path, content, **options)


def past_the_sample(start):
    """Rows that begin so and end in a long cell, and that fill the sample and a chunk more."""
    return f"{start}{'x' * 1000}\n" * (SAMPLE_BYTES // 900)


MESSY = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": 'size  city label\n 1.5  Oslo a\n  20 "Lima" b \n  NA  Pune a\n',
    "spaces and decimal commas": "size city label\n1,5 Oslo a\n20 Lima b\n? Pune a\n",
    "padding under titles": "Sales by city\nfor the board\n" + CLEAN.replace(",", ", "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"'),
    "padding": CLEAN.replace(",", " \u00a0, "),
    "padded quotes": CLEAN.replace(",Oslo", ', "Oslo"'),
    "single quotes": "'size','city','label'\n'1.5','Oslo','a'\n20,'Lima',b\n'', 'Pune','a'\n",
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Sales, by city\n\n" + CLEAN,
    "padded title": "Sales,,\nExported,today,\n,,\n" + CLEAN,
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "empty columns below the header": CLEAN.replace("a\n", "a,\n").replace("b\n", "b,\n"),
    "repeated header": CLEAN.replace("\n20", "\n\ufeffsize,city,label\n20"),
    **{mark: CLEAN.replace("\n,", f"\n{mark},") for mark in ("NA", "N/A", "?", "null", "NaN")},
}


@pytest.mark.parametrize("chunk_bytes", [1, 1 << 20])
@pytest.mark.parametrize("name", MESSY)
def test_a_messy_file_gives_the_clean_result(read, name, chunk_bytes):
    result = read(MESSY[name], chunk_bytes=chunk_bytes)
    assert json.dumps(result.rows) == json.dumps(ROWS)
    assert not result.rejected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("\n , \n", "it is empty"),
        ("a,b,a\n1,2,3\n", "columns 1 and 3 are both named 'a'"),
        ("x;y\n1,234;a\n", "'1,234' on line 2.*--decimal"),
        ("x;y\n1.234;a\n", "'1.234' on line 2.*--decimal"),
        ("x;y\n(1.234);a\n", "on line 2.*--decimal"),
        ("x;y\n1,5;a\n1.5;b\n", "'1.5' on line 3 and '1,5' on line 2"),
        ('x,y\n1.234,"1,2"\n', "'1.234' on line 2.*--decimal"),
        pytest.param("x;y\n" + "1;a\n" * 1500 + "1.234;a", "'1.234' on line 1502", id="late mark"),
        pytest.param(
            "x;y\n" + past_the_sample("1;") * 2 + "1.234;a", "'1.234' on line 2332", id="later mark"
        ),
        ("name,2023,2024\nOslo,5,9\n", "line 1.*--header or --no-header"),
        ('a;b\n1,5;"open\n2,5;x\n3,5;y\n', "line 2 has a quote that does not close"),
        ("x\n1,5\n2,5\n", "line 1 has one cell and line 2 has two"),
        ("0,1,2,label\n5,3,4,a\n", "line 1.*--header or --no-header"),
        ("a,b\n1,2,3\n4,5,6\n", "line 1 has 2 names, but line 2 has 3 cells"),
        ("a,b,c\nx,1,2,3\ny,4,5,6\n", "line 1 has 3 names, but line 2 has 4 cells"),
        ('a,b\n1,x\n2,"open\n3,y\n', "line 3 has a quote that does not close"),
        ('a,b\n1,x\n2,"open\n3,"y"\n4,z\n', "line 3 has a quote that does not close"),
        ("a,b\n1,x\n2,é\n".encode("latin-1"), "line 3 is not UTF-8.*--encoding"),
        (CLEAN.encode("utf-16"), "not UTF-8.*--encoding"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cut short"),
        (b"PK\x03\x04\x14\x00\x00\x00", "spreadsheet"),
        ('[{"a": 1},\n {"a": 2}', "begins as a JSON array.*line 2"),
        ("+1 1:0.7 2:1\n-1 2:-1\n", "libsvm"),
        ("__label__spam win cash\n", "fastText"),
        ('{\n  "a": 1\n}', "many lines"),
        pytest.param("a\n" + "x" * (MAX_LINE_BYTES + 1), "line 2 is longer", id="long line"),
    ],
)
def test_a_file_that_cannot_be_trusted_names_the_cause(read, content, message):
    with pytest.raises(InputError, match=f"data.csv: .*{message}"):
        read(content)


def test_options_settle_what_is_ambiguous(read):
    assert read("x;y\n1,234;a\n", decimal=",").column("x") == [1.234]
    assert read("x;y\n1,234;a\n", decimal=".").column("x") == [1234]
    assert read("x\n1,5\n2,5\n", delimiter=";").column("x") == [1.5, 2.5]
    assert read("0,1,2,label\n5,3,4,a\n", header=True).column("1") == [3]
    assert read("a,b\nc,d\n", header=False).column("column_1") == ["a", "c"]


def test_other_cells_settle_the_decimal_mark(read):
    assert read("x;y\n1.234;0,5\n").rows == [{"x": 1234, "y": 0.5}]
    assert read('x,y\n"1,234",0.5\n').rows == [{"x": 1234, "y": 0.5}]


def test_thousands_may_be_set_apart_by_gaps(read):
    assert read("x,y\n77\u00a0516,1'000\n").rows == [{"x": 77516, "y": 1000}]


def test_accounts_write_negative_numbers_their_own_way(read):
    result = read("x;y\n(2,50);a\n1.200,50-;a\n3;a\n(2);a\n")
    assert result.column("x") == [-2.5, -1200.5, 3, "(2)"]


def test_digits_and_text_are_not_damaged(read):
    result = read(
        "zip,id,country,version,n\n007,12345678901234567890,NA,1.10,NA\n"
        "123,12345678901234567891,NO,beta,1e3\n,5,?,rc,oops\n"
    )
    assert result.column("zip") == ["007", "123", None]
    assert result.column("id") == ["12345678901234567890", "12345678901234567891", "5"]
    assert result.column("country") == ["NA", "NO", "?"]
    assert result.column("version") == ["1.10", "beta", "rc"]
    assert result.column("n") == [None, 1000, "oops"]


@pytest.mark.parametrize(
    "content", ["6,0.5,1\n1,0.3,0\n", "5.1,setosa\n4.9,setosa\n", "ham\tHi\nspam\tWin\nham\tOk\n"]
)
def test_a_file_without_a_header_keeps_its_first_row(read, content):
    result = read(content)
    assert "column_2" in result.rows[0]
    assert result.lines[0] == 1
    assert "no header" in result.notes


def test_a_title_above_a_file_without_a_header_is_told_from_a_sparse_row(read):
    assert read("Report,,\n7,,\n1,5,3\n4,0,6\n").column("column_1") == [7, 1, 4]


def test_an_unnamed_index_column_is_named_by_its_place(read):
    assert read(",x\n0,5\n1,7\n").rows[1] == {"column_1": 1, "x": 7}


def test_single_quotes_are_told_from_apostrophes(read):
    assert read("'a','b'\n'x, y','O\\'Neil'\n'z','\"it''s\"'\n").column("b") == [
        "O'Neil",
        '"it\'s"',
    ]
    lists = """n,tags\n1,"['a','b','c']"\n2,"['d','e','f']"\n"""
    assert read(lists).column("tags")[0] == "['a','b','c']"
    assert read("n,text\n1,'tis so\n2,'yes'\n3,no\n").column("text") == ["'tis so", "'yes'", "no"]


def test_tab_separated_text_may_hold_stray_quotes(read):
    result = read('label\ttext\nham\t"Hi" she said\nspam\t"Win\nham\tOk\n')
    assert result.column("text") == ['"Hi" she said', '"Win', "Ok"]


@pytest.mark.parametrize("chunk_bytes", [1, 9, 1 << 20])
def test_rows_keep_their_line_and_ragged_ones_are_reported(read, chunk_bytes):
    content = 'Title\nn,text\n1,"two\r\nlines"\n\n2\n3,c\n4,d,extra\n5,e\n'
    result = read(content, chunk_bytes=chunk_bytes)
    assert result.column("text") == ["two\nlines", "c", "e"]
    assert (result.lines, result.rejected) == ([3, 7, 9], [6, 8])


def test_cells_past_the_sample_are_not_forced_into_its_types(read):
    rows = '007,NA,\nNA,2.5,\n"1,5",x,\n1e999,,\n'
    result = read("n,late,text\n" + past_the_sample("1,,") + rows, chunk_bytes=50_000)
    assert result.column("n")[-4:] == ["007", None, "1,5", "1e999"]
    assert result.column("late")[-4:] == ["NA", 2.5, "x", None]


@pytest.mark.parametrize("word", ["none", "NA", "-"])
@pytest.mark.parametrize("most_sampled", [SAMPLE_BYTES, text_table.MAX_SAMPLE_BYTES])
def test_a_word_that_fills_the_first_rows_is_not_lost(read, monkeypatch, word, most_sampled):
    monkeypatch.setattr(text_table, "MAX_SAMPLE_BYTES", most_sampled)
    first = past_the_sample(f"{word},1,")
    content = f"label,n,text\n{first}fraud,2,x\n{word},3,x\n"
    labels = read(content, chunk_bytes=50_000).column("label")
    assert labels == [word] * first.count("\n") + ["fraud", word]


def test_numbers_after_many_missing_ones_are_numbers(read):
    result = read(f"n;text\n{past_the_sample('NA;')}1,5;x\nNA;x\n", chunk_bytes=50_000)
    assert result.column("n")[-3:] == [None, 1.5, None]


def test_a_column_is_judged_on_all_of_the_sample(read):
    codes = read("label,n\n" + "1,0\n" * 1200 + "none,0\nlow,0\n" * 1900).column("label")
    assert (codes[0], codes[-2]) == ("1", "none")
    rows = "".join(f"{n},5;a\n" if n % 5 else "unknown;a\n" for n in range(9000))
    assert read("x;y\n" + rows).column("x")[:2] == ["unknown", 1.5]


def test_a_row_may_run_on_into_columns_without_a_name(read):
    result = read("label,text,,\n" + "spam,win now,,\nham,hi,,\n" * 9 + 'ham,call me,"ok",\n')
    assert not result.rejected
    assert result.rows[-1] == {"label": "ham", "text": "call me", "column_3": "ok"}


def test_a_late_cell_without_a_name_is_reported_and_its_row_is_read(read):
    rows = past_the_sample("1,").replace("\n", ",\n")
    result = read(f"n,text,\n{rows}2,call me,ok\n", chunk_bytes=50_000)
    assert result.rows[-1] == {"n": 2, "text": "call me"}
    assert "column 3 has no name" in result.notes


def test_a_row_of_totals_is_skipped_but_no_record_that_looks_like_one(read):
    result = read("city,size,label\nOslo,1.5,a\nLima,20,b\nTotal,21.5,\n\n")
    assert result.column("size") == [1.5, 20]
    assert "line 4 is a row of totals" in result.notes
    assert read("kind,n\ntotal,1\npartial,2\ntotal,3\n").column("n") == [1, 2, 3]
    assert read("text,n\nhello,1\nbye,0\nTotal,1\n").column("n") == [1, 0, 1]
    assert read("kind,n,label\nsome,1,a\nnone,2,b\ntotal,3,a\n").column("n") == [1, 2, 3]
    result = read("shop,amount,label\nShell,40.1,0\nAral,55.3,0\nEsso,61,1\nTotal,38.2,1\n")
    assert result.column("amount") == [40.1, 55.3, 61, 38.2]
    assert "line 5 is read as a record" in result.notes


def test_only_the_last_row_can_be_one_of_totals(tmp_path):
    amounts = [1, 1, *(2**power for power in range(1, 30))]  # each is the sum of those before
    rows = [f"Total{' ' * 100_000},{amount}\n" for amount in amounts]  # and fills a chunk
    (tmp_path / "a.csv").write_text("".join(["shop,amount\n", *rows]))
    with open_records(tmp_path / "a.csv", chunk_bytes=100_000) as file:
        found = [row["amount"] for chunk in file.chunks for row in chunk.objects()]
    assert found == amounts[:-1]


def test_a_lone_header_is_pointed_out(read):
    assert read("size,label\n").notes == "the file has a header, but no rows"


def test_a_column_of_amounts_settles_a_doubtful_one(read):
    assert read("x;y\n2,50 €;a\n1.234 €;b\n").column("x") == ["2,50 €", 1234]
    assert read("x;y\n1.234 €;b\n", decimal=",").column("x") == [1234]


@pytest.mark.parametrize("delimiter", ",\t")
def test_a_quoted_cell_may_run_past_the_sample(read, delimiter):
    text = "\n".join([f"a{delimiter}b"] * LAYOUT_ROWS)
    content = f'n{delimiter}text\n1{delimiter}x\n2{delimiter}"{text}"\n3{delimiter}y\n'
    assert read(content).column("text") == ["x", text, "y"]


def test_numeric_columns_are_arrays(read):
    (chunk,) = read(MESSY["NA"]).chunks
    np.testing.assert_array_equal(chunk.columns["size"], np.array([1.5, 20, np.nan]), strict=True)


def test_names_match_regardless_of_case_unless_two_could():
    assert match_names(["age", "x"], ["AGE", "y"]) == {"age": "AGE"}
    assert match_names(["Age", "age"], ["age"]) == {"age": "age"}
    with pytest.raises(InputError, match="'AGE' or 'Age'"):
        match_names(["age"], ["AGE", "Age"])


NUMERIC = st.text("0123456789.,-+e", max_size=6) | st.floats().map(repr) | st.integers().map(str)
CELL = NUMERIC | st.text('a1 ,"\n\t\u00a0\ufeff\x1c中', max_size=4) | st.just("NA")


@given(st.lists(NUMERIC, min_size=1, max_size=4), st.sampled_from([None, ".", ","]))
def test_a_whole_column_reads_as_its_cells_do(cells, decimal):
    reading = CellReader("numbers", decimal)
    chunk = TableChunk(np.arange(len(cells)), {"x": reading.column(pa.array(cells))})
    assert [row["x"] for row in chunk.objects()] == list(map(reading.value, cells))


@settings(max_examples=50)
@given(st.lists(st.tuples(CELL, CELL), max_size=8), st.integers(1, 40))
def test_chunks_change_nothing_and_text_survives(read, rows, chunk_bytes):
    file = io.StringIO()
    csv.writer(file).writerows([("n", "text"), *[(1, "word")] * 9, *rows])
    whole = read(file.getvalue(), decimal=".")
    pieces = read(file.getvalue(), decimal=".", chunk_bytes=chunk_bytes)
    assert (json.dumps(pieces.rows), pieces.lines) == (json.dumps(whole.rows), whole.lines)
    kept = [text.strip() or None for n, text in rows if n.strip() or text.strip()]
    assert whole.column("text")[9:] == kept


@given(st.lists(st.lists(CELL, min_size=1, max_size=4), max_size=6), st.integers(1, 40))
def test_rows_and_their_lines_are_those_of_pythons_csv(read, rows, chunk_bytes):
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows([("a", "b", ""), *[("w", "w", "w")] * 9, *rows])
    reader = csv.reader(io.StringIO(file.getvalue()))
    fitting, ragged, line = {}, [], 1
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        if any(cells) and len(cells) > 1 and not any(cells[3:]):
            fitting[line] = cells[0] or None
        elif any(cells):
            ragged.append(line)
        line = reader.line_num + 1
    result = read(file.getvalue(), chunk_bytes=chunk_bytes, delimiter=",", header=True)
    assert list(zip(result.lines, result.column("a"), strict=True)) == list(fitting.items())[1:]
    assert result.rejected == ragged


@given(st.lists(NUMERIC | st.just("NA"), max_size=6))
def test_columns_and_their_json_give_the_model_the_same_values(read, cells):
    content = "x;kind;label\n" + "".join(f"{cell};{cell};a\n" for cell in ["1.5"] * 9 + cells)
    (chunk,) = read(content, decimal=".").chunks
    schema = Schema.parse({"x": "gaussian", "kind": "categorical"})
    direct, faults = build_batch(schema, len(chunk.lines), chunk.columns)
    messages = [json.dumps(row, allow_nan=False).encode() for row in chunk.objects()]
    served = Decoder(schema, RecordFields()).decode(as_messages(messages))
    assert served.rejections.keys() == faults.keys()
    direct = direct.take(served.positions)
    np.testing.assert_array_equal(served.batch.numbers, direct.numbers)

    def categories(batch):
        return [[*batch.terms[0], None][code] for code in batch.categories[:, 0]]

    assert categories(served.batch) == categories(direct)
