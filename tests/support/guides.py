"""Runs the commands of a guide in docs/guides/, as a reader would type them.

    with Guide("change-a-model.md", tmp_path) as guide:
        guide.code("Make the change", "toml")   # the text of a section's blocks
        guide.run("Start a candidate")          # its `sh` blocks, through bash
        guide.started[-1].ready()               # a `serve` goes on in the background

A `text` or `json` block straight after an `sh` block is its output. Each of its lines must have
been printed, apart from numbers, ids and spacing; `...` stands for any text. At the end, every `sh`
block must have been run or skipped, and whatever still runs is killed.
"""

import os
import re
import shlex
import subprocess
from pathlib import Path
from typing import NamedTuple

from support.service import COMMAND, Worker

GUIDES = Path(__file__).parents[2] / "docs/guides"
_PARTS = re.compile(r"^```(\w*)\n(.*?)^```$|^#+ (?:\d+\. )?([^\n]*)", re.DOTALL | re.MULTILINE)
_KEEPS_RUNNING = re.compile(r"stream-nb (serve|broker)\b|stream-nb read .*--follow")
_VARYING = re.compile(r"\b[0-9a-f]{8}\b|-?\d+(?:[.,:]\d+)*(?:e-?\d+)?")


class Block(NamedTuple):
    section: str
    language: str
    text: str


class Guide:
    def __init__(self, name, folder, env=None):
        """Commands run in `folder`. `env` may point them at a test's broker and at free ports."""
        self.blocks = []
        section = ""
        for language, text, heading in _PARTS.findall((GUIDES / name).read_text()):
            if heading:
                section = heading
            else:
                self.blocks.append(Block(section, language, text))
        self.started = []  # a Worker for each command that keeps running
        self._folder = folder
        self._unrun = {block.section for block in self.blocks if block.language == "sh"}
        program = folder / "bin/stream-nb"
        program.parent.mkdir()
        program.write_text(f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n')
        program.chmod(0o755)
        self._env = {"PATH": f"{program.parent}:{os.environ['PATH']}", **(env or {})}

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        for worker in self.started:
            worker.kill()
            print(worker.log)  # shown if the test failed
        assert failure or not self._unrun, f"the commands of {self._unrun} were never run"

    def code(self, section, language):
        return "".join(
            b.text for b in self.blocks if (b.section, b.language) == (section, language)
        )

    def skip(self, section):
        self._unrun.remove(section)

    def run(self, section, replace=None, *, check_output=True):
        """Return all that the commands printed. `replace` fills in placeholders, such as an id."""
        blocks = [block for block in self.blocks if block.section == section]
        assert self.code(section, "sh"), f"there are no commands under {section!r}"
        self._unrun.discard(section)
        printed = ""
        for block, after in zip(blocks, [*blocks[1:], None], strict=True):
            if block.language != "sh":
                continue
            commands = block.text.replace("\\\n", " ")
            for old, new in (replace or {}).items():
                commands = commands.replace(old, new)
            output = "".join(map(self.type, filter(None, commands.splitlines())))
            if check_output and after and after.language in ("text", "json"):
                assert_shows(output, after.text)
            printed += output
        return printed

    def type(self, command):
        """Run one line, which must succeed, and return its stdout and stderr."""
        script = f"set -o pipefail; cd {shlex.quote(str(self._folder))}; "
        if _KEEPS_RUNNING.search(command):
            log = self._folder / f"started-{len(self.started)}.log"
            self.started.append(Worker(["bash", "-c", f"{script}exec {command}"], log, self._env))
            return ""
        done = subprocess.run(
            ["bash", "-c", script + command],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=180,
            env=os.environ | self._env,
        )
        print(f"$ {command}\n{done.stdout}")  # with `pytest -s`, the output to paste in
        assert done.returncode == 0, done.stdout
        return done.stdout


def assert_shows(printed, shown):
    """Each line that a guide shows must have been printed, though it may be wrapped."""

    def plain(text):
        return " ".join(re.sub("─+", "─", _VARYING.sub("0", text)).split())

    for line in shown.splitlines():
        pattern = ".*".join(re.escape(plain(part)) for part in line.split("..."))
        assert re.search(pattern, plain(printed)), f"the guide shows {line!r}, but got:\n{printed}"
