"""An inference as a commented TOML config."""

import textwrap
from typing import Any

import tomlkit

from stream_nb.offline.autoconfig.infer import Inference

MANY_CLASSES = 10
TOP_CLASSES = 5


def config_text(
    found: Inference,
    name: str,
    topics: list[str],
    bootstrap: str | None,
    notes: list[str],
    registry: str | None = None,
) -> str:
    """Write the config. `topics` is empty for a file, and `notes` are what its reader decided."""
    lines = [f"# The kinds come from {found.records:,} records. Check the label and each kind."]
    for note in (*notes, *found.notes):
        lines += [f"# {line}" for line in textwrap.wrap(_printable(f"Note: {note}"), 98)]
    lines.append(_line("name", name, "the consumer group, and the prefix of its own topics"))
    if bootstrap:
        lines += ["", "[kafka]", _line("bootstrap_servers", bootstrap)]
    if registry:
        lines += ["", "[registry]", _line("url", registry)]
    hint = None if topics else f"for `serve`; fill it with `stream-nb send FILE --topic {name}`"
    lines += ["", "[topics]", _line("inputs", topics or [name], hint), "", "[record]"]
    if found.envelope:
        lines.append(_line("envelope", found.envelope))
    if found.id is not None:
        lines.append(_line("id", found.id))
    if found.time is not None:
        lines.append(_line("time", found.time))
    if found.time_format and (found.time or found.derived):
        lines.append(_line("time_format", found.time_format))
    lines.append(_line("label", found.label, found.classes.describe()))
    if found.wait:
        lines += ["", "[labels]", _line("wait", found.wait, "a guess: how late a label may come")]
    if len(found.classes.names) > MANY_CLASSES:
        why = f"a prediction lists these, and not all {len(found.classes.names):,} classes"
        lines += ["", "[output]", _line("top_classes", TOP_CLASSES, why)]
    lines += ["", *_suggested_goal(found.classes.rare_class()), "", "[features]"]
    for key, kind in found.features.items():
        options = found.text_options.get(key)
        value = _inline({"kind": kind, **options}) if options else kind
        lines.append(_line(key, value, found.assessments[key].seen))
    for key, (spec, meaning) in found.derived.items():
        lines += ["", f"# {meaning}", _line(key, _inline(spec))]
    if left_out := {key: v for key, v in found.assessments.items() if v.objection}:
        lines += ["", "# Left out. To use one, remove the # before it."]
        lines += [f"# {_line(key, v.kind, v.objection)}" for key, v in left_out.items()]
    if found.unreachable:
        lines += ["", "# Not looked into:"]
        for key, why in found.unreachable.items():
            lines.append(f"#   {tomlkit.string(key).as_string()}: {why}")
    return "".join(f"{_printable(line)}\n" for line in lines)


def _suggested_goal(rare_class: str | None) -> list[str]:
    """Return a [goal] section as comments, since only the user knows what the model is for."""
    settings = [_line("accuracy", 0.9, "answer as many as can be, this accurately")]
    if rare_class:
        settings = [
            _line("find", rare_class, "the rare class"),
            _line("precision", 0.7, 'or recall = 0.5, or alerts = "50/d"'),
        ]
    heading = "To have the service move its own threshold and hold a goal, remove these #:"
    return [f"# {line}" for line in (heading, "[goal]", *settings)]


def _line(key: str, value: object, comment: str | None = None) -> str:
    """Write one setting. Filling a whole tomlkit table would take quadratic time."""
    setting = tomlkit.dumps({key: value}).removesuffix("\n")
    return f"{setting:<34}  # {comment}" if comment else setting


def _inline(spec: dict[str, Any]) -> object:
    table = tomlkit.inline_table()
    table.update(spec)
    return table


def _printable(text: str) -> str:
    """Escape, as TOML does, whatever could end a line or steer a terminal."""
    return "".join(char if char.isprintable() else _escape(ord(char)) for char in text)


def _escape(code: int) -> str:
    return f"\\u{code:04X}" if code <= 0xFFFF else f"\\U{code:08X}"
