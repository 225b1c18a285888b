"""Each class's most telling words and values."""

import numpy as np
import pytest
from model.streams import adaptive, classic

from stream_nb.consumers.cli.model_view import print_telling_values
from stream_nb.model.telling import telling_values

FEATURES = {"note": "multinomial", "shop": "categorical", "amount": "gaussian"}


def payments(weight=1.0):
    rng = np.random.default_rng(0)
    for index in range(3000):
        fraud = rng.random() < 0.03
        yield {
            "note": "the the gift" if fraud and index % 2 else "the the lunch",
            "shop": f"once{index}",
            "amount": rng.uniform(90, 100) if fraud else rng.uniform(0, 100),
            "label": "fraud" if fraud else "ok",
            "weight": weight,
        }


@pytest.mark.parametrize("weight", [1e-3, 1.0, 1e3])
def test_neither_a_frequent_word_nor_a_name_seen_once_is_telling(weight):
    found = telling_values(classic(list(payments(weight)), FEATURES).statistics())
    (gift,) = found["fraud"]
    assert (gift["feature"], gift["value"], gift["share"]) == ("note", "gift", 1)
    assert {value["value"] for value in found["ok"]} <= {"lunch"}


def test_adaptive_mode_names_the_ranges_in_which_a_class_lies():
    found = telling_values(adaptive(list(payments()), FEATURES).statistics())
    ranges = [value["value"] for value in found["fraud"] if value["feature"] == "amount"]
    assert ranges
    assert all(float(word) > 80 for name in ranges for word in name.split() if word[0].isdigit())


@pytest.mark.parametrize("rows", [[], [{"note": "a", "label": "only"}] * 20])
def test_nothing_is_telling_without_two_classes(rows):
    assert not any(telling_values(adaptive(rows, FEATURES).statistics()).values())


def test_users_text_is_printed_as_text(capsys):
    rows = [{"shop": "[bold]x\x1b[2J", "label": "a"}, {"shop": "y", "label": "b"}] * 30
    print_telling_values(telling_values(classic(rows, FEATURES).statistics()))
    printed = capsys.readouterr().out
    assert "[bold]x" in printed
    assert "\x1b[2J" not in printed
