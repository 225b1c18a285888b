import csv
import gzip
import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from river.datasets import Shuttle

from stream_nb.consumers.config.loading import load_config
from stream_nb.consumers.dev.jars import KAFKA_VERSION

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_every_source_folder_is_packaged():
    setuptools = PYPROJECT["tool"]["setuptools"]
    in_tree = {
        ".".join([package, *module.parent.relative_to(ROOT / folder).parts])
        for package, folder in setuptools["package-dir"].items()
        for module in (ROOT / folder).rglob("*.py")
    }
    assert set(setuptools["packages"]) == in_tree


def test_every_dependency_is_pinned_within_its_range():
    lines = (ROOT / "constraints.txt").read_text().split()
    pins = dict(line.split("==") for line in lines)
    project = PYPROJECT["project"]
    for group in (project["dependencies"], *project["optional-dependencies"].values()):
        for requirement in map(Requirement, group):
            if requirement.name != "stream-nb":  # an extra may include others
                assert pins[canonicalize_name(requirement.name)] in requirement.specifier


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.toml")), ids=lambda path: path.name)
def test_example_configs_can_be_served(path):
    config = load_config(path)
    assert config.name == path.stem
    assert config.inputs


def test_the_compose_config_names_the_columns_that_the_feeder_sends():
    config = load_config(ROOT / "configs" / "shuttle.toml")
    with gzip.open(Shuttle().path, "rt") as file:
        assert next(csv.reader(file)) == [*config.features, config.record.label]


def test_compose_runs_the_kafka_that_the_tests_run():
    versions = re.findall(r"apache/kafka:(\S+)", (ROOT / "docker-compose.yml").read_text())
    assert set(versions) == {KAFKA_VERSION}
