"""Noticing that a partition's log was truncated, even if it has grown again since (KIP-320).

The group's offsets carry leader epochs, by which a broker can tell where its log diverged.
"""

from ..kafka.port import (
    NO_EPOCH,
    Cluster,
    Epochs,
    KafkaTroubleError,
    Offsets,
    Positions,
    Reader,
)


class TruncationWatch:
    """The leader epochs of one assignment's partitions."""

    def __init__(self, cluster: Cluster, reader: Reader) -> None:
        self._cluster = cluster
        self._reader = reader
        self._known: Positions = {}

    def resume(self, positions: Positions) -> None:
        """Take the positions that the reader starts from."""
        self._known = {p: at for p, at in positions.items() if at.epoch != NO_EPOCH}

    def epochs_for(self, offsets: Offsets) -> Epochs:
        """Return the epochs to commit with these offsets, or raise if a log was truncated.

        A client that has just sought has no epoch, and would read on past a truncation.
        """
        reached: Positions = {}
        superseded: Positions = {}
        for partition, offset in offsets.items():
            known = self._known.get(partition)
            read = self._reader.last_read(partition)
            if read and read.offset >= offset:
                reached[partition] = read
                if known and known.epoch != read.epoch:
                    superseded[partition] = known
            elif known and known.offset >= offset:
                reached[partition] = known
        truncated = self._cluster.divergences(superseded)
        if truncated:
            raise KafkaTroubleError(f"the log of {', '.join(map(str, truncated))} was truncated")
        self._known |= reached
        return {partition: position.epoch for partition, position in reached.items()}
