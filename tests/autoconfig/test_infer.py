import random
import subprocess
import sys
import uuid
from datetime import UTC, datetime
from itertools import islice

import pytest
from river.datasets import Phishing, Shuttle
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from support.streams import as_messages

from stream_nb.errors import InputError
from stream_nb.formats.decoder import Decoder, RecordFields
from stream_nb.offline.autoconfig.infer import infer
from stream_nb.offline.autoconfig.sample import MAX_DEPTH, MAX_FIELDS, MAX_NESTED_FIELDS
from stream_nb.records.schema import Schema

WORDS = [f"w{n}" for n in range(60)]
EPOCH = 1_700_000_000


def sample(name, make, size=400):
    """Rows with a label, an honest feature, and `name` as `make(random, row number, label)`."""
    draw = random.Random(1)
    labels = [draw.choice(["ok", "ok", "fraud"]) for _ in range(size)]
    return [
        {name: make(draw, n, label), "noise": draw.random(), "label": label}
        for n, label in enumerate(labels)
    ]


KINDS = {
    "amount": (lambda r, n, y: round(r.expovariate(0.01), 2), "gaussian"),
    "weight": (lambda r, n, y: r.randrange(10**4, 10**9), "gaussian"),
    "paid": (lambda r, n, y: 10**6 + n * 7919 % 401 * 977, "gaussian"),
    "sorted_cents": (lambda r, n, y: n * n + n, "gaussian"),
    "quoted": (lambda r, n, y: f"{r.random():.3f}", "gaussian"),
    "price": (lambda r, n, y: f"${r.uniform(1, 99):.2f}", "gaussian"),
    "income": (lambda r, n, y: f"${r.randrange(40) * 2345:,.2f} ", "gaussian"),
    "betrag": (lambda r, n, y: f"{r.uniform(-99, 99):.2f} €".replace(".", ","), "gaussian"),
    "index": (lambda r, n, y: r.randrange(50, 150), "gaussian"),
    "release": (lambda r, n, y: f"{r.randint(1, 3)}.{r.randint(1, 4)}.1{n % 3}", "categorical"),
    "branch": (lambda r, n, y: f"{r.randint(40, 44)}-{r.randint(40, 44)}-12", "categorical"),
    "month": (lambda r, n, y: r.choice(["may", "jun", "jul"]), "categorical"),
    "age": (lambda r, n, y: None if n % 3 else r.randrange(18, 90), "gaussian"),
    "weekday": (lambda r, n, y: r.randrange(7), "categorical"),
    "status": (lambda r, n, y: r.choice([200, 404, 500]), "categorical"),
    "shop_id": (lambda r, n, y: r.randrange(40), "categorical"),
    "area": (lambda r, n, y: f"{r.randrange(40) * 30:04}", "categorical"),
    "city": (lambda r, n, y: r.choice(["New York", "San Luis Obispo", "Oslo"]), "categorical"),
    "prefecture": (lambda r, n, y: r.choice(["東京都", "大阪府", "北海道"]), "categorical"),
    "answer": (lambda r, n, y: r.choice(["yes", "no", "unknown"]), "categorical"),
    "new": (lambda r, n, y: r.random() < 0.5, "bernoulli"),
    "rare_flag": (lambda r, n, y: int(n == 333), "bernoulli"),
    "gift": (lambda r, n, y: True if r.random() < 0.3 else None, "bernoulli"),
    "stock": (lambda r, n, y: f"{r.randrange(5)}711B" if n % 9 == 0 else n % 97, "categorical"),
    "part": (lambda r, n, y: f"{n}711B" if n < 4 else n % 97, "categorical"),
    "bucket": (lambda r, n, y: random.Random(n % 150).getrandbits(32), "categorical"),
    "member": (lambda r, n, y: r.choice(["Yes", "no"]), "bernoulli"),
    "note": (lambda r, n, y: " ".join(r.sample(WORDS, 6)), "multinomial"),
    "query": (lambda r, n, y: " ".join(r.sample(WORDS, 2)), "multinomial"),
    "chinese": (
        lambda r, n, y: "".join(r.sample("免费领取今天会议改到下午三点", 9)),
        "multinomial",
    ),
    "url": (lambda r, n, y: f"https://example.org/{r.choice(WORDS)}/{n}", "multinomial"),
    "tags": (lambda r, n, y: r.sample(WORDS, n % 4), "multinomial"),
    "basket": (lambda r, n, y: {w: r.randint(1, 3) for w in r.sample(WORDS, 4)}, "multinomial"),
}

