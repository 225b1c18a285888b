import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.results import contender, curve, make_results

from stream_nb.scoring.names import class_key, short_names


@pytest.mark.parametrize(
    ("labels", "model", "majority", "verdict"),
    [
        (20, 0.95, 0.5, "got 19 of 20 right. That is too few labels for a verdict"),
        (200, 0.75, 0.7, "(75.0%) is not clearly better than guessing the majority class (70.0%)."),
        (10**7, 0.9954, 0.9946, "(99.5%) is not clearly better than guessing the majority class"),
        (2000, 0.7, 0.7, "(70.0%) does NOT beat guessing the majority class (70.0%)."),
        (2000, 0.75, 0.7, "(75.0%) beats both baselines."),
    ],
)
def test_a_win_takes_a_lead_that_shows_and_is_not_chance(labels, model, majority, verdict):
    supports = {"a": labels}
    results = make_results(
        supports,
        model=contender("stream-nb", supports, model),
        majority=contender("majority", supports, majority),
    )
    assert verdict in results.verdict
    assert results.judgement.satisfied == ("beats" in verdict)


@pytest.mark.parametrize(
    ("skill", "labels", "ending"),
    [
        (0.95, 1000, "It is beaten by forest (95.0%)."),
        (0.91, 1000, "It is behind forest (91.0%), but not clearly."),
        (0.85, 1000, "It beats forest (85.0%)."),
        (0.99, 500, "not compared with forest (99.0%), which scored other records."),
    ],
)
def test_challengers_are_named_whether_they_win_or_lose(skill, labels, ending):
    results = make_results({"a": 1000}, challengers=[contender("forest", {"a": labels}, skill)])
    assert results.verdict.endswith(ending)


@given(st.lists(st.lists(st.sampled_from(["x" * 30, "a", "b", "…"]), max_size=7).map("".join)))
def test_shortened_names_stay_apart(names):
    short = short_names(names)
    assert len(set(short.values())) == len(set(names))
    assert all(len(form) <= 52 for form in short.values())


def test_a_shortened_name_shows_where_it_differs():
    names = [f"{'a' * 60}/{town}/{'z' * 60}" for town in ("Leeds", "Lewes")]
    first, second = short_names(names).values()
    assert ("Leeds" in first, "Lewes" in second) == (True, True)


@given(st.sets(st.lists(st.sampled_from(["__none__", "__other__", " (class)"])).map("".join)))
def test_no_class_takes_a_reserved_key_or_anothers(names):
    assert len({*map(class_key, names)} - {"__none__", "__other__"}) == len(names)


@given(st.text(min_size=1))
def test_a_config_line_reads_back_for_any_class(name):
    for choice in curve(name, 1000).choices("recall", 1000, 5000):
        assert tomllib.loads(choice.config) == {"thresholds": {name: choice.threshold}}
