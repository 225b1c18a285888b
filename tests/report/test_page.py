import io
import json
from contextlib import contextmanager

import numpy as np
import pytest
from matplotlib.image import imread
from river.datasets import Phishing
from support.browser import open_page
from support.results import contender, make_results
from typer.testing import CliRunner

from stream_nb.consumers.cli.main import app
from stream_nb.offline.backtest.conditions import Conditions
from stream_nb.offline.backtest.results import DriftMark
from stream_nb.offline.report.page import render_report

pytestmark = pytest.mark.browser

A4_TEXT_WIDTH = 703  # pixels, within margins of 12 mm
RARE = {"fine": 9900, "fraud": 100}
AWKWARD = ["</script><img src=x>", "\"'&amp;", "$x$", "_hidden", "two\nlines", "欺诈", "{{ 1 }}"]


@pytest.fixture
def show(browser, tmp_path):
    @contextmanager
    def show(results):
        path = tmp_path / "report.html"
        path.write_text(render_report(results), encoding="utf-8")
        assert path.stat().st_size < 800_000
        with open_page(browser, path.as_uri()) as page:
            yield page
            for width in (1100, 740, 360):
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate("document.documentElement.scrollWidth") <= width

    return show


def rows(page, selector, part="tbody tr"):
    return [row.split() for row in page.locator(f"{selector} {part}").all_inner_texts()]


def test_the_numbers_are_in_their_places(show):
    results = make_results(RARE, challengers=[contender("classic", RARE, 0.7)])
    with show(results) as page:
        assert page.inner_text(".good .verdict") == results.verdict
        scores = page.locator("#usual-scores tbody td:nth-child(2)").all_inner_texts()
        assert rows(page, "#goal-scores")[0][3:] == ["100", "90", "989", "90.0%", "8.3%"]
        assert "1,079 alerts" in page.inner_text("#alerts")
        assert scores == ["90.0%", "70.0%", "60.0%", "50.0%"]
        assert rows(page, "#confusion")[1] == ["fraud", "9", "9.0%", "90", "90.0%", "1", "1.0%"]
        assert rows(page, "#classes")[1] == [
            "fraud",
            "100",
            "45.0%",
            "90.0%",
            "0.600",
            *"\N{EN DASH}" * 2,
        ]
        assert rows(page, "#reliability")[0] == ["55.0%", "51.0%", "2,000"]
        assert page.inner_text("#thresholds [open] bdi") == "fraud"
        trade_offs = rows(page, "[open] .by-recall", "tr")
        assert " ".join(trade_offs[4]) == "70% 70.0% 53.0% 70 62 thresholds = { fraud = 0.55 }"
        precisions = [row[0] for row in rows(page, "[open] .by-precision", "tr")]
        assert precisions == ["10%", "25%", "50%", "60%", "70%"]  # nothing reaches 80%
        assert rows(page, "#run", "dd")[:2] == [
            ["label"],
            ["the", "whole", "file,", "10,000", "records"],
        ]
        assert rows(page, "#features") == [["amount", "2.000"], ["country", "0.500"]]
        assert page.locator(".chart:visible").count() == 3


def test_a_phone_shows_each_config_line_and_forced_dark_mode_each_chart_line(show):
    with show(make_results(RARE)) as page:
        page.set_viewport_size({"width": 360, "height": 800})
        for line in page.locator("[open] code.line").all():
            box = line.bounding_box()
            assert box["x"] + box["width"] <= 360
        fit = "cells => cells.every(c => c.scrollWidth <= c.clientWidth && c.clientHeight < 30)"
        assert page.locator("[open] .by-recall tr > *").evaluate_all(fit)

        darkening = page.context.new_cdp_session(page)
        darkening.send("Emulation.setAutoDarkModeOverride", {"enabled": True})
        chart = page.locator("#timeline .narrow")
        pixels = imread(io.BytesIO(chart.screenshot()))[:, :, :3].mean(axis=2)
        assert np.median(pixels) < 0.2
        for line in chart.locator("path[style*=dasharray]").all():  # the baselines
            top = round(line.bounding_box()["y"] - chart.bounding_box()["y"])
            assert pixels[top : top + 6, 100:].max() > 0.45


