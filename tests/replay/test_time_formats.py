"""`init` and `replay` on files whose times are not in ISO 8601."""

import tomllib
from datetime import datetime, timedelta
from pathlib import Path

import pytest
import xlsxwriter
from typer.testing import CliRunner

from stream_nb.consumers.cli.main import app
from stream_nb.errors import InputError
from stream_nb.offline.autoconfig.dates import file_time_format

MOMENTS = [datetime(2024, 3, 4) + timedelta(hours=n) for n in range(600)]
CONFIG = """
name = "m"
record = { time = "date" }
model = { mode = "classic" }
features = { hour = { derive = "hour" } }
"""


def serial(moment):
    return (moment - datetime(1899, 12, 30)) / timedelta(days=1)


def write(spell, moments=MOMENTS):
    """Write a file whose label is the hour of its time, if that is read rightly."""
    rows = [f'"{spell(at)}",{at.day % 5 / 2},{at.hour < 12}' for at in moments]
    Path("in.csv").write_text("\n".join(["date,size,label", *rows]))
    Path("m.toml").write_text(CONFIG)


def init(*words):
    return CliRunner().invoke(app, ["init", "in.csv", *words], catch_exceptions=False)


def is_right(results):
    said = [each["prediction"] for each in results["predictions"]]
    return said[48:] == [str(at.hour < 12).lower() for at in MOMENTS[48 : len(said)]]


@pytest.mark.parametrize(
    ("time_format", "spell"),
    [
        ("spreadsheet", serial),
        ("seconds", lambda at: (at - MOMENTS[0]).total_seconds()),
        (None, lambda at: f"{(at - datetime(1970, 1, 1)).total_seconds():.0f}000000000"),
        (None, "{} UTC".format),
        ("%Y%m%d%H", "{:%Y%m%d%H}".format),
        ("%m/%d/%Y %I:%M %p", "{:%m/%d/%Y %I:%M %p}".format),
        ("%d/%b/%Y:%H:%M:%S %z", "{:%d/%b/%Y:%H:%M:%S} +0000".format),
    ],
)
def test_the_format_is_found(replay, time_format, spell):
    write(spell)
    assert is_right(replay("in.csv", "-c", "m.toml"))
    record = tomllib.loads(init("--time", "date").stdout)["record"]
    assert (record["time"], record.get("time_format")) == ("date", time_format)


def test_a_sheets_serial_numbers_are_dates(replay):
    with xlsxwriter.Workbook("in.xlsx") as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate(
            [("date", "label"), *((serial(at), at.hour < 12) for at in MOMENTS)]
        ):
            sheet.write_row(row, 0, cells)
    Path("m.toml").write_text(CONFIG)
    results = replay("in.xlsx", "-c", "m.toml", "--label-delay", "1")
    assert is_right(results)
    assert not results["warnings"]


def test_day_and_month_in_doubt_are_said(run, replay):
    write("{:%d/%m/%Y %H:%M}".format, MOMENTS[:99])
    remedy = '--time-format "%d/%m/%Y %H:%M" or "%m/%d/%Y %H:%M"'
    with pytest.raises(InputError, match=remedy):
        run("in.csv", "-c", "m.toml")
    assert remedy in init().stderr
    assert is_right(replay("in.csv", "-c", "m.toml", "--time-format", "%d/%m/%Y %H:%M"))
    assert "%d/%m/%Y" in init("--time", "date", "--time-format", "%d/%m/%Y %H:%M").stdout


def test_init_says_why_it_derives_nothing_from_an_unreadable_time(run):
    write("{0.day} mars 2024".format)
    assert "cannot be read: field 'date' is '4 mars 2024'" in init().stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [('{"Records": [{"date": 1}]}', "'Records' is a list of objects"), ('{"date', "not JSON")],
)
def test_a_file_without_times_is_refused_for_its_real_fault(run, line, cause):
    Path("m.toml").write_text(CONFIG)
    with pytest.raises(InputError, match=cause):
        run("-", "-c", "m.toml", input=f"{line}\n")


def test_later_rows_settle_day_and_month():
    parts = iter([["04/03/2024"], [None], ["12/03/2024", "13/03/2024"], ["unread"]])
    assert file_time_format("at", parts) == "%d/%m/%Y"
    assert list(parts) == [["unread"]]
