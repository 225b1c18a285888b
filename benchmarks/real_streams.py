"""The real streams of a data folder, ready-made for stream-nb and for river."""

import argparse
import tomllib
from dataclasses import dataclass
from pathlib import Path

import pyarrow.csv

from stream_nb.records.columns import build_batch
from stream_nb.records.schema import Schema


@dataclass
class Stream:
    features: dict
    columns: dict
    labels: list

    @property
    def categorical(self):
        return [name for name, kind in self.features.items() if kind == "categorical"]

    def batch(self):
        schema = Schema.parse(self.features)
        batch, rejections = build_batch(schema, len(self.labels), self.columns, self.labels)
        if rejections:
            raise SystemExit(next(iter(rejections.values())).error)
        return batch

    def dicts(self, kinds=("gaussian", "categorical", "multinomial")):
        columns = {
            name: map(float if kind == "gaussian" else str, self.columns[name])
            for name, kind in self.features.items()
            if kind in kinds
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def folder(text):
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return Path(text)


def read_columns(path, rows=None, delimiter=",", header=True):
    try:
        table = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(autogenerate_column_names=not header),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
        )
    except OSError as error:
        raise SystemExit(str(error)) from None
    return table.slice(0, rows).to_pydict()


def read_stream(data, name, rows=None):
    """NAME.csv.gz, with the features that NAME.toml lists."""
    columns = read_columns(data / f"{name}.csv.gz", rows)
    try:
        config = tomllib.loads((data / f"{name}.toml").read_text())
    except OSError as error:
        raise SystemExit(str(error)) from None
    return Stream(config["features"], columns, columns["label"])


def guess_kinds(columns, labels):
    """Strings are categories, and the rest are numbers."""
    features = {
        name: "categorical" if isinstance(column[0], str) else "gaussian"
        for name, column in columns.items()
    }
    return Stream(features, columns, labels)
