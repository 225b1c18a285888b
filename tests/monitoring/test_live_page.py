from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from support.browser import open_page
from support.monitored import Monitored
from support.streams import FEATURES, mixed_records

from stream_nb.consumers.http.server import http_server
from stream_nb.consumers.kafka.port import Partition
from stream_nb.drift.alarm import Alarm, FeatureScore

pytestmark = pytest.mark.browser
expect.set_options(timeout=30_000)

HOSTILE = ["</script><img src=x>", "\"'&amp;", "__proto__", "two\nlines", "欺诈", "\u202eright"]


def test_the_page_follows_the_worker(browser, monitored):
    worker = monitored()
    with open_page(browser, worker.url) as page:
        expect(page.locator("#state")).to_contain_text("Not ready")
        expect(page.locator("#verdict")).to_contain_text("nothing is scored yet")

        worker.monitor.health.ready = True
        worker.monitor.lag({Partition("in", 0): 1200, Partition("in", 1): 34})
        alarm = Alarm(0, "feature", "note", "the missing rate of 'note'", 0, 0.5)
        worker.drift([alarm], {"note": FeatureScore(2.5, 0.4)})
        worker.now += 2
        worker.step([*mixed_records(999), {"id": 2**63 - 1, "size": 1}, b"[]"])
        accuracy = f"{worker.value('accuracy_ratio'):.1%}"
        expect(page.locator("#verdict")).to_have_text(
            f"The model ({accuracy}) beats both baselines."
        )
        assert page.inner_text("#state") == "Serving"
        assert page.inner_text("#lag") == "1,234 records behind"
        assert page.inner_text("#drift tbody tr").split() == ["note", "2.50", "0.40", "1"]
        assert alarm.message in page.inner_text("#alarms")
        assert page.locator("#accuracy-chart .alarm").count() == 1
        assert page.get_attribute("#accuracy-chart .accuracy", "d").startswith("M")
        assert str(2**63 - 1) in page.inner_text("#predictions tbody tr")
        assert "not_an_object" in page.inner_text("#rejections")
        diagonal = page.locator("#confusion .right").all_inner_texts()
        assert sum(map(int, diagonal)) == worker.value("correct_total")
        assert page.is_hidden("#flatter")
        assert page.is_hidden("#late")

        worker.step(mixed_records(1000, labelled=0))
        expect(page.locator("#flatter")).to_be_visible()
        worker.step([{"size": 1, "label": "a"}] * 1001)
        expect(page.locator("#verdict")).to_contain_text("does not beat")


def test_users_text_stays_text_and_fits(browser, monitored):
    markup, long = HOSTILE[0], "W" * 1000
    worker = monitored({markup: "gaussian", long: "gaussian"}, name=markup)
    worker.drift([Alarm(0, "feature", markup, markup + long, 0, 1)], {})
    worker.step([{markup: 1, "label": number} for number in range(30)])
    records = [{"id": text, markup: 1, "label": text} for text in [*HOSTILE, long]]
    worker.step([*records * 9, {markup: markup}, {"\ud800": 1}])
    with open_page(browser, worker.url) as page:
        expect(page.locator("#model")).to_have_text(markup)
        for part in ("#drift", "#alarms", "#rejections"):
            assert markup in page.text_content(part)
        for part in ("#confusion", "#predictions"):
            assert set(HOSTILE) <= set(page.locator(f"{part} bdi").all_text_contents())
        assert not page.locator("img").count()
        assert page.locator("#confusion tbody tr").count() == 13
        assert sum(map(int, page.locator("#confusion tbody td").all_inner_texts())) == 30 + 63
        for width in (1100, 740, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_page_says_when_the_worker_is_gone_and_sees_it_return(browser):
    monitor = Monitored(FEATURES).monitor
    with browser.new_page() as page:
        with http_server("127.0.0.1", 0, monitor) as url:
            page.goto(url)
            expect(page.locator("#model")).to_have_text("shop")
        expect(page.locator("#unreachable")).to_contain_text("cannot be reached")
        assert page.inner_text("#state") == "Unreachable"
        with http_server("127.0.0.1", urlsplit(url).port, monitor):
            expect(page.locator("#unreachable")).to_be_hidden()
