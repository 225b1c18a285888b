import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.service import run_command
from support.streams import mixed_records
from support.topics import as_bytes
from typer.testing import CliRunner

from stream_nb.consumers.cli.main import app
from stream_nb.consumers.config.loading import load_config
from stream_nb.consumers.config.moments import parse_moment
from stream_nb.errors import InputError
from stream_nb.records.times import parse_duration

MINIMAL = 'name = "fraud"\n[features]\namount = "gaussian"\n'


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "c.toml").write_bytes(text.encode())
        return load_config(tmp_path / "c.toml")

    return load


def test_defaults_follow_the_name(load):
    config = load("\ufeff" + MINIMAL.replace("\n", "\r\n"))
    assert config.predictions_topic == "fraud.predictions"
    assert config.dead_letters_topic == "fraud.dead-letters"
    assert config.http.address == ("127.0.0.1", 9464)


def test_the_environment_overrides_one_key_and_keeps_the_rest(load, monkeypatch):
    monkeypatch.setenv("STREAM_NB_MODEL__ALPHA", "0.5")
    monkeypatch.setenv("STREAM_NB_TOPICS__INPUTS", '["b", "a"]')
    monkeypatch.setenv("STREAM_NB_RECORD__LABEL", "7")
    config = load(MINIMAL + '[model]\nalpha = 2\npriors = "uniform"')
    assert (config.model.alpha, config.model.priors) == (0.5, "uniform")
    assert (config.inputs, config.record.label) == (["a", "b"], "7")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "name: this key is required"),
        (MINIMAL + "[modle]\nalpha = 1", "modle: unknown key"),
        (MINIMAL + "[model]\nalfa = 1", "model.alfa: unknown key"),
        (MINIMAL + "[model]\nalpha = -1", "model.alpha"),
        (MINIMAL + 'x = "gausian"', "'x' has the kind 'gausian'"),
        (MINIMAL + 'card.country = "categorical"', 'quote a dotted name: "card.country"'),
        (MINIMAL + 'label = "categorical"', "'label' is the label field"),
        (MINIMAL + '[topics]\ninputs = ["fraud.predictions"]', "has two roles"),
        (MINIMAL + '[topics]\ninputs = ["a b"]', "not a Kafka name"),
        (MINIMAL + '[topics]\nstart = "newest"', 'nor "earliest" or "latest"'),
        (MINIMAL + '[http]\nlisten = "9464"', "not HOST:PORT"),
        (MINIMAL + '[kafka]\nbootstrap_servers = "kafka://a:1"', "HOST:PORT"),
        (MINIMAL + "[snapshots]\nevery = 5", "not a duration"),
        ('_env_file = "x"\n' + MINIMAL, "_env_file: unknown key"),
        (MINIMAL + "x = ", "not valid TOML"),
        ("x = " + "[" * 100_000, "not valid TOML"),
        ("#" * 2**21, "over the limit"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_config_names_the_cause(load, text, cause):
    with pytest.raises(InputError, match=cause):
        load(text)


def test_serve_reports_a_bad_config_in_one_line(tmp_path):
    (tmp_path / "c.toml").write_text(MINIMAL)
    for name, cause in (("c.toml", "topics.inputs"), ("absent.toml", "No such file")):
        result = run_command("serve", "-c", tmp_path / name)
        assert (result.returncode, result.stderr.count("\n")) == (2, 1)
        assert cause in result.stderr


@given(st.integers(0, 10**6), st.sampled_from([("s", 1), ("m", 60), ("h", 3600), ("d", 86400)]))
def test_an_age_is_that_long_ago(count, unit):
    assert parse_duration(f"{count}{unit[0]}") == count * unit[1]
    assert parse_moment(f"{count}{unit[0]}", now=10**11) == (10**11 - count * unit[1]) * 1000


def test_a_time_is_utc_unless_it_says():
    assert parse_moment("1970-01-02", 0) == parse_moment("1970-01-02T01:00+01:00", 0) == 86_400_000


@pytest.mark.parametrize("command", ["init", "replay", "replay -c a.toml --compare a.toml"])
def test_the_registry_option_goes_with_credentials_in_the_environment(
    command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STREAM_NB_REGISTRY__TOKEN", "secret")
    (tmp_path / "a.toml").write_text('name = "a"\nfeatures.size = "gaussian"\n')
    (tmp_path / "a.jsonl").write_bytes(b"\n".join(map(as_bytes, mixed_records(200))))
    # A file needs no schema, so nothing is asked of this address.
    arguments = [*command.split(), "a.jsonl", "--registry", "https://registry.invalid"]
    ran = CliRunner().invoke(app, arguments)
    assert ran.exit_code == 0, ran.output
