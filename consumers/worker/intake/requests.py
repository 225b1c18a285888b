"""The rule that a request to POST /events goes ahead of a backlog, counts once, and is answered.

One worker owns `<name>.events`. It writes each answer to `<name>.answers` in the transaction that
publishes the prediction, and a retry's answer again, for whichever worker has the caller.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from stream_nb.records.columns import Rejection
from stream_nb.records.messages import NO_MESSAGES, Messages, concatenate_messages
from stream_nb.step_result import StepResult

from ...config.service import Config
from ...kafka.port import Cluster, Member, Offsets, Partition, Reader, Writer
from ...kafka.retries import Answers, Retries
from ...metrics.monitor import Monitor
from ...runtime.clock import Clock
from .rule import Rule

_BACKLOG_RECORDS = 1000  # a turn with this many, or with so many bytes, has more behind it
_BACKLOG_BYTES = 2**20
_OVERTAKING_POLL_S = 0.005
# A request waits for the step in progress, so steps are short for a while after one.
_SHORT_STEP_RECORDS = 5000
_SHORT_STEPS_S = 60

NO_RECORD = Rejection(
    "no_features", "it is a late label, an update or a delete, which gets no prediction"
)


class Requests(Rule):
    """Drops retries from any service's events, and answers this service's own. It comes last."""

    def __init__(
        self,
        cluster: Cluster,
        config: Config,
        member: Member,
        commit: Callable[[Offsets], None],
        monitor: Monitor,
        clock: Clock,
    ) -> None:
        self._cluster = cluster
        self._member = member
        self._commit = commit
        self._monitor = monitor
        self._clock = clock
        self._events = Partition(config.events_topic, 0)
        self._answers = Partition(config.answers_topic, 0)
        self._answered_in = {self._events: self._answers} if config.http.events else {}
        self._retries = Retries(cluster, self._answered_in, monitor.health.beat, clock)
        self._overtaking: Reader | None = None
        self._last_request = -math.inf
        self.assign([])

    def assign(self, partitions: Sequence[Partition]) -> None:
        """Forget the ids, which are rebuilt when the next request comes."""
        self._owned = self._events in partitions and self._events in self._answered_in
        self._next = 0  # the offset after the last request that was admitted
        self._unanswered: dict[int, bytes] = {}  # the ids of admitted requests, by offset
        self._predicted: dict[int, bytes | None] = {}  # likewise, their predictions
        self._repeated: Answers = {}
        self._retries.clear()

    def admit(self, polled: Messages, limit: int) -> Messages:
        """Return the new requests, and then the other messages."""
        if not self._owned:
            return self._retries.split(polled)[0]
        is_own = np.array([each == self._events for each in polled.partitions], np.bool_)
        is_request = is_own[polled.partition_codes]
        parts = [self._new(polled.take(np.flatnonzero(is_request)))]
        others = polled.take(np.flatnonzero(~is_request)) if is_request.any() else polled
        if len(others) >= min(limit, _BACKLOG_RECORDS) or others.size >= _BACKLOG_BYTES:
            parts += self._overtake(limit)
        parts.append(self._retries.split(others)[0])
        return concatenate_messages([part for part in parts if part])

    def after_steps(self) -> None:
        """Answer retries that came in a turn without any step."""
        if self._repeated:
            self._commit({self._events: self._next})

    @property
    def first_held(self) -> Offsets:
        """The requests' position, which is past the member's once they have overtaken."""
        if not self._owned:
            return {}
        return {self._events: max(self._next, self._member.position(self._events))}

    @property
    def max_records(self) -> float:
        recent = self._clock.monotonic() - self._last_request < _SHORT_STEPS_S
        return _SHORT_STEP_RECORDS if recent else math.inf

    def note_predictions(self, partition: Partition, predictions: Messages) -> None:
        """Keep a partition's published predictions for `write_answers`, if they are of requests."""
        if self._owned and partition == self._events:
            pairs = zip(predictions.offsets.tolist(), predictions.values, strict=True)
            self._predicted.update(pairs)

    def write_answers(self, writer: Writer, result: StepResult) -> None:
        """Queue an answer for each request of the step: its prediction, or why it has none."""
        if not (self._unanswered or self._repeated):
            return
        rejections = {
            message.offset: why
            for message, why in result.dead_letters
            if message.topic == self._events.topic
        }
        end = result.offsets.get(self._events, 0)
        answers = {}
        for offset in [offset for offset in self._unanswered if offset < end]:
            prediction = self._predicted.get(offset)
            answer = prediction or msgspec.json.encode(rejections.get(offset, NO_RECORD)._asdict())
            answers[self._unanswered.pop(offset)] = answer
        self._retries.remember(self._events.topic, answers)
        answers |= self._repeated
        if answers:
            writer.send_many(self._answers.topic, list(answers), list(answers.values()))
        self._predicted = {}
        self._repeated = {}

    def close(self) -> None:
        self._retries.close()
        if self._overtaking:
            self._overtaking.close()

    def _new(self, polled: Messages) -> Messages:
        """Return the requests that are neither retries nor were read before by the other reader."""
        unseen = polled.take(slice(polled.offsets.searchsorted(self._next), None))
        if not unseen:
            return NO_MESSAGES
        self._next = unseen.offsets.item(-1) + 1
        self._last_request = self._clock.monotonic()
        new, retries = self._retries.split(unseen)
        pairs = zip(new.offsets.tolist(), new.keys, strict=True)
        self._unanswered.update((offset, id) for offset, id in pairs if id)
        for id in filter(None, retries.keys):
            # Without one, its first request is in this very turn, and that answer serves both.
            if answer := self._retries.answer(self._events.topic, id):
                self._repeated[id] = answer
        if retries:
            self._monitor.retried(len(retries))
        return replace(new, headers=None)

    def _overtake(self, limit: int) -> list[Messages]:
        """Read the requests apart, since the member has them behind all that it has prefetched."""
        position = self.first_held
        reader = self._overtaking
        if not reader or position[self._events] - reader.position(self._events) > _BACKLOG_RECORDS:
            reader = self._overtaking = reader or self._cluster.reader()
            reader.seek(position)
        self._next = position[self._events]
        # The first poll gives what was fetched during the last step, and asks for what came since.
        return [self._new(reader.poll(wait, limit)) for wait in (0, _OVERTAKING_POLL_S)]
