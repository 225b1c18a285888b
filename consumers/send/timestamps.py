"""Records' own times as Kafka timestamps, within what their topic takes and keeps."""

import math
import time
from collections.abc import Callable, Mapping

from stream_nb.errors import InputError
from stream_nb.records.times import TimeReader
from stream_nb.records.values import BadValueError

# Retention goes by the timestamps, so a topic with any would drop old records within minutes.
BACKFILL_SETTINGS = {
    "retention.ms": "-1",
    "retention.bytes": "-1",
    "message.timestamp.type": "CreateTime",
}
_DAY_MS = 86_400_000
_NO_LIMIT = 2**63


class Timestamps:
    """Turns rows' own times into Kafka timestamps, checked against what their topic accepts.

    `settings` are the topic's, and empty if this user may not read them.
    """

    def __init__(
        self,
        field: str,
        time_format: str | None,
        topic: str,
        settings: Mapping[str, str],
        tell: Callable[[str], None],
    ) -> None:
        if settings.get("message.timestamp.type") == "LogAppendTime":
            raise InputError(
                f"topic {topic} replaces every timestamp with the broker's time. Set its"
                " message.timestamp.type to CreateTime, or send to a new topic"
            )
        if not settings:
            tell(
                f"warning: this user may not read the settings of topic {topic}. Check that its"
                " retention.ms covers the oldest record, or Kafka will delete it within minutes"
            )
        self._field = field
        self._reader = TimeReader(time_format)
        self._topic = topic
        self._tell = tell
        deletes = "delete" in settings.get("cleanup.policy", "")
        self._retention = int(settings.get("retention.ms", -1)) if deletes else -1
        # Kafka 3.6 split one limit in two. Each side has its strictest, with the setting's name.
        names = {side: f"message.timestamp.{side}.max.ms" for side in ("before", "after")}
        either = "message.timestamp.difference.max.ms"
        self._limits = {
            side: min((int(settings.get(key, _NO_LIMIT)), key) for key in (name, either))
            for side, name in names.items()
        }
        self._last: int | None = None

    def of(self, value: object) -> int:
        """Return a row's time as a Kafka timestamp. A row without one takes the last row's.

        Raises InputError if the time is unreadable or the topic would refuse it, and warns once if
        the topic's retention would soon delete the row.
        """
        try:
            own = self._reader.read(value)
        except BadValueError as bad:
            raise InputError(f"field {self._field!r} {bad}") from None
        at = self._last if math.isnan(own) else int(own)
        if at is None:
            raise InputError(f"neither it nor any row before it has a time in {self._field!r}")
        age = round(time.time() * 1000) - at
        limit, setting = self._limits["before" if age > 0 else "after"]
        if abs(age) > limit:
            raise InputError(
                f"its time is further in the {'past' if age > 0 else 'future'} than topic"
                f" {self._topic} takes: its {setting} is {limit}"
            )
        if 0 <= self._retention < age:
            self._tell(
                f"warning: topic {self._topic} keeps records for {self._retention / _DAY_MS:.3g}"
                f" days, and one is {age / _DAY_MS:,.1f} days old, so Kafka may delete it within"
                " minutes. Set the topic's retention.ms to -1, or send to a new topic"
            )
            self._retention = -1  # once is enough
        self._last = at
        return max(at, 1)  # to a client, 0 means the present
