"""The labels that a service learned after a candidate's file was exported, for its import."""

from collections.abc import Sequence

import msgspec

from stream_nb.errors import InputError
from stream_nb.features.stored import without_records
from stream_nb.records.packing import unpack_batch

from ..kafka.partition_log import span
from ..kafka.port import Cluster, Offsets, Partition, Writer
from .learning_log import ENTRY, Seen, Step, learned_in, packed_step_entries
from .ledger import Ledger
from .log_reader import DamagedEntryError, LogReader
from .snapshots import Manifest

REPEATED = b"reset"  # the key of entries that a reset logs again
_TRANSACTION_BYTES = 8 * 2**20


class CarryOver:
    """Collects what the log's steps taught past a file's input offsets, to log it once more.

    Rows do not know their offsets, so a step that began before the file's is left out. Nor do
    offsets tell which labels were on their way through the join. `compare` finds what that costs.
    """

    def __init__(
        self, cluster: Cluster, log: Partition, kept: Sequence[Manifest], exported: Offsets
    ) -> None:
        self.labels = 0
        self.surplus = 0  # of the file's labels and these, over those that the service had
        self._exported = exported
        self._steps: list[list[bytes]] = []
        self._seen: list[Seen] = []  # for the next step
        first, _ = span(cluster, log)
        earlier = (m for m in kept if m.log_position >= first and not self._passed(m.ledger()))
        start = next(earlier, None)
        if first and not start:
            raise InputError(
                "the service has gone on for too long since this file was exported, and the labels"
                " in between would be lost. Nothing was imported. Export it again, or to lose"
                " them add --discard-learned."
            )
        self._ledger = start.ledger() if start else Ledger()
        position = start.log_position if start else 0
        self._reader = LogReader(cluster, log, position, REPEATED, lambda: None)
        self._log = log

    def read(self, end: int) -> None:
        """Read the log up to this offset."""
        try:
            self._read(end)
        except DamagedEntryError as error:
            raise InputError(
                f"{error}. The labels since the file's export would be lost, so nothing was"
                " imported. To lose them, add --discard-learned."
            ) from None

    def compare(self, file_version: int, served_version: int, position: int) -> None:
        """Work out the `surplus`, from the version that the service had at this log offset."""
        self.read(position)
        self.surplus = file_version + self.labels - served_version

    def _read(self, end: int) -> None:
        for _, entry in self._reader.until(end):
            before = dict(self._ledger.offsets)
            if entry:
                self._ledger.note(entry)
            if isinstance(entry, Seen):
                self._seen.append(entry)
            elif isinstance(entry, Step):
                reached = all(before.get(p, 0) >= at for p, at in self._exported.items())
                if reached and self._passed(self._ledger):
                    self._keep(entry)
                self._seen = []

    def write(self, writer: Writer) -> None:
        """Log the steps in the writer's open transaction, and in further ones if they are large."""
        size = 0
        for entries in self._steps:
            if size > _TRANSACTION_BYTES:
                writer.commit()
                writer.begin()
                size = 0
            for entry in entries:
                writer.send(self._log.topic, REPEATED, entry, partition=self._log.number)
                size += len(entry)

    def close(self) -> None:
        self._reader.close()

    def _passed(self, ledger: Ledger) -> bool:
        return any(ledger.offsets.get(p, 0) > at for p, at in self._exported.items())

    def _keep(self, step: Step) -> None:
        """Keep a step's rows, and the labels that it entered in the keys' histories."""
        learned = learned_in(step)
        self.labels += sum(len(unpack_batch(each.rows)) for each in learned)
        entries = [
            ENTRY.seal(msgspec.structs.replace(seen, update=without_records(seen.update)))
            for seen in self._seen
            if seen.update.classes
        ]
        if entries or learned:
            header = Step([], step.mode, last_erasure=step.last_erasure)
            self._steps.append(entries + packed_step_entries(header, learned))
