import json
import tracemalloc
from pathlib import Path

import pytest

from stream_nb.errors import InputError
from stream_nb.pipeline import Pipeline


def write(labels, classes=""):
    Path("m.toml").write_text(
        f'name = "m"\n[features]\nsize = "gaussian"\n[model]\nmax_classes = 8\n{classes}'
    )
    rows = (f"{number % 7},{label}\n" for number, label in enumerate(labels))
    Path("in.csv").write_text("size,label\n" + "".join(rows))
    return "in.csv", "-c", "m.toml"


def ids(count, length=8):
    return [f"id{number:x<{length}}" for number in range(count)]


def test_labels_that_are_ids_give_short_output_and_a_warning(run):
    words = write(ids(3000, 1000))
    rivals = "--compare", "classic", "--compare", "GaussianNB"
    result = run(*words, *rivals, "--json", "--report", "r.html")
    found = json.loads(result.stdout)
    assert len(result.stdout) < 9000
    assert "xxxx" not in result.stdout
    assert len(run(*words).stdout) < 2000
    assert Path("r.html").stat().st_size < 300_000
    assert "'label' looks like an id" in found["warnings"][0]
    assert found["classes"] == {
        "__other__": {
            "support": 3000,
            "precision": 0,
            "recall": 0,
            "f1": 0,
            "average_precision": None,
            "roc_auc": None,
        }
    }
    assert (found["accuracy"], found["baselines"]["no_change"], found["kappa"]) == (0, 0, None)
    with pytest.raises(InputError, match="looks like an id"):
        run("in.csv", "--label", "label")


def test_memory_does_not_grow_with_the_number_of_labels(run):
    def peak(count):
        words = write(ids(count, 1000))
        tracemalloc.start()
        try:
            run(*words, "--json")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(10)  # loads the kernel
    # Both are long enough to fill the scorekeeper's buffer.
    assert peak(44_000) < peak(22_000) + 4_000_000


def test_hundreds_of_real_classes_are_scored_apart(replay):
    found = replay(*write([name for name in ids(600) for _ in range(3)]))
    assert {name: c["support"] for name, c in found["classes"].items()} == dict.fromkeys(
        ids(600), 3
    )
    assert found["baselines"]["no_change"] == pytest.approx(2 / 3)
    assert found["macro_f1"] is not None
    assert not any("like an id" in warning for warning in found["warnings"])


def test_a_real_class_is_scored_and_guessed_after_a_flood_of_ids(replay):
    found = replay(*write([*ids(1500), *["real"] * 2500]))
    assert found["classes"]["real"]["support"] == 2500 - 19
    assert found["baselines"]["majority"] > 2470 / 4000


def test_labels_outside_the_listed_classes_are_counted(replay):
    words = write([*ids(50), *"ab" * 50], 'classes = ["a", "b"]')
    Path("other.toml").write_text('name = "other"\n[features]\nsize = "gaussian"')
    found = replay(*words, "--compare", "other.toml")
    assert found["rejections"] == {"unknown_class": 50}
    assert found["classes"].keys() == found["compared"]["other.toml"]["classes"].keys() == {*"ab"}


def test_predictions_with_long_class_names_are_written_whole_in_bounded_steps(replay, monkeypatch):
    steps, process = [], Pipeline.process

    def measured(*arguments):
        result = process(*arguments)
        steps.append(sum(part.size for part in result.predictions))
        return result

    monkeypatch.setattr(Pipeline, "process", measured)
    monkeypatch.setattr("stream_nb.pipeline._STEP_OUTPUT_BYTES", 500_000)
    labels = ids(8, 1000) * 60
    found = replay(*write(labels))
    assert [prediction["label"] for prediction in found["predictions"]] == labels
    assert [prediction["model_version"] for prediction in found["predictions"]] == [*range(480)]
    assert {len(prediction["probabilities"]) for prediction in found["predictions"][8:]} == {8}
    assert max(steps) < 700_000 < sum(steps) / 5
