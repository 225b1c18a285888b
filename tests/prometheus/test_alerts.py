import re
from pathlib import Path

import pytest
from support.prometheus import CONFIGS, DASHBOARD, PANELS, ROOT, RULES, promtool, read_yaml

from stream_nb.consumers.metrics.catalogue import CATALOGUE, PREFIX

CASES = Path(__file__).with_name("alert_cases.yml")
ALERTS = {rule["alert"]: rule for rule in RULES if "alert" in rule}


@pytest.mark.prometheus
def test_prometheus_accepts_the_config():
    promtool("check", "config", "--lint-fatal", CONFIGS / "prometheus.yml")


@pytest.mark.prometheus
def test_alerts_fire_and_stay_quiet_when_they_should():
    promtool("test", "rules", CASES)


def test_each_alert_has_a_firing_and_a_quiet_case():
    cases = [case for test in read_yaml(CASES)["tests"] for case in test["alert_rule_test"]]
    assert {(case["alertname"], bool(case.get("exp_alerts"))) for case in cases} == {
        (name, fires) for name in ALERTS for fires in (True, False)
    }


def test_each_alert_links_to_a_runbook_entry_that_gives_its_severity():
    entries = re.findall(r"^### (\w+)\n\n\*\*(\w+)", (ROOT / "docs/alerts.md").read_text(), re.M)
    assert {name: (f"docs/alerts.md#{name.lower()}", level.lower()) for name, level in entries} == {
        name: (rule["annotations"]["runbook"], rule["labels"]["severity"])
        for name, rule in ALERTS.items()
    }


def test_drift_without_labels_never_pages():
    pages = [rule["expr"] for rule in ALERTS.values() if rule["labels"]["severity"] == "critical"]
    assert pages
    assert not [expression for expression in pages if "drift" in expression]


def test_rules_cases_and_panels_name_only_metrics_and_labels_that_exist():
    known = {rule["record"]: {"model", "basis"} for rule in RULES if "record" in rule}
    for metric in CATALOGUE:
        for suffix in ("_bucket", "_sum", "_count") if metric.type == "histogram" else ("",):
            known[PREFIX + metric.name + suffix] = {"model", "instance", *metric.labels}
    texts = [
        CASES.read_text(),
        *(rule["expr"] for rule in RULES),
        *(target["expr"] for panel in PANELS for target in panel["targets"]),
        *(variable["query"] for variable in DASHBOARD["templating"]["list"]),
    ]
    selectors = re.findall(rf"([\w:]*{PREFIX}[\w:]+)(\{{.*?\}})?", "\n".join(texts))
    assert selectors
    for name, matchers in selectors:
        assert name in known
        assert set(re.findall(r'(\w+)[=!~]+"', matchers)) <= known[name], name
