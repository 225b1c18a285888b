"""A replay from its options to its results and files."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from stream_nb.errors import InputError, quote
from stream_nb.join.clock import MAX_SLACK
from stream_nb.model.classifier import DecidingModel
from stream_nb.model.model import Model
from stream_nb.offline.autoconfig.dates import file_time_format, format_note, shared_format
from stream_nb.offline.autoconfig.integers import with_likeliest_readings
from stream_nb.offline.autoconfig.source_sample import infer_source
from stream_nb.offline.backtest.conditions import Conditions, Delay
from stream_nb.offline.backtest.label_order import LabelOrder
from stream_nb.offline.backtest.results import Results
from stream_nb.offline.files.options import FileOptions
from stream_nb.records.fields import match_columns
from stream_nb.records.times import TimeReader

from ..config.absent_fields import nearest_name
from ..config.loading import kafka_settings, load_config, make_config, registry_settings
from ..config.service import Config
from ..model_store.ledger import Ledger
from ..model_store.model_files import read_with_offsets, save_with_offsets
from .delay_engines import JoinNeededError, SeenIds, as_if_joined, needs_join
from .order_check import OrderCheck
from .pieces import Piece, timed
from .reordering import Reordered
from .replayed_model import ReplayedModel, challenger
from .source import Source, open_source
from .timing import ScoreFrom
from .trial import Trial


@dataclass(frozen=True)
class Request:
    """The options of `stream-nb replay`."""

    source: str
    config: Path | None
    label: str | None
    mode: str | None
    label_delay: Delay
    score_from: ScoreFrom | None
    start: str | None
    end: str | None
    compare: list[str]
    model: Path | None
    learning: bool
    seed: int | None  # to shuffle with
    sort: bool
    keep_order: bool  # the order is real, however it looks
    predictions: Path | None
    report: Path | None
    with_thresholds: bool
    save: Path | None
    time_field: str | None
    bootstrap: str | None
    registry: str | None
    csv: FileOptions


def run_replay(
    request: Request, tell: Callable[[str], None], on_progress: Callable[[int, float | None], None]
) -> Results:
    """Replay a source, write the files that were asked for, and return the results.

    `tell` gets notes for the user, and `on_progress` the records so far and the share done.
    """
    _check(request)
    try:
        return _replay(request, tell, on_progress, joining=False)
    except JoinNeededError as needed:
        if not (request.source.startswith("kafka:") or Path(request.source).is_file()):
            raise InputError(f"{needed}. Replay it from a file, which can be read again") from None
        tell(f"{needed}, so the replay starts again, through the join")
        return _replay(request, tell, on_progress, joining=True)


def _replay(
    request: Request,
    tell: Callable[[str], None],
    on_progress: Callable[[int, float | None], None],
    *,
    joining: bool,
) -> Results:
    """Replay once. Unless told that it is `joining`, the source's first records decide that."""
    given = load_config(request.config, request.registry) if request.config else None
    saved, learned_to = read_with_offsets(request.model) if request.model else (None, Ledger())
    kafka = kafka_settings(given, request.bootstrap, request.registry)
    start = request.start or learned_to
    slack = given.slack_ms if given else MAX_SLACK
    registry = registry_settings(given, request.registry)
    with ExitStack() as stack:
        source = stack.enter_context(
            open_source(
                request.source, kafka, request.csv, start, request.end, slack, registry, given
            )
        )
        resumed = request.start is None and bool(source.end.keys() & learned_to.offsets.keys())
        if resumed:
            tell(f"starting where {request.model} left off; --from 0 reads everything")
        config, warnings = _configure(request, given, saved, source, tell)
        source.envelope = config.record.envelope
        config = _with_time_format(request, config, source, tell)
        early_notes = list(source.notes)
        for note in early_notes:
            tell(note)
        joining |= needs_join(config, request.label_delay, source, request.compare, warnings)
        ids = SeenIds() if config.labels and not joining else None
        warnings += _check_columns(config, source) + _check_join(request, config, source, joining)
        if config.http.events and source.topics and config.events_topic not in source.topics:
            warnings.append(
                f"the topic of POST /events, {config.events_topic!r}, is not in the source"
            )
        schema = config.feature_schema
        delay = request.label_delay
        model = saved.reconfigured(schema, config.model) if saved else Model(schema, config.model)
        model.hold(config.goal.held_goal)
        on_progress(0, 0)
        replayed = config if joining else config.model_copy(update={"labels": None})
        rivals = [challenger(other, replayed, delay, source.schemas) for other in request.compare]
        reordered = _shuffled(request, config, source, rivals)
        time_field = _time_field(request, config, source, rivals)
        if request.sort and time_field:
            reordered = Reordered.by_time(source, time_field, TimeReader(config.record.time_format))
        conditions = _conditions(request, replayed, source, model, resumed=resumed)
        predictions = (
            stack.enter_context(_writing(request.predictions)) if request.predictions else None
        )
        insights = None
        if request.report:
            from stream_nb.offline.backtest.insights import Insights

            insights = Insights()
        trial = Trial(
            replayed,
            DecidingModel(model, config.decisions, request.learning),
            rivals,
            conditions,
            insights=insights,
            ids=ids,
            with_thresholds=request.with_thresholds,
            predictions=predictions,
            unit=source.unit,
            schemas=source.schemas,
            scoring=not request.score_from,
        )
        pieces: Iterable[Piece] = reordered or source
        order = None
        if time_field:
            order = OrderCheck(time_field, slack, _needing_order(request, config, rivals))
            reader = TimeReader(config.record.time_format)
            pieces = timed(pieces, order, reader, source.unit, strict=not config.record.time)
        for piece in _scoring_from(request, config, conditions, pieces, trial):
            trial.feed(piece)
            done = trial.records / max(reordered.records, 1) if reordered else source.progress()
            on_progress(trial.records, done)
        warnings += source.notes[len(early_notes) :]
        warnings += order.warnings() if order and not request.keep_order else ()
        if not (delay or source.topics):
            warnings += _flattered(config, trial.labelled_on_arrival)
        results = trial.finish(warnings)
    if ids is not None:
        results = as_if_joined(results, ids, trial.labelled_on_arrival)
    if results.rejections and sum(results.rejections.values()) == results.records:
        raise InputError(f"every record was rejected. The first, at {results.first_rejections[0]}")
    if request.save:
        if model.mode == "adaptive" and not request.keep_order:
            _require_mixed_classes(trial.label_order, request, config, rivals)
        offsets = learned_to.offsets_within(source.topic_ids) | source.end
        reached = Ledger(offsets, learned_to.topic_ids | source.topic_ids)
        save_with_offsets(request.save, model, reached)
    if request.report:
        from stream_nb.offline.report.page import (
            render_report,  # its plotting library is slow to import
        )

        with _writing(request.report) as file:
            file.write(render_report(results).encode(errors="backslashreplace"))
    return results


