"""`model compare`: the goal's paired verdict on the records that two services both served.

It reads their predictions, and the inputs for the labels. It joins no group and writes nothing.
"""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from stream_nb.errors import InputError, quote
from stream_nb.join.clock import FOREVER
from stream_nb.join.horizon import QUIET_MS
from stream_nb.offline.backtest.pairing import compare_models
from stream_nb.records.edits import Edits
from stream_nb.records.messages import Messages
from stream_nb.records.schema import Schema
from stream_nb.scoring.judge import FEWEST_LABELS, FEWEST_OF_CLASS, Aim, Judge
from stream_nb.scoring.tally import Tally
from stream_nb.warm_up import Phase, needs_served_labels

from ..config.renaming import renamed_config
from ..config.service import Config
from ..kafka.port import Cluster, Offsets, partitions_of
from ..model_store.candidate import describe_warm_up, new_features, seconds_to_fill
from ..model_store.stored_model import stored_ledger
from ..replay.merged_topics import MergedTopics
from ..runtime.clock import Clock
from .labelling import Labeller
from .pairs import open_pairs
from .reading import output_topics, read_output
from .scoring import PairedScores

_STANDARD_ERRORS = 3  # since users ask again and again, until there is a winner
_CLOCK_ERROR_MS = 3_600_000  # between the inputs' producers and the workers
_SHORTEST_STEP = 10  # messages
_LONGEST_STEP = 5000
_SCORED = [Phase.SETTLED]
_MEASURES = {"average_precision": "average precision", "answered": "its answers"}


@dataclass(frozen=True)
class Comparison:
    """The result, as `--json` prints it."""

    winner: str | None  # a service's `name`
    too_early: bool
    verdict: str
    goal: dict[str, str | None]  # its `measure` and `class`
    both_served: int
    warm_up: int  # of those, the labelled ones that are left out
    labelled: int  # and those that are scored
    scores: dict[str, dict[str, float | None]]  # by `name`


def require_comparable(live: Config, candidate: Config) -> None:
    """Refuse two configs that are one service, or that do not predict the same thing."""
    shared = set(live.own_topics) & set(candidate.own_topics)
    if shared:
        raise InputError(
            f"both configs write to {quote(min(shared))}, so their predictions cannot be told"
            " apart. Give the config that `stream-nb model candidate` printed as CANDIDATE."
        )
    if set(live.topics.inputs).isdisjoint(candidate.topics.inputs):
        raise InputError("the two services share no input topic, so no record was served by both")
    ours = _meaning_of_label(candidate)
    theirs = _meaning_of_label(live)
    for key in sorted(ours.keys() & theirs.keys()):
        if ours[key] != theirs[key]:
            raise InputError(
                f"{key} is {quote(theirs[key])} for {live.name!r} and {quote(ours[key])} for"
                f" {candidate.name!r}. They predict different labels, so their scores cannot be"
                " compared. Judge each by itself, with `stream-nb replay` or its live page."
            )


def compare_services(
    cluster: Cluster, live: Config, candidate: Config, clock: Clock = time
) -> Comparison:
    """Compare two services by the live one's goal."""
    edits = _renames(cluster, live, candidate)
    live = renamed_config(live, edits)
    candidate = renamed_config(candidate, edits)
    judge = Judge(live.goal.model_copy(update={"segments": []}), live.decisions, _STANDARD_ERRORS)
    scores, both_served, seconds_read = _score_trial(cluster, live, candidate, edits, judge, clock)
    aim = judge.aim(scores.live.tally(_SCORED))
    ours = scores.candidate.entry(_SCORED, aim.sought)
    theirs = scores.live.entry(_SCORED, aim.sought)
    winner = None
    lack: str | None
    if not both_served:
        lack = "the two have served no record in common. Are both running?"
    elif not scores.settled:
        lack = f"the candidate is warming up. {describe_warm_up(live.feature_schema, candidate)}"
    else:
        lack = _lack_of_labels(theirs.tally, aim)
    if lack:
        lack += _note_on_retention(cluster, candidate)
    else:
        result, _ = compare_models(judge, aim, ours, theirs)
        if result != "beats":
            new = new_features(live.feature_schema, candidate.feature_schema)
            lack = _handicap(scores, new, seconds_read)
        if not lack:
            winner = {"beats": candidate.name, "loses": live.name}.get(result)
    return Comparison(
        winner,
        bool(lack),
        f"It is too early: {lack}" if lack else _verdict(winner, live.name, candidate.name, aim),
        {"measure": aim.measure, "class": aim.sought},
        both_served,
        scores.left_out,
        theirs.tally.labelled,
        {live.name: judge.scores(theirs.tally, aim), candidate.name: judge.scores(ours.tally, aim)},
    )