def test_a_right_to_left_name_leaves_its_config_line_in_order(show):
    with show(make_results({"fine": 9900, "הונאה": 100})) as page:
        line = page.locator("[open] code.line").first
        assert line.inner_text().startswith('thresholds = { "הונאה" = 0.')
        left_of_threshold = """line => {
            const range = document.createRange();
            range.selectNode(line.lastChild);
            const name = line.querySelector("bdi").getBoundingClientRect();
            return name.right <= range.getBoundingClientRect().left + 1;
        }"""
        assert line.evaluate(left_of_threshold)


def test_no_threshold_is_cut_off_or_under_another_heading_and_no_number_breaks(show):
    with show(make_results({"fine": 9_900_000, "fraud_by_a_stolen_card": 100_000})) as page:
        page.set_viewport_size({"width": 1280, "height": 800})
        fit = "boxes => boxes.every(box => box.scrollWidth <= box.clientWidth)"
        assert page.locator("#thresholds [open] .scroll").evaluate_all(fit)
        # A printer repeats only a table's first heading.
        assert page.locator("#thresholds table:has(thead ~ thead)").count() == 0
        page.set_viewport_size({"width": 320, "height": 800})
        broken = r"""cells => cells.filter(cell => {
            const range = document.createRange();
            range.selectNodeContents(cell);
            const number = /^[\d.,%]+$/.test(cell.textContent.trim());
            return number && new Set([...range.getClientRects()].map(r => r.top)).size > 1
                && !cell.children.length;
        }).map(cell => cell.textContent)"""
        assert page.locator("tbody th, tbody td").evaluate_all(broken) == []


def test_paper_holds_every_column_and_closed_section_and_long_names_differ(show):
    names = [f"{'department/' * 5}{number}{'/subdivision' * 5}" for number in range(16)]
    drift = [DriftMark(40, "feature", "amount", "mean rose from 1 to 9")]
    with show(make_results(dict.fromkeys(names, 2_000_000), drift=drift)) as page:
        assert len(set(page.locator("#classes bdi").all_text_contents())) == 16
        closed = page.locator(".events, #thresholds details:last-of-type table")
        shown = "nodes => nodes.map(node => node.checkVisibility())"
        assert closed.evaluate_all(shown) == [False] * 3
        page.set_viewport_size({"width": A4_TEXT_WIDTH, "height": 1000})
        page.emulate_media(media="print", color_scheme="dark")
        assert closed.evaluate_all(shown) == [True] * 3
        ends = "nodes => nodes.map(node => node.getBoundingClientRect().right)"
        assert max(page.locator("table").evaluate_all(ends)) <= A4_TEXT_WIDTH
        assert page.evaluate("getComputedStyle(document.body).color") == "rgb(31, 41, 51)"
        page.emulate_media(media="screen")


def test_a_real_replay_reports_what_it_prints(browser, tmp_path):
    path = tmp_path / "report.html"
    options = ["--label", "is_phishing", "--json", "--report", str(path)]
    replay = CliRunner().invoke(app, ["replay", str(Phishing().path), *options])
    assert replay.exit_code == 0, replay.exception
    printed = json.loads(replay.stdout)
    with open_page(browser, path.as_uri()) as page:
        assert page.inner_text(".model td") == f"{printed['goal']['value']:.1%}"
        settled = sum(int(row[1]) for row in rows(page, "#classes"))
        assert settled + printed["goal"]["left_out"] == 1250
        assert sum("&" not in words for words in rows(page, "#features")) == 9


def test_a_tie_with_a_baseline_is_not_shown_as_a_win(show):
    even = {"a": 5000, "b": 5000}
    with show(make_results(even, majority=contender("majority", even, 0.9))) as page:
        assert "does NOT beat" in page.inner_text(".caution .verdict")


