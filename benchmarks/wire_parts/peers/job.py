"""A peer's settings, from the stream-nb config that ends its command line."""

import sys
import tomllib
from pathlib import Path

CONFIG = Path(sys.argv[-1])
_settings = tomllib.loads(CONFIG.read_text())

NAME = _settings["name"]
BOOTSTRAP = _settings["kafka"]["bootstrap_servers"]
CLIENT = _settings["kafka"]["client"]
(INPUT,) = _settings["topics"]["inputs"]
OUTPUT = f"{NAME}.predictions"
NUMBERS = [name for name, kind in _settings["features"].items() if kind == "gaussian"]
TEXTS = [name for name, kind in _settings["features"].items() if kind == "multinomial"]
