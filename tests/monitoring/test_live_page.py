import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from support.browser import open_page
from support.monitored import Monitored
from support.streams import FEATURES, mixed_records

from stream_nb.consumers.http.server import http_server
from stream_nb.consumers.kafka.port import Partition
from stream_nb.drift.alarm import Alarm, FeatureScore

pytestmark = [pytest.mark.browser, pytest.mark.usefixtures("turning")]
expect.set_options(timeout=30_000)

HOSTILE = ["</script><img src=x>", "\"'&amp;", "__proto__", "two\nlines", "欺诈", "\u202eright"]


def test_the_page_follows_the_worker(browser, monitored):
    worker = monitored()
    with open_page(browser, worker.url) as page:
        expect(page.locator("#state")).to_have_text("Starting")
        assert "No label has been read since this worker started" in page.inner_text("#bases")

        worker.monitor.health.ready = True
        worker.monitor.lag({Partition("in", 0): 1200, Partition("in", 1): 34})
        alarm = Alarm(0, "feature", "note", "the missing rate of 'note'", 0, 0.5)
        worker.drift([alarm], {"note": FeatureScore(2.5, 0.4)})
        worker.now += 2
        worker.step([*mixed_records(999), {"id": 2**63 - 1, "size": 1}, b"[]"])
        accuracy = f"{worker.value('accuracy_ratio'):.1%}"
        expect(page.locator("[data-part=sentence]")).to_have_text(
            f"The model ({accuracy}) beats both baselines."
        )
        assert page.inner_text("#state") == "The worker is behind"
        assert page.title() == "The worker is behind · shop · stream-nb"
        assert "Drift alarm: an input changed" in page.inner_text("#findings")
        assert (page.inner_text("#lag"), page.inner_text("#score")) == ("1,234", accuracy)
        assert "(2 s ago); 1,001 records read since then." in page.inner_text("#subtitle")
        assert page.inner_text("#rejected") == "In all: 1 not_an_object"
        assert page.inner_text("#drift tbody tr").split() == ["note", "2.50", "0.40", "1"]
        assert alarm.message in page.inner_text("#alarms")
        assert page.locator("#on_arrival svg .alarm").count() == 1
        assert page.get_attribute("#on_arrival svg .score", "d").startswith("M")
        assert str(2**63 - 1) in page.inner_text("#predictions tbody tr")
        assert "not_an_object" in page.inner_text("#rejections")
        diagonal = page.locator("#confusion .right").all_inner_texts()
        assert sum(map(int, diagonal)) == worker.value("correct_total")
        assert page.is_hidden("[data-part=flatter]")
        assert page.is_hidden("#late")

        worker.step(mixed_records(1000, labelled=0))
        expect(page.locator("[data-part=flatter]")).to_be_visible()
        worker.step([{"size": 1, "label": "a"}] * 1001)
        expect(page.locator("#on_arrival")).to_contain_text("does NOT beat guessing")


