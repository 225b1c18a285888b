"""A child process that never outlives this one."""

import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

# `read` returns when the pipe's other end closes, which the kernel sees to even after a kill -9.
_KILL_OWN_GROUP_AT_END_OF_INPUT = "trap '' HUP INT TERM; read _; kill -s KILL 0"


class ChildProcess:
    """A running `command`, with its output in the file `log`, that dies with this process.

    The child has a process group of its own, so Ctrl-C reaches only the parent, which can then stop
    its children in order. A shell in that group kills it if the parent dies first.
    """

    def __init__(
        self, command: Sequence[str], log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self._log = log
        with log.open("wb") as output:
            self._watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _KILL_OWN_GROUP_AT_END_OF_INPUT],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                process_group=0,
            )
            try:
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    cwd=log.parent,
                    env=env,
                    process_group=self._watchdog.pid,
                )
            except BaseException:
                self._watchdog.communicate()
                raise

    @property
    def pid(self) -> int:
        return self._process.pid

    def exit_status(self) -> int | None:
        """Return the exit status, which is None while it runs and negative after a signal."""
        return self._process.poll()

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def wait_for_output(self, text: str, seconds: float) -> bool:
        """Wait until the child has written `text`. Return False if it ends or time runs out."""
        deadline = time.monotonic() + seconds
        while text not in self.output():
            if self.exit_status() is not None or time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        return True

    def wait(self) -> int:
        return self._process.wait()

    def stop(self, grace_seconds: float) -> None:
        """Send SIGTERM, and kill the child if it is still there after `grace_seconds`."""
        try:
            self._process.terminate()
            self._process.send_signal(signal.SIGCONT)  # a stopped child would not act on it
            self._process.wait(grace_seconds)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self.kill()

    def kill(self) -> None:
        """Kill the child, and then have the watchdog kill whatever else is in its group."""
        self._process.kill()
        self._process.wait()
        if self._watchdog.returncode is None:
            self._watchdog.communicate()