def _conditions(
    request: Request, config: Config, source: Source, model: Model, *, resumed: bool
) -> Conditions:
    """Record what was run, since the scores mean nothing without it."""
    return Conditions(
        source=request.source,
        label=config.record.label,
        mode=model.mode,
        delay=request.label_delay,
        config=str(request.config) if request.config else None,
        from_topics=bool(source.topics),
        start=request.start,
        end=request.end,
        resumed=resumed,
        saved_model=str(request.model) if request.model else None,
        learning=request.learning,
        joining=bool(config.labels),
        seed=request.seed,
        sorted_by_time=request.sort,
        holds_goal=bool(config.goal.held),
        decisions=config.decisions.model_dump(exclude_defaults=True, exclude={"top_features"}),
    )


def _shuffled(
    request: Request, config: Config, source: Source, rivals: list[ReplayedModel]
) -> Reordered | None:
    """Return the source in random order under `--shuffle`, unless something needs its order."""
    if request.seed is None:
        return None
    if need := _against_shuffling(request, config, rivals):
        raise InputError(f"--shuffle cannot go with {need}, which depends on the records' order")
    return Reordered.shuffled(source, request.seed)


def _against_shuffling(request: Request, config: Config, rivals: list[ReplayedModel]) -> str | None:
    """Name the first setting that depends on the records' order, if any does."""
    needs = _needing_time(request, config, rivals) | {
        "--time": request.time_field,
        "--score-from": request.score_from,
        "[labels]": config.labels,
        "record.envelope": config.record.envelope,
    }
    return next(filter(needs.get, needs), None)


def _needing_order(request: Request, config: Config, rivals: list[ReplayedModel]) -> str | None:
    """Name the first setting that would see the future in a file that is out of order."""
    needs = _needing_time(request, config, rivals) | {
        "a derived feature": config.feature_schema.of_history,
        "a challenger's derived feature": any(rival.keeps_history for rival in rivals),
        "[labels]": config.labels,
    }
    return None if request.keep_order else next(filter(needs.get, needs), None)