def _score_trial(
    cluster: Cluster, live: Config, candidate: Config, edits: Edits, judge: Judge, clock: Clock
) -> tuple[PairedScores, int, float]:
    """Score both services' predictions against the inputs' labels.

    Also return how many records both served, and how many seconds of record time were read.
    """
    new = new_features(live.feature_schema, candidate.feature_schema)
    labelled_by = _labelling_config(live, candidate)
    topics = sorted({*labelled_by.inputs, *([live.events_topic] if live.http.events else [])})
    with (
        open_pairs(edits) as pairs,
        closing(Labeller(labelled_by, edits, pairs.number_of)) as labeller,
    ):
        scores = PairedScores(pairs, judge, second_round=needs_served_labels(candidate.goal, new))
        for predictions in read_output(cluster, candidate, "predictions"):
            pairs.add_candidates(predictions)
        start, began = _trial_start(cluster, labelled_by, topics, pairs.first_offsets())
        if start:
            outputs = partitions_of(cluster, output_topics(cluster, live, "predictions"))
            since = cluster.offsets(outputs, max(min(began, pairs.first_time) - _CLOCK_ERROR_MS, 0))
            for predictions in read_output(cluster, live, "predictions", since):
                pairs.add_live(predictions)
            now = round(clock.time() * 1000)
            inputs = MergedTopics(cluster, topics, start, slack=labelled_by.slack_ms)
            for messages in _steps(inputs, began):
                for batch in labeller.step(messages):
                    scores.add(batch, labeller.position)
            if (
                now - pairs.last_time >= QUIET_MS
                and cluster.offsets([*start], "latest") == inputs.end
            ):
                for batch in labeller.expire(now):
                    scores.add(batch, labeller.position)
        return scores, pairs.count(), labeller.seconds_read


def _note_on_retention(cluster: Cluster, candidate: Config) -> str:
    """Return a sentence to add if Kafka has deleted predictions of the trial, or else nothing."""
    published = partitions_of(cluster, [candidate.predictions_topic])
    if not any(cluster.offsets(published, "earliest").values()):
        return ""
    return (
        " Kafka has deleted the candidate's oldest predictions. If labels take longer to come,"
        " raise retention.ms of the inputs and of both services' predictions."
    )


def _meaning_of_label(config: Config) -> dict[str, object]:
    """Return the settings that decide what a record's label is, by key."""
    meaning: dict[str, object] = {"record.label": config.record.label}
    if config.labels:
        meaning["labels.otherwise"] = config.labels.otherwise
        shapes = config.label_shapes.items()
        meaning["labels.sources"] = {topic: shape.value or shape.label for topic, shape in shapes}
    return meaning


def _labelling_config(live: Config, candidate: Config) -> Config:
    """Return the config by which labels are read: the live one, with what the candidate adds."""
    if not (live.labels and candidate.labels):
        return candidate if candidate.labels else live
    unknown = tuple({*live.labels.unknown, *candidate.labels.unknown})
    return live.model_copy(update={"labels": live.labels.model_copy(update={"unknown": unknown})})


