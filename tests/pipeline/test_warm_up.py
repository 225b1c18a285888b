"""No step may wait for a compiler, since its transaction would time out."""

import os
import subprocess
import sys
from contextlib import closing

from numba.core import event
from support.late_streams import split_labels
from support.streams import FEATURES, as_messages, mixed_records

from stream_nb.consumers.config.service import Config
from stream_nb.consumers.metrics.monitor import Monitor
from stream_nb.consumers.worker.kernels import load_kernels
from stream_nb.drift.watch import DriftWatch
from stream_nb.join.late_join import LateJoin
from stream_nb.model.classifier import DecidingModel
from stream_nb.model.model import Model
from stream_nb.pipeline import Pipeline
from stream_nb.records.messages import Messages


def test_a_worker_has_loaded_every_kernel_before_its_first_step():
    """In a process of its own, where no other test has loaded any."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, __file__], env=environment, capture_output=True)
    assert (done.returncode, done.stdout.split()) == (0, [b"1503", b"0"]), done.stderr.decode()


def serve():
    """Prints how many labels it learned, and how often it loaded or compiled a kernel."""
    features = FEATURES | {"n": {"derive": "count", "by": "colour", "half_life": "1d"}}
    config = Config(name="m", features=features, labels={"wait": "1h"})
    model, monitor = Model(config.feature_schema, config.model), Monitor(config)
    load_kernels(model, config, lambda: None)
    with (
        closing(LateJoin(config.join_settings(1, durable=True))) as join,
        event.install_recorder("numba:compiler_lock") as loads,
    ):
        inbox, watch = join.own(0).inbox, DriftWatch(model.schema)
        pipeline = Pipeline(config.decoder(), DecidingModel(model), join, watch)
        for count in (1, 2, 1500):
            records = enumerate(mixed_records(count, labelled=1))
            for part in split_labels([r | {"id": f"{count}-{at}"} for at, r in records]):
                monitor.committed(result := pipeline.process(as_messages(part), 0))
                values = [value for _, value in result.join.forwards]
                zeros, keys = [0] * len(values), [None] * len(values)
                monitor.committed(
                    pipeline.process(Messages.of(inbox, zeros, zeros, keys, values), 0)
                )
                monitor.read()
    print(model.version, len(loads.buffer))


if __name__ == "__main__":
    serve()