def test_without_labels_drift_and_rejections_still_show(show):
    drift = [DriftMark(40, "feature", "amount", "mean rose from 1 to 9")]
    results = make_results(
        {}, drift=drift, rejections={"not_json": 3}, first_rejections=["line 7: not JSON"]
    )
    with show(results) as page:
        assert "nothing was scored" in page.inner_text(".verdict")
        assert page.locator(".chart").count() == 0
        for summary in page.locator("summary").all():
            summary.click()
        assert "3 of 100" in page.inner_text("#problems")
        assert "line 7: not JSON" in page.inner_text("#problems")
        assert "1 alarm that a feature's values changed: amount (1)" in page.inner_text("#timeline")
        assert "amount: mean rose from 1 to 9" in page.inner_text("#timeline")


def test_one_record_of_one_class(show):
    with show(make_results({"only": 1}, telling_features={"constant": 0.0})) as page:
        assert rows(page, "#confusion") == [["only", "0", "1", "100.0%"]]
        assert rows(page, "#features") == [["constant", "0.000"]]


def test_users_text_stays_text(show):
    supports, text = dict.fromkeys(AWKWARD, 100), " ".join(AWKWARD)
    results = make_results(
        supports,
        conditions=Conditions(text, text, "adaptive", config=text, saved_model=text),
        warnings=AWKWARD,
        rejections={text: 1},
        first_rejections=[text],
        challengers=[contender(name, supports, 0.7) for name in AWKWARD],
        drift=[DriftMark(5, "feature", name, name) for name in AWKWARD],
        telling_features=dict.fromkeys(AWKWARD, 1.0),
        telling_values={
            name: [
                {
                    "feature": name,
                    "value": name,
                    "count": 9,
                    "share": 1,
                    "log_odds": 2,
                    "estimated": False,
                }
            ]
            for name in AWKWARD
        },
    )
    with show(results) as page:
        assert page.text_content("h1") == text
        assert page.locator("img, script").count() == 0
        for place in ("#confusion thead", "#classes", "#features", ".challenger"):
            assert page.locator(f"{place} bdi").all_text_contents() == AWKWARD
        assert page.locator(".events td.left").all_text_contents() == AWKWARD
        for place in ("summary", "th", "td"):
            assert page.locator(f"#values {place} bdi").all_text_contents() == AWKWARD


def test_a_huge_result_is_cut_and_says_so(show):
    names = [f"{'x' * 1000}{number}" for number in range(2000)]
    supports = dict.fromkeys(names[:300], 1000)
    kinds = ("concept", "feature", "prediction")
    results = make_results(
        supports,
        conditions=Conditions(names[0], names[0], "adaptive"),
        warnings=names,
        challengers=[contender(name, supports, 0.7) for name in names[:6]],
        drift=[DriftMark(1 + 50 * i, kinds[i % 3], names[0], names[1]) for i in range(6000)],
        telling_features=dict.fromkeys(names, 1.0),
    )
    with show(results) as page:
        assert "15 of 300 classes" in page.inner_text("#confusion")
        assert "50 of 300 classes" in page.inner_text("#classes")
        assert "20 of 2,000 features" in page.inner_text("#features")
        assert "30 of 2,000 warnings" in page.inner_text("#problems")
        assert "150 of 2,000 alarms" in page.text_content("#timeline")
        assert len(set(page.locator("#classes bdi").all_text_contents())) == 50
        ids = page.evaluate("[...document.querySelectorAll('[id]')].map(element => element.id)")
        assert len(ids) == len(set(ids))


@pytest.mark.parametrize(
    ("html", "problem"),
    [
        ("<img src='other.png'>", "outside request"),
        ("<script>console.error('no')</script>", "console error"),
        ("<script>missing()</script>", "script error"),
        ("<script>alert(1)</script>", "dialog"),
    ],
)
def test_the_browser_notices_a_faulty_page(browser, tmp_path, html, problem):
    path = tmp_path / "faulty.html"
    path.write_text(html)
    with pytest.raises(AssertionError, match=problem), open_page(browser, path.as_uri()):
        pass
