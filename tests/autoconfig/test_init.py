import json
import uuid

import pytest
from support.streams import as_messages

from stream_nb.consumers.cli.init import init
from stream_nb.consumers.cli.send import send
from stream_nb.consumers.config.loading import load_config
from stream_nb.errors import InputError
from stream_nb.formats.decoder import Decoder

PAYMENTS = [
    {
        "id": f"p-{n}",
        "at": 1_700_000_000 + n,
        "amount": n * 37 % 101 / 4,
        "card": {"country": ["NZ", "DE", "JP"][n % 3]},
        "note": f"order {n} from the web shop",
        **({"Label": "fraud" if n % 5 == 0 else "ok"} if n % 2 else {}),
    }
    for n in range(200)
]
FEATURES = {"amount": "gaussian", "card.country": "categorical", "note": "multinomial"}


@pytest.fixture
def file(tmp_path):
    def file(content, name="my payments.jsonl"):
        text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return file


@pytest.fixture
def run(tmp_path, capsys):
    def run(source, **options):
        capsys.readouterr()
        init(source, **options)
        text = capsys.readouterr().out
        (tmp_path / "config.toml").write_text(text)
        return load_config(tmp_path / "config.toml"), text

    return run


def test_the_config_reads_every_record_of_its_file(run, file):
    config, text = run(file(PAYMENTS))
    assert (config.name, config.inputs) == ("my-payments", ["my-payments"])
    assert config.features == FEATURES
    assert '# at = "gaussian"' in text
    assert "[kafka]" not in text

    messages = [json.dumps(payment).encode() for payment in PAYMENTS]
    decoded = Decoder(config.feature_schema, config.record).decode(as_messages(messages))
    assert list(decoded.ids) == [payment["id"] for payment in PAYMENTS]
    assert (decoded.batch.labels >= 0).sum() == 100


def test_a_topic_gives_its_inputs_and_broker(run, file, broker):
    topic = f"init.{uuid.uuid4().hex}"
    send(file(PAYMENTS), topic, bootstrap=broker.bootstrap, partitions=2, key="id")
    config, text = run(f"kafka:{topic}", bootstrap=broker.bootstrap, label="label")
    assert (config.inputs, config.record.label, config.features) == ([topic], "Label", FEATURES)
    assert f'bootstrap_servers = "{broker.bootstrap}"' in text


def test_a_table_without_a_header_takes_its_last_column(run, file):
    table = "".join(f"{n % 13 / 4},{n * n % 89},{n % 2}\n" for n in range(99))
    config, text = run(file(table, "table.csv"))
    assert config.record.label == "column_3"
    assert config.features == {"column_1": "gaussian", "column_2": "gaussian"}
    assert "last column" in text


@pytest.mark.parametrize(("label", "expected"), [(None, "label"), ("verdict", "verdict")])
def test_a_sample_without_labels_still_gives_a_config(run, file, label, expected):
    config, text = run(file(PAYMENTS[::2]), label=label)
    assert (config.record.label, config.features) == (expected, FEATURES)
    assert "not in the sample" in text


def test_a_config_too_large_to_load_is_not_printed(file, capsys):
    rows = [{"x" * 600_000: n / 2, "z" * 600_000: n / 4, "label": n % 2} for n in range(3)]
    with pytest.raises(InputError, match="over the limit"):
        init(file(rows))
    assert capsys.readouterr().out == ""
