"""The readers of the schemas that a process has met."""

import time
from collections.abc import Callable

import structlog

from stream_nb.formats.framing import SchemaKey, find_frames, may_be_binary
from stream_nb.formats.parser import SchemaReader
from stream_nb.formats.registered.schemas import UnreadableSchemaError, make_reader
from stream_nb.records.columns import Rejection
from stream_nb.records.messages import Messages

from ..config.registry import RegistrySettings
from ..runtime.clock import Clock
from .client import RegistryClient, RegistryDownError

log = structlog.get_logger()

RETRY_S = 0.5
_NEW_SCHEMA_S = 2  # for a new schema to reach every node of the registry
_REMEMBER_S = 60
_MAX_REMEMBERED = 100_000
_PATIENCE_S = 60


class FetchedSchemas:
    """A cache of a reader for each schema that messages have named, filled from the registry."""

    def __init__(
        self,
        settings: RegistrySettings,
        on_request: Callable[[], None] = lambda: None,
        clock: Clock = time,
    ) -> None:
        # For the parser. An id that is not here after `fetch` is one that the registry lacks.
        self.readers: dict[SchemaKey, SchemaReader | Rejection] = {}
        self._client = RegistryClient(settings, on_request)
        self._clock = clock
        # For ids that it lacked: when it first said so, and when it last did.
        self._missed: dict[SchemaKey, tuple[float, float]] = {}

    def fetch(self, messages: Messages) -> bool:
        """Fetch the new schemas that these messages name. Return whether they can be parsed now.

        If not, or if this raises because the registry is down, ask again soon. A key that may be
        plain binary, and only look framed, is not waited for.
        """
        values = find_frames(messages, "value")
        keys = find_frames(messages, "key")
        settled = True
        for schema in (values.keys() | keys.keys()) - self.readers.keys():
            is_framed = schema in values or not all(
                may_be_binary(messages.keys[row]) for row in keys[schema].rows
            )
            settled &= self._look_up(schema, _NEW_SCHEMA_S if is_framed else 0)
        if settled and len(self._missed) > _MAX_REMEMBERED:
            self._missed.clear()
        return settled

    def wait_for(self, messages: Messages) -> None:
        """Block until these messages can be parsed, or raise if the registry stays down.

        This is for commands that end. A worker waits for ever, in its `SchemaGate`.
        """
        deadline = time.monotonic() + _PATIENCE_S
        told = False
        while True:
            try:
                if self.fetch(messages):
                    return
            except RegistryDownError as down:
                if time.monotonic() > deadline:
                    raise
                if not told:
                    log.warning(f"waiting up to {_PATIENCE_S} s for the registry", cause=str(down))
                told = True
            time.sleep(RETRY_S)

    def _look_up(self, key: SchemaKey, patience: float) -> bool:
        """Ask for one schema, and return whether it is settled: found, unreadable or truly missing.

        A new schema takes a moment to reach every node of the registry, so it counts as missing
        only after `patience` seconds. That answer is then remembered for a while, to spare the
        registry.
        """
        now = self._clock.monotonic()
        first, last = self._missed.get(key, (now, None))
        if last is not None and last - first >= patience and now - last < _REMEMBER_S:
            return True
        try:
            schema = self._client.schema(key.id, key.subject)
            if schema:
                self.readers[key] = make_reader(schema)
                return True
        except UnreadableSchemaError as error:
            self.readers[key] = Rejection("bad_schema", f"the schema with the id {key.id} {error}")
            log.error("a schema's records will be dead letters", cause=f"schema {key.id} {error}")
            return True
        self._missed[key] = first, now
        return now - first >= patience