def _renames(cluster: Cluster, live: Config, candidate: Config) -> Edits:
    """Return the live service's renames. Refuse a candidate that has made others."""
    edits = Edits(stored_ledger(cluster, live).edits.aliases)
    for old, new in stored_ledger(cluster, candidate).edits.aliases.items():
        if edits.current(old) != edits.current(new):
            raise InputError(
                f"{candidate.name!r} counts {quote(old)} as {quote(new)} and {live.name!r} does"
                " not, so they predict different labels. Run `model rename-class` on both."
            )
    return edits


def _trial_start(
    cluster: Cluster, config: Config, topics: list[str], served_from: Offsets
) -> tuple[Offsets, int]:
    """Return where to read the inputs for the candidate's records and their labels.

    Also return the Kafka timestamp of the first such record. There are no offsets if none is left.
    """
    partitions = partitions_of(cluster, topics)
    ends = dict.fromkeys(partitions, FOREVER)
    with closing(MergedTopics(cluster, topics, ends | served_from).pieces()) as pieces:
        first = next(pieces, None)
    if first is None:
        return {}, 0
    began = max(int(first.messages.times.min()), 0)
    start = cluster.offsets(partitions, began)
    if config.labels:  # a label may come before its event
        unserved = [partition for partition in partitions if partition not in served_from]
        start |= cluster.offsets(unserved, max(began - round(config.labels.wait * 1000), 0))
    return {p: min(offset, served_from.get(p, offset)) for p, offset in start.items()}, began


def _steps(inputs: MergedTopics, began: int) -> Iterator[Messages]:
    """Cut the inputs into steps. From the time `began` they are short at first, and then grow.

    A label counts from the end of its step, so that finds where the warm-up ends.
    """
    read = 0
    with closing(inputs.pieces()) as pieces:
        for piece in pieces:
            messages = piece.messages
            earlier = int(np.maximum.accumulate(messages.times).searchsorted(began))
            if earlier:
                yield messages.take(slice(earlier))
            start = earlier
            while start < len(messages):
                size = min(_SHORTEST_STEP + read // 20, _LONGEST_STEP)
                step = messages.take(slice(start, start + size))
                yield step
                start += len(step)
                read += len(step)


def _lack_of_labels(tally: Tally, aim: Aim) -> str | None:
    """Say which labels are still too few for a verdict, if any are."""
    since = "since the candidate's warm-up, and a verdict takes"
    if tally.labelled < FEWEST_LABELS:
        return f"{tally.labelled} records have been scored {since} {FEWEST_LABELS}."
    found = tally.supports[aim.sought or ""]
    if aim.sought and found < FEWEST_OF_CLASS:
        return f"{found} records were {quote(aim.sought)} {since} {FEWEST_OF_CLASS}."
    return None


def _handicap(scores: PairedScores, new: Schema, seconds: float) -> str | None:
    """Say why a candidate that has not won may still do so, if it is at a disadvantage."""
    ours, theirs = scores.versions
    if 2 * ours < theirs:
        return (
            f"the candidate is not clearly ahead, but it has learned only {ours:,} labels, and the"
            f" live model {theirs:,}."
        )
    if seconds < seconds_to_fill(new):
        return (
            "the candidate is not clearly ahead, but its new histories have had only"
            f" {timedelta(seconds=round(seconds))} of the"
            f" {timedelta(seconds=round(seconds_to_fill(new)))} that they take to fill."
        )
    return None


def _verdict(winner: str | None, live: str, candidate: str, aim: Aim) -> str:
    """Put the result of a comparison that had labels enough in one sentence."""
    measure = _MEASURES.get(aim.measure, aim.measure)
    if aim.measure == "average_precision":
        measure += f" for {quote(aim.sought)}"
    if winner is None:
        return f"Neither is clearly better by {measure}. More labels may tell them apart."
    return f"{winner} beats {candidate if winner == live else live} by {measure}."
