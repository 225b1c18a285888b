"""The page and the alert rules judge by the goal, also where accuracy would say the opposite."""

import json
from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect
from support.browser import open_page
from support.prometheus import Prometheus, draw
from support.topics import wait_for

from stream_nb.consumers.http.server import http_server
from stream_nb.consumers.live_page.live import LiveView

pytestmark = pytest.mark.usefixtures("turning")

FEATURES = {"signal": "gaussian"}


def frauds(count, strength, seed=0, share=0.01):
    random = np.random.default_rng(seed)
    fraud = random.random(count) < share
    signals = random.normal(strength * fraud).round(3).tolist()
    return [
        {"id": f"{seed}-{at}", "signal": signals[at], "label": "fraud" if fraud[at] else "ok"}
        for at in range(count)
    ]


def tickets(count, seed=0):
    """`signal` tells two small teams from two large ones, but not where the priority is 1."""
    random = np.random.default_rng(seed)
    teams = random.choice(4, count, p=[0.14, 0.42, 0.3, 0.14])
    priorities = random.choice([1, 2, 3], count, p=[0.1, 0.45, 0.45])
    signals = random.normal(np.array([-5, 0, 0, 5])[teams] * (priorities != 1)).round(3)
    rows = zip(signals.tolist(), priorities.tolist(), teams.tolist(), strict=True)
    return [
        {"id": f"{seed}-{at}", "signal": signal, "priority": priority, "label": "abcd"[team]}
        for at, (signal, priority, team) in enumerate(rows)
    ]


def page_of(worker):
    return json.loads(LiveView(worker.monitor).json())


def send_late(service, records):
    """Send the events, and then their labels."""
    service.send([{k: v for k, v in record.items() if k != "label"} for record in records])
    service.send([{"id": record["id"], "label": record["label"]} for record in records])


@pytest.mark.browser
@pytest.mark.prometheus
def test_the_page_and_the_alerts_give_the_true_verdict(simulate, browser, tmp_path):
    set_ups = {
        "weak": ({}, lambda seed: frauds(6000, 0.7, seed)),
        "costs": ({"costs": {"fraud": 20}}, lambda seed: frauds(6000, 2, seed, 0.02)),
        "shy": ({"abstain_below": 0.9}, lambda seed: tickets(6000, seed)),
    }
    services = {}
    with ExitStack() as cleanup:
        for name, (decisions, make) in set_ups.items():
            service = simulate(FEATURES, decisions=decisions)
            service.rename(name)
            monitor = service.start().monitor
            service.send(make(0))
            service.wait(2)
            url = cleanup.enter_context(http_server("127.0.0.1", 0, monitor))
            services[name] = SimpleNamespace(url=url, send=service.send, make=make)
        prometheus = cleanup.enter_context(Prometheus(tmp_path, services.values()))
        wait_for(lambda: prometheus.values("streamnb_scored_total") == [6000] * 3, "the scrapes")
        for service in services.values():
            service.send(service.make(1))

        # By accuracy alone, the two useful models would page, and the useless one would not.
        majority = "model_basis:streamnb_majority_accuracy:ratio30m"
        gap = f"{majority} - model_basis:streamnb_accuracy:ratio30m"
        wait_for(lambda: len(prometheus.values(gap)) == 3, "the accuracies")
        gaps = {labels["model"]: value for labels, value in prometheus.query(gap)}
        assert min(gaps["costs"], gaps["shy"]) > 0.02 > gaps["weak"]
        pages = 'ALERTS{alertname=~"StreamNb(Goal|Accuracy).+"}'
        wait_for(lambda: prometheus.query(pages), "an alert")
        raised = [(labels["model"], labels["alertname"]) for labels, _ in prometheus.query(pages)]
        assert raised == [("weak", "StreamNbGoalMissed")]

        for name, state, title, sentence in (
            ("weak", "The model misses 'fraud'", "Average precision on fraud", "catches 0 of"),
            ("costs", "Healthy", "Cost a record", "beats always answering 'ok'"),
            ("shy", "Healthy", "Answered", "That beats guessing the commonest class"),
        ):
            with open_page(browser, services[name].url) as page:
                expect(page.locator("#state")).to_have_text(state, timeout=30_000)
                assert page.inner_text("#score-title") == title
                assert sentence in page.inner_text("[data-part=sentence]")
                assert "Left out as warm-up" in page.inner_text("[data-part=covered]")
                assert page.get_attribute("#on_arrival svg .score", "d").startswith("M")


def test_the_headline_leaves_out_the_warm_up_and_the_counters_do_not(simulate):
    service = simulate(FEATURES, decisions={"abstain_below": 0.9})
    worker = service.start()
    records = tickets(2000)
    service.send(records[:80])
    assert page_of(worker)["bases"][0]["sentence"].startswith("The model is still warming up")
    service.send(records[80:])
    view = page_of(worker)["bases"][0]
    answers = [prediction["prediction"] for prediction in service.predictions()[100:]]
    assert (view["warm_up"], worker.metric("scored_total")) == (100, 2000)
    assert view["headline"]["value"] == pytest.approx(1 - answers.count(None) / 1900)
    assert worker.metric("goal_score", "answered") == view["headline"]["value"]
    worker.stop()
    worker = service.start()
    service.send(tickets(200, seed=1))
    assert (page_of(worker)["bases"][0]["warm_up"], worker.metric("goal_labels")) == (0, 200)


