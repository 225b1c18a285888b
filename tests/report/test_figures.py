import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.results import contender, make_results

from stream_nb.offline.backtest.results import Contender
from stream_nb.offline.report.charts import accuracy_over_time
from stream_nb.offline.report.page import render_report
from stream_nb.offline.report.tables import confusion_matrix


@given(st.lists(st.tuples(st.integers(0, 90), st.integers(0, 90)), max_size=200))
def test_each_point_is_the_accuracy_since_the_point_before(stretches):
    right, wrong = np.array(stretches, dtype=np.int64).reshape(-1, 2).T
    labelled = right + wrong
    ends, accuracy = accuracy_over_time(
        Contender("model", None, None, np.arange(1, len(right) + 1), labelled, right),
        most_points=20,
    )
    start = 0
    for end, value in zip(ends.astype(int), accuracy, strict=True):
        assert value == pytest.approx(right[start:end].sum() / labelled[start:end].sum())
        start = end
    assert not labelled[start:].any()


@pytest.mark.parametrize("classes", [1, 2, 15, 16, 40])
def test_a_cut_matrix_loses_no_record_of_the_classes_that_it_shows(classes):
    supports = {str(number): 500 - number for number in range(classes)}
    matrix = confusion_matrix(contender("model", supports, 0.8).metrics)
    assert [sum(row) for row in matrix.rows.values()] == list(supports.values())[:15]
    assert ("any other" in matrix.extra_columns) == (classes > 15)


def test_the_same_results_give_the_same_file():
    results = make_results({"yes": 300})
    assert render_report(results) == render_report(results)


def test_late_labels_get_a_section_only_where_there_was_a_join():
    joined = make_results({}, late_labels={"joined": 0, "events_waiting": 1234})
    assert "events waiting: 1,234" in render_report(joined)
    assert "Late labels" not in render_report(make_results({}))