def test_users_text_stays_text_and_fits(browser, monitored):
    markup, long = HOSTILE[0], "W" * 1000
    worker = monitored({markup: "gaussian", long: "gaussian"}, name=markup)
    worker.drift([Alarm(0, "feature", markup, markup + long, 0, 1)], {})
    worker.step([{markup: 1, "label": number} for number in range(30)])
    records = [{"id": text, markup: 1, "label": text} for text in [*HOSTILE, long]]
    worker.step([*records * 9, {markup: markup}, {"\ud800": 1}])
    with open_page(browser, worker.url) as page:
        expect(page.locator("#model")).to_have_text(markup)
        for part in ("#drift", "#alarms", "#rejections", "#health"):
            assert markup in page.text_content(part)
        for part in ("#confusion", "#predictions"):
            assert set(HOSTILE) <= set(page.locator(f"{part} bdi").all_text_contents())
        assert not page.locator("img").count()
        assert page.locator("#confusion tbody tr").count() == 13
        assert sum(map(int, page.locator("#confusion tbody td").all_inner_texts())) == 30 + 63
        for width in (1100, 740, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_long_and_reserved_names_stay_apart(browser, monitored):
    names = [f"{'x' * 60}{middle}{'x' * 60}" for middle in ("north", "south")]
    worker = monitored(dict.fromkeys(names, "gaussian"))
    worker.step([{names[0]: 1, "label": label} for label in [*names, "__none__", "__other__"] * 5])
    with open_page(browser, worker.url) as page:
        expect(page.locator("#confusion tbody tr")).to_have_count(4)
        for part in ("#confusion thead", "#drift", "#predictions"):
            assert {"north", "south"} == set(re.findall("north|south", page.inner_text(part)))
        for row in page.locator("#confusion tbody tr").all():
            assert sum(map(int, row.locator("td").all_inner_texts())) == 5


def test_the_page_says_when_the_worker_is_gone_and_sees_it_return(browser):
    monitor = Monitored(FEATURES).monitor
    with browser.new_page() as page:
        with http_server("127.0.0.1", 0, monitor) as url:
            page.goto(url)
            expect(page.locator("#model")).to_have_text("shop")
        expect(page.locator("#state")).to_have_text("The worker cannot be reached")
        assert page.get_attribute("#health", "data-level") == "down"
        assert page.inner_text("#since").startswith("Since ")
        with http_server("127.0.0.1", urlsplit(url).port, monitor):
            expect(page.locator("#state")).to_have_text("Starting")


def serving(monitored, *arguments, **options):
    worker = monitored(*arguments, **options)
    worker.monitor.health.ready = True
    worker.monitor.lag({Partition("in", 0): 0})
    return worker


def test_a_phone_s_first_screen_has_the_state_and_three_figures(browser, monitored):
    worker = serving(monitored)
    worker.step([*mixed_records(500), *[b"{"] * 500])
    worker.drift([Alarm(0, "concept", None, "the error rate", 0.1, 0.5)], {})
    worker.monitor.blocked({Partition("in", 0): (2000, 40)})
    with open_page(browser, worker.url, 360, 640) as page:
        expect(page.locator("#state")).to_have_text("The input is blocked")
        assert re.fullmatch(r"Since [\d:]+ \(40 s\) · 2 more below", page.inner_text("#since"))
        assert page.inner_text("#lag") == "2,000"
        assert page.inner_text("#lag-note") == "records behind\n2,000 blocked"
        for part in ("#state", "#cause", "#since", "#vitals .tiles"):
            expect(page.locator(part)).to_be_in_viewport(ratio=1)


def test_one_late_label_has_its_own_section_and_no_percentage(browser, monitored):
    worker = serving(monitored, joining=True)
    worker.step(mixed_records(4000, labelled=1))
    worker.score_late([{"size": 1, "label": "never seen"}])
    with open_page(browser, worker.url) as page:
        expect(page.locator("#state")).to_have_text("Healthy")
        assert page.inner_text("#score-note") == "1,000 labels"
        assert page.inner_text("#confusion-span") == "the last 4,000 labels"
        late = page.inner_text("#as_served")
        assert "1 label," in late
        assert "got 0 of 1 right" in late
        assert "%" not in late


def test_old_figures_have_ages_and_dates(browser, monitored):
    worker = serving(monitored)
    worker.step(mixed_records(300))
    worker.now += 3 * 86_400
    with open_page(browser, worker.url) as page:
        expect(page.locator("#state")).to_have_text("No traffic")
        for part in ("#subtitle", "#since", "[data-part=sentence]", "#predictions tbody tr"):
            assert re.search(r"1[45] Nov 2023", page.inner_text(part))
        for part in ("#traffic-note", "#score-note", "[data-part=sample]"):
            assert "3 days ago" in page.inner_text(part)


def test_selected_text_stays_but_never_holds_back_a_new_state(browser, monitored):
    worker = serving(monitored)
    worker.step(mixed_records(300))
    selected = "getSelection().toString()"
    with open_page(browser, worker.url) as page:
        page.locator("#predictions tbody bdi").first.select_text()
        worker.step(mixed_records(300, first_id=300))
        expect(page.locator("#subtitle")).to_contain_text("600 records")
        assert page.evaluate(selected) == "299"
        assert page.is_visible("#paused")

        page.locator("main").select_text()
        worker.step([b"{"] * 300)
        expect(page.locator("#state")).to_have_text("Records are rejected")
        assert "300 invalid_json" in page.inner_text("#cause")

        page.evaluate("getSelection().removeAllRanges()")
        expect(page.locator("#predictions")).to_contain_text("599")
        expect(page.locator("#paused")).to_be_hidden()


def test_headings_stay_in_view_and_the_page_goes_dark(browser, monitored):
    worker = monitored({f"f{number}": "gaussian" for number in range(40)})
    with open_page(browser, worker.url) as page:
        page.locator("#drift tbody tr").nth(39).scroll_into_view_if_needed()
        expect(page.locator("#drift tbody tr").first).not_to_be_in_viewport()
        expect(page.locator("#drift thead th").first).to_be_in_viewport(ratio=0.9)

        def brightness(part, colour):
            rgb = page.locator(part).evaluate(f"node => getComputedStyle(node).{colour}")
            return sum(map(int, re.findall(r"\d+", rgb)[:3])) / 3

        for scheme, sign in (("light", 1), ("dark", -1)):
            page.emulate_media(color_scheme=scheme)
            for part in ("body", "#health", "#drift thead"):
                assert (
                    sign * (brightness(part, "backgroundColor") - brightness(part, "color")) > 150
                )
