import pytest

from stream_nb.consumers.config.kafka import KafkaSettings
from stream_nb.consumers.config.loading import load_config
from stream_nb.consumers.dev.ports import LOOPBACK, free_port
from stream_nb.consumers.kafka.connect import connect
from stream_nb.consumers.kafka.python.options import python_options
from stream_nb.errors import InputError

SASL = 'security_protocol = "SASL_SSL"\nsasl_mechanism = "PLAIN"\nsasl_username = "u"\n'
OAUTH = 'security_protocol = "SASL_SSL"\nsasl_mechanism = "OAUTHBEARER"\noauth_client_id = "c"\n'
WHOLE_OAUTH = f'{OAUTH}oauth_token_url = "http://127.0.0.1"\noauth_client_secret = "secret-7c1f"\n'
IAM = 'sasl_mechanism = "AWS_MSK_IAM"\n'


@pytest.fixture
def load(tmp_path):
    def load(section):
        path = tmp_path / "config.toml"
        path.write_text(f'name = "n"\nfeatures = {{x = "gaussian"}}\n[kafka]\n{section}\n')
        return load_config(path)

    return load


@pytest.mark.parametrize("password", ["007", "1e3", "true", "null", '{"a": 1}', '"q"', " é "])
def test_a_password_from_the_environment_stays_as_typed(load, monkeypatch, password):
    monkeypatch.setenv("STREAM_NB_KAFKA__SASL_PASSWORD", password)
    assert load(SASL).kafka.password == password


def test_a_password_file_is_read_anew_each_time(load, tmp_path):
    file = tmp_path / "password"
    file.write_bytes(b" first \r\n")
    settings = load(f'{SASL}sasl_password_file = "{file}"').kafka
    assert settings.password == " first "
    file.write_text("second")
    assert settings.password == "second"
    file.unlink()
    with pytest.raises(InputError, match="cannot read the password file"):
        _ = settings.password


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"7c1f\xff", "not UTF-8"), (b"\n", "must hold 1 to"), (b"7c1f" * 20_000, "must hold 1 to")],
    ids=["binary", "empty", "huge"],
)
def test_a_bad_password_file_is_named(load, tmp_path, content, cause):
    (tmp_path / "password").write_bytes(content)
    with pytest.raises(InputError, match=cause) as refused:
        load(f'{SASL}sasl_password_file = "{tmp_path / "password"}"')
    assert "7c1f" not in str(refused.value)


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        (f"{SASL}sasl_password = secret-7c1f", "not valid TOML"),
        (f'{SASL}sasl_password = "secret-7c1f', "not valid TOML"),
        (f'{SASL}sasl_pasword = "secret-7c1f"', "sasl_pasword: unknown key"),
        (f'{SASL}sasl_password = ["secret-7c1f"]', "kafka.sasl_password"),
        (f'{SASL}sasl_password_file = "secret-7c1f"', "kafka.sasl_password_file"),
        (f'{SASL}sasl_password = "secret-7c1f"\nsasl_password_file = "{__file__}"', "not both"),
        (SASL, "SASL needs"),
        (OAUTH, "OAUTHBEARER needs"),
        (f'{OAUTH}oauth_token_url = "https://c:secret-7c1f@127.0.0.1"', "leave out credentials"),
        (f'{OAUTH}oauth_token_url = "file:///secret-7c1f"', "give a URL"),
        (f'{WHOLE_OAUTH}oauth_client_secret_file = "{__file__}"', "not both"),
        (f'{WHOLE_OAUTH}options = {{"sasl.oauthbearer.method" = "oidc"}}', "not both"),
        (f'{WHOLE_OAUTH}oauth_extensions = {{auth = "secret-7c1f"}}', "oauth_extensions"),
        (f'{WHOLE_OAUTH}sasl_username = "u"', "sasl_username has no effect"),
        (f'{SASL}oauth_client_secret = "secret-7c1f"', "oauth_client_secret has no effect"),
        ('aws_region = "eu-west-1"', "aws_region has no effect"),
        (f'{IAM}security_protocol = "SASL_SSL"', "needs aws_region"),
        (f'{IAM}security_protocol = "SASL_SSL"\naws_region = "Ireland"', "kafka.aws_region"),
        (f'{IAM}security_protocol = "SASL_PLAINTEXT"\naws_region = "eu-west-1"', "SASL_SSL"),
        ('sasl_password = "secret-7c1f"', "has no effect"),
        ('bootstrap_servers = "u:secret-7c1f@127.0.0.1:9092"', "HOST:PORT"),
        ('options = {proxy_url = ["secret-7c1f"]}', "kafka.options.proxy_url"),
    ],
)
def test_a_config_error_names_its_cause_and_no_secret(load, section, cause):
    with pytest.raises(InputError, match=cause) as refused:
        load(section)
    assert "secret-7c1f" not in str(refused.value)