LEFT_OUT = {
    "row": (lambda r, n, y: n + 1, "an id"),
    "shuffled": (lambda r, n, y: 5000 + n * 7 % 400, "an id"),
    "gaps": (lambda r, n, y: 2 * n + n % 2, "an id"),
    "orderId": (lambda r, n, y: 10**6 + n * 7919 % 401 * 977, "an id"),
    "digest": (lambda r, n, y: r.getrandbits(64) - 2**63, "an id"),
    "key": (lambda r, n, y: str(uuid.UUID(int=r.getrandbits(128))), "an id"),
    "ref": (lambda r, n, y: f"e-{n}", "an id"),
    "iso": (lambda r, n, y: datetime.fromtimestamp(EPOCH + n, UTC).isoformat(), "a timestamp"),
    "day": (lambda r, n, y: f"{n % 28 + 1:02}.03.2024", "a timestamp"),
    "mail": (lambda r, n, y: f"Mon, 06 Apr 2009 22:19:{n % 60:02} +0000", "a timestamp"),
    "seconds": (lambda r, n, y: EPOCH + r.random() * 1e6, "a timestamp"),
    "millis": (lambda r, n, y: EPOCH * 1000 + n // 3, "a timestamp"),
    "paid_on": (lambda r, n, y: 45_000 + r.randrange(300), "a timestamp"),
    "version": (lambda r, n, y: "v2", "constant"),
    "empty": (lambda r, n, y: r.choice([None, "", " ", float("nan")]), "always missing"),
    "on": (lambda r, n, y: True, "constant"),
    "remark": (lambda r, n, y: "late" if n == 7 else None, "only 1 of 400"),
    "copy": (lambda r, n, y: y, "gives the label away"),
    "recoded": (lambda r, n, y: int(y == "ok"), "gives the label away"),
    "worded": (lambda r, n, y: f"the case was closed as {y}", "gives the label away"),
    "subtype": (lambda r, n, y: f"{y}-{n % 4}", "gives the label away"),
    "score": (lambda r, n, y: r.random() + (y == "ok"), "gives the label away"),
    "refund": (lambda r, n, y: r.random() if y == "fraud" else None, "gives the label away"),
    "items": (lambda r, n, y: [{"sku": n}], "a list of objects"),
    "vector": (lambda r, n, y: [r.random(), r.random()], "measurements"),
    "patchy": (lambda r, n, y: "broken" if n % 4 == 0 else r.random(), "would be rejected"),
}


@pytest.mark.parametrize("spell", [str, str.upper])
@pytest.mark.parametrize("name", KINDS)
def test_kind(name, spell):
    make, kind = KINDS[name]
    found = infer(sample(spell(name), make), None)
    assert list(found.features.items()) == [(spell(name), kind), ("noise", "gaussian")]


@pytest.mark.parametrize("spell", [str, str.upper])
@pytest.mark.parametrize("name", LEFT_OUT)
def test_left_out_with_the_reason(name, spell):
    make, reason = LEFT_OUT[name]
    found = infer(sample(spell(name), make), None)
    assert found.features == {"noise": "gaussian"}
    assert reason in found.left_out[spell(name)]
    assert found.id == (spell(name) if reason == "an id" else None)


@pytest.mark.parametrize(
    "layout",
    [
        *("%d-%m-%y", "%m/%d/%y", "%y-%m-%d", "%d.%m.%y", "%Y.%m.%d", "%Y-%m", "%Y年%m月%d日"),
        *("%-d %b %Y", "%d-%b-%y", "%d%b%Y", "%B %-d, %Y", "%A, %d %B %Y", "%b-%y", "%B %Y"),
        *("%-d. März %Y", "%-m/%-d/%y %-I:%M %p", "%b %d, %Y, %H:%M", "%d/%b/%Y:%H:%M:%S %z"),
        *("%a %b %d %H:%M:%S %Z %Y", "%b %e %H:%M:%S"),
    ],
)
def test_dates_are_left_out_however_they_are_written(layout):
    def written(r, n, y):
        return datetime.fromtimestamp(EPOCH + r.randrange(60) * 500_000, UTC).strftime(layout)

    assert "a timestamp" in infer(sample("x", written), None).left_out["x"]


@pytest.mark.parametrize("name", ["Unnamed: 0", "Unnamed: 0.1", "__index_level_0__", "column_1"])
@pytest.mark.parametrize(
    ("number", "is_id"),
    [(lambda r, n, y: n * 7919 % 10_007, True), (lambda r, n, y: n % 50, False)],
    ids=["drawn from a larger table", "tables end to end"],
)
def test_a_saved_index_is_a_row_number(name, number, is_id):
    found = infer(sample(name, number), None)
    assert "a row number" in found.left_out[name]
    assert (found.id == name) == is_id


@pytest.mark.parametrize(
    ("make", "how"),
    [
        (lambda r, n, y: r.random() if y == "fraud" or n == 0 else None, "1 of the other"),
        (lambda r, n, y: r.choice("AB") if y == "fraud" and n != 1 else None, "0 of the other"),
        (lambda r, n, y: r.choice("AB") if y == "fraud" and n % 4 else None, "filled in for"),
        (lambda r, n, y: r.random() if y == "ok" or n % 4 == 0 else None, "empty for"),
        (lambda r, n, y: y[0] if n else "f", "in all but 1 of 300"),
    ],
)
def test_a_near_match_with_the_label_is_named_as_a_likely_leak(make, how):
    rows = sample("x", make, size=300)
    assert [row["label"] for row in rows[:2]] == ["ok", "fraud"]
    (note,) = infer(rows, "label").notes
    assert note.startswith("'x' is a likely leak")
    assert how in note


@pytest.mark.parametrize(
    ("gap", "numbers", "suspects"), [(3, 1, 1), (-3, 1, 1), (1, 1, 0), (3, 3, 0)]
)
def test_a_lone_number_that_ranks_the_classes_is_a_likely_leak(gap, numbers, suspects):
    draw, rows = random.Random(0), sample("x", lambda *_: 0, size=2000)
    for row in rows:
        row |= {f"x{n}": draw.gauss(gap * (row["label"] == "ok"), 1) for n in range(numbers)}
    assert sum("ROC AUC of 0.9" in note for note in infer(rows, "label").notes) == suspects


def test_a_label_that_is_blank_for_the_usual_class_is_not_taken_for_a_sorted_one():
    rows = sample("x", lambda r, n, y: r.random())
    rows = [row | {"label": None} if row["label"] == "ok" else row for row in rows]
    (note,) = infer(rows, "label").notes
    assert "records have none" in note
    assert "otherwise" in note


@pytest.mark.parametrize("frauds", [1, 3, 30, 500])
@pytest.mark.parametrize("share_filled", [0.005, 0.5, 0.995])
def test_gaps_that_ignore_the_label_are_no_leak(frauds, share_filled):
    rows = sample("x", lambda r, n, y: r.choice("AB") if r.random() < share_filled else None, 1000)
    rows = [row | {"label": n < frauds} for n, row in enumerate(rows)]
    assert not any("leak" in note for note in infer(rows, "label").notes)


def test_stray_strings_among_numbers_are_counted():
    found = infer(sample("x", lambda r, n, y: "broken" if n % 100 == 0 else r.random()), "label")
    assert found.features["x"] == "gaussian"
    assert "4 of the sample's records will be rejected" in found.notes[0]


def test_nested_objects_get_dotted_names():
    def card(r, n, y):
        return {"limit": r.randrange(999), "uses": n % 37, "bank": {"country": r.choice("AB")}}

    rows = sample("card", card)
    rows[0]["card"] = None
    assert infer(rows, None).features == {
        "card.limit": "gaussian",
        "card.uses": "gaussian",
        "card.bank.country": "categorical",
        "noise": "gaussian",
    }


def test_limits_of_depth_and_count():
    def deep(r, n, y):
        value = r.random()
        for _ in range(MAX_DEPTH):
            value = {"a": value}
        return value

    assert "levels deep" in infer(sample("a", deep), None).left_out[".".join("a" * MAX_DEPTH)]
    wide = sample("by_user", lambda r, n, y: {f"u{n}": "x"}, size=MAX_NESTED_FIELDS + 1)
    assert "different keys" in infer(wide, None).left_out["by_user"]
    with pytest.raises(InputError, match="5,000 different fields"):
        infer([{f"w{n}": 1, "label": n % 2} for n in range(MAX_FIELDS)], None)


@pytest.mark.parametrize("load", [load_iris, load_wine, load_breast_cancer, load_digits])
def test_tables_keep_every_field_that_varies(load):
    table, classes = load(return_X_y=True)
    rows = [
        {**{f"c{n}": value for n, value in enumerate(row)}, "kind": label}
        for row, label in zip(table.tolist(), classes.tolist(), strict=True)
    ]
    found = infer(rows, None)
    assert found.label == "kind"
    assert "last column" in found.notes[0]
    assert list(found.features) == [f"c{n}" for n, std in enumerate(table.std(axis=0)) if std]


@pytest.mark.parametrize("dataset", [Shuttle, Phishing])
def test_strong_honest_features_stay(dataset):
    rows = [{**x, "y": y} for x, y in islice(dataset(), 20_000)]
    assert infer(rows, None).left_out == {}
    assert infer(rows, "y").notes == []


def test_a_match_that_chance_explains_is_no_leak():
    tiny = [{"x": n + 0.5, "c": "pq"[n // 4], "z": n % 3 / 2, "label": n // 4} for n in range(8)]
    assert infer(tiny, None).left_out == {}
    one_fraud = [{"x": n / 7, "z": n % 3 / 2, "label": n == 999} for n in range(1000)]
    assert infer(one_fraud, None).left_out == {}
    users = [{"user": f"u{n // 3}", "z": n % 5 / 2, "label": n // 3 % 2} for n in range(900)]
    assert infer(users, None).left_out == {}


def test_one_exception_anywhere_in_the_sample_keeps_a_field():
    rows = sample("c", lambda r, n, y: y[0], size=5000)
    rows[4001]["c"] = "f" if rows[4001]["label"] == "ok" else "o"
    assert "c" in infer(rows, None).features


def test_the_only_feature_stays_even_if_it_tells_the_label():
    found = infer([{"x": n / 3, "label": n < 50} for n in range(100)], "label")
    assert found.features == {"x": "gaussian"}
    assert "known before the label" in found.notes[0]


def test_easy_classes_keep_their_measurements_but_not_a_recoding():
    table, classes = load_iris(return_X_y=True)
    rows = [
        {**dict(zip("abcd", row, strict=True)), "code": "pq"[label], "label": label}
        for row, label in zip(table[:100].tolist(), classes[:100].tolist(), strict=True)
    ]
    found = infer(rows, "label")
    assert (list(found.features), list(found.left_out)) == (list("abcd"), ["code"])
    assert "['c', 'd'] alone tells the label" in found.notes[0]


def test_an_id_that_is_an_object_does_not_get_records_rejected():
    rows = sample("id", lambda r, n, y: {"shard": n % 3})
    found = infer(rows, None)
    decoder = Decoder(Schema.parse(found.features), RecordFields(id=found.id or "id"))
    assert decoder.decode(as_messages(rows)).rejections == {}


def test_a_sample_of_one_class_keeps_its_features():
    found = infer([{"x": n / 3, "c": "pq"[n % 2], "label": "a"} for n in range(100)], "label")
    assert list(found.features) == ["x", "c"]
    assert "is it sorted?" in found.notes[0]


def test_label_matches_in_any_case_and_nested():
    rows = [{"x": n % 9 / 2, "Review": {"Verdict": "ab"[n % 2]}} for n in range(60)]
    found = infer(rows, " review.verdict ")
    assert (found.label, list(found.features)) == ("Review.Verdict", ["x"])


def test_a_coordinate_named_y_is_not_the_label():
    rows = [{"x": n % 9 / 2, "y": n / 7, "colour": "ab"[n % 2]} for n in range(60)]
    assert infer(rows, None).label == "colour"


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        ("price", "continuous"),
        ("ref", "looks like an id"),
        ("tags", "lists or objects"),
        ("blank", "missing in every sampled record"),
        ("lable", "the fields are 'ref', 'tags', 'blank', 'price'"),
        ("", "needs the name of a field"),
        (None, "Name it with --label"),
    ],
)
def test_unusable_label(label, cause):
    rows = [{"ref": f"e{n}", "tags": ["a"], "blank": None, "price": n / 7} for n in range(99)]
    with pytest.raises(InputError, match=cause):
        infer(rows, label)


def test_no_records_or_no_features():
    with pytest.raises(InputError, match="no records"):
        infer([], None)
    with pytest.raises(InputError, match=r"no field is usable.*constant"):
        infer([{"v": 1, "label": n % 2} for n in range(9)], None)


def test_late_labels_are_joined_to_their_records():
    rows = []
    for n, row in enumerate(sample("copy", lambda r, n, y: y.upper())):
        label = row.pop("label")
        rows += [{"event": f"e{n}", **row}, {"event": f"e{n}", "label": label}]
    found = infer(rows, None)
    assert (found.id, found.features) == ("event", {"noise": "gaussian"})
    assert any("[labels]" in note for note in found.notes)
    assert "gives the label away" in found.left_out["copy"]


def test_a_field_that_only_labelled_records_have_is_left_out():
    rows = sample("reviewer", lambda r, n, y: r.choice("ABC"))
    rows += [{"noise": n / 100} for n in range(100)]
    assert "only labelled records" in infer(rows, None).left_out["reviewer"]


def test_inference_loads_neither_numba_nor_river():
    code = "import sys, stream_nb.offline.autoconfig.config_text;"
    code += "print({'numba', 'river'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
