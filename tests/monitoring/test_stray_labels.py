import pytest


@pytest.mark.parametrize("strays", [300, 1500])
def test_a_real_class_gets_its_series_and_baselines_after_stray_labels(monitored, strays):
    worker = monitored()
    worker.step([{"size": 1, "label": f"id-{number}"} for number in range(strays)])
    worker.step([{"size": 2, "label": "real"}] * 200)
    confusion = worker.series("evaluated_total", "actual", "predicted")
    assert sum(count for (actual, _), count in confusion.items() if actual == "real") == 200 - 19
    assert "real" in worker.series("recall_ratio", "class")
    assert min(worker.series("baseline_correct_total", "baseline").values()) >= 200 - 21
