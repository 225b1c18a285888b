"""The config of a candidate: a service that reads the live one's inputs, and shares no output."""

from pathlib import Path

import tomlkit

from stream_nb.errors import InputError, quote

from ..config.loading import load_config, make_config

_OUTPUTS = {"topics": ("predictions", "dead_letters", "drift"), "output": ("routes",)}


def candidate_config(path: Path, name: str, listen: str) -> str:
    """Return a live config's text, renamed so that it writes to topics of its own.

    It keeps the file's comments, and takes nothing from the environment.
    """
    live = load_config(path)
    if name == live.name:
        raise InputError(f"{name!r} is the live service's name; give the candidate another")
    document = tomlkit.parse(path.read_text("utf-8-sig"))
    document["name"] = name
    document.setdefault("http", {})["listen"] = listen
    if live.http.events:
        document.setdefault("topics", {})["inputs"] = [*live.topics.inputs, live.events_topic]
    for section, keys in _OUTPUTS.items():
        for key in keys:
            document.get(section, {}).pop(key, None)
    if document.get("topics", {}).get("start") == "latest":
        document["topics"].pop("start")
    candidate = make_config(document.unwrap(), "the candidate")
    if shared := sorted(set(candidate.own_topics) & set(live.own_topics)):
        raise InputError(
            f"the candidate would write to the live service's {quote(shared)}. Unset the"
            " STREAM_NB_ variables that give a name or an output topic, or choose another name."
        )
    return tomlkit.dumps(document)
