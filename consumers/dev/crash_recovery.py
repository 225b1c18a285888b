"""Preparing the restart of a lone Kafka node that was killed.

Left to itself, the node comes back as the leader that it was, resumes any commit that it had begun,
and is then fenced. With KAFKA-20734 (in 4.3.2 and 4.4.0), it takes a partition without a leader for
a deleted one, so it drops that commit's markers, and read_committed readers wait for ever. A node
that starts fenced is safe. configs/kafka-start.sh does the same for the Compose stack.
"""

import time
from pathlib import Path

from .child_process import ChildProcess

_ACTIVE_LINE, _FENCED_LINE = "Performing controller activation", "because its session has timed out"
_LOG_FENCING = "org.slf4j.simpleLogger.log.org.apache.kafka.controller.ReplicationControlManager"


def fence_former_self(start: list[str], controller_address: str, log: Path) -> None:
    """Runs the node's controller alone for a moment. What fails here fails the real start too."""
    overrides = {
        "process.roles": "controller",
        "listeners": f"CONTROLLER://{controller_address}",
        "broker.session.timeout.ms": 100,
        "broker.heartbeat.interval.ms": 50,
    }
    java, *arguments = start
    arguments += (f"--override={key}={value}" for key, value in overrides.items())
    controller = ChildProcess([java, f"-D{_LOG_FENCING}=info", *arguments], log)
    try:
        controller.wait_for_output(_ACTIVE_LINE, 120)
        controller.wait_for_output(_FENCED_LINE, 3)  # it never comes if the node was fenced already
        time.sleep(0.3)  # for the decision to reach the disk
    finally:
        controller.stop(10)