@pytest.mark.parametrize(("share", "judged"), [(False, 1000), (True, 500)])
def test_late_labels_of_the_warm_up_are_left_out_however_late(simulate, share, judged):
    derived = {"derive": "label_share", "by": "priority", "of": "a", "half_life": 4}
    service = simulate(FEATURES | ({"past": derived} if share else {}), labels={"wait": "1h"})
    worker = service.start()
    straggler = tickets(1, seed=9)[0]
    service.send([{"id": straggler["id"], "signal": 0}])
    for seed in range(3):
        send_late(service, tickets(500, seed))
    service.send([{"id": straggler["id"], "label": "a"}])
    assert worker.metric("scored_total", "as_served") == 1501
    assert worker.metric("goal_labels", "as_served") == judged


def test_a_very_rare_class_is_judged_on_a_longer_window(simulate):
    service = simulate(FEATURES, goal={"find": "fraud"})
    worker = service.start()
    service.send(frauds(30_000, 6, share=0.001))
    assert worker.metric("goal_labels") >= 19_000
    assert worker.metric("goal_standing", "beats", "fraud") == 1


@pytest.mark.browser
def test_segments_of_late_labels_are_counted_and_the_weak_one_is_named(simulate, browser):
    service = simulate(FEATURES, labels={"wait": "1h"}, goal={"segments": ["priority", "id"]})
    worker = service.start()
    records = tickets(5000)
    send_late(service, records[:1000])
    send_late(service, records[1000:])
    service.wait(2)
    served = zip(records, service.predictions(), strict=True)
    right = Counter(str(r["priority"]) for r, p in served if r["label"] == p["prediction"])
    assert {v: worker.metric("segment_correct_total", "priority", v) for v in "123"} == right
    assert [labels for labels, weak in worker.series("segment_weak").items() if weak] == [
        ("priority", "1", "as_served")
    ]
    assert worker.metric("segment_scored_total", "id") == 5000
    assert len(worker.series("segment_scored_total")) <= 3 + 102
    with http_server("127.0.0.1", 0, worker.monitor) as url, open_page(browser, url) as page:
        expect(page.locator("#segments .weak th")).to_have_text("priority: 1", timeout=30_000)
        assert "Where priority is '1', accuracy is clearly worse" in page.inner_text("#findings")
        assert page.locator("#segments tbody tr").count() == 3 + 1  # later ids count together


@pytest.mark.parametrize("spoiled", [("a", "b"), ("b",)])
def test_the_page_says_when_errors_have_fallen_again(simulate, spoiled):
    def stream(count, spoil=()):
        labels = ["b" if at % 45 == 0 else "a" for at in range(count)]
        signs = [1 if (label == "a") != (label in spoil) else -1 for label in labels]
        noise = np.random.default_rng(count).normal(0, 0.1, count).tolist()
        return [
            {"signal": sign + shift, "label": label}
            for sign, shift, label in zip(signs, noise, labels, strict=True)
        ]

    def headlines():
        return [finding["headline"] for finding in page_of(worker)["findings"]]

    service = simulate(FEATURES, model={"mode": "classic"})
    worker = service.start()
    service.send(stream(12_000))
    service.send(stream(2000, spoiled))
    assert "Drift alarm: errors rose" in headlines()
    service.send(stream(6000))
    assert "Drift alarm: errors rose" not in headlines()
    assert "Errors have fallen again" in headlines()


@pytest.mark.browser
@pytest.mark.prometheus
def test_a_held_goal_is_shown_and_an_unreachable_one_alerts(simulate, browser, tmp_path):
    goals = {
        "held": ({"accuracy": 0.9, "segments": ["priority"]}, lambda seed: tickets(1000, seed)),
        "hopeless": ({"find": "fraud", "precision": 0.9}, lambda seed: frauds(1000, 0, seed, 0.1)),
    }
    targets = {}
    with ExitStack() as cleanup:
        for name, (goal, make) in goals.items():
            service = simulate(FEATURES, goal=goal)
            service.rename(name)
            worker = service.start()
            service.send(make(0)[:10])
            service.wait(2)
            assert page_of(worker)["findings"][0]["headline"] == "The goal is not held yet"
            for seed in range(1, 7):
                service.send(make(seed))
            url = cleanup.enter_context(http_server("127.0.0.1", 0, worker.monitor))
            targets[name] = SimpleNamespace(url=url, worker=worker)
        prometheus = cleanup.enter_context(Prometheus(tmp_path, targets.values()))
        alerts = 'ALERTS{alertname="StreamNbGoalUnreachable"}'
        raised = wait_for(lambda: prometheus.query(alerts), "the alert")
        assert [labels["model"] for labels, _ in raised] == ["hopeless"]
        wait_for(lambda: len(prometheus.values("streamnb_threshold")) == 2, "both scrapes")
        drawn = draw(prometheus, "held", "5m")
        threshold = targets["held"].worker.metric("threshold")
        assert drawn["Threshold", "A"] == [({}, threshold)]
        assert drawn["Held goal", "A"] == [({"state": "holding"}, 1)]
        assert drawn["Held score", "A"] == [({"key": "accuracy"}, pytest.approx(0.9, abs=0.03))]
        assert drawn["Verdict", "A"][0][0] == {"standing": "beats"}
        assert drawn["The goal's measure", "A"][0][0] == {"measure": "answered"}
        assert {labels["value"] for labels, _ in drawn["Segments", "A"]} == set("123")
        weak = {labels["value"] for labels, _ in drawn["Segments that are clearly worse", "A"]}
        assert weak == {"1"}

        with open_page(browser, targets["held"].url) as page:
            expect(page.locator("#held")).to_contain_text("Holding 90% accuracy", timeout=30_000)
            assert str(threshold) in page.inner_text("#held")
            assert page.inner_text("#state") == "Healthy"
        with open_page(browser, targets["hopeless"].url) as page:
            expect(page.locator("#state")).to_have_text("The goal is out of reach", timeout=30_000)
