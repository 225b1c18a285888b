"""An operator who renames classes and erases values, while traffic and other faults go on."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

MARKED_SHARE = 0.05
MERGE_AT = 4  # the rename that merges `c` into `b`
TRIES = 10


class Marks:
    """Gives some records a colour that is used for a while, and can then be erased for good."""

    def __init__(self, share=0):
        self._share = share
        self._generation = 0
        self._in_flight = Counter()  # senders, by generation
        self._changed = threading.Condition()

    @contextmanager
    def marking(self, records, rng):
        """Yields the records, some with the present colour. Send them within the block."""
        with self._changed:
            generation = self._generation
            self._in_flight[generation] += 1
        mark = {"colour": f"mark{generation}"}
        try:
            yield [each | mark if rng.random() < self._share else each for each in records]
        finally:
            with self._changed:
                self._in_flight[generation] -= 1
                self._changed.notify_all()

    def retire(self):
        """Returns the present colour, once nobody will send it any more."""
        with self._changed:
            generation = self._generation
            self._generation += 1
            self._changed.wait_for(lambda: not self._in_flight[generation])
        return f"mark{generation}"


class Operator:
    """Runs one command at a time in the background, each until it has surely taken effect."""

    def __init__(self, service, marks):
        self._service = service
        self._marks = marks
        self._thread = ThreadPoolExecutor(1)
        self._running = None
        self._renames = 0
        self._names = {name: name for name in "abc"}  # the present name of each label
        self.aliases = {}  # from every former name to the present one
        self.erased = set()

    def rename(self, rng):
        self.finish()
        self._renames += 1
        old = self._names[rng.choice("abc")]
        new = f"{old[0]}{self._renames}"
        if self._renames == MERGE_AT:
            old = self._names["c"]
            new = self._names["b"]
        self.aliases = {k: new if v == old else v for k, v in self.aliases.items()} | {old: new}
        self._names = {label: self.aliases.get(label, label) for label in self._names}
        self._running = self._thread.submit(self._insist, "rename-class", old, new)

    def forget(self, flush):
        """`flush` returns once all that the feeder has sent is in Kafka."""

        def erase():
            colour = self._marks.retire()
            flush()
            self._insist("forget", f"colour={colour}")
            self.erased.add(colour)

        self.finish()
        self._running = self._thread.submit(erase)

    def finish(self):
        if self._running:
            self._running.result()

    def _insist(self, *arguments):
        """A fault may fail a command, before or after its commit. Nothing else may."""
        for attempt in range(TRIES):
            done = self._service.model_command(*arguments)
            if done.returncode == 0 or (attempt and "already renamed" in done.stderr):
                return
            assert done.returncode == 1, done.stderr
            assert "Traceback" not in done.stderr, done.stderr
            time.sleep(2)
        raise AssertionError(f"`model {arguments[0]}` failed {TRIES} times: {done.stderr}")
