"""A config that names a class which has since been renamed, read as if it had the present name."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from stream_nb.records.edits import Edits

from .service import Config

T = TypeVar("T")


def renamed_config(config: Config, edits: Edits) -> Config:
    """Return the config with every class under its present name."""
    if not edits.aliases:
        return config
    decisions = config.decisions
    find = config.goal.find
    changes: dict[str, dict[str, Any]] = {
        "goal": {"find": find and edits.current(find)},
        "output": {"routes": _renamed_keys(config.output.routes, edits)},
        "decisions": {
            "costs": _renamed_keys(decisions.costs, edits),
            "thresholds": _renamed_keys(decisions.thresholds, edits),
        },
    }
    if config.labels and config.labels.otherwise:
        changes["labels"] = {"otherwise": edits.current(config.labels.otherwise)}
    if config.model.classes:  # labels are checked before they are renamed
        present = list(map(edits.current, config.model.classes))
        former = [old for old, new in edits.aliases.items() if new in present]
        changes["model"] = {"classes": tuple(dict.fromkeys([*present, *former]))}
    sections = dict(config)
    sections |= {name: sections[name].model_copy(update=keys) for name, keys in changes.items()}
    sections["model"] = sections["model"].renamed(edits.current)
    sections["features"] = edits.renamed_features(config.features)
    return Config.model_construct(**{name: sections[name] for name in Config.model_fields})


def tables_by_class(config: Config) -> dict[str, Mapping[str, object]]:
    """Return the config's tables in which one class can have only one value, by key."""
    return {
        "output.routes": config.output.routes,
        "decisions.thresholds": config.decisions.thresholds,
        "decisions.costs": config.decisions.costs,
    }


def named_classes(config: Config) -> Iterator[tuple[str, str]]:
    """Yield each class that the config singles out, after the key that does so."""
    priors = config.model.priors
    named: dict[str, Iterable[str]] = {
        **tables_by_class(config),
        "goal.find": [config.goal.find] if config.goal.find else [],
        "model.priors": priors if isinstance(priors, dict) else {},
    }
    for feature, derivation in config.feature_schema.of_history.items():
        if derivation.derive == "label_share" and derivation.of:
            named[f"label_share feature {feature!r}"] = [derivation.of]
    return ((key, name) for key, names in named.items() for name in names)


def former_names(config: Config, edits: Edits) -> list[str]:
    """Return a sentence for each place where the config names a class by a former name."""
    allowed = [("model.classes", name) for name in config.model.classes or ()]
    tables = tables_by_class(config)
    sentences = []
    for key, name in [*named_classes(config), *config.constant_labels, *allowed]:
        new = edits.current(name)
        if new != name:
            table = tables.get(key, {})
            overruled = _renamed_keys(table, edits).get(new) != table.get(name)
            effect = f"ignored, since it names {new!r} too" if overruled else f"read as {new!r}"
            sentences.append(f"{key} names the former class {name!r}, which is {effect}")
    return sentences


def _renamed_keys(table: Mapping[str, T], edits: Edits) -> dict[str, T]:
    """Return a table by present names. An entry under the present name beats a former name's."""
    own = {name: value for name, value in table.items() if name not in edits.aliases}
    return {edits.current(name): value for name, value in table.items()} | own
