import os
import signal
import subprocess
import sys
import time

import psutil
import pytest


class Command:
    """`stream-nb ARGS` in the background, with temporary files in a folder of its own."""

    def __init__(self, arguments, folder, env):
        self.temporary = folder / "tmp"
        self.temporary.mkdir(parents=True)
        self._stdout, self._stderr = folder / "stdout", folder / "stderr"
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            self.process = psutil.Popen(
                [sys.executable, "-m", "stream_nb.consumers", *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                env={**os.environ, **env, "TMPDIR": str(self.temporary)},
                start_new_session=True,
                # A shell starts a background job, such as this test run, with Ctrl-C ignored.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        self.descendants = []

    @property
    def stdout(self):
        return self._stdout.read_text()

    @property
    def stderr(self):
        return self._stderr.read_text()

    def wait_for(self, text):
        """Waits for `text` on stderr, then notes the processes that the command has started."""
        while text not in self.stderr:
            assert self.process.poll() is None, self.stderr
            time.sleep(0.05)
        self.descendants = self.process.children(recursive=True)
        assert self.descendants

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def survivors(self, after_seconds=0):
        _, alive = psutil.wait_procs(self.descendants, timeout=after_seconds)
        return [process for process in alive if not _has_ended(process)]


def _has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def launch(tmp_path):
    commands = []

    def launch(*arguments, **env):
        commands.append(Command(arguments, tmp_path / f"command-{len(commands)}", env))
        return commands[-1]

    yield launch
    for command in commands:
        if command.process.poll() is None:
            command.process.kill()
            command.process.wait()
