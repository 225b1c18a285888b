"""The config of a candidate: a service that reads the live one's inputs, and shares no output."""

from datetime import timedelta
from pathlib import Path

import tomlkit

from stream_nb.errors import InputError, quote
from stream_nb.records.schema import Schema
from stream_nb.warm_up import FEWEST_LEARNED, LEARNED_PER_CLASS

from ..config.loading import load_config, make_config
from ..config.service import Config

_OUTPUTS = {"topics": ("predictions", "dead_letters", "drift"), "output": ("routes",)}


def candidate_config(path: Path, name: str, listen: str, *, warm: bool = True) -> str:
    """Return a live config's text, renamed so that it writes to topics of its own.

    It keeps the file's comments, and takes nothing from the environment.
    """
    live = load_config(path)
    if name == live.name:
        raise InputError(f"{name!r} is the live service's name; give the candidate another")
    document = tomlkit.parse(path.read_text("utf-8-sig"))
    document["name"] = name
    document["candidate_of"] = live.name
    document.pop("cold_start", None)
    if not warm:
        document["cold_start"] = True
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


def new_features(live: Schema, candidate: Schema) -> Schema:
    """Return the features that the candidate adds or changes, which start empty."""
    known = set(live.features)
    return Schema(tuple(feature for feature in candidate.features if feature not in known))


def seconds_to_fill(new: Schema) -> float:
    """Return the longest half-life, in record time, of these features' histories."""
    timed = [each for each in new.of_history.values() if each.needs_time]
    return max((max(each.half_life, each.against) for each in timed), default=0) / 1000


def describe_warm_up(live: Schema, candidate: Config) -> str:
    """Say when a candidate that has just started can be judged."""
    new = new_features(live, candidate.feature_schema)
    subject = f"Its new features, {quote(list(new.specs))}," if new.features else "The candidate"
    text = (
        f"{subject} can be judged once it has learned at least {FEWEST_LEARNED} labels of records"
        f" that it served itself, {LEARNED_PER_CLASS} of them outside the commonest class, and"
        " later records have got their labels too."
    )
    if candidate.labels and candidate.labels.otherwise:
        wait = timedelta(seconds=round(candidate.labels.wait))
        text += f" With labels.otherwise, that takes over twice the {wait} of labels.wait."
    if seconds := seconds_to_fill(new):
        text += f" New histories take {timedelta(seconds=round(seconds))} to fill."
    return text