def test_a_printed_config_shows_no_secret(load):
    secrets = 'sasl_password = "7c1f"\nssl_key_password = "7c1f"\noptions = {proxy_url = "7c1f"}'
    config = load(SASL + secrets)
    assert "7c1f" not in f"{config} {config!r} {config.kafka} {load(WHOLE_OAUTH)!r}"


def test_options_from_the_file_and_the_environment_reach_the_client_typed(load, monkeypatch):
    for name, value in {"LINGER_MS": "7", "CHECK_CRCS": "false", "CLIENT_ID": "12"}.items():
        monkeypatch.setenv(f"STREAM_NB_KAFKA__OPTIONS__{name}", value)
    settings = load('options = {linger_ms = 1, compression_type = "zstd"}').kafka
    producer = python_options("producer", settings)
    consumer = python_options("consumer", settings)
    assert (producer["linger_ms"], producer["compression_type"]) == (7, "zstd")
    assert (consumer["check_crcs"], consumer["client_id"]) == (False, "12")


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("linger.ms", 1, "not a setting"),
        ("isolation_level", "read_uncommitted", "guarantee"),
        ("acks", 1, "guarantee"),
        ("enable_auto_commit", True, "guarantee"),
        ("sasl_plain_password", "7c1f", "set kafka.sasl_password"),
        ("ssl_cafile", "ca.pem", "set kafka.ssl_ca_file"),
        ("value_deserializer", "json", "cannot be set"),
        ("linger_ms", "7c1f", "integer"),
        ("linger_ms", True, "integer"),
        ("linger_ms", -1, "greater than"),
        ("check_crcs", "7c1f", "boolean"),
        ("compression_type", "7c1f", "gzip"),
        ("proxy_url", "//u:7c1f@127.0.0.1:1", "pattern"),
        ("ssl_ciphers", "7c1f", "no known cipher"),
    ],
)
def test_a_bad_option_is_refused_before_connecting(name, value, cause):
    with pytest.raises(InputError, match=f"kafka.options.{name}.*{cause}") as refused:
        connect_with("kafka-python", {name: value})
    assert "7c1f" not in str(refused.value)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("isolation.level", "isolation.level.*guarantee"),
        ("group_id", "group.id.*guarantee"),
        ("request.required.acks", "guarantee"),
        ("sasl.password", "set kafka.sasl_password"),
        ("no.such.option", "kafka.options.*no.such.option"),
    ],
)
def test_a_bad_option_of_the_other_client_is_refused_before_connecting(name, cause):
    with pytest.raises(InputError, match=cause) as refused:
        connect_with("confluent", {name: "7c1f"})
    assert "7c1f" not in str(refused.value)


def connect_with(client, options):
    keys = {"bootstrap_servers": f"{LOOPBACK}:{free_port()}", "security_protocol": "SSL"}
    connect(KafkaSettings(client=client, options=options, **keys))