def _require_mixed_classes(
    order: LabelOrder, request: Request, config: Config, rivals: list[ReplayedModel]
) -> None:
    """Refuse to save a model that learned rows grouped by class.

    An adaptive model takes order for time, so it would take the last class for the usual one.
    """
    if not order.grouped:
        return
    if request.source.startswith("kafka:"):
        remedy = "Send them shuffled"
    elif request.sort or _against_shuffling(request, config, rivals):
        remedy = "Put them in order of time (--sort), or shuffle them beforehand"
    else:
        remedy = "Give --shuffle"
    raise InputError(
        f"no model was saved, since {order.description}, and it would mostly predict the last."
        f" {remedy}; or give --keep-order if they really come in this order"
    )


def _scoring_from(
    request: Request, config: Config, conditions: Conditions, pieces: Iterable[Piece], trial: Trial
) -> Iterator[Piece]:
    """Yield the pieces, and start the trial's scoring at the record that `--score-from` names."""
    skipped = conditions.skipped
    field = config.record.time if conditions.from_topics else None  # a file's are in its messages
    reader = TimeReader(config.record.time_format)
    for piece in pieces:
        bound = None if trial.scoring else request.score_from
        parts = bound.split(piece, skipped + trial.records, field, reader) if bound else None
        if parts:
            yield parts[0]
            trial.start_scoring(skipped + trial.records)
            yield parts[1]
        else:
            yield piece
    if not trial.scoring:
        raise InputError(f"--score-from is after the last of the {trial.records:,} records")


def _flattered(config: Config, labels: int) -> Iterator[str]:
    """Warn if `labels` were learned at once, though the config implies that they come late."""
    derived = config.feature_schema.of_history.values()
    if labels and config.labels:
        yield (
            f"{labels:,} labels were in their records' own rows and were learned at once, though"
            " [labels] says that they come late. That flatters every score: give their real delay,"
            " such as --label-delay 7d"
        )
    elif labels and any(derivation.derive == "label_share" for derivation in derived):
        yield (
            "label_share counted each label as soon as its record was predicted. If labels really"
            " come later, that flatters every score: give their delay, such as --label-delay 7d"
        )


def _check(request: Request) -> None:
    """Refuse options that clash, and outputs that cannot be written, before a long run."""
    if not request.learning and (request.save or not request.model):
        raise InputError("--no-learn needs --model, and leaves nothing to --save")
    if request.sort + request.keep_order + (request.seed is not None) > 1:
        raise InputError("give only one of --shuffle, --sort and --keep-order")
    if (request.sort or request.seed is not None) and request.source.startswith("kafka:"):
        option = "--sort" if request.sort else "--shuffle"
        raise InputError(f"{option} is for a file; topics are replayed in their own order")
    outputs = [path for path in (request.predictions, request.report, request.save) if path]
    # Saving over the starting model is a way to carry it on.
    model = None if request.model == request.save else request.model
    inputs = [path for path in (request.source, request.config, model, *request.compare) if path]
    taken = [os.path.realpath(path) for path in (*inputs, *outputs)]
    for path in outputs:
        if taken.count(os.path.realpath(path)) > 1:
            raise InputError(f"{path} is named twice; writing it would destroy the other")
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise InputError(
                f"cannot write {path}: it is a folder, or its folder is missing or read-only"
            )


def _configure(
    request: Request,
    config: Config | None,
    saved: Model | None,
    source: Source,
    tell: Callable[[str], None],
) -> tuple[Config, list[str]]:
    """Return the config to replay, with warnings about anything that had to be inferred.

    Without a given one, it comes from the saved model or from a sample. Options override it.
    """
    label = request.label
    warnings = []
    if config is None:
        settings: dict[str, Any] = {"name": source.name}
        if saved:
            settings |= {"features": saved.schema.specs, "model": saved.settings.model_dump()}
        else:
            inferred, _ = infer_source(source.sample(), label)
            inferred = with_likeliest_readings(inferred)
            label = inferred.label
            warnings = list(inferred.notes)
            settings |= {
                "features": inferred.features,
                "record": {"id": inferred.id or "id", "envelope": inferred.envelope},
                "labels": {"wait": inferred.wait} if inferred.wait else None,
            }
            for line in _describe_choices(inferred.features, inferred.left_out, label):
                tell(line)
        settings["record"] = settings.get("record", {}) | {"label": label or "label"}
        config = make_config(settings, "the inferred config", request.registry)
    if label in config.features:
        raise InputError(f"--label {label} is one of the features; remove it from them")
    record = {"label": label or config.record.label}
    if request.time_field and config.record.time:
        record["time"] = request.time_field
    config = config.model_copy(
        update={
            "record": config.record.model_copy(update=record),
            "model": config.model.model_copy(update={"mode": request.mode or config.model.mode}),
        }
    )
    return config, warnings


