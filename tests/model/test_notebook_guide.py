"""The Python and the command of docs/guides/notebook.md."""

from itertools import pairwise

from support.guides import Guide


def test_each_cell_prints_what_is_shown_and_the_service_takes_the_model(
    broker, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    env = {"STREAM_NB_KAFKA__BOOTSTRAP_SERVERS": broker.bootstrap}
    notebook = {}
    with Guide("notebook.md", tmp_path, env) as guide:
        for block, after in pairwise(guide.blocks):
            if block.language == "python":
                exec(block.text, notebook)
                assert capsys.readouterr().out == (after.text if after.language == "text" else "")
        said = guide.run("Hand the model to the service")
    assert f"model_version {len(notebook['pages']):,} " in said
