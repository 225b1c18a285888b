"""Writes the parts of the reference that the code already knows. Run it with `make docs`.

In a page, such a part lies between `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import ast
import inspect
import json
import re
from itertools import pairwise
from pathlib import Path
from typing import get_args

import typer
from pydantic import BaseModel

from stream_nb.consumers.cli.main import app
from stream_nb.consumers.config.service import Config
from stream_nb.consumers.metrics.catalogue import CATALOGUE

DOCS = Path(__file__).parent
GENERATED = re.compile(r"<!-- generated: (\w+) -->\n.*?<!-- end -->", re.DOTALL)


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    cells = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def config():
    """Return a table of keys for the top of the file, and one for each section."""
    return "\n\n".join(_sections(Config, ""))


def _sections(model, name):
    meanings = _attribute_docstrings(model)
    inner = {key: _model_in(field.annotation) for key, field in model.model_fields.items()}
    rows = [
        (f"`{key}`", _default(field), meanings[key])
        for key, field in model.model_fields.items()
        if not inner[key]
    ]
    heading = f"### `[[{name}]]`" if "." in name else f"### `[{name}]`"
    keys = table(["key", "default", "meaning"], rows)
    yield f"{heading}\n\n{keys}" if name else keys
    for key, section in inner.items():
        if section:
            yield from _sections(section, f"{name}.{key}".lstrip("."))


def _model_in(annotation):
    """Return the section that a field holds, alone, optionally or in a list; else None."""
    for candidate in (annotation, *get_args(annotation)):
        if inspect.isclass(candidate) and issubclass(candidate, BaseModel):
            return candidate
    return None


def _attribute_docstrings(model):
    (definition,) = ast.parse(inspect.getsource(model)).body
    return {
        field.target.id: " ".join(after.value.value.split())
        for field, after in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def _default(field):
    if field.is_required() or field.default_factory or field.default in (None, [], (), {}):
        return ""
    return f"`{json.dumps(field.default)}`"


def commands():
    """Return each command's help, with its arguments and options. Shared ones stand once."""
    found = dict(_commands(typer.main.get_command(app), ""))
    users = {}
    for name, command in found.items():
        for line in _parameters(command):
            users.setdefault(line, []).append(name)
    shared = {line: tuple(names) for line, names in users.items() if len(names) > 2}
    shared = {line: names for line, names in shared.items() if line.startswith("- `-")}
    parts = []
    for name, command in found.items():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        usage = " ".join(["stream-nb", name, *map(_placeholder, arguments)])
        parts += [f"### {name}", f"`{usage}`: {' '.join(command.help.split())}"]
        parts.append("\n".join(line for line in _parameters(command) if line not in shared))
    parts.append("### Shared options")
    for names in dict.fromkeys(shared.values()):
        parts.append(f"For {', '.join(f'`{name}`' for name in names)}:")
        parts.append("\n".join(line for line in shared if shared[line] == names))
    return "\n\n".join(filter(None, parts))


def _commands(group, prefix):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _commands(command, f"{name} ")
        elif not command.hidden:
            yield prefix + name, command


def _placeholder(parameter):
    is_path = parameter.name.startswith("config")
    return parameter.metavar or ("CONFIG" if is_path else parameter.name.upper())


def _parameters(command):
    """Return a list item for each argument and option."""
    shown = [parameter for parameter in command.params if not parameter.hidden]
    return [f"- `{_spelling(p)}`: {p.help}{_option_default(p)}" for p in shown]


def _option_default(parameter):
    """Return a sentence that names a default number or address, or else nothing."""
    default = parameter.default
    is_told = type(default) is int or (isinstance(default, str) and ":" in default)
    return f" The default is {default}." if is_told and default else ""


def _spelling(parameter):
    if parameter.param_type_name == "argument":
        return _placeholder(parameter)
    names = ", ".join(sorted(parameter.opts, key=len) + parameter.secondary_opts)
    return names if parameter.is_flag else f"{names} {_placeholder(parameter)}"


def metrics():
    """Return the catalogue, with each metric's labels in braces."""
    rows = [
        (f"`{name}{{{','.join(labels)}}}`" if labels else f"`{name}`", kind, meaning)
        for name, kind, labels, meaning in CATALOGUE
    ]
    return table(["metric", "type", "meaning"], rows)


def refreshed(page):
    """Return a page's text with its generated parts written anew."""
    writers = {"config": config, "commands": commands, "metrics": metrics}
    return GENERATED.sub(
        lambda part: f"<!-- generated: {part[1]} -->\n{writers[part[1]]()}\n<!-- end -->",
        page.read_text(),
    )


if __name__ == "__main__":
    for page in DOCS.glob("reference/*.md"):
        page.write_text(refreshed(page))
