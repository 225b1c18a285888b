import pytest

from stream_nb.consumers.config.loading import make_config
from stream_nb.errors import InputError


def test_any_other_label_is_a_dead_letter_on_arrival_or_late(simulate):
    sources = [{"topic": "labels", "label": "truth"}]
    service = simulate(model={"classes": [True, 1]}, labels={"wait": "1h", "sources": sources})
    service.cluster.create_topic("labels", 1, {})
    worker = service.start()
    assert worker.series("rejections_total")["unknown_class",] == 0
    service.send([{"size": 1, "label": label} for label in (True, "true", 1.0, " 1", "Yes", 0)])
    service.send([{"id": "e", "size": 1}, {"id": "e", "label": 2}])
    service.send([{"id": "e", "truth": "junk"}, {"id": "e", "truth": 1}], "labels")
    assert service.model()["class_counts"] == {"true": 2, "1": 3}
    assert worker.metric("rejections_total", "unknown_class") == 4
    errors = [dict(letter.headers)["error"] for letter in service.dead_letters()]
    assert errors[0] == b"the label 'Yes' is not one of model.classes, ['true', '1']"
    assert len(errors) == 4


@pytest.mark.parametrize(
    ("labels", "key"),
    [({"otherwise": "fine"}, "otherwise"), ({"sources": [{"topic": "t", "value": 0}]}, "value")],
)
def test_a_constant_label_must_be_listed(labels, key):
    settings = {"name": "m", "features": {"size": "gaussian"}, "model": {"classes": ["ok", 1]}}
    with pytest.raises(InputError, match=rf"{key} is .* not one of model\.classes"):
        make_config(settings | {"labels": {"wait": "1h"} | labels}, "m.toml")
