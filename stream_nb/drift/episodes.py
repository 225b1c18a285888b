"""Runs of changes in one thing, so that a thing that keeps moving raises one alarm."""

import msgspec

_SHORTEST_CALM = 20_000  # records without a change that end an episode
_ESCALATION = 5  # times the episode's largest change


class _Episode(msgspec.Struct, array_like=True):
    first: int  # the record of its first change
    last: int
    largest_psi: float


class Episodes(msgspec.Struct):
    """The latest run of changes in each subject, such as a feature. It is stored as it is."""

    records: int = 0  # before the current batch
    latest: dict[str, _Episode] = {}

    def add_change(self, subject: str, row: int, psi: float) -> bool:
        """Note a change at a row of the current batch, and tell whether it deserves an alarm.

        It does if it opens an episode, or dwarfs the changes in it so far. An episode ends once
        the subject has been calm for as long as it had been moving, which outlasts any cycle in it.
        """
        record = self.records + row
        episode = self.latest.get(subject)
        if not episode or record - episode.last > max(episode.last - episode.first, _SHORTEST_CALM):
            self.latest[subject] = _Episode(record, record, psi)
            return True
        escalated = psi >= _ESCALATION * episode.largest_psi
        episode.last = record
        episode.largest_psi = max(episode.largest_psi, psi)
        return escalated