def _with_time_format(
    request: Request, config: Config, source: Source, tell: Callable[[str], None]
) -> Config:
    """Return the config with the format of the source's times: as given, or as a file shows it."""
    time_format = request.csv.time_format or config.record.time_format
    if not (time_format or source.topics):
        fields = [request.time_field or config.record.time, *config.feature_schema.time_fields]
        found = (file_time_format(field, source.preview(field)) for field in fields if field)
        time_format = shared_format(found)
        if time_format:
            tell(format_note(time_format))
    record = config.record.model_copy(update={"time_format": time_format})
    return config.model_copy(update={"record": record})


def _describe_choices(
    features: dict[str, Any], left_out: dict[str, str], label: str | None
) -> Iterator[str]:
    """Yield lines that tell the user which features were inferred, and which left out."""
    yield f"no config was given, so this predicts {label!r} from these (`init` prints a config):"
    by_kind: dict[str, list[str]] = {}
    for name, spec in features.items():
        by_kind.setdefault(spec if isinstance(spec, str) else spec["kind"], []).append(name)
    for kind, names in by_kind.items():
        yield f"  {kind}: {', '.join(names)}"
    for name, reason in left_out.items():
        yield f"  left out {name}: {reason}"


def _needing_time(
    request: Request, config: Config, rivals: list[ReplayedModel]
) -> dict[str, object]:
    """Map the name of each setting that needs record times to a value that is true if it is on."""
    return {
        "labels.otherwise": config.labels and config.labels.otherwise,
        "a duration in --label-delay": request.label_delay and request.label_delay.by_time,
        "a time in --score-from": request.score_from and request.score_from.by_time,
        "a derived feature": config.feature_schema.needs_time,
        "a rate in goal.alerts": config.goal.needs_time,
        "a challenger's derived feature": any(rival.needs_time for rival in rivals),
    }


def _time_field(
    request: Request, config: Config, source: Source, rivals: list[ReplayedModel]
) -> str | None:
    """Return the field that gives a file's records the times that Kafka would, if any is needed."""
    if source.topics:
        if request.time_field:
            raise InputError("--time is for a file; for topics, set record.time in the config")
        return None
    field = request.time_field or config.record.time
    needs = _needing_time(request, config, rivals) | {"--sort": request.sort}
    need = next(filter(needs.get, needs), None)
    if need and not field:
        raise InputError(
            f"{need} needs record times; name the file's with --time FIELD, or with record.time"
            " in the config"
        )
    ordered = config.labels or (config.feature_schema.of_history and request.seed is None)
    return field if need or ordered or request.time_field else None


def _check_join(request: Request, config: Config, source: Source, joining: bool) -> list[str]:
    """Refuse a delay that outlasts `labels.wait`, and return other warnings about [labels]."""
    if not config.labels:
        return []
    delay = request.label_delay
    if delay.by_time and delay.amount > round(config.labels.wait * 1000):
        raise InputError(
            f"--label-delay {delay.text} is longer than labels.wait, so no label would meet its"
            " event. Raise labels.wait"
        )
    warnings = [
        f"the label topic {topic!r} is not in the source"
        for topic in config.label_shapes
        if topic not in source.topics and not delay
    ]
    if request.save and joining:
        warnings.append("the saved model has not learned the newest events, which still wait")
    return warnings


def _check_columns(config: Config, source: Source) -> list[str]:
    """Return warnings of configured fields that a table lacks. Refuse it if it has no feature."""
    if source.columns is None:
        return []
    label = config.record.label
    fields = config.feature_schema.source_fields
    found = match_columns([*fields, label], source.columns)
    missing = [name for name in fields if name not in found]
    columns = f"The columns are {', '.join(map(quote, source.columns[:50]))}"
    if missing and missing == fields:
        raise InputError(f"the file has none of the features {quote(missing)}. {columns}")
    warnings = []
    if missing:
        unread = [name for name in source.columns if name not in found.values()]
        nearest = list(filter(None, (nearest_name(name, unread) for name in missing[:10])))
        hint = f". The nearest is {' or '.join(map(quote, nearest))}" if nearest else ""
        warnings.append(f"the file has no column for the features {quote(missing)}{hint}")
    absent = [name for name in config.goal.segments if not match_columns([name], source.columns)]
    if absent:
        warnings.append(f"the file has no column for goal.segments {quote(absent)}. {columns}")
    if label not in found:
        warnings.append(f"the file has no column {label!r} for the label; see --label. {columns}")
    return warnings


@contextmanager
def _writing(path: Path) -> Iterator[BinaryIO]:
    """Open a file for writing, and turn any failure to write it into a message for the user."""
    try:
        with path.open("wb") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
