from collections import Counter
from dataclasses import replace

import pytest
from playwright.sync_api import expect
from support.browser import chromium, open_page
from support.streams import mixed_records

from stream_nb.join.joiner import JoinResult
from stream_nb.records.columns import Rejection

FOUND = JoinResult(
    conflicts=[(None, Rejection("conflicting_label", "id '7' is labelled 'a', and now 'b'"))],
    labels=Counter(joined=3, assumed=5, conflict=1, orphan=9),
    unlearned=Counter(expired=1, evicted=3, repeated=9),
    delays=[0, 1500, 86_400_000],
)


def test_the_outcomes_start_at_zero_only_with_a_join(monitored):
    plain, joining = monitored(), monitored(joining=True)
    assert plain.series("late_labels_total", "outcome") == {}
    assert plain.value("label_delay_seconds_count") is plain.live()["late_labels"] is None
    assert list(joining.series("late_labels_total", "outcome").values()) == [0] * 5
    assert list(joining.series("unlearned_events_total", "reason").values()) == [0] * 7
    assert joining.series("scored_total", "basis") == {"on_arrival": 0, "as_served": 0}
    assert joining.series("cap_reached", "cap")["waiting"] == 0
    assert joining.live()["late_labels"]["coverage"] is None


def test_delays_and_evictions_are_exported(monitored):
    worker = monitored(joining=True)
    worker.report(join=FOUND)
    worker.step([{"size": 1}])
    buckets = worker.series("label_delay_seconds_bucket", "le")
    assert [buckets[le] for le in ("0.1", "2.0", "43200.0", "86400.0")] == [1, 2, 2, 3]
    assert worker.value("label_delay_seconds_sum") == 86_401.5
    assert worker.series("cap_reached", "cap")["waiting"] == 1


def test_a_worker_without_its_partitions_reports_nothing_waiting(monitored):
    worker = monitored(joining=True)
    worker.monitor.health.ready = True
    worker.monitor.waiting({"event": 7, "label": 1})
    assert worker.series("waiting_records", "kind") == {"event": 7, "label": 1}
    worker.monitor.health.ready = False
    assert worker.series("waiting_records", "kind") == {}


@pytest.mark.browser
def test_the_page_shows_the_join_and_no_last_label_baseline(monitored):
    worker, records = monitored(joining=True), mixed_records(500, labelled=1)
    scored = [replace(part, basis="as_served") for part in monitored().step(records).scored]
    worker.report(join=FOUND, scored=scored, dead_letters=FOUND.conflicts)
    worker.monitor.health.ready = True
    worker.monitor.waiting({"event": 1200, "label": 4})
    assert worker.series("baseline_accuracy_ratio", "baseline", "basis").keys() == {
        ("majority", "as_served")
    }
    with chromium() as browser, open_page(browser, worker.url) as page:
        expect(page.locator("#as_served")).to_contain_text(
            "beats guessing the majority class", timeout=30_000
        )
        assert page.is_hidden("[data-part=no_change]")
        assert page.inner_text("#waiting") == "1,200 events · 4 early labels"
        assert (page.inner_text("#coverage"), page.inner_text("#delay")) == ("25.0%", "8.0 h")
        assert (page.inner_text("#real"), page.inner_text("#assumed")) == ("3", "5")
        assert "9 orphan" in page.inner_text("#outcomes")
        assert "and now 'b'" in page.inner_text("#rejections")
        worker.monitor.waiting({"event": 1, "label": 1})
        expect(page.locator("#waiting")).to_have_text("1 event · 1 early label", timeout=30_000)
