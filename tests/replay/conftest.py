import json

import pytest
from support.service import as_toml
from support.streams import FEATURES
from typer.testing import CliRunner

from stream_nb.consumers.cli.main import app


@pytest.fixture
def run(tmp_path, monkeypatch):
    """`stream-nb replay` in this process, in a folder that holds mixed.toml."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mixed.toml").write_text(f'name = "mixed"\nfeatures = {as_toml(FEATURES)}')
    return lambda *words, **options: CliRunner().invoke(
        app, ["replay", *map(str, words)], catch_exceptions=False, **options
    )


@pytest.fixture
def replay(run, tmp_path):
    """The JSON results, with the predictions and what was said on stderr."""

    def replay(*words, **options):
        result = run(*words, "--json", "--predictions", "p.jsonl", **options)
        lines = (tmp_path / "p.jsonl").read_text().splitlines()
        extras = {"predictions": list(map(json.loads, lines)), "said": result.stderr}
        return json.loads(result.stdout) | extras

    return replay
