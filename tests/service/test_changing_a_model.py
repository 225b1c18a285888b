"""The commands of docs/changing-a-model.md, on real Kafka, under traffic."""

import re
import shlex
from pathlib import Path

from support.late_streams import add_label_topic
from support.service import COMMAND, Worker, run_command
from support.streams import FEATURES
from support.traffic import LateFeeder
from support.verifier import output_faults

from stream_nb.consumers.config.loading import load_config
from stream_nb.consumers.model_store.stored_model import open_stored_model

PAGE = Path(__file__).parents[2] / "docs/changing-a-model.md"
ANY_PORT = {"STREAM_NB_HTTP__LISTEN": "127.0.0.1:0"}


class Operator:
    """Types the page's blocks. `serve` takes the place of the worker that has its name."""

    def __init__(self, service):
        self._service, self.workers, self.said = service, {}, ""

    def run(self, block):
        for line in block.splitlines():
            line, _, output = line.partition("#")[0].partition(">")
            program, *arguments = shlex.split(line)
            assert program == "stream-nb"
            if arguments[0] == "serve":
                self._serve(arguments)
                continue
            ids = re.findall(r"rollback --to (\w+)", self.said)
            done = run_command(*(ids[-1] if word == "ID" else word for word in arguments))
            assert done.returncode == 0, done.stderr
            self.said += done.stdout + done.stderr
            if output:
                Path(output.strip()).write_text(done.stdout)

    def _serve(self, arguments):
        role = "candidate" if "candidate.toml" in arguments else "live"
        if former := self.workers.get(role):  # a kind has changed, so it stops by itself
            status, message = former.failure()
            assert status == 2
            assert "restart on the config that fits" in message
        log = Path(f"{len(self._service.workers)}.log").absolute()
        self.workers[role] = Worker([*COMMAND, *arguments], log, ANY_PORT)
        self._service.workers.append(self.workers[role])


def test_a_candidate_is_tried_promoted_and_rolled_back(make_service, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    service = add_label_topic(make_service(partitions=2, model={"mode": None}), 1)
    # A plain copy of this config would write to the live topic too.
    service.configure(topics={"predictions": f"{service.name}.predictions"})
    Path("live.toml").write_text(service.path.read_text())
    service.configure(features={"new": "categorical", "colour": None})
    Path("next.toml").write_text(service.path.read_text())
    start, promote, go_back = re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)
    operator, feeder = Operator(service), LateFeeder(service, rate=50)

    def learns_late_labels(role):
        worker = operator.workers[role].ready()
        return worker.reaches("late_labels_total", 20, outcome="joined")

    def kinds_learned(config):
        with open_stored_model(load_config(Path(config))) as stored:
            model, _ = stored.current()
        assert model.version > 400  # the history came along
        return model.schema.specs

    feeder.feed(1000)
    with feeder:
        operator.run("stream-nb serve -c live.toml")
        operator.run(start)
        for role in ("live", "candidate"):
            learns_late_labels(role).reaches("model_version", 400)
        operator.run(promote)
        assert "leaves out the events that still wait" in operator.said
        assert "workers on the former config now stop" in operator.said
        operator.workers["candidate"].stop()
        learns_late_labels("live")
        assert kinds_learned("next.toml") == service.settings["features"]
        operator.run(go_back)
        learns_late_labels("live")
    feeder.flush()

    inputs = len(service.topics.read(service.input))
    last = operator.workers["live"]
    last.wait_until(lambda: len(service.predictions() + service.dead_letters()) >= inputs, "output")
    last.stop()
    assert output_faults(service.topics, [service.input], service.name) == []
    assert kinds_learned("live.toml") == FEATURES
