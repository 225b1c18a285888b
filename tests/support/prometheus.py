"""The shipped monitoring configs, and a real Prometheus that runs them."""

import json
import re
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path
from string import Template

import yaml

from support.topics import wait_for

ROOT = Path(__file__).parents[2]
CONFIGS = ROOT / "configs"


def read_yaml(path):
    return yaml.safe_load(path.read_text())


RULES = [r for g in read_yaml(CONFIGS / "prometheus-alerts.yml")["groups"] for r in g["rules"]]
DASHBOARD = json.loads((CONFIGS / "grafana/dashboards/stream-nb.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]


def promtool(*arguments, input=None):
    done = subprocess.run(["promtool", *arguments], input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


class Prometheus:
    """Runs configs/prometheus.yml, but every second and with fixed targets."""

    def __init__(self, folder, workers):
        config = read_yaml(CONFIGS / "prometheus.yml")
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(CONFIGS / name) for name in config["rule_files"]]
        (job,) = config["scrape_configs"]
        del job["dns_sd_configs"]
        job["static_configs"] = [{"targets": [w.url.removeprefix("http://") for w in workers]}]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        self._log = folder / "prometheus.log"
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [
                    "prometheus",
                    f"--config.file={folder / 'prometheus.yml'}",
                    f"--storage.tsdb.path={folder / 'tsdb'}",
                    "--web.listen-address=127.0.0.1:0",
                ],
                stderr=log,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def _address(self):
        log = self._log.read_text()
        assert self._process.poll() is None, log
        return "Server is ready" in log and re.search(r'"Listening on" .*address=(\S+)', log)

    def api(self, route, **parameters):
        address = wait_for(self._address, "Prometheus to start")[1]
        url = f"http://{address}/api/v1/{route}?{urllib.parse.urlencode(parameters)}"
        with urllib.request.urlopen(url, timeout=30) as response:
            return json.load(response)["data"]

    def query(self, expression):
        """The labels and the value of each series."""
        found = self.api("query", query=expression)["result"]
        return [(series["metric"], float(series["value"][1])) for series in found]

    def values(self, expression):
        return [value for _, value in self.query(expression)]


def draw(prometheus, model, window, basis="on_arrival"):
    """Every query's series, by panel, with the variables that Grafana would fill in."""
    variables = {"model": model, "window": window, "__rate_interval": window, "__range": "1h"}
    return {
        (panel["title"], target["refId"]): prometheus.query(
            Template(target["expr"]).safe_substitute(variables, basis=basis, compare=model)
        )
        for panel in PANELS
        for target in panel["targets"]
    }
