"""What both clients' writers must do alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from .port import KafkaTroubleError

ABORT_TIMEOUT_S = 2


class GuardedWriter(ABC):
    """Refuses all work after a failure, or a failed transaction's offsets could be committed."""

    def __init__(self, translated: Callable[[str], AbstractContextManager[None]]) -> None:
        self._translated = translated
        self._in_transaction = False
        self._failed = False

    @abstractmethod
    def close(self) -> None: ...

    def _take_id(self, transactional_id: str, init_transactions: Callable[[], object]) -> None:
        try:
            with self._doing(f"taking the transactional id {transactional_id!r}"):
                init_transactions()
        except BaseException:
            self.close()
            raise

    @contextmanager
    def _doing(self, what: str) -> Iterator[None]:
        if self._failed:
            raise KafkaTroubleError("a writer cannot be used again after a failure")
        self._failed = True
        with self._translated(what):
            yield
        self._failed = False
