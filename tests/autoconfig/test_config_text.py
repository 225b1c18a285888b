import re
import tomllib

from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from stream_nb.consumers.config.service import Config
from stream_nb.errors import InputError
from stream_nb.offline.autoconfig.config_text import config_text
from stream_nb.offline.autoconfig.infer import infer
from stream_nb.records.fields import ABSENT, find_field

awkward = st.text("a.\"'\\\n\r\t\x00\x1b\x7f\x85\u2028\ud800\U000e0001#=[]é ", max_size=4)
texts = awkward | st.text(max_size=6)
scalars = st.none() | st.booleans() | st.floats() | st.integers() | st.just(10**400) | texts
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=4,
)


@st.composite
def samples(draw):
    names = draw(st.lists(texts, min_size=2, max_size=5, unique=True))
    row = st.dictionaries(st.sampled_from(names), values, min_size=1)
    return draw(st.lists(row, min_size=1, max_size=6)), draw(st.sampled_from([None, names[0]]))


@settings(derandomize=True, max_examples=300, deadline=None, suppress_health_check=[*HealthCheck])
@given(samples(), texts)
def test_any_sample_gives_a_config_that_loads_or_a_message(sample, note):
    rows, label = sample
    try:
        found = infer(rows, label, require_labels=False)
    except InputError:
        assume(False)
    text = config_text(found, "m", ["events"], None, [note])

    assert text.replace("\n", "").isprintable()
    config = Config(**tomllib.loads(text))
    assert config.features == found.features
    assert (config.record.label, config.record.id) == (found.label, found.id or "id")
    for name in config.features:
        assert any(find_field(row, name) is not ABSENT for row in rows)

    kept, _, left_out = text.partition("\n# Left out. To use one, remove the # before it.\n")
    uncommented = kept + re.sub(r"(?m)^# (?! |Not looked)", "", left_out)
    assert Config(**tomllib.loads(uncommented)).features.keys() == found.assessments.keys()


def test_the_suggested_goal_is_a_comment_that_loads_once_it_is_set_free():
    def goals(every):
        rows = [{"size": n % 7 / 2, "label": "ok" if n % every else "fraud"} for n in range(500)]
        text = config_text(infer(rows, "label"), "m", ["events"], None, [])
        freed = re.sub(r"^# (\[goal\]|find|precision|accuracy)", r"\1", text, flags=re.MULTILINE)
        configs = (Config(**tomllib.loads(each)) for each in (text, freed))
        return [config.goal.model_dump(exclude_defaults=True) for config in configs]

    assert goals(every=20) == [{}, {"find": "fraud", "precision": 0.7}]
    assert goals(every=2) == [{}, {"accuracy": 0.9}]
